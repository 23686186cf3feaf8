//! Walking a database a few keys at a time, with no lock held between steps.
//!
//! A cursor is an address, and the walk goes through addresses in order. A key's address never
//! changes, so a key that is present throughout is visited exactly once.

use crate::engine::Engine;
use crate::engine::shard::Shard;
use crate::engine::store::{Address, Entry, Lane, Tag};
use crate::engine::time::Millis;
use crate::engine::txn::Txn;

/// Where a walk goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cursor(Address);

impl Cursor {
    pub(crate) fn start() -> Self {
        Self::at_shard(0)
    }

    /// The cursor as a number below 2^40, which even a double holds. The start is 0.
    pub(crate) fn number(self) -> u64 {
        u64::from(self.0.shard) << 32 | u64::from(self.0.tag.bits())
    }

    /// Nothing if the number lies past the end.
    pub(crate) fn from_number(number: u64) -> Option<Self> {
        Some(Self(Address {
            shard: (number >> 32).try_into().ok()?,
            tag: Tag::from_hash(number as u32),
        }))
    }

    pub(super) fn shard(self) -> u8 {
        self.0.shard
    }

    fn at_shard(shard: u8) -> Self {
        Self(Address {
            shard,
            tag: Tag::default(),
        })
    }

    /// Visits about `count` keys of this cursor's shard, takes them off `count`, and returns where
    /// to go on.
    pub(super) fn step(
        self,
        engine: &Engine,
        shard: &Shard,
        db: u8,
        count: &mut usize,
        now: Millis,
        mut visit: impl FnMut(&Entry),
    ) -> Option<Self> {
        let Address {
            shard: number,
            tag: from,
        } = self.0;
        let next_shard = (number < engine.shards.last).then(|| Self::at_shard(number + 1));
        let Some(database) = shard.databases.get(db) else {
            return next_shard;
        };
        let slots = |lane| database.table(lane).iter_from(from);
        // Keys with equal tags go together, since no cursor lies between them.
        let end_in = |lane| {
            slots(lane)
                .skip(*count)
                .map(|slot| slot.tag())
                .find(|&tag| tag > from)
        };
        let end = Lane::BOTH.into_iter().filter_map(end_in).min();
        for lane in Lane::BOTH {
            let step = slots(lane).take_while(|slot| end.is_none_or(|end| slot.tag() < end));
            for entry in step.map(|slot| slot.entry()) {
                *count = count.saturating_sub(1);
                if !entry.is_gone(now) {
                    visit(entry);
                }
            }
        }
        end.map(|tag| Self(Address { shard: number, tag }))
            .or(next_shard)
    }
}

impl Txn<'_, '_> {
    /// Visits about `count` keys, whichever shards they are in, and returns where to go on if any
    /// are left. Needs every shard.
    pub(crate) fn scan(
        &mut self,
        db: u8,
        mut cursor: Cursor,
        mut count: usize,
        mut visit: impl FnMut(&Entry),
    ) -> Option<Cursor> {
        let (engine, now) = (self.engine(), self.now());
        while cursor.0.shard <= engine.shards.last {
            let shard = cursor.0.shard;
            cursor = cursor.step(engine, self.shard(shard), db, &mut count, now, &mut visit)?;
            // A step stays in its shard only to stop before a key.
            if cursor.0.shard == shard {
                return Some(cursor);
            }
        }
        None
    }
}
