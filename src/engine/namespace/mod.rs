//! The keys of one cache, which can be counted, walked, cleared and limited at a cost of their own.
//!
//! | the cache | its keys are | its limit is kept by |
//! |---|---|---|
//! | live values | a database of the keyspace, past Redis's 16 | the keyspace |
//! | live values, with a limit | the first database of a private engine | that engine |
//! | encoded values | ordinary keys, with an index of their prefix | [`Namespace::with_room`] |
//!
//! Live values are never recorded, so commands, snapshots and replicas do not know of them. Their
//! `Clone` and `Drop` are users' code, and run under no lock.

#[cfg(all(test, not(shuttle)))]
mod tests;

use std::any::Any;
use std::mem;

use rand::prelude::*;

use super::budget::Resource;
use super::effect::RemovalCause;
use super::eviction::{Candidate, Eviction};
use super::evictor::PolicyChoice;
use super::observers::Listener;
use super::store::{Address, Bytes, DATABASES, Entry, Key, Lane, Name, OwnedKey, Prefix};
use super::store::{
    MAX_LIVE_KEY, Slot, Tag, Usage, drop_live_values, free_own_retired, free_retired,
};
use super::time::Millis;
use super::txn::{KeyGuard, Scope};
use super::{Engine, EngineOptions};
use crate::sync::{Arc, OnDrop};
use crate::{Error, Result};

/// What a live entry costs a keyspace beside its key and its weight.
const LIVE_OVERHEAD: usize = 48;
/// So that no sum of weights overflows.
const MAX_WEIGHT: u64 = 1 << 40;
/// The keys that are compared for each that a cache evicts of its own.
const SAMPLES: usize = 8;

#[derive(Default)]
pub(crate) struct NamespaceOptions {
    pub(crate) max_entries: Option<usize>,
    /// An encoded entry weighs its bytes.
    pub(crate) max_weight: Option<usize>,
    pub(crate) listener: Option<Listener>,
}

/// Dropping it drops its live values, unheard. Ordinary keys stay.
pub(crate) struct Namespace {
    engine: Arc<Engine>,
    keyspace: Arc<Engine>,
    db: u8,
    prefix: Option<Arc<Prefix>>,
    limits: Usage,
    listener: Option<Arc<Listener>>,
}

impl Namespace {
    pub(crate) fn live(keyspace: &Engine, options: NamespaceOptions) -> Result<Self> {
        keyspace.check_usable()?;
        let (max_entries, max_weight) = (options.max_entries, options.max_weight);
        if max_entries.or(max_weight).is_none() {
            let mut taken = keyspace.live_databases.lock();
            let db = (DATABASES..u8::MAX).find(|&db| taken.insert(db));
            let full =
                "a keyspace has at most 239 caches of live values without a limit of their own";
            let db = db.ok_or_else(|| Error::InvalidSetting(full.into()))?;
            return Ok(Self::new(keyspace, keyspace, db, None, options));
        }
        let private = EngineOptions {
            expected_keys: max_entries.or(max_weight.map(|weight| weight / 16)),
            seed: keyspace.evictor.is_seeded.then(|| keyspace.rng().random()),
            clock: keyspace.clock.custom.clone(),
            listener: None,
        };
        let engine = Engine::create(private, Some(keyspace));
        engine.reconfigure(|txn| {
            txn.set_policy(PolicyChoice::Named(Eviction::Adaptive));
            txn.set_limit(Resource::Keys, max_entries);
            txn.set_limit(Resource::Bytes, max_weight);
        })?;
        Ok(Self::new(&engine, keyspace, 0, None, options))
    }

    /// The keys of `db` that begin with `prefix`, which is not the start of another's. Finding those
    /// that are there already takes one look at each key of the database.
    pub(crate) fn prefixed(
        keyspace: &Engine,
        db: u8,
        prefix: &[u8],
        options: NamespaceOptions,
    ) -> Result<Self> {
        let prefix = Prefix::new(prefix);
        let new = Self::new(keyspace, keyspace, db, Some(prefix.clone()), options);
        let entered = keyspace.enter()?;
        for number in keyspace.shards.numbers() {
            let databases = &mut keyspace.shards.get(number).write().databases;
            databases.get_or_create(db).add_prefix(prefix.clone());
        }
        drop(entered);
        new.keep_own_limits(None).map(|()| new)
    }

