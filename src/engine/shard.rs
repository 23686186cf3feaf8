//! The shards: their locks, and who is interested in their keys.
//!
//! Waiting for one shard while holding another could deadlock. So a thread waits only for its first
//! shard and tries the rest, or it [passes the gate](Shards::lock_each) and waits in ascending order.

use std::borrow::{Borrow, BorrowMut};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::eviction::{AdaptiveShard, Policy};
use super::store::{Databases, Key, Lockable, OwnedKey, ShardLock, WriteGuard};
use super::time::Millis;
use super::txn::WaitQueue;
use crate::sync::{Arc, AtomicBool, AtomicI64, AtomicU64, Ordering, RwLock};
use crate::types::equality::same_bytes;

/// Enough that threads rarely meet, and that resizing one table takes well under a millisecond.
pub(super) const MAX_SHARDS: usize = 1 << u8::BITS;
const NEARLY_ALL_SHARDS: usize = MAX_SHARDS - MAX_SHARDS / 8;
const MIN_SHARDS: usize = 16;
/// A small cache has fewer shards: with a handful of keys in each, tables would be mostly
/// overhead, and sampling would take a lock for every few keys.
const KEYS_PER_SHARD: usize = 64;

/// A power of two of them.
pub(super) type ShardLocks = Arc<[ShardLock<Shard>]>;
pub(super) type Locked<'e> = (u8, WriteGuard<'e, Shard>);
pub(super) type LockList<'e> = SmallVec<[Locked<'e>; 4]>;

pub(super) struct Shards {
    pub(super) locks: ShardLocks,
    /// What a shard is made with. Putting another policy in force makes them all.
    first_policy: Policy,
    pub(super) last: u8,
    /// Shared by those who wait for shards in ascending order, and held alone by one who waits in
    /// any order.
    pub(super) gate: CachePadded<RwLock<()>>,
    /// The shards that may have keys.
    pub(super) populated: ShardSet,
    /// The shards that may have keys that time can change.
    pub(super) timed: ShardSet,
    pub(super) due: DueShards,
}

impl Shards {
    pub(super) fn new(expected_keys: Option<usize>, policy: &Policy) -> Self {
        let wanted = expected_keys.map_or(MAX_SHARDS, |keys| keys / KEYS_PER_SHARD);
        let count = wanted.clamp(MIN_SHARDS, MAX_SHARDS).next_power_of_two();
        Self {
            locks: (0..count).map(|_| ShardLock::default()).collect(),
            first_policy: policy.clone(),
            last: (count - 1) as u8,
            gate: CachePadded::default(),
            populated: ShardSet::default(),
            timed: ShardSet::default(),
            due: DueShards::new(count),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.locks.len()
    }

    pub(super) fn numbers(&self) -> RangeInclusive<u8> {
        0..=self.last
    }

    /// Each number once, from `first` round to the one before it.
    pub(super) fn numbers_from(&self, first: u8) -> impl Iterator<Item = u8> + use<> {
        let last = self.last;
        self.numbers().map(move |it| it.wrapping_add(first) & last)
    }

    #[inline(always)]
    pub(super) fn get(&self, number: u8) -> Lockable<'_, Shard> {
        self.lock_free(number).lockable(|| Shard {
            policy: self.first_policy.clone(),
            databases: Databases::default(),
            interests: Interests::default(),
            links: BTreeMap::new(),
            adaptive: None,
        })
    }

    #[inline(always)]
    pub(super) fn lock_free(&self, number: u8) -> &ShardLock<Shard> {
        &self.locks[usize::from(number)]
    }

    #[inline(always)]
    pub(super) fn lock(&self, number: u8) -> Locked<'_> {
        (number, self.get(number).write())
    }

    /// Locks `numbers`, which ascend, without the gate unless one of them is taken.
    ///
    /// Nearly all of the shards are rounded up to all, among which each is found without a search.
    #[inline]
    pub(super) fn lock_all(&self, numbers: &[u8]) -> LockList<'_> {
        if numbers.len() >= NEARLY_ALL_SHARDS {
            return self.lock_each(self.numbers());
        }
        let mut held = LockList::with_capacity(numbers.len());
        let Some((&first, others)) = numbers.split_first() else {
            return held;
        };
        held.push(self.lock(first));
        for &number in others {
            let Some(guard) = self.get(number).try_write() else {
                drop(held);
                return self.lock_each(numbers.iter().copied());
            };
            held.push((number, guard));
        }
        held
    }

    /// Waits for each of `numbers`, which ascend, from a start with no lock.
    pub(super) fn lock_each<'e, C: FromIterator<Locked<'e>>>(
        &'e self,
        numbers: impl IntoIterator<Item = u8>,
    ) -> C {
        let _gate = self.gate.read();
        numbers.into_iter().map(|it| self.lock(it)).collect()
    }
}

// What every write needs comes first, down to the first database's marks, in two cache lines.
#[repr(C, align(64))]
pub(super) struct Shard {
    /// The other shards in which this one's waiters have keys, and how many have in each.
    pub(super) links: BTreeMap<u8, usize>,
    pub(super) interests: Interests,
    pub(super) databases: Databases,
    /// The policy that wrote the words of these keys.
    pub(super) policy: Policy,
    /// This shard's part of the adaptive policy, while that is in force.
    pub(super) adaptive: Option<AdaptiveShard>,
}

