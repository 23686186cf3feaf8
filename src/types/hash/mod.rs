//! Redis's hash: fields with values, each of which may have a deadline in Unix milliseconds.
//!
//! A hash does not know the time. Its owner pops the fields that are due, and readers pass over any
//! that are left.
//! As in Redis, a hash that has become a table stays one.

mod deadlines;
mod rows;
#[cfg(test)]
mod tests;

use either::Either::{Left, Right};
use rand::seq::IteratorRandom;
use rand::{Rng, RngExt};
use smallvec::SmallVec;

use super::Written;
use super::dict::Dict;
use super::equality::are_distinct;
use super::members::Members;
use crate::heap::Arc;
use deadlines::Deadlines;
use rows::Rows;

// The defaults of Redis's `hash-max-listpack-*`.
const MAX_PACKED_LEN: usize = 512;
const MAX_PACKED_ELEMENT: usize = 64;

/// A name or value held while the hash changes under it.
type ElementCopy = SmallVec<[u8; MAX_PACKED_ELEMENT]>;

/// A field, its value and its deadline.
pub(crate) type Row<'a> = (&'a [u8], &'a [u8], Option<i64>);

#[derive(Clone, Debug)]
pub(crate) enum Hash {
    Packed(Rows),
    Table(Arc<Table>),
}

const _: () = assert!(size_of::<Hash>() <= 24);

#[derive(Clone, Debug)]
pub(crate) struct Table {
    fields: Dict,
    /// Present only while some field has a deadline.
    deadlines: Option<Arc<Deadlines>>,
}

impl Table {
    fn relocate(&mut self) {
        self.fields.relocate();
        if let Some(deadlines) = self.deadlines.as_mut().and_then(|it| it.relocate_block()) {
            deadlines.relocate();
        }
    }

    fn set_deadline(&mut self, field: &[u8], deadline: i64) -> bool {
        let new = || Arc::new(Deadlines::new(&self.fields));
        self.deadlines
            .get_or_insert_with(new)
            .make_mut()
            .set(field, deadline)
    }

    fn clear_deadline(&mut self, field: &[u8]) -> bool {
        let had_one = self
            .deadlines
            .as_mut()
            .is_some_and(|all| all.make_mut().remove(field));
        self.deadlines.take_if(|all| all.earliest().is_none());
        had_one
    }
}

impl Default for Hash {
    fn default() -> Self {
        Self::Packed(Rows::default())
    }
}

