//! The iterator over the elements of a set, a hash or a sorted set.

use std::iter::FusedIterator;

use crate::engine::View;
use crate::keyspace::Access;
use crate::ops::members::{Page, Step};
use crate::types::glob::Glob;
use crate::{Bytes, Error, Result, ToBytes};

/// Elements looked at under one lock.
const STEP: usize = 384;

type TakeStep<T> = fn(View, &Step) -> Result<Page<T>>;

/// Iterates over the elements of one key of `Db`, a keyspace or a transaction, in no order.
///
/// It takes no lock between items, so the loop may write. Each element that is present throughout
/// comes exactly once. One that is added or removed meanwhile comes once or not at all. It ends
/// after an error.
#[derive(Debug)]
#[must_use = "a scan does nothing until it is iterated"]
pub struct ElementScan<'a, Db, T> {
    db: &'a Db,
    key: Bytes,
    take_step: TakeStep<T>,
    step: Step,
    refusal: Option<Error>,
    finished: bool,
    found: std::vec::IntoIter<T>,
}

impl<'a, Db, T> ElementScan<'a, Db, T> {
    pub(super) fn new(db: &'a Db, key: impl ToBytes, take_step: TakeStep<T>) -> Self {
        Self {
            db,
            key: key.to_bytes().as_ref().into(),
            take_step,
            step: Step {
                cursor: 0,
                count: STEP,
                pattern: None,
            },
            refusal: None,
            finished: false,
            found: Default::default(),
        }
    }

    /// Yields only members or fields that match a glob pattern, like
    /// [`Scan::matching`](super::Scan::matching).
    #[doc(alias = "MATCH")]
    pub fn matching(mut self, pattern: impl ToBytes) -> Self {
        match Glob::new(pattern.to_bytes().as_ref()) {
            Ok(pattern) => self.step.pattern = Some(pattern),
            Err(error) => self.refusal = Some(error),
        }
        self
    }
}

impl<Db: Access, T> Iterator for ElementScan<'_, Db, T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(error) = self.refusal.take() {
            self.finished = true;
            return Some(Err(error));
        }
        while self.found.len() == 0 && !self.finished {
            match self
                .db
                .read(&self.key, |key| (self.take_step)(key, &self.step))
            {
                Ok(page) => {
                    self.step.cursor = page.cursor;
                    self.finished = page.cursor == 0;
                    self.found = page.items.into_iter();
                }
                Err(error) => {
                    self.finished = true;
                    return Some(Err(error));
                }
            }
        }
        self.found.next().map(Ok)
    }
}

impl<Db: Access, T> FusedIterator for ElementScan<'_, Db, T> {}
