//! Walking a database a few keys at a time, with no lock held between steps.
//!
//! A cursor is an address, and the walk goes through addresses in order. A key's address never
//! changes, so a key that is present throughout is visited exactly once.

use super::Engine;
use super::clock::Millis;
use super::entry::Entry;
use super::key::Address;
use super::shard::{Lane, Shard};
use super::slot::Tag;
use crate::Result;

/// Where a walk goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cursor(Address);

impl Cursor {
    pub(crate) fn start() -> Self {
        Self::at_shard(0)
    }

    fn at_shard(shard: u8) -> Self {
        Self(Address {
            shard,
            tag: Tag::default(),
        })
    }

    /// Visits about `count` keys of this cursor's shard, and returns where to go on.
    fn step(
        self,
        engine: &Engine,
        shard: &Shard,
        db: u8,
        count: usize,
        now: Millis,
        mut visit: impl FnMut(&Entry),
    ) -> Option<Self> {
        let Address {
            shard: number,
            tag: from,
        } = self.0;
        let next_shard = (number < engine.last_shard).then(|| Self::at_shard(number + 1));
        let Some(database) = shard.databases.get(db) else {
            return next_shard;
        };
        let slots = |lane| database.table(lane).iter_from(from);
        // Keys with equal tags go together, since no cursor lies between them.
        let end_in = |lane| {
            slots(lane)
                .skip(count)
                .map(|slot| slot.tag())
                .find(|&tag| tag > from)
        };
        let end = Lane::BOTH.into_iter().filter_map(end_in).min();
        for lane in Lane::BOTH {
            let step = slots(lane).take_while(|slot| end.is_none_or(|end| slot.tag() < end));
            let entries = step.map(|slot| slot.entry());
            entries
                .filter(|entry| !entry.is_gone(now))
                .for_each(&mut visit);
        }
        end.map(|tag| Self(Address { shard: number, tag }))
            .or(next_shard)
    }
}

impl Engine {
    /// Visits up to about `count` live keys under one shared lock, and returns where to go on.
    pub(crate) fn scan(
        &self,
        db: u8,
        cursor: Cursor,
        count: usize,
        visit: impl FnMut(&Entry),
    ) -> Result<Option<Cursor>> {
        let _inside = self.enter()?;
        let shard = self.shard(cursor.0.shard).read();
        Ok(cursor.step(self, &shard, db, count, self.now(), visit))
    }
}
