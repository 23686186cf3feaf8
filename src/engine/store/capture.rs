//! Keeping a database as it was at one instant, for a snapshot that is read while writes go on.
//!
//! The instant leaves a mark on each shard's part of each database. Whoever reaches a marked part
//! first, a writer or the reader of the capture, copies its pointers. Entries never change while
//! they are shared, so a capture costs 8 bytes a key, a copy of each tiny entry, and the old value
//! of whatever is written before the reader has got to it.

use std::{hint, mem};

use super::{Database, Entry, Lane, Slot, Tag};
use crate::sync::{Arc, Mutex, Weak};

/// Some keys of one database.
pub(crate) struct Batch {
    pub(crate) db: u8,
    pub(crate) entries: Vec<Entry>,
    /// Those of `entries` that are pinned.
    pub(crate) pinned: Vec<Entry>,
}

/// What one capture needs of one shard's part of a database.
pub(crate) struct Part {
    pub(crate) shard: u8,
    /// The database's number at the instant. A swap moves the mark along with the keys.
    pub(crate) db: u8,
    content: Mutex<Content>,
}

impl Part {
    /// The keys, unless they have [still to be copied](Database::copy_for_captures).
    pub(crate) fn take(&self) -> Option<Batch> {
        let content = mem::take(&mut *self.content.lock());
        match content {
            Content::InPlace => None,
            Content::Copied(batch) => Some(batch),
            Content::Flushed(database) => Some(database.copy_as(self.db)),
        }
    }
}

#[derive(Default)]
enum Content {
    #[default]
    InPlace,
    Copied(Batch),
    Flushed(Arc<Database>),
}

/// The captures that still need a database as it is.
#[derive(Default)]
#[expect(clippy::box_collection, reason = "one word, beside what writes touch")]
pub(crate) struct Marks(Option<Box<Vec<Weak<Part>>>>);

impl Marks {
    fn take(&mut self) -> Vec<Arc<Part>> {
        let marks = self.0.take().unwrap_or_default();
        marks.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Database {
    pub(crate) fn mark_for_capture(&mut self, shard: u8, db: u8) -> Arc<Part> {
        let content = Mutex::default();
        let part = Arc::new(Part { shard, db, content });
        let marks = self.marks.0.get_or_insert_default();
        marks.retain(|mark| mark.strong_count() > 0);
        marks.push(Arc::downgrade(&part));
        part
    }

    /// Comes before any change.
    #[inline(always)]
    pub(crate) fn copy_for_captures(&mut self) {
        if self.marks.0.is_some() {
            self.hand_over_copies();
        }
    }

    /// Gives a flushed database to the captures that need it, or returns it if there is none.
    pub(crate) fn leave_to_captures(mut self) -> Option<Self> {
        let parts = self.marks.take();
        if parts.is_empty() {
            return Some(self);
        }
        let database = Arc::new(self);
        for part in parts {
            *part.content.lock() = Content::Flushed(database.clone());
        }
        None
    }

    #[cold]
    fn hand_over_copies(&mut self) {
        for part in self.marks.take() {
            *part.content.lock() = Content::Copied(self.copy_as(part.db));
        }
    }

    fn copy_as(&self, db: u8) -> Batch {
        let (mut entries, mut pinned) = (Vec::with_capacity(self.len()), Vec::new());
        let tables = Lane::BOTH.map(|lane| self.table(lane));
        let tables = tables.into_iter().filter(|table| !table.is_empty());
        for slots in tables.flat_map(|table| table.slots_from(Tag::default()).chunks(64)) {
            let slots = slots.iter().filter(|slot| !slot.is_empty());
            Entry::prefetch(slots.clone().map(Slot::entry));
            for slot in slots {
                entries.push(slot.entry().clone());
                pinned.extend(slot.class().is_pinned().then(|| slot.entry().clone()));
            }
        }
        Batch {
            db,
            entries,
            pinned,
        }
    }
}

impl Entry {
    /// Loads the ends of several entries at once, so that their cache misses overlap.
    pub(crate) fn prefetch<'a>(entries: impl Iterator<Item = &'a Self>) {
        let last_bytes = entries.filter_map(|entry| entry.text()?.last());
        hint::black_box(last_bytes.fold(0, |all, byte| all ^ byte));
    }
}