    fn new(
        engine: &Engine,
        keyspace: &Engine,
        db: u8,
        prefix: Option<Arc<Prefix>>,
        options: NamespaceOptions,
    ) -> Self {
        let [engine, keyspace] =
            [engine, keyspace].map(|it| it.me.upgrade().expect("it is in use"));
        let [bytes, keys] = [options.max_weight, options.max_entries]
            .map(|limit| limit.and_then(|it| it.try_into().ok()).unwrap_or(i64::MAX));
        let listener = options.listener.map(Arc::new);
        if let Some(listener) = listener.clone() {
            engine.add_listener(db, prefix.as_ref().map_or(&[], |it| &it.bytes), listener);
        }
        Self {
            engine,
            keyspace,
            db,
            prefix,
            limits: Usage { bytes, keys },
            listener,
        }
    }

    /// The engine that has the keys.
    #[inline(always)]
    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    /// `name` has the prefix, if there is one.
    #[inline(always)]
    pub(crate) fn key<'a>(&self, name: &'a [u8]) -> Key<'a> {
        // No name with a prefix is a number.
        self.engine.live_key(self.db, name)
    }

    /// The number of entries, including expired ones that are not freed yet.
    pub(crate) fn len(&self) -> Result<usize> {
        self.engine.sweep_before_counting();
        Ok(self.usage()?.keys as usize)
    }

    /// The sum of their weights.
    pub(crate) fn weight(&self) -> Result<usize> {
        self.engine.sweep_before_counting();
        if self.db < DATABASES {
            return Ok(self.usage()?.bytes as usize);
        }
        let mut weight = 0;
        for shard in self.engine.shards.numbers() {
            self.visit(shard, |slot| {
                weight += slot.entry().size() - self.overhead(slot.entry().key());
            })?;
        }
        Ok(weight)
    }

    /// Calls `visit`, with no lock held, on each entry that has not expired.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(&Entry)) -> Result<()> {
        let _afterwards = OnDrop(drop_live_values);
        let now = self.engine.enter().map(|_entered| self.engine.now())?;
        for shard in self.engine.shards.numbers() {
            let mut entries = Vec::new();
            self.visit(shard, |slot| entries.push(slot.entry().clone()))?;
            entries
                .iter()
                .filter(|it| !it.is_gone(now))
                .for_each(&mut visit);
        }
        Ok(())
    }

    /// Deletes every entry, a shard at a time.
    pub(crate) fn clear(&self) -> Result<()> {
        let _afterwards = OnDrop(free_retired);
        let clear_each = || (self.engine.shards.numbers()).try_for_each(|it| self.clear_shard(it));
        let (cleared, ticket) = self.engine.defer(clear_each);
        cleared.and(self.engine.wait_for(ticket))
    }

    fn clear_shard(&self, shard: u8) -> Result<()> {
        let mut keys = Vec::new();
        self.visit(shard, |slot| {
            keys.push((slot.tag(), Bytes::key_of(slot.entry())))
        })?;
        if keys.is_empty() {
            return Ok(());
        }
        self.engine.transact(Scope::Shard(shard), |txn| {
            if self.prefix.is_some() {
                txn.begin_write()?;
            }
            // From the end, so that no slot has to move.
            keys.iter().rev().try_for_each(|&(tag, ref name)| {
                let (address, db) = (Address { shard, tag }, self.db);
                txn.open_for_upkeep(&Key { address, db, name })
                    .map(|mut it| _ = it.remove())
            })
        })
    }

    /// Runs `write`, which adds about `size` bytes to `key`. While the keyspace is too full for
    /// it, and then while the cache is over its own limit, other entries of the cache are evicted.
    #[inline]
    pub(crate) fn with_room<R>(
        &self,
        key: &Key,
        size: usize,
        mut write: impl FnMut() -> Result<R>,
    ) -> Result<R> {
        if self.prefix.is_some() && !Usage::of_key(size).fits_in(self.limits) {
            return Err(Error::OutOfMemory);
        }
        loop {
            match write() {
                Err(Error::OutOfMemory)
                    if self.could_fit(size)? && self.evict_one(Some(key))? => {}
                Ok(result) if self.prefix.is_some() => {
                    return self.keep_own_limits(Some(key)).map(|()| result);
                }
                done => return done,
            }
        }
    }

    /// Whether `size` bytes would fit if the cache were empty. A hopeless write evicts nothing.
    fn could_fit(&self, size: usize) -> Result<bool> {
        const SURELY: usize = 1 << 10;
        let budget = &self.engine.budget;
        let needed =
            || -> Result<i64> { Ok(budget.estimate().bytes - self.usage()?.bytes + size as i64) };
        Ok(!self.engine.is_private() && (size <= SURELY || needed()? <= budget.limits().bytes))
    }

    #[inline]
    fn keep_own_limits(&self, spared: Option<&Key>) -> Result<()> {
        let is_over = || (self.prefix.as_ref()).is_some_and(|it| !it.usage().fits_in(self.limits));
        while is_over() && (self.evict_one(spared)? || self.evict_one(None)?) {}
        Ok(())
    }

    /// Evicts the lowest-ranked of a few entries. Returns false if none can go.
    #[inline(never)]
    fn evict_one(&self, spared: Option<&Key>) -> Result<bool> {
        let (engine, policy, mut rng) = (
            &self.engine,
            self.engine.evictor.policy(),
            self.engine.rng(),
        );
        if self.prefix.is_some() && engine.is_replica() {
            return Ok(false);
        }
        let (mut wanted, mut lowest) = (SAMPLES, None::<(u64, OwnedKey)>);
        // The first shard comes again at the end, for its keys before the random tag.
        let (first, mut from) = (
            rng.random::<u8>() & engine.shards.last,
            Tag::from_hash(rng.random()),
        );
        for shard in engine.shards.numbers_from(first).chain([first]) {
            self.visit_while(shard, mem::take(&mut from), |slot| {
                let key = Key::of_slot(shard, self.db, slot);
                if !slot.class().is_pinned() && spared != Some(&key) {
                    let rank = policy.rank(&Candidate::new(shard, slot));
                    if lowest.as_ref().is_none_or(|(low, _)| rank < *low) {
                        lowest = Some((rank, (&key).into()));
                    }
                    wanted -= 1;
                }
                wanted > 0
            })?;
            if wanted == 0 {
                break;
            }
        }
        let Some((_, victim)) = lowest else {
            return Ok(false);
        };
        self.change(&victim.as_key(), |victim| {
            if !victim.view().is_pinned() {
                victim.remove_because(RemovalCause::Evicted);
            }
            Ok(true)
        })
    }

    fn usage(&self) -> Result<Usage> {
        let (engine, _entered) = (&self.engine, self.engine.enter()?);
        Ok(match &self.prefix {
            Some(prefix) => prefix.usage(),
            None if engine.is_private() => engine.budget.used(),
            None => (engine.shards.numbers())
                .filter_map(|it| Some(engine.shards.get(it).read().databases.get(self.db)?.usage))
                .flatten()
                .sum(),
        })
    }

    /// Lends the slots of `shard` from a tag on, under its lock, until `visit` returns false.
    fn visit_while(&self, shard: u8, from: Tag, visit: impl FnMut(&Slot) -> bool) -> Result<()> {
        let (_entered, shard) = (self.engine.enter()?, self.engine.shards.get(shard).read());
        match (shard.databases.get(self.db), &self.prefix) {
            (Some(database), Some(prefix)) => database.slots_under(prefix, from).all(visit),
            (Some(database), None) => (Lane::BOTH.iter())
                .flat_map(|&lane| database.table(lane).iter_from(from))
                .all(visit),
            (None, _) => true,
        };
        Ok(())
    }

    fn visit(&self, shard: u8, mut visit: impl FnMut(&Slot)) -> Result<()> {
        self.visit_while(shard, Tag::default(), |slot| {
            visit(slot);
            true
        })
    }

    /// A write that neither a replica nor a failed log refuses, and that waits for no disk.
    #[inline(always)]
    fn change<R>(&self, key: &Key, change: impl FnOnce(&mut KeyGuard) -> Result<R>) -> Result<R> {
        self.check_open()?;
        let _afterwards = OnDrop(drop_live_values);
        (self.engine).write(key, |txn| change(&mut txn.open_for_upkeep(key)?))
    }

    #[inline(always)]
    fn check_open(&self) -> Result<()> {
        self.keyspace.flags.check_open()
    }

    #[inline]
    fn overhead(&self, name: &[u8]) -> usize {
        if self.engine.is_private() {
            0
        } else {
            LIVE_OVERHEAD + name.len()
        }
    }
}

