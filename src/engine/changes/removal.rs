//! Telling a listener which values have left, and why.

use std::collections::VecDeque;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::engine::Engine;
use crate::engine::local::Local;
use crate::engine::store::Entry;
use crate::types::object::Kind;

pub(crate) type Listener = Box<dyn Fn(&Removal) + Send + Sync>;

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
    pub(in crate::engine) db: u8,
    pub(in crate::engine) entry: Entry,
    pub(in crate::engine) cause: RemovalCause,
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

/// The removals that a thread has still to call the listener for.
#[derive(Default)]
pub(crate) struct Unannounced {
    pub(crate) removals: VecDeque<Removal>,
    /// Large values among them, for the background thread to free afterwards.
    pub(crate) garbage: Vec<Box<dyn Send>>,
    announcing: bool,
}

impl Engine {
    /// Calls the listener for each of the thread's removals, with no lock held and no debt left.
    ///
    /// Removals that the listener itself causes wait their turn, so it is never nested.
    #[inline(never)]
    pub(in crate::engine) fn announce(&self, local: &Local, listener: &Listener) {
        let mut waiting = local.unannounced.lock();
        if waiting.announcing || waiting.removals.is_empty() {
            return;
        }
        waiting.announcing = true;
        while let Some(removal) = waiting.removals.pop_front() {
            drop(waiting);
            // The panic hook has reported a panic, and the write that led here has succeeded.
            let _ = catch_unwind(AssertUnwindSafe(|| listener(&removal)));
            waiting = local.unannounced.lock();
        }
        for garbage in mem::take(&mut *waiting).garbage {
            self.free_in_background(garbage);
        }
    }
}