impl Borrow<Databases> for Shard {
    #[inline(always)]
    fn borrow(&self) -> &Databases {
        &self.databases
    }
}

impl BorrowMut<Databases> for Shard {
    #[inline(always)]
    fn borrow_mut(&mut self) -> &mut Databases {
        &mut self.databases
    }
}

/// The shards that may hold keys of some kind, so that a walk can skip the rest without locking.
///
/// A bit changes only under its shard's lock. Inserts set it, and a walk that finds nothing there
/// clears it.
#[derive(Default)]
pub(super) struct ShardSet([AtomicU64; MAX_SHARDS / 64]);

impl ShardSet {
    #[inline]
    fn bit(&self, shard: u8) -> (&AtomicU64, u64) {
        (&self.0[usize::from(shard / 64)], 1 << (shard % 64))
    }

    #[inline]
    pub(super) fn contains(&self, shard: u8) -> bool {
        let (word, bit) = self.bit(shard);
        word.load(Ordering::Relaxed) & bit != 0
    }

    #[inline]
    pub(super) fn insert(&self, shard: u8) {
        if !self.contains(shard) {
            let (word, bit) = self.bit(shard);
            word.fetch_or(bit, Ordering::Relaxed);
        }
    }

    pub(super) fn remove(&self, shard: u8) {
        let (word, bit) = self.bit(shard);
        word.fetch_and(!bit, Ordering::Relaxed);
    }
}

/// Times until which no key is due, so that a shard with none need not be locked. A shard's time
/// changes only under its lock.
pub(super) struct DueShards {
    all: AtomicI64,
    each: Box<[AtomicI64]>,
}

impl DueShards {
    fn new(count: usize) -> Self {
        Self {
            all: Millis::MAX.into(),
            each: (0..count).map(|_| Millis::MAX.into()).collect(),
        }
    }

    /// A time until which no key of any shard is due, unless none has a deadline.
    #[inline(always)]
    pub(super) fn earliest(&self) -> Option<Millis> {
        Some(self.all.load(Ordering::Relaxed)).filter(|&time| time != Millis::MAX)
    }

    pub(super) fn has_due(&self, shard: u8, now: Millis) -> bool {
        now > self.each[usize::from(shard)].load(Ordering::Relaxed)
    }

    #[cold]
    pub(super) fn lower(&self, shard: u8, time: Millis) {
        self.each[usize::from(shard)].fetch_min(time, Ordering::SeqCst);
        self.all.fetch_min(time, Ordering::SeqCst);
    }

    pub(super) fn raise(&self, shard: u8, time: Millis) {
        self.each[usize::from(shard)].store(time, Ordering::SeqCst);
    }

    /// Brings [`earliest`](Self::earliest) up to the shards' times.
    pub(super) fn refresh(&self) {
        let least =
            || (self.each.iter()).fold(Millis::MAX, |min, it| min.min(it.load(Ordering::SeqCst)));
        self.all.store(least(), Ordering::SeqCst);
        // The store may have overwritten a time that was lowered meanwhile.
        self.all.fetch_min(least(), Ordering::SeqCst);
    }
}

/// The keys of a shard that are watched or waited for. They belong to no database, so a flush or a
/// swap leaves them in place. It is unallocated while it is empty.
#[derive(Default)]
pub(super) struct Interests(Option<Box<HashTable<Interest>>>);

/// Everybody who is interested in one key.
pub(super) struct Interest {
    pub(super) key: OwnedKey,
    /// Each watch's flag that a key has changed, by its address.
    pub(super) watchers: BTreeMap<usize, Arc<AtomicBool>>,
    pub(super) waiters: WaitQueue,
    /// The committing transaction has the key in line, to serve its waiters.
    pub(super) is_ready: bool,
}

impl Interest {
    #[inline(always)]
    fn is_for(&self, key: &Key) -> bool {
        let own = self.key.as_key();
        own.db == key.db && same_bytes(own.name, key.name)
    }
}

impl Interests {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Interest> {
        let table = self.0.as_ref()?;
        table.find(key.hash(), |it| it.is_for(key))
    }

    pub(super) fn get_mut(&mut self, key: &Key) -> Option<&mut Interest> {
        let table = self.0.as_mut()?;
        table.find_mut(key.hash(), |it| it.is_for(key))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Interest> {
        self.0.iter().flat_map(|table| table.iter())
    }

    /// Changes who is interested in `key`. The key is registered for as long as anybody is.
    pub(super) fn edit<R>(&mut self, key: &Key, edit: impl FnOnce(&mut Interest) -> R) -> R {
        let table = self.0.get_or_insert_default();
        let mut entry = table
            .entry(key.hash(), |it| it.is_for(key), |it| it.key.as_key().hash())
            .or_insert_with(|| Interest {
                key: key.into(),
                watchers: BTreeMap::new(),
                waiters: WaitQueue::new(),
                is_ready: false,
            });
        let result = edit(entry.get_mut());
        if entry.get().watchers.is_empty() && entry.get().waiters.is_empty() {
            entry.remove();
        }
        if table.is_empty() {
            self.0 = None;
        }
        result
    }
}