/// For live values.
impl Namespace {
    #[inline]
    pub(crate) fn check_live_key(key: &Key) -> Result<()> {
        match key.name.len() <= MAX_LIVE_KEY {
            true => Ok(()),
            false => Err(Error::Encoding(
                "the key of a live value must be under 256 MiB".into(),
            )),
        }
    }

    /// `key` has been [checked](Self::check_live_key).
    #[inline]
    pub(crate) fn entry<V: Any + Send + Sync>(
        &self,
        key: &Key,
        value: V,
        weight: usize,
        deadline: Option<Millis>,
    ) -> Entry {
        let weight = (weight as u64).min(MAX_WEIGHT) as usize;
        Entry::with_live(
            key,
            value,
            weight.saturating_add(self.overhead(key.name)),
            deadline,
        )
    }

    /// Calls `read`, with no lock held, on the key's entry, which may be past its deadline.
    #[inline(always)]
    pub(crate) fn get<R>(&self, name: Name, read: impl FnOnce(&Entry) -> R) -> Result<Option<R>> {
        self.check_open()?;
        self.engine.read_live(self.db, name, true, read)
    }

    /// Like [`get`](Self::get), but it is no use of the key.
    pub(crate) fn peek<R>(&self, name: &[u8], read: impl FnOnce(&Entry) -> R) -> Result<Option<R>> {
        self.check_open()?;
        (self.engine).read_live(self.db, Name::Bytes(name), false, read)
    }

