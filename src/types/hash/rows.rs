//! A small hash: a row of packed elements for each field, in Redis's order.
//!
//! A row is a name and a value. From the first deadline on, every row has a third element: the
//! deadline, or nothing. Rows with a deadline come first, the earliest in front and the newest
//! first among equals; the others follow in the order they were added or lost their deadline.

use std::iter;

use super::ElementCopy;
use super::deadlines::decode;
use crate::types::Written;
use crate::types::packed::{Iter, Packed, Position};

#[derive(Clone, Debug)]
pub(crate) struct Rows {
    packed: Packed,
    width: Width,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Width {
    Plain = 2,
    Timed = 3,
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    position: Position,
    pub(super) field: &'a [u8],
    pub(super) value: &'a [u8],
    pub(super) deadline: Option<i64>,
}

impl Default for Rows {
    fn default() -> Self {
        Self {
            packed: Packed::default(),
            width: Width::Plain,
        }
    }
}

impl Rows {
    /// Rows of distinct fields in the order given, if their deadlines allow it.
    pub(super) fn from_rows<'a>(
        rows: impl Iterator<Item = super::Row<'a>> + Clone,
        is_timed: bool,
    ) -> Result<Self, &'static str> {
        let deadlines = rows.clone().map(|(.., deadline)| deadline);
        let stored: Vec<_> = deadlines.clone().flatten().map(i64::to_le_bytes).collect();
        if !deadlines.is_sorted_by_key(|it| (it.is_none(), it)) {
            return Err("a packed hash's deadlines are out of order");
        } else if !is_timed && !stored.is_empty() {
            return Err("a hash has a deadline that its form has no room for");
        }
        let width = if is_timed { Width::Timed } else { Width::Plain };
        let deadlines = stored.iter().map(|it| &it[..]).chain(iter::repeat(&[][..]));
        let elements = rows
            .zip(deadlines)
            .flat_map(|((field, value, _), deadline)| {
                [field, value, deadline].into_iter().take(width as usize)
            });
        Ok(Self {
            packed: elements.collect(),
            width,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.packed.len() / self.width as usize
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.packed.heap_bytes()
    }

    pub(super) fn relocate(&mut self) {
        self.packed.relocate();
    }

    pub(crate) fn is_timed(&self) -> bool {
        self.width == Width::Timed
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Row<'_>> + Clone {
        let mut elements = self.packed.iter();
        iter::from_fn(move || self.read(&mut elements))
    }

    #[inline]
    pub(super) fn find(&self, field: &[u8]) -> Option<Row<'_>> {
        let (position, _) = self.packed.find(field, self.width as usize)?;
        self.read(&mut self.packed.iter_from(position))
    }

    /// Sets a field's value and keeps its deadline and its place.
    pub(super) fn insert(&mut self, field: &[u8], value: &[u8]) -> Written {
        let Some((_, mut rest)) = self.packed.find(field, self.width as usize) else {
            self.packed
                .push(&[field, value, &[]][..self.width as usize]);
            return Written::Added;
        };
        let position = rest.next_position();
        if rest.next() == Some(value) {
            return Written::Unchanged;
        }
        self.packed.splice(position, 1, &[value]);
        Written::Replaced
    }

    pub(super) fn remove_with<T>(
        &mut self,
        field: &[u8],
        read: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let row = self.find(field)?;
        let result = read(row.value);
        self.packed.remove(row.position, self.width as usize);
        Some(result)
    }

    /// Returns whether anything changed, which an equal deadline can do by moving the row.
    pub(super) fn set_deadline(&mut self, field: &[u8], deadline: i64) -> bool {
        let Some(row) = self.find(field) else {
            return false;
        };
        if row.deadline == Some(deadline) && row.position == self.place_for(deadline) {
            return false;
        }
        if !self.is_timed() {
            self.packed = self
                .iter()
                .flat_map(|row| [row.field, row.value, &[]])
                .collect();
            self.width = Width::Timed;
        }
        let value = self.take(field);
        let row = [field, &value, &deadline.to_le_bytes()];
        self.packed.insert(self.place_for(deadline), &row);
        true
    }

    pub(super) fn clear_deadline(&mut self, field: &[u8]) -> bool {
        let had_one = self.is_timed() && self.find(field).is_some_and(|row| row.deadline.is_some());
        if had_one {
            let value = self.take(field);
            self.packed.push(&[field, &value, &[]]);
        }
        had_one
    }

    fn take(&mut self, field: &[u8]) -> ElementCopy {
        self.remove_with(field, ElementCopy::from_slice)
            .unwrap_or_default()
    }

    fn place_for(&self, deadline: i64) -> Position {
        let next = self
            .iter()
            .find(|row| row.deadline.is_none_or(|other| other >= deadline));
        next.map_or(self.packed.end(), |row| row.position)
    }

    #[inline]
    fn read<'a>(&self, elements: &mut Iter<'a>) -> Option<Row<'a>> {
        Some(Row {
            position: elements.next_position(),
            field: elements.next()?,
            value: elements.next()?,
            deadline: match self.width {
                Width::Plain => None,
                Width::Timed => decode(elements.next()?),
            },
        })
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn validate(&self) {
        self.packed.validate();
        assert_eq!(self.packed.len(), self.len() * self.width as usize);
        assert!(
            self.iter()
                .is_sorted_by_key(|row| (row.deadline.is_none(), row.deadline))
        );
    }
}
