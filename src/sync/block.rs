//! Waiting for a future from a thread, so that threads and tasks can share their code.

use std::pin::pin;
use std::task::{Context, Poll, Wake, Waker};

use super::{Arc, thread};

/// Who is calling.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caller {
    Thread,
    /// It must never be blocked.
    Task,
}

pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let (mut future, waker) = (pin!(future), unparker());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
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