    /// Stores `entry` if `wanted` agrees, and returns whether it did. `wanted` runs under the key's
    /// lock, is told whether the key exists, and is asked again if room had to be made.
    #[inline]
    pub(crate) fn put_if(
        &self,
        key: &Key,
        entry: Entry,
        wanted: impl Fn(bool) -> bool,
    ) -> Result<bool> {
        let _afterwards = OnDrop(drop_live_values);
        let (size, mut entry) = (entry.size(), Some(entry));
        self.with_room(key, size, || {
            self.change(key, |key| match wanted(key.exists()) {
                true => key.put_live(&mut entry).map(|()| true),
                false => Ok(false),
            })
        })
    }

    /// Like [`put_if`](Self::put_if), but leaves the key with no entry.
    pub(crate) fn remove_if(&self, key: &Key, wanted: impl FnOnce(bool) -> bool) -> Result<bool> {
        let _afterwards = OnDrop(free_own_retired);
        self.change(key, |key| {
            let is_wanted = wanted(key.exists());
            if is_wanted {
                key.remove();
            }
            Ok(is_wanted)
        })
    }

    /// Returns whether that changed anything.
    pub(crate) fn set_pinned(&self, key: &Key, pinned: bool) -> Result<bool> {
        self.change(key, |key| Ok(key.set_pinned(pinned)))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let (db, prefix) = (self.db, self.prefix.take());
        (self.listener.iter()).for_each(|it| self.engine.remove_listener(it));
        self.engine.once_outside(move |engine| {
            let _afterwards = OnDrop(free_retired);
            let _ = engine.transact_unswept(Scope::Everything, |txn| {
                let Some(prefix) = &prefix else {
                    txn.empty(db, false);
                    return Ok(());
                };
                let shards = txn.shards_mut();
                shards.for_each(|(_, it)| it.databases.get_or_create(db).remove_prefix(prefix));
                Ok(())
            });
            engine.live_databases.lock().remove(&db);
        });
    }
}
