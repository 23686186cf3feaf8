//! Every key as it was at one instant, read while writes go on.
//!
//! The instant leaves a mark on each shard's part of each database. Whoever reaches a marked part
//! first, a writer or the reader of the capture, copies its pointers. Entries never change while
//! they are shared, so a capture costs 8 bytes a key, a copy of each tiny entry, and the old value
//! of whatever is written before the reader has got to it.

use std::{hint, mem, vec};

use rand::prelude::*;

use crate::Result;
use crate::engine::Engine;
use crate::engine::store::{Bytes, Database, Entry, Lane, Slot, Tag};
use crate::engine::time::Millis;
use crate::engine::txn::Scope;
use crate::sync::{Arc, Mutex, Weak};

/// Yields the keys in batches, including those that had expired and were not freed yet. It locks
/// shards to do so, so the thread must hold none.
pub(crate) struct Capture {
    pub(crate) time: Millis,
    /// The names and sources of the function libraries.
    pub(crate) libraries: Vec<(Bytes, Bytes)>,
    engine: Arc<Engine>,
    parts: vec::IntoIter<Arc<Part>>,
}

/// Some keys of one database.
pub(crate) struct Batch {
    pub(crate) db: u8,
    pub(crate) entries: Vec<Entry>,
    /// Those of `entries` that are pinned.
    pub(crate) pinned: Vec<Entry>,
}

struct Part {
    shard: u8,
    /// The database's number at the instant. A swap moves the mark along with the keys.
    db: u8,
    content: Mutex<Content>,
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
    fn add(&mut self, part: &Arc<Part>) {
        let marks = self.0.get_or_insert_default();
        marks.retain(|mark| mark.strong_count() > 0);
        marks.push(Arc::downgrade(part));
    }

    fn take(&mut self) -> Vec<Arc<Part>> {
        let marks = self.0.take().unwrap_or_default();
        marks.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Database {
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

impl Engine {
    /// Captures the present instant. `at_the_instant` runs while no transaction does.
    pub(crate) fn capture<R>(&self, at_the_instant: impl FnOnce() -> R) -> Result<(Capture, R)> {
        self.transact_unswept(Scope::Everything, |txn| {
            let mut parts = Vec::new();
            for (number, shard) in txn.shards_mut() {
                for db in shard.databases.numbers() {
                    if shard.databases.get(db).is_none_or(|it| it.len() == 0) {
                        continue;
                    }
                    let part = Arc::new(Part {
                        shard: number,
                        db,
                        content: Mutex::default(),
                    });
                    shard.databases.get_or_create(db).marks.add(&part);
                    parts.push(part);
                }
            }
            parts.sort_by_key(|part| part.db);
            let capture = Capture {
                time: txn.now(),
                libraries: self.libraries().sources.clone().into_iter().collect(),
                engine: self.me.upgrade().expect("it is in use"),
                parts: parts.into_iter(),
            };
            Ok((capture, at_the_instant()))
        })
    }
}

impl Capture {
    fn fetch(&self, part: &Part) -> Batch {
        loop {
            let content = mem::take(&mut *part.content.lock());
            match content {
                Content::Copied(batch) => return batch,
                Content::Flushed(database) => return database.copy_as(part.db),
                Content::InPlace => {
                    let mut shard = self.engine.shard(part.shard).write();
                    shard
                        .databases
                        .iter_mut()
                        .for_each(Database::copy_for_captures);
                }
            }
        }
    }
}

/// The databases come in ascending order.
impl Iterator for Capture {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        let part = self.parts.next()?;
        let mut batch = self.fetch(&part);
        // In hash order, the keys would pile up at one end of a table with the same seed.
        batch.entries.shuffle(&mut SmallRng::seed_from_u64(0));
        Some(batch)
    }
}
