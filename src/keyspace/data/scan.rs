//! The iterator over a database's keys.

use std::iter::FusedIterator;

use crate::data::Kind;
use crate::engine::Cursor;
use crate::ops::key::Filter;
use crate::types::glob::Glob;
use crate::{Bytes, Keyspace, Result, ToBytes};

/// Keys looked at under one lock.
const STEP: usize = 128;

impl Keyspace {
    /// Iterates over the keys of the selected database, in no order. O(1) for each key.
    ///
    /// No lock is held between items, so the loop may write. Each key that is present throughout
    /// comes exactly once. One that is added or removed meanwhile comes once or not at all.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.mset([("draft:1", "a"), ("draft:2", "b"), ("post:1", "c")])?;
    /// for key in db.scan().matching("draft:*") {
    ///     db.del(key?)?;
    /// }
    /// assert_eq!(db.keys("*")?, ["post:1"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn scan(&self) -> Scan {
        let cursor = Some(Ok(Cursor::start()));
        Scan {
            db: self.clone(),
            filter: Filter::default(),
            cursor,
            found: Vec::new(),
        }
    }
}

/// The iterator that [`Keyspace::scan`] returns. It ends after an error.
#[derive(Debug)]
#[must_use = "a scan does nothing until it is iterated"]
pub struct Scan {
    db: Keyspace,
    filter: Filter,
    cursor: Option<Result<Cursor>>,
    found: Vec<Bytes>,
}

impl Scan {
    /// Yields only keys that match a glob pattern: `*`, `?`, `[a-z]`, `[^a]`, and `\` to escape.
    ///
    /// A pattern that would be slow yields [`PatternTooComplex`](crate::Error::PatternTooComplex).
    #[doc(alias = "MATCH")]
    pub fn matching(mut self, pattern: impl ToBytes) -> Self {
        match Glob::new(pattern.to_bytes().as_ref()) {
            Ok(pattern) => self.filter.pattern = Some(pattern),
            Err(error) => self.cursor = Some(Err(error)),
        }
        self
    }

    /// Yields only keys that hold this type of value.
    #[doc(alias = "TYPE")]
    pub fn of_kind(mut self, kind: Kind) -> Self {
        self.filter.kind = Some(kind);
        self
    }
}

impl Iterator for Scan {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        let Self {
            db,
            filter,
            cursor,
            found,
        } = self;
        while found.is_empty() {
            let step = |from| {
                db.engine.scan(db.db, from, STEP, |entry| {
                    found.extend(filter.key_of(entry))
                })
            };
            match cursor.take()?.and_then(step) {
                Ok(next) => *cursor = next.map(Ok),
                Err(error) => return Some(Err(error)),
            }
            found.reverse();
        }
        found.pop().map(Ok)
    }
}

impl FusedIterator for Scan {}
