//! The reason inside an error, and the other error that it came from.

use std::error::Error;
use std::fmt;
use std::iter::successors;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

pub(super) type Source = Box<dyn Error + Send + Sync>;

/// Why something failed: a message, and the error behind it if there is one.
///
/// It reads as a `str`, and two causes with the same message are equal. Clones share the error.
/// A codec or a second level of your own makes one from its error, or from any text with `into`.
///
/// ```
/// use larder::{Cause, Error};
/// use std::error::Error as _;
/// use std::io;
///
/// let error = Error::SecondLevel(Cause::new(io::Error::from(io::ErrorKind::TimedOut)));
/// assert_eq!(error.to_string(), "the second level failed: timed out");
///
/// let source: &io::Error = error.source().unwrap().downcast_ref().unwrap();
/// assert_eq!(source.kind(), io::ErrorKind::TimedOut);
/// ```
#[derive(Clone)]
pub struct Cause(Arc<(Box<str>, Option<Source>)>);

impl Cause {
    /// Keeps `error` as the source. The message is its own, followed by those of its sources.
    pub fn new(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let error = error.into();
        Self(Arc::new((describe(&*error).into(), Some(error))))
    }

    /// Like [`new`](Self::new), with `context` and a colon before the message.
    pub(crate) fn after(context: impl fmt::Display, error: impl Into<Source>) -> Self {
        let error = error.into();
        let message = format!("{context}: {}", describe(&*error));
        Self(Arc::new((message.into(), Some(error))))
    }

    /// The same cause, with `context` and a colon before the message.
    #[cfg(feature = "redis")]
    pub(crate) fn within(self, context: impl fmt::Display) -> Self {
        let message = format!("{context}: {self}").into();
        let source = Arc::into_inner(self.0).and_then(|(_, source)| source);
        Self(Arc::new((message, source)))
    }

    /// The error that this was made from.
    pub fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.0.1.as_deref()?)
    }
}

/// The messages of `error` and its sources, without those that an earlier one has quoted.
pub(super) fn describe(error: &dyn Error) -> String {
    let mut message = error.to_string();
    for source in successors(error.source(), |&it| it.source()).map(ToString::to_string) {
        if !message.contains(&source) {
            message = format!("{message}: {source}");
        }
    }
    message
}

impl From<Box<str>> for Cause {
    fn from(message: Box<str>) -> Self {
        Self(Arc::new((message, None)))
    }
}

impl From<String> for Cause {
    fn from(message: String) -> Self {
        message.into_boxed_str().into()
    }
}

impl From<&str> for Cause {
    fn from(message: &str) -> Self {
        Box::<str>::from(message).into()
    }
}

impl From<Cause> for String {
    fn from(cause: Cause) -> Self {
        (*cause).into()
    }
}

impl Deref for Cause {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.0
    }
}

impl AsRef<str> for Cause {
    fn as_ref(&self) -> &str {
        self
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Cause {}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

// The source is only ever read, so a panic cannot leave it half changed.
impl UnwindSafe for Cause {}
impl RefUnwindSafe for Cause {}