impl Hash {
    /// A packed hash of these fields, values and deadlines in this order, or what is wrong with
    /// them. `is_timed` says whether it has ever had a deadline.
    pub(crate) fn packed<B: AsRef<[u8]>>(
        rows: &[(B, B, Option<i64>)],
        is_timed: bool,
    ) -> Result<Self, &'static str> {
        let rows = rows
            .iter()
            .map(|(field, value, at)| (field.as_ref(), value.as_ref(), *at));
        let is_long = |(field, value, _): Row| field.len().max(value.len()) > MAX_PACKED_ELEMENT;
        if rows.len() > MAX_PACKED_LEN || rows.clone().any(is_long) {
            Err("a hash is too large to be packed")
        } else if !are_distinct(rows.clone().map(|(field, ..)| field)) {
            Err("a hash has a field twice")
        } else {
            Rows::from_rows(rows, is_timed).map(Self::Packed)
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Packed(rows) => rows.len(),
            Self::Table(table) => table.fields.len(),
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Self::Packed(rows) => rows.heap_bytes(),
            Self::Table(table) => {
                let deadlines = table.deadlines.as_deref().map_or(0, Deadlines::heap_bytes);
                Arc::<Table>::BLOCK_SIZE + table.fields.heap_bytes() + deadlines
            }
        }
    }

    pub(crate) fn relocate(&mut self) {
        match self {
            Self::Packed(rows) => rows.relocate(),
            Self::Table(table) => {
                if let Some(table) = table.relocate_block() {
                    table.relocate();
                }
            }
        }
    }

    pub(crate) fn encoding(&self) -> &'static str {
        match self {
            Self::Packed(rows) if rows.is_timed() => "listpackex",
            Self::Packed(_) => "listpack",
            Self::Table(_) => "hashtable",
        }
    }

    #[inline]
    pub(crate) fn get(&self, field: &[u8]) -> Option<&[u8]> {
        match self {
            Self::Packed(rows) => rows.find(field).map(|row| row.value),
            Self::Table(table) => table.fields.get(field),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        match self {
            Self::Packed(rows) => Left(rows.iter().map(|row| (row.field, row.value))),
            Self::Table(table) => Right(table.fields.iter()),
        }
    }

    /// Like [`iter`](Self::iter), with each field's deadline.
    pub(crate) fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        match self {
            Self::Packed(rows) => Left(rows.iter().map(|row| (row.field, row.value, row.deadline))),
            Self::Table(_) => Right(
                self.iter()
                    .map(|(field, value)| (field, value, self.deadline(field))),
            ),
        }
    }

    /// Whether `count` insertions at once make this a table. Redis converts on that number, even if
    /// they prove to be repeats.
    #[inline]
    pub(crate) fn is_too_small_for(&self, count: usize) -> bool {
        count > MAX_PACKED_LEN && matches!(self, Self::Packed(_))
    }

    /// Sets a field's value and clears its deadline, as HSET does.
    #[inline]
    pub(crate) fn insert(&mut self, field: &[u8], value: &[u8], seed: u64) -> Written {
        let written = self.insert_keeping_deadline(field, value, seed);
        if written != Written::Added && self.clear_deadline(field) {
            return Written::Replaced;
        }
        written
    }

    /// Sets a field's value only, as HINCRBY does.
    #[inline]
    pub(crate) fn insert_keeping_deadline(
        &mut self,
        field: &[u8],
        value: &[u8],
        seed: u64,
    ) -> Written {
        if field.len().max(value.len()) > MAX_PACKED_ELEMENT {
            self.unpack(seed);
        }
        match self {
            Self::Packed(rows) => {
                let written = rows.insert(field, value);
                if written == Written::Added && rows.len() > MAX_PACKED_LEN {
                    self.unpack(seed);
                }
                written
            }
            Self::Table(table) => table.make_mut().fields.insert(field, value),
        }
    }

    pub(crate) fn remove(&mut self, field: &[u8]) -> bool {
        match self {
            Self::Packed(rows) => rows.remove_with(field, |_| ()).is_some(),
            Self::Table(table) => {
                let table = table.make_mut();
                table.clear_deadline(field);
                table.fields.remove(field)
            }
        }
    }

    /// The field's deadline, if it exists and has one.
    pub(crate) fn deadline(&self, field: &[u8]) -> Option<i64> {
        match self {
            Self::Packed(rows) => rows.find(field)?.deadline,
            Self::Table(table) => table.deadlines.as_ref()?.get(field),
        }
    }

    /// Gives a deadline to a field, if it exists. Returns whether the hash changed.
    pub(crate) fn set_deadline(&mut self, field: &[u8], deadline: i64) -> bool {
        match self {
            Self::Packed(rows) => rows.set_deadline(field, deadline),
            Self::Table(table) => {
                table.fields.get(field).is_some() && table.make_mut().set_deadline(field, deadline)
            }
        }
    }

    /// Returns whether the field had a deadline.
    #[inline]
    pub(crate) fn clear_deadline(&mut self, field: &[u8]) -> bool {
        match self {
            Self::Packed(rows) => rows.clear_deadline(field),
            Self::Table(table) => {
                table.deadlines.is_some() && table.make_mut().clear_deadline(field)
            }
        }
    }

    /// The earliest deadline of any field, in O(1).
    #[inline]
    pub(crate) fn next_deadline(&self) -> Option<i64> {
        match self {
            Self::Packed(rows) if rows.is_timed() => rows.iter().next()?.deadline,
            Self::Packed(_) => None,
            Self::Table(table) => table.deadlines.as_ref()?.earliest(),
        }
    }

    /// Whether the field is there, with a deadline before `time`.
    #[inline]
    pub(crate) fn is_due(&self, field: &[u8], time: i64) -> bool {
        let is_past = |deadline| deadline < time;
        self.next_deadline().is_some_and(is_past) && self.deadline(field).is_some_and(is_past)
    }

    /// The field's value, unless it is due by `time`.
    #[inline]
    pub(crate) fn get_at(&self, field: &[u8], time: i64) -> Option<&[u8]> {
        self.get(field).filter(|_| !self.is_due(field, time))
    }

    /// Whether every field has a deadline before `time`.
    pub(crate) fn is_all_due(&self, time: i64) -> bool {
        let latest = match self {
            Self::Packed(rows) => rows.iter().last().and_then(|row| row.deadline),
            Self::Table(table) => (table.deadlines.as_ref())
                .and_then(|deadlines| deadlines.nth(table.fields.len().checked_sub(1)?)),
        };
        latest.is_some_and(|latest| latest < time)
    }

    /// Removes the field with the earliest deadline, if that is before `time`, and returns its name.
    pub(crate) fn pop_due(&mut self, time: i64) -> Option<Vec<u8>> {
        self.next_deadline().filter(|&deadline| deadline < time)?;
        let field = match self {
            Self::Packed(rows) => rows.iter().next()?.field.to_vec(),
            Self::Table(table) => table.deadlines.as_ref()?.earliest_field()?.to_vec(),
        };
        self.remove(&field);
        Some(field)
    }

    pub(crate) fn unpack(&mut self, seed: u64) {
        let Self::Packed(rows) = self else { return };
        let mut table = Table {
            fields: Dict::new(seed),
            deadlines: None,
        };
        for row in rows.iter() {
            table.fields.insert(row.field, row.value);
            if let Some(deadline) = row.deadline {
                table.set_deadline(row.field, deadline);
            }
        }
        *self = Self::Table(Arc::new(table));
    }

    /// Gives up the room that was kept for growth.
    pub(crate) fn shrink_to_fit(&mut self) {
        if let Self::Table(table) = self {
            let Table { fields, deadlines } = table.make_mut();
            fields.shrink_to_fit();
            deadlines
                .iter_mut()
                .for_each(|it| it.make_mut().shrink_to_fit());
        }
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn validate(&self) {
        match self {
            Self::Packed(rows) => {
                rows.validate();
                assert!(rows.len() <= MAX_PACKED_LEN);
            }
            Self::Table(table) => {
                table.fields.validate();
                if let Some(deadlines) = &table.deadlines {
                    deadlines.validate(&table.fields);
                }
            }
        }
    }
}

