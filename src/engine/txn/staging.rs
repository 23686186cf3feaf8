//! Keys that are gathered outside the keyspace, and then merged into it together.
//!
//! The merge is one transaction over everything, and is admitted as a whole before its first change.

use std::collections::BTreeMap;
use std::mem;

use super::{Scope, Txn};
use crate::engine::Engine;
use crate::engine::eviction::{Evictable, PastUse};
use crate::engine::store::Usage;
use crate::engine::store::{Bytes, DATABASES, Entry, Key, Lane};
use crate::{Error, Result};

pub(crate) struct Staging<'e> {
    engine: &'e Engine,
    by_shard: Vec<Vec<Staged>>,
    /// All that is staged, and the part of it that the policy could not evict.
    total: Usage,
    unevictable: Usage,
}

struct Staged {
    entry: Entry,
    db: u8,
    past_use: PastUse,
}

const _: () = assert!(size_of::<Staged>() <= 16);

impl<'e> Staging<'e> {
    pub(crate) fn new(engine: &'e Engine) -> Self {
        Self {
            engine,
            by_shard: engine.shards.numbers().map(|_| Vec::new()).collect(),
            total: Usage::default(),
            unevictable: Usage::default(),
        }
    }

    /// Stages a key, unless it would only be evicted, and returns whether it did.
    pub(crate) fn add(&mut self, db: u8, entry: Entry, past_use: PastUse) -> Result<bool> {
        let key = self.engine.key(db, entry.key());
        if self.engine.budget.is_limited() && !self.make_room(&key, &entry)? {
            return Ok(false);
        }
        self.by_shard[usize::from(key.address.shard)].push(Staged {
            entry,
            db,
            past_use,
        });
        Ok(true)
    }

    /// Keeps the staged keys to about the limit, however many more there are.
    fn make_room(&mut self, key: &Key, entry: &Entry) -> Result<bool> {
        let (size, limits) = (Usage::of_key(entry.size()), self.engine.budget.limits());
        let is_evictable = self.may_evict(entry);
        // Each key has a slot too, so this looks well before a key is too large to be stored.
        if !(self.total + size + size).fits_in(limits) {
            let (exists, fits) = self.engine.write(key, |txn| {
                let key = txn.open(key)?;
                Ok((key.exists(), key.check_size(entry.size())))
            })?;
            // A key that exists is always replaced, or it would keep a stale value.
            if is_evictable && !exists && (fits.is_err() || !(self.total + size).fits_in(limits)) {
                return Ok(false);
            }
            fits?;
        }
        self.total += size;
        if !is_evictable {
            self.unevictable += size;
        }
        (self.unevictable.fits_in(limits).then_some(true)).ok_or(Error::OutOfMemory)
    }

    fn may_evict(&self, entry: &Entry) -> bool {
        match self.engine.evictor.evictable() {
            Evictable::AllKeys => true,
            Evictable::Volatile => entry.deadline().is_some(),
            Evictable::None => false,
        }
    }

    /// Stores the libraries and keys over any of the same names, and returns how many keys.
    pub(crate) fn merge(mut self, libraries: BTreeMap<Bytes, Bytes>) -> Result<usize> {
        let engine = self.engine;
        for staged in &mut self.by_shard {
            keep_last_of_each(engine, staged);
        }
        engine.transact(Scope::Everything, |txn| {
            txn.begin_write()?;
            if engine.budget.is_limited() {
                self.admit(txn)?;
            }
            for (name, source) in libraries {
                txn.set_library(name, Some(source))?;
            }
            let count = self.by_shard.iter().map(Vec::len).sum();
            for staged in mem::take(&mut self.by_shard).into_iter().flatten() {
                let mut key = txn.open(&staged.key(engine))?;
                key.put_restored(staged.entry.clone(), staged.past_use)?;
            }
            Ok(count)
        })
    }

    /// Takes from the limit whatever room evicting could not make.
    fn admit(&self, txn: &mut Txn) -> Result<()> {
        let (engine, none) = (self.engine, Usage::default());
        let (budget, evictable) = (&engine.budget, engine.evictor.evictable());
        // The limit may have been lowered since it was staged.
        if let Some(largest) = (self.by_shard.iter().flatten()).max_by_key(|it| it.entry.size()) {
            (txn.open(&largest.key(engine))?).check_size(largest.entry.size())?;
        }
        let mut growth = none;
        if evictable != Evictable::AllKeys || budget.unevictable().keys > 0 {
            for (shard, staged) in engine.shards.numbers().zip(&self.by_shard) {
                growth += self.unevictable_growth(txn, shard, staged)?;
            }
        }
        let (growth, quota) = (growth.max(none), &txn.state.thread.quota);
        let reserve = |spared| budget.reserve(quota, growth, growth, spared);
        let reserved = match evictable {
            _ if growth == none => Some(none),
            Evictable::AllKeys => (budget.unevictable() + growth)
                .fits_in(budget.limits())
                .then_some(none),
            Evictable::Volatile => reserve(Some(none)).then_some(growth),
            Evictable::None => reserve(None).then_some(growth),
        };
        txn.state.reserved += reserved.ok_or(Error::OutOfMemory)?;
        txn.state.charged = true;
        txn.admit_the_rest();
        Ok(())
    }

    /// How much one shard's staged keys would add to what the policy cannot evict.
    fn unevictable_growth(&self, txn: &mut Txn, shard: u8, staged: &[Staged]) -> Result<Usage> {
        let evictable = self.engine.evictor.evictable();
        let (mut growth, mut inserts) = (Usage::default(), [[0; 2]; DATABASES as usize]);
        for new in staged {
            let (key, lane) = (txn.open(&new.key(self.engine))?, Lane::of(&new.entry));
            if let Some(old) = key.slot().filter(|old| !evictable.includes(old.class())) {
                growth += -Usage::of_key(old.entry().size());
            }
            if key.view().is_pinned() || !self.may_evict(&new.entry) {
                growth += Usage::of_key(new.entry.size());
                let is_insert = key.position.is_none_or(|at| at.lane != lane);
                inserts[usize::from(new.db)][lane as usize] += u32::from(is_insert);
            }
        }
        for (db, inserts) in (0..).zip(inserts).filter(|(_, it)| *it != [0; 2]) {
            let database = txn.shard(shard).databases.get_or_create(db);
            for (lane, count) in Lane::BOTH.into_iter().zip(inserts) {
                growth += Usage::of_bytes(database.table(lane).growth_for(count, shard));
            }
        }
        Ok(growth)
    }
}

impl Staged {
    fn key(&self, engine: &Engine) -> Key<'_> {
        engine.key(self.db, self.entry.key())
    }
}

/// This also shuffles them. In the order of their tags, keys would pile up at one end of a table.
fn keep_last_of_each(engine: &Engine, staged: &mut Vec<Staged>) {
    staged.reverse();
    staged.sort_by_cached_key(|it| it.key(engine).address.hash() ^ u64::from(it.db));
    staged.dedup_by(|a, b| a.db == b.db && a.entry.key() == b.entry.key());
}
