//! A thread that its owner stops and waits for.

use std::io;

use super::{Mutex, thread};

#[derive(Default)]
pub(crate) struct Background(Mutex<Option<thread::JoinHandle<()>>>);

impl Background {
    pub(crate) fn start(&self, name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
        *self.0.lock() = Some(thread::Builder::new().name(name.into()).spawn(run)?);
        Ok(())
    }

    /// Waits for the thread to end, unless this is that thread.
    pub(crate) fn join(&self) {
        let running = self.0.lock().take();
        join_others(running);
    }
}

/// Waits for each of `threads` but the calling one, which may have been left to drop their owner.
pub(crate) fn join_others(threads: impl IntoIterator<Item = thread::JoinHandle<()>>) {
    for running in threads {
        if running.thread().id() != thread::current().id() {
            let _ = running.join();
        }
    }
}
