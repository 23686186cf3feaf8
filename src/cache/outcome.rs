//! What the calls that run a user's closure return.

use std::{error, fmt};

use crate::{Error, Result};

/// Why a read-through call has no value. `?` also converts it to a plain [`Error`].
///
/// ```
/// # use larder::prelude::*;
/// use larder::cache::LoadError;
///
/// # let names: Cache<String> = Cache::builder(&Keyspace::new(), "name").build()?;
/// let failed = names.get_or_load(42, || Err("the database is down"));
/// assert_eq!(failed, Err(LoadError::Source("the database is down")));
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LoadError<E> {
    /// This call's loader returned that error.
    Source(E),
    /// Anything else, such as [`Error::WaitTimedOut`], [`Error::CircuitOpen`], or
    /// [`Error::LoadFailed`] if the call waited for another's load.
    Cache(Error),
}

impl<E> From<Error> for LoadError<E> {
    fn from(error: Error) -> Self {
        Self::Cache(error)
    }
}

impl<E: fmt::Display> From<LoadError<E>> for Error {
    fn from(error: LoadError<E>) -> Self {
        match error {
            LoadError::Source(error) => Self::LoadFailed(error.to_string().into()),
            LoadError::Cache(error) => error,
        }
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

// Asking for `E: Error` would shut out `anyhow::Error` and `Box<dyn Error>`.
impl<E: fmt::Debug + fmt::Display> error::Error for LoadError<E> {}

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
