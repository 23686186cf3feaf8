//! One shard's part of each database: two tables, and what is known about their keys.

use std::ops::Range;
use std::{iter, mem};

use smallvec::SmallVec;

use super::capture::Marks;
use super::deadlines::DueBounds;
use super::prefixes::Prefixes;
use super::table::Table;
use super::{Class, Entry, Extent, Key, Millis, Slot, Tag, Usage};
use crate::types::equality::same_bytes;
use crate::types::hash::Hash;
use crate::types::object::{Collection, Object};

/// How many keys are worth a [`prefetch`] at a time.
pub(crate) const PREFETCHED_KEYS: usize = 64;

/// Lets the cache misses of the first few keys overlap, instead of coming one after another.
pub(crate) fn prefetch<'a>(keys: impl Iterator<Item = (&'a Databases, &'a Key<'a>)>) {
    let mut searches = SmallVec::<[_; 2 * PREFETCHED_KEYS]>::new();
    for (databases, key) in keys.take(PREFETCHED_KEYS) {
        let tables = databases.get(key.db).map_or(&[][..], |it| &it.tables);
        for table in tables.iter().filter(|table| !table.is_empty()) {
            searches.push((table, key.address.tag));
        }
    }
    // The shorter a loop, the more of its loads are under way at once.
    (searches.iter()).for_each(|&(table, tag)| table.prefetch_home(tag));
    (searches.iter()).for_each(|&(table, tag)| table.prefetch_entry(tag));
}

/// Database 0, and any others that have been written to.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Databases {
    /// Covers the others that have been lent mutably since the lock last published their tables.
    changed: Range<u16>,
    first: Database,
    others: Vec<Option<Box<Database>>>,
}

impl Databases {
    #[inline]
    pub(crate) fn get(&self, db: u8) -> Option<&Database> {
        match db.checked_sub(1) {
            None => Some(&self.first),
            Some(other) => self.others.get(usize::from(other))?.as_deref(),
        }
    }

    #[inline(always)]
    pub(crate) fn get_or_create(&mut self, db: u8) -> &mut Database {
        match db.checked_sub(1) {
            None => &mut self.first,
            Some(other) => self.other(other.into()),
        }
    }

    fn other(&mut self, other: usize) -> &mut Database {
        let (db, Range { start, end }) = (other as u16 + 1, &self.changed);
        self.changed = match self.changed.is_empty() {
            true => db..db + 1,
            false => db.min(*start)..(db + 1).max(*end),
        };
        if self.others.len() <= other {
            self.others.resize_with(other + 1, || None);
        }
        self.others[other].get_or_insert_default()
    }

    /// The numbers of the databases that may exist.
    pub(crate) fn numbers(&self) -> Range<u8> {
        0..self.others.len() as u8 + 1
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Database> {
        iter::once(&self.first).chain(self.others.iter().flatten().map(Box::as_ref))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Database> {
        self.changed = 1..self.others.len() as u16 + 1;
        iter::once(&mut self.first).chain(self.others.iter_mut().flatten().map(Box::as_mut))
    }

    #[inline(always)]
    pub(super) fn tables(&self, db: usize) -> Option<&[Table; 2]> {
        Some(&self.get(db.try_into().ok()?)?.tables)
    }

    #[inline(always)]
    pub(super) fn have_others_changed(&self) -> bool {
        self.changed.end != 0
    }

    #[inline(always)]
    pub(super) fn take_changed(&mut self) -> Range<usize> {
        let changed = mem::take(&mut self.changed);
        changed.start.into()..changed.end.into()
    }
}

/// Which of a database's two tables holds a key.
///
/// Keys that time can change have a table of their own, so that expiry and the volatile policies
/// cost in proportion to them, and other keys pay nothing for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(usize)] // so that a position is two whole words, which copy without stalling
pub(crate) enum Lane {
    Untimed,
    Timed,
}

impl Lane {
    pub(crate) const BOTH: [Self; 2] = [Self::Untimed, Self::Timed];

    #[inline]
    pub(crate) fn of(entry: &Entry) -> Self {
        Self::when_due(entry.next_due())
    }

    #[inline]
    pub(crate) fn when_due(due: Option<Millis>) -> Self {
        due.map_or(Self::Untimed, |_| Self::Timed)
    }
}

/// Where a slot is, until the next insert or removal.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SlotIndex {
    pub(crate) lane: Lane,
    pub(crate) index: usize,
}

/// One shard's part of one database.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Database {
    tables: [Table; 2],
    /// How many times its keys have changed, for `INFO`.
    pub(crate) changes: u64,
    pub(super) marks: Marks,
    pub(crate) prefixes: Prefixes,
    /// The entries of each [`Class`], so that a flush need not visit them.
    pub(crate) usage: [Usage; 4],
    pub(super) due: DueBounds,
}

impl Database {
    #[inline]
    pub(crate) fn table(&self, lane: Lane) -> &Table {
        &self.tables[lane as usize]
    }

    #[inline]
    pub(crate) fn table_mut(&mut self, lane: Lane) -> &mut Table {
        &mut self.tables[lane as usize]
    }

    pub(crate) fn table_bytes(&self) -> usize {
        self.tables.iter().map(Table::heap_bytes).sum()
    }

    pub(crate) fn extents(&self) -> [Extent; 2] {
        self.tables.each_ref().map(Table::extent)
    }

    pub(crate) fn len(&self) -> usize {
        self.tables.iter().map(Table::len).sum()
    }

    pub(crate) fn count(&self, wanted: impl Fn(Class) -> bool) -> usize {
        let classes = Class::ALL.into_iter().filter(|&class| wanted(class));
        classes
            .map(|class| self.usage[class.index()].keys as usize)
            .sum()
    }

    #[inline(always)]
    pub(crate) fn find(&self, key: &Key) -> Option<(SlotIndex, &Slot)> {
        match self.find_in(Lane::Untimed, key) {
            None => self.find_in(Lane::Timed, key),
            found => found,
        }
    }

    #[inline(always)]
    fn find_in(&self, lane: Lane, key: &Key) -> Option<(SlotIndex, &Slot)> {
        let (index, slot) = self.table(lane).find(
            key.address.tag,
            #[inline(always)]
            |slot| same_bytes(slot.entry().key(), key.name),
        )?;
        Some((SlotIndex { lane, index }, slot))
    }

    #[inline]
    pub(crate) fn slot(&self, at: SlotIndex) -> &Slot {
        self.table(at.lane).slot(at.index)
    }

    #[inline]
    pub(crate) fn object_mut(&mut self, at: SlotIndex) -> Option<&mut Object> {
        self.table_mut(at.lane).object_mut(at.index)
    }

    /// Removes one field that is due, if the key holds a hash that has any, and returns its name.
    pub(crate) fn pop_due_field(&mut self, at: SlotIndex, now: Millis) -> Option<Vec<u8>> {
        // Asked first, since an entry that is shared is copied to be changed.
        self.slot(at).entry().has_due_field(now).then_some(())?;
        Hash::of_mut(self.object_mut(at)?)?.pop_due(now)
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.tables
            .iter()
            .flat_map(|table| table.iter_from(Tag::default()))
    }
}
