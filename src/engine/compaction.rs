//! Keeping the heap's pages dense.
//!
//! When the sizes of values shift, eviction leaves the pages of the old sizes thinly filled, and
//! none empty. A *pass* then visits every shard, and replaces what lies in the emptiest pages with
//! copies. It visits all keyspaces of the process, since they share the pages. To a lock-free
//! reader a move is a write like any other: the old block is retired, and outlives its readers.
//!
//! The threads that write do this, a shard or so after each write, and more if they free memory
//! faster than the pass advances. So it needs no thread, and no number of writers outruns it. It
//! never waits for a shard and runs no users' code, so it may run under another keyspace's locks.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};

use super::shard::ShardLocks;
use super::store::{Lane, Usage, free_retired, reclaim};
use crate::heap::{self, Compaction};
use crate::sync::fork::StaticMutex;
use crate::sync::{OnDrop, thread, thread_local};

/// A write visits about this many bytes, and at least one shard.
const STEP: usize = 64 << 10;
/// What the visit of an empty shard counts as.
const SHARD_BYTES: usize = 64;
/// How often a pass comes back to shards that are locked, before it leaves them out.
const MAX_RETRIES: usize = 100;
/// A smaller keyspace is not worth the system calls of giving its memory back.
const MIN_RETURNED: usize = 256 << 10;

/// Keyspaces are visited under this lock, so one that is dropped is not kept alive by a pass.
static REGISTRY: StaticMutex<Registry> = StaticMutex::new(Registry {
    keyspaces: BTreeMap::new(),
    registered: 0,
    pass: None,
});

thread_local! {
    static IS_POSTPONED: Cell<bool> = const { Cell::new(false) };
}

struct Registry {
    keyspaces: BTreeMap<u64, ShardLocks>,
    registered: u64,
    pass: Option<Pass>,
}

/// A keyspace's number in the registry, and a shard's in that keyspace.
type Place = (u64, usize);

struct Pass {
    compaction: Compaction,
    next: Place,
    locked: VecDeque<Place>,
    retries: usize,
}

/// Has passes visit a keyspace's shards. Dropping it frees them, if nothing else has them.
pub(super) struct Registration(u64);

impl Registration {
    pub(super) fn new(shards: ShardLocks) -> Self {
        let mut registry = REGISTRY.lock();
        registry.registered += 1;
        let number = registry.registered;
        // The model checker's locks cannot be touched from outside their schedule.
        if !cfg!(shuttle) {
            registry.keyspaces.insert(number, shards);
        }
        Self(number)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let shards = REGISTRY.lock().keyspaces.remove(&self.0);
        let bytes = shards.map_or(0, |shards| bytes_in(&shards));
        free_retired();
        return_memory(bytes);
    }
}

fn bytes_in(shards: &ShardLocks) -> usize {
    let in_each = shards.iter().filter_map(|shard| {
        let shard = shard.lockable_if_used()?.try_read()?;
        let usage = shard.databases.iter().flat_map(|database| database.usage);
        Some(usage.sum::<Usage>().bytes as usize)
    });
    in_each.sum()
}

/// Advances the pass, if one is due, and returns whether there is more for this thread to do.
/// Call it after a write that has changed the use of memory.
#[inline(always)]
pub(super) fn step() -> bool {
    #[cold]
    fn step() -> bool {
        let waited = || Compaction::is_behind().then(|| REGISTRY.lock());
        let may_begin = || !IS_POSTPONED.with(Cell::get) || Compaction::is_overdue();
        let registry = REGISTRY.try_lock().or_else(waited);
        registry.is_some_and(|mut it| (it.pass.is_some() || may_begin()) && it.advance())
    }
    Compaction::is_due() && !cfg!(shuttle) && step()
}

/// Until the result is dropped, this thread's writes begin a pass only if it is overdue, since it
/// would move entries that are about to go. With no pass at all, the last few writes would empty
/// every page, and hold their shard while all of them go back to the system.
pub(super) fn postpone() -> impl Sized {
    let outer = IS_POSTPONED.with(|it| it.replace(true));
    OnDrop(move || IS_POSTPONED.with(|it| it.set(outer)))
}

/// Gives memory back to the system after `bytes` have been freed at once, as no write may follow.
/// The caller holds no lock, since this may drop live values.
pub(super) fn return_memory(bytes: usize) {
    if bytes < MIN_RETURNED || cfg!(shuttle) {
        return;
    }
    free_retired();
    heap::trim();
    // The pass that is under way chose its pages before these were freed.
    for _pass in 0..2 {
        while REGISTRY.lock().advance() {}
    }
    free_retired();
    heap::trim();
}

impl Registry {
    /// Visits the next shards, and returns whether any are left.
    fn advance(&mut self) -> bool {
        let Some(mut pass) = self.pass.take().or_else(Pass::begin) else {
            return false;
        };
        let mut visited = 0;
        while visited < STEP || Compaction::is_behind() {
            let Some(place) = pass.next_place(&self.keyspaces) else {
                // Blocks that still wait for readers would look as if they could not be moved.
                reclaim();
                return false;
            };
            let bytes = self.visit(place).unwrap_or_else(|| {
                pass.locked.push_back(place);
                0
            });
            pass.compaction.note_progress(bytes);
            visited += SHARD_BYTES + bytes;
        }
        self.pass = Some(pass);
        true
    }

    /// Returns how many bytes the shard has, unless it is locked.
    fn visit(&self, (keyspace, shard): Place) -> Option<usize> {
        let shards = self.keyspaces.get(&keyspace);
        let Some(shard) = shards.and_then(|it| it[shard].lockable_if_used()) else {
            return Some(0);
        };
        // Each page has entries of many shards, so the last few visits empty nearly all of them.
        let _deferred = heap::defer_release();
        let (mut shard, mut bytes) = (shard.try_write()?, 0);
        for database in shard.databases.iter_mut() {
            for lane in Lane::BOTH {
                bytes += database.table_mut(lane).relocate();
            }
        }
        Some(bytes)
    }
}

impl Pass {
    fn begin() -> Option<Self> {
        Some(Self {
            compaction: Compaction::begin()?,
            next: (0, 0),
            locked: VecDeque::new(),
            retries: 0,
        })
    }

    fn next_place(&mut self, keyspaces: &BTreeMap<u64, ShardLocks>) -> Option<Place> {
        if let Some((&keyspace, shards)) = keyspaces.range(self.next.0..).next() {
            let shard = if keyspace == self.next.0 {
                self.next.1
            } else {
                0
            };
            self.next = match shard + 1 < shards.len() {
                true => (keyspace, shard + 1),
                false => (keyspace + 1, 0),
            };
            return Some((keyspace, shard));
        }
        // Each page has entries of nearly every shard, so one that is left out empties few pages.
        let place = self
            .locked
            .pop_front()
            .filter(|_| self.retries < MAX_RETRIES)?;
        self.retries += 1;
        thread::yield_now();
        Some(place)
    }
}
