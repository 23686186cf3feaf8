//! Blocking a thread on a future, so that threads and tasks can share their code.

use std::pin::pin;
use std::task::{Context, Poll, Wake, Waker};

use super::{Arc, Instant, thread};

/// Who is calling.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caller {
    Thread,
    /// It must never be blocked.
    Task,
}

pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    block_until(None, future).expect("there is no deadline to pass")
}

/// Gives up with `None` if `future` is still pending at `deadline`.
pub(crate) fn block_until<F: Future>(deadline: Option<Instant>, future: F) -> Option<F::Output> {
    let (mut future, waker) = (pin!(future), unparker());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        match deadline.map(|it| it.saturating_duration_since(Instant::now())) {
            Some(left) if left.is_zero() => return None,
            Some(left) => thread::park_timeout(left),
            None => thread::park(),
        }
    }
}

/// A waker that unparks the calling thread.
pub(crate) fn unparker() -> Waker {
    Waker::from(Arc::new(Unpark(thread::current())))
}

struct Unpark(thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
