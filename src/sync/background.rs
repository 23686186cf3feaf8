//! Threads that start on demand, and that their owner stops and waits for.

use std::{io, mem};

use super::{Mutex, PerProcess, thread};

/// Dropping it leaves its threads running.
#[derive(Default)]
pub(crate) struct Background(PerProcess<Mutex<Crew>>);

#[derive(Default)]
struct Crew {
    threads: Vec<thread::JoinHandle<()>>,
    is_joined: bool,
}

impl Background {
    /// Starts a thread, unless it has one or has been joined.
    pub(crate) fn start(&self, name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.start_up_to(1, name, run)
    }

    /// Starts one more thread, unless it has `limit` of them or has been joined.
    pub(crate) fn start_up_to(
        &self,
        limit: usize,
        name: &str,
        run: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let mut crew = self.0.lock();
        if crew.threads.len() < limit && !crew.is_joined {
            let builder = thread::Builder::new().name(name.into());
            crew.threads.push(builder.spawn(run)?);
        }
        Ok(())
    }

    pub(crate) fn is_running(&self) -> bool {
        !self.0.lock().threads.is_empty()
    }

    /// Waits for each thread to end but the calling one, which may have been left to drop the owner.
    pub(crate) fn join(&self) {
        let mut crew = self.0.lock();
        crew.is_joined = true;
        let threads = mem::take(&mut crew.threads);
        drop(crew);
        for running in threads {
            if running.thread().id() != thread::current().id() {
                let _ = running.join();
            }
        }
    }
}
