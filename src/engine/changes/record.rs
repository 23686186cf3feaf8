//! A transaction's effects as bytes. They are written as they happen, into a buffer that the
//! thread reuses, so recording a write allocates nothing.

use super::effect::Effect;
use crate::engine::Engine;
use crate::engine::standing::Flag;
use crate::engine::store::Entry;

/// How effects become bytes, which a higher layer knows.
pub(crate) struct Encoding {
    pub(crate) effect: fn(&Effect, &mut Vec<u8>),
    /// The effect that puts an entry into a database, without sharing the entry.
    pub(crate) put: fn(u8, &Entry, &mut Vec<u8>),
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) effects: usize,
    /// Empty if whoever takes the record only counts.
    pub(crate) bytes: Vec<u8>,
    /// The effects themselves, while there is a tracker.
    pub(in crate::engine) tracked: Vec<Effect>,
}

/// How far a record had got.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bookmark {
    effects: usize,
    len: usize,
    tracked: usize,
}

impl Record {
    pub(in crate::engine) fn bookmark(&self) -> Bookmark {
        Bookmark {
            effects: self.effects,
            len: self.bytes.len(),
            tracked: self.tracked.len(),
        }
    }

    #[inline]
    pub(in crate::engine) fn rewind(&mut self, to: Bookmark) {
        self.effects = to.effects;
        self.bytes.truncate(to.len);
        self.tracked.truncate(to.tracked);
    }
}

impl Engine {
    /// The encoding, if anybody keeps the bytes.
    #[inline]
    pub(in crate::engine) fn encoding(&self) -> Option<&'static Encoding> {
        match self.standing.is(Flag::Leading) {
            true => self.history.encoding.get().copied(),
            false => self.sink.get()?.encoding(),
        }
    }
}
