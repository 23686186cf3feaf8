//! What the calls that run a user's closure return.

use std::ops::Deref;
use std::{error, fmt};

use crate::sync::Arc;
use crate::{Cause, Error, Result};

/// Why a read-through call has no value. `?` also converts it to a plain [`Error`].
///
/// ```
/// # use larder::prelude::*;
/// use larder::cache::LoadError;
///
/// # let names: Cache<String> = Cache::builder(&Keyspace::new(), "name").build()?;
/// let failed = names.get_or_load(42, || Err("the database is down"));
/// assert!(matches!(failed, Err(LoadError::Source(error)) if *error == "the database is down"));
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Debug, PartialEq, Eq)]
pub enum LoadError<E> {
    /// The loader returned that error: this call's, or the one that it waited for.
    Source(SharedError<E>),
    /// Anything else, such as [`Error::WaitTimedOut`] or [`Error::CircuitOpen`]. It is
    /// [`Error::LoadFailed`] if the call waited for a loader with another type of error.
    Cache(Error),
}

impl<E> Clone for LoadError<E> {
    fn clone(&self) -> Self {
        match self {
            Self::Source(error) => Self::Source(error.clone()),
            Self::Cache(error) => Self::Cache(error.clone()),
        }
    }
}

impl<E> From<Error> for LoadError<E> {
    fn from(error: Error) -> Self {
        Self::Cache(error)
    }
}

impl<E: fmt::Debug + fmt::Display + Send + Sync + 'static> From<LoadError<E>> for Error {
    fn from(error: LoadError<E>) -> Self {
        match error {
            LoadError::Source(error) => Self::LoadFailed(Cause::new(error)),
            LoadError::Cache(error) => error,
        }
    }
}

impl<E: fmt::Debug + fmt::Display + 'static> LoadError<E> {
    /// The failure of another's load, with its loader's error if that is an `E` too.
    pub(super) fn of_leader(error: Error) -> Self {
        let source = match &error {
            Error::LoadFailed(cause) => cause.source().and_then(|it| it.downcast_ref()).cloned(),
            _ => None,
        };
        source.map_or(Self::Cache(error), Self::Source)
    }
}

impl<E: fmt::Display> fmt::Display for LoadError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(error) => error.fmt(f),
            Self::Cache(error) => error.fmt(f),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> error::Error for LoadError<E> {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        match self {
            Self::Source(error) => error.source(),
            Self::Cache(error) => error.source(),
        }
    }
}

/// A loader's error, which all the callers of its load have. It dereferences to the error.
pub struct SharedError<E> {
    error: Arc<E>,
    as_source: fn(&E) -> Option<&(dyn error::Error + 'static)>,
}

impl<E> SharedError<E> {
    /// Wraps `error`.
    pub fn new<Kind>(error: E) -> Self
    where
        E: LoaderError<Kind>,
    {
        Self {
            error: Arc::new(error),
            as_source: E::as_source,
        }
    }

    /// The error. `Arc::try_unwrap` gives it by value if no other caller has it.
    pub fn into_arc(self) -> Arc<E> {
        self.error
    }
}

impl<E> Deref for SharedError<E> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.error
    }
}

impl<E> Clone for SharedError<E> {
    fn clone(&self) -> Self {
        let error = self.error.clone();
        Self { error, ..*self }
    }
}

impl<E: PartialEq> PartialEq for SharedError<E> {
    fn eq(&self, other: &Self) -> bool {
        self.error == other.error
    }
}

impl<E: Eq> Eq for SharedError<E> {}

impl<E: fmt::Debug> fmt::Debug for SharedError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<E: fmt::Display> fmt::Display for SharedError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<E: fmt::Debug + fmt::Display> error::Error for SharedError<E> {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        (self.as_source)(&self.error)
    }
}

/// What a loader may fail with: any `Error + Send + Sync`, `anyhow::Error` and the like,
/// `Box<dyn Error + Send + Sync>`, or text.
///
/// `Kind` is inferred. It is there because no one bound covers those that implement `Error` and
/// those that only hold one.
#[diagnostic::on_unimplemented(
    message = "a loader cannot fail with `{Self}`",
    note = "all callers of a load get its error, so that has to be `Error + Send + Sync + 'static`, \
            `anyhow::Error`, `Box<dyn Error + Send + Sync>` or text"
)]
pub trait LoaderError<Kind>: fmt::Debug + fmt::Display + Send + Sync + 'static {
    /// What [`LoadError`] gives as its `source`.
    fn as_source(&self) -> Option<&(dyn error::Error + 'static)> {
        None
    }
}

type AnyError = dyn error::Error + Send + Sync;

impl<E: error::Error + Send + Sync + 'static> LoaderError<()> for E {
    fn as_source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(self)
    }
}

impl<E> LoaderError<Box<AnyError>> for E
where
    E: Deref<Target = AnyError> + fmt::Debug + fmt::Display + Send + Sync + 'static,
{
    fn as_source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(&**self)
    }
}

impl LoaderError<String> for String {}
impl LoaderError<String> for &'static str {}

/// An answer of [`get_or_stale`](super::Cache::get_or_stale), marked with how far to trust it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Served<T> {
    /// Within its time to live, or just loaded. `None` means that the source has no such key.
    Fresh(Option<T>),
    /// Past its time to live, and the source could not be asked.
    Stale(T),
    /// From the [`fallback`](super::CacheBuilder::fallback), and the source could not be asked.
    Fallback(T),
}

impl<T> Served<T> {
    /// Whether it is neither stale nor a fallback.
    pub fn is_fresh(&self) -> bool {
        matches!(self, Self::Fresh(_))
    }

    /// The value, wherever it came from.
    pub fn into_value(self) -> Option<T> {
        match self {
            Self::Fresh(value) => value,
            Self::Stale(value) | Self::Fallback(value) => Some(value),
        }
    }
}

/// A write to the source that succeeded, from [`update`](super::Cache::update).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the invalidation may have failed"]
pub struct Updated<R> {
    /// What the write returned.
    pub output: R,
    /// How the invalidation went. It is kept apart, since a write must not be repeated for it.
    pub invalidation: Result<()>,
}