impl Members for Hash {
    type Element<'a> = (&'a [u8], &'a [u8]);

    fn name<'a>((field, _): Self::Element<'a>) -> &'a [u8] {
        field
    }

    fn count_due(&self, time: i64) -> usize {
        let is_past = |deadline| deadline < time;
        match self {
            _ if !self.next_deadline().is_some_and(is_past) => 0,
            Self::Packed(rows) => rows
                .iter()
                .take_while(|row| row.deadline.is_some_and(is_past))
                .count(),
            Self::Table(table) => table
                .deadlines
                .as_ref()
                .map_or(0, |it| it.count_before(time)),
        }
    }

    fn hides(&self, (field, _): Self::Element<'_>, time: i64) -> bool {
        self.is_due(field, time)
    }

    fn random(&self, rng: &mut impl Rng) -> Option<(&[u8], &[u8])> {
        match self {
            _ if self.is_empty() => None,
            Self::Packed(rows) => self.iter().nth(rng.random_range(0..rows.len())),
            Self::Table(table) => table.fields.random(rng),
        }
    }

    fn sample(&self, count: usize, rng: &mut impl Rng) -> Vec<(&[u8], &[u8])> {
        match self {
            Self::Packed(rows) => self.iter().sample(rng, count.min(rows.len())),
            Self::Table(table) => table.fields.sample(count, rng),
        }
    }

    fn scan<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(Self::Element<'a>),
    ) -> u64 {
        let Self::Table(table) = self else {
            self.iter().for_each(visit);
            return 0;
        };
        table
            .fields
            .scan(cursor, count, |field, value| visit((field, value)))
    }
}
