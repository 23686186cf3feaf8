//! Hashes, and the four ways in which the deadlines of their fields have been written.

use super::{Decoder, LISTPACK, Layout, rows};
use crate::Result;
use crate::engine::Millis;
use crate::ops::hash::LATEST_DEADLINE;
use crate::persist::rdb::input::Input;
use crate::types::hash::{Hash, Row};
use crate::types::{Written, integer};

impl Decoder<'_> {
    pub(super) fn hash(&mut self, layout: Layout) -> Result<Hash> {
        let (mut hash, seed) = (Hash::default(), self.seed);
        self.each_run(layout, |run| {
            let rows = rows(run)?
                .iter()
                .map(|&[field, value]| (field, value, None));
            extend(&mut hash, &Vec::from_iter(rows), false, seed)
        })?;
        hash.shrink_to_fit();
        Ok(hash)
    }

    /// Each row begins with 0 for no deadline, or 1 for `earliest`, or more for a later one.
    pub(super) fn timed_hash(&mut self, earliest: Millis) -> Result<Hash> {
        self.hash_by_rows(|input, field, value| {
            let delay = input.number()?.checked_sub(1);
            input.string_into(field)?;
            input.string_into(value)?;
            Ok(delay.map(|delay| earliest.saturating_add_unsigned(delay)))
        })
    }

    /// Each row ends with a deadline, or -1.
    pub(super) fn valkey_timed_hash(&mut self) -> Result<Hash> {
        self.hash_by_rows(|input, field, value| {
            input.string_into(field)?;
            input.string_into(value)?;
            Ok(Some(input.millis()?).filter(|&deadline| deadline != -1))
        })
    }

    /// Each row ends with a deadline, or 0.
    pub(super) fn packed_timed_hash(&mut self) -> Result<Hash> {
        let (mut hash, seed) = (Hash::default(), self.seed);
        self.each_run(LISTPACK, |run| {
            let rows = rows(run)?.iter().map(|&[field, value, deadline]| {
                let deadline = Some(integer::parse(deadline)?).filter(|&it| it != 0);
                Some((field, value, deadline.map(within_range)))
            });
            let rows: Option<Vec<_>> = rows.collect();
            let rows = rows.ok_or("the deadline of a field is not a number")?;
            extend(&mut hash, &rows, true, seed)
        })?;
        Ok(hash)
    }

    /// `read` fills in a field and its value, and returns its deadline.
    fn hash_by_rows(
        &mut self,
        read: impl Fn(&mut Input, &mut Vec<u8>, &mut Vec<u8>) -> Result<Option<Millis>>,
    ) -> Result<Hash> {
        let (mut hash, mut field) = (Hash::default(), Vec::new());
        for _ in 0..self.input.number()? {
            let deadline = read(&mut self.input, &mut field, &mut self.text)?;
            let row = (&field[..], &self.text[..], deadline.map(within_range));
            add(&mut hash, row, self.seed).map_err(|problem| self.input.malformed(problem))?;
        }
        hash.shrink_to_fit();
        Ok(hash)
    }
}

fn extend(hash: &mut Hash, rows: &[Row], is_timed: bool, seed: u64) -> Result<(), &'static str> {
    if hash.is_empty() {
        if let Ok(packed) = Hash::packed(rows, is_timed) {
            *hash = packed;
            return Ok(());
        }
        hash.unpack(seed);
    }
    rows.iter().try_for_each(|&row| add(hash, row, seed))
}

fn add(hash: &mut Hash, (field, value, deadline): Row, seed: u64) -> Result<(), &'static str> {
    if hash.insert(field, value, seed) != Written::Added {
        return Err("a hash has a field twice");
    }
    if let Some(deadline) = deadline {
        hash.set_deadline(field, deadline);
    }
    Ok(())
}

/// Valkey allows later deadlines than Redis and larder do.
fn within_range(deadline: Millis) -> Millis {
    deadline.clamp(1, LATEST_DEADLINE)
}
