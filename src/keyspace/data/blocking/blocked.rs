//! The result of a blocking method, for a thread or a task to wait for.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::Result;
use crate::engine::Wait;
use crate::keyspace::Instance;
use crate::sync::Arc;

/// A call of one of the [`BlockingMethods`](crate::data::BlockingMethods) that is under way. Either
/// [`wait`](Self::wait) for it or `.await` it, on any runtime. Both give `None` after a timeout.
///
/// The call takes its place in line, and its timeout starts, when it is made.
///
/// **Dropping it loses nothing**, so it is safe in `select!`. If it has already been handed an
/// element, that goes back to the end that it came from, or to the next in line.
///
/// It counts as a handle: the keyspace stays open while it waits, and its timeout still fires
/// after every [`Keyspace`](crate::Keyspace) is dropped. Without a timeout, it then waits for ever.
///
/// ```
/// # use larder::prelude::*;
/// # let db = Keyspace::new();
/// let (first, second) = (db.blpop(["jobs"], None), db.blpop(["jobs"], None));
/// db.rpush("jobs", ["a"])?;
/// drop(first);
/// assert_eq!(second.wait()?.unwrap().1, "a");
///
/// async fn next_job(db: &Keyspace) -> larder::Result<Option<(Bytes, Bytes)>> {
///     db.blpop(["jobs"], None).await
/// }
/// # Ok::<(), larder::Error>(())
/// ```
#[must_use = "dropping it cancels the call: use `.wait()` or `.await`"]
pub struct Blocked<T: Send + 'static>(Progress<T>);

enum Progress<T: Send + 'static> {
    Begun {
        wait: Wait<T>,
        /// The removal listener needs it for as long as the engine runs.
        _instance: Arc<Instance>,
    },
    Settled(Result<Option<T>>),
}

impl<T: Send> Blocked<T> {
    pub(crate) fn begun(wait: Wait<T>, instance: &Arc<Instance>) -> Self {
        let _instance = instance.clone();
        Self(Progress::Begun { wait, _instance })
    }

    pub(crate) fn settled(outcome: Result<Option<T>>) -> Self {
        Self(Progress::Settled(outcome))
    }

    /// Blocks the thread until there is a result, or gives `None` once the timeout has passed.
    ///
    /// # Errors
    ///
    /// Those of the method that was called. [`Reentrant`](crate::Error::Reentrant) if this thread
    /// would have to wait while it holds the keyspace's locks.
    pub fn wait(mut self) -> Result<Option<T>> {
        if let Progress::Begun { wait, .. } = &self.0 {
            wait.block();
        }
        self.collect()
    }

    /// Whether the call has been served, has failed or has timed out.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let job = db.blpop(["jobs"], None);
    /// assert!(!job.is_finished());
    /// db.rpush("jobs", ["a"])?;
    /// assert!(job.is_finished());
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn is_finished(&self) -> bool {
        match &self.0 {
            Progress::Begun { wait, .. } => !wait.is_open(),
            Progress::Settled(_) => true,
        }
    }

    fn collect(&mut self) -> Result<Option<T>> {
        match std::mem::replace(&mut self.0, Progress::Settled(Ok(None))) {
            Progress::Begun { ref wait, .. } => wait.outcome().inspect(|_| wait.keep()),
            Progress::Settled(outcome) => outcome,
        }
    }
}

impl<T: Send + Unpin> Future for Blocked<T> {
    type Output = Result<Option<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Progress::Begun { wait, .. } = &self.0 {
            ready!(wait.poll(context));
        }
        Poll::Ready(self.collect())
    }
}

impl<T: Send> fmt::Debug for Blocked<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blocked")
            .field("finished", &self.is_finished())
            .finish()
    }
}
