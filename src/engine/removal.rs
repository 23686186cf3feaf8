//! Telling a listener which values have left, and why.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Engine;
use super::entry::Entry;
use super::local::Local;
use crate::sync::Arc;
use crate::types::object::Kind;

pub(crate) type Listener = Box<dyn Fn(&Arc<Engine>, &Removal) + Send + Sync>;

/// Why a value left the keyspace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RemovalCause {
    /// Its deadline passed.
    Expired,
    /// The eviction policy gave it up to keep within a limit.
    Evicted,
    /// A call deleted it.
    Deleted,
    /// A call such as `set` or `rename` put another value under its key. Changing a value, as
    /// `incr` and `append` do, is not a removal.
    Replaced,
    /// Its database was flushed.
    Flushed,
}

/// A value that has left the keyspace; see [`Builder::on_removal`](crate::Builder::on_removal).
#[derive(Debug, Clone)]
pub struct Removal {
    pub(super) db: u8,
    pub(super) entry: Entry,
    pub(super) cause: RemovalCause,
}

impl Removal {
    /// The number of the database that held the key.
    pub fn database(&self) -> usize {
        self.db.into()
    }

    /// The key.
    pub fn key(&self) -> &[u8] {
        self.entry.key()
    }

    /// The type of the value.
    pub fn kind(&self) -> Kind {
        self.entry.kind()
    }

    /// The value, if it was a string.
    pub fn value(&self) -> Option<&[u8]> {
        self.entry.text()
    }

    /// Why it left.
    pub fn cause(&self) -> RemovalCause {
        self.cause
    }
}

impl Engine {
    /// Calls the listener for each removal, with no lock held.
    ///
    /// Removals that the listener itself causes wait their turn, so it is never nested.
    pub(super) fn announce(&self, local: &Local, removals: Vec<Removal>) {
        let (Some(listener), Some(engine)) = (&self.listener, self.me.upgrade()) else {
            return;
        };
        match &mut *local.unannounced.lock() {
            Some(queue) => return queue.extend(removals),
            idle => *idle = Some(removals.into()),
        }
        let next = || {
            local
                .unannounced
                .lock()
                .as_mut()
                .and_then(VecDeque::pop_front)
        };
        while let Some(removal) = next() {
            // The panic hook has reported a panic, and the write that led here has succeeded.
            let _ = catch_unwind(AssertUnwindSafe(|| listener(&engine, &removal)));
        }
        *local.unannounced.lock() = None;
    }
}
