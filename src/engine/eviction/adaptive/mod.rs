//! The adaptive policy: evict the key that promises the fewest hits for its bytes and its time.
//!
//! A key's [word] puts it in a *cell*, by how often it was used and how long ago. Threads
//! [count](counts) the hits in each cell, and eviction's samples tell how many keys are there. Now
//! and then the [learner] adds both to the [history], which gives each cell its worth.
//! [Ghosts](ghosts) extend that to ages at which keys have been evicted. When the workload shifts,
//! the policy [falls back](fallback) to LRU until it has learned anew. Ranking by hit density is
//! the idea of LHD (Beckmann, Chen and Cidon, NSDI 2018).
//!
//! Time is the room that new keys have taken, in keys or in bytes. A hit writes only if the clock
//! has ticked since the key's last one, and an eviction needs only its [shard]. A race between
//! threads loses or repeats one observation.

mod counts;
mod fallback;
mod ghosts;
mod history;
mod learner;
mod shard;
mod word;

use std::array;

use crossbeam_utils::CachePadded;

pub(in crate::engine) use shard::{AdaptiveShard, Thresholds};

use super::named::Eviction;
use super::{Candidate, EvictionPolicy, Samples};
use crate::engine::store::Usage;
use crate::sync::{AtomicI64, AtomicU32, AtomicU64, AtomicUsize, Mutex};
use crate::sync::{Ordering::Relaxed, PerThread};
use counts::ThreadCounts;
use ghosts::{GHOST_BYTES, WAYS};
use learner::{Learner, Status};
use word::{CELLS, DETAIL_MASK, Word, log};

/// In a *turnover*, new keys take as much room as the cache has.
const TICKS_PER_TURNOVER: f32 = 128.0;
/// One tick, on a clock that keeps fractions.
const TICK: u64 = 1 << 32;
/// The learner's checks are at least this far apart, in ticks and in inserts.
const CHECK_TICKS: u64 = 4;
const CHECK_INSERTS: u64 = 8;
/// What a key costs beside its [size](Candidate::size): about its part of a table and of the ghosts.
pub(in crate::engine) const KEY_OVERHEAD: usize = 28;
/// With fewer keys in a shard, a victim from the writer's own would often be a poor one.
const MIN_NEARBY_KEYS: usize = 32;
/// A small cache has up to this many ghosts more, since its keys come back after more turnovers.
const EXTRA_GHOSTS: usize = 384;

pub(in crate::engine) struct Adaptive {
    clock: CachePadded<AtomicU64>,
    /// The [`log`] of each cell's worth.
    ranks: [AtomicU32; CELLS],
    /// The bits of a word that hold its size, or none during a fallback.
    size_mask: AtomicU32,
    /// The age at which LRU would evict, or more.
    lru_horizon: CachePadded<AtomicU32>,
    /// The largest overshoot that a writer's own shard is searched for. Negative for none.
    max_nearby_bytes: AtomicI64,
    /// How many sets of ghosts each shard is to have. It builds them at its next eviction.
    ghost_sets: AtomicUsize,
    /// How many ghosts all shards have room for.
    ghost_room: AtomicUsize,
    shards: usize,
    threads: PerThread<ThreadCounts>,
    next_check: CachePadded<AtomicU64>,
    learner: CachePadded<Mutex<Learner>>,
}

/// New keys that a thread reports, and the cache that they went into.
pub(in crate::engine) struct Inserts {
    pub(in crate::engine) count: u64,
    /// The share of the cache's room that they took.
    pub(in crate::engine) turnovers: f32,
    pub(in crate::engine) used: Usage,
    pub(in crate::engine) max_bytes: i64,
}

impl Adaptive {
    pub(in crate::engine) fn new(shards: usize) -> Self {
        let policy = Self {
            clock: CachePadded::default(),
            ranks: array::from_fn(|_| 0.into()),
            size_mask: 0.into(),
            lru_horizon: CachePadded::default(),
            max_nearby_bytes: (-1).into(),
            ghost_sets: 0.into(),
            ghost_room: 0.into(),
            shards,
            threads: PerThread::new(),
            next_check: CachePadded::default(),
            learner: Mutex::new(Learner::new()).into(),
        };
        policy.publish(&policy.learner.lock());
        policy
    }

    #[inline]
    fn now(&self) -> u32 {
        (self.clock.load(Relaxed) / TICK) as u32
    }

    /// The words that a hit now leaves as they are: those that have these bits under this mask.
    #[inline]
    pub(in crate::engine) fn fresh_words(&self) -> (u32, u32) {
        (Word::new(self.now(), 0).0, Word::new(u32::MAX, 0).0)
    }

    #[inline(always)]
    fn count_hit(&self, word: Word, now: u32) -> Word {
        self.threads.mine().hits.add(word.cell(now), 1);
        word.used(now)
    }

    #[inline(always)]
    fn size_mask(&self, size_matters: bool) -> u32 {
        self.size_mask.load(Relaxed) * u32::from(size_matters)
    }

    #[inline(always)]
    fn is_falling_back(&self) -> bool {
        self.size_mask.load(Relaxed) == 0
    }

    /// The logarithm of the key's worth over its size, in 13 bits. A size that is masked out counts
    /// as one byte.
    #[inline(always)]
    fn rank_in(&self, cell: usize, word: Word, size_mask: u32) -> u32 {
        self.ranks[cell].load(Relaxed) + DETAIL_MASK - (word.0 & size_mask)
    }

    /// Whether victims are looked for in the writer's own shard first.
    #[inline]
    pub(in crate::engine) fn evicts_nearby(&self) -> bool {
        self.max_nearby_bytes.load(Relaxed) >= 0
    }

    /// Moves the clock. `misses` counts the reads that have ever missed.
    pub(in crate::engine) fn on_inserts(&self, inserts: &Inserts, misses: impl FnOnce() -> u64) {
        let step = (inserts.turnovers.min(1.0) * TICKS_PER_TURNOVER * TICK as f32) as u64;
        let clock = self.clock.fetch_add(step, Relaxed).wrapping_add(step);
        let is_due = || clock.wrapping_sub(self.next_check.load(Relaxed)) as i64 >= 0;
        if is_due()
            && let Some(mut learner) = self.learner.try_lock()
            && is_due()
        {
            let pause = (step / inserts.count.max(1) * CHECK_INSERTS)
                .clamp(CHECK_TICKS * TICK, TICKS_PER_TURNOVER as u64 / 4 * TICK);
            self.next_check.store(clock.wrapping_add(pause), Relaxed);
            self.fit_to(inserts.used, inserts.max_bytes);
            let status = Status {
                clock,
                keys: inserts.used.keys as usize,
                ghost_room: self.ghost_room.load(Relaxed),
                misses: misses(),
            };
            if learner.check(&status, &self.threads) {
                self.publish(&learner);
            }
            let horizon = learner.fallback.horizon as u32;
            self.lru_horizon.store(horizon, Relaxed);
        }
    }

    /// Adjusts what depends on the number and the size of the keys.
    fn fit_to(&self, used: Usage, max_bytes: i64) {
        let keys = used.keys as usize;
        let nearby_bytes = match keys >= MIN_NEARBY_KEYS * self.shards {
            true => 4 * used.bytes / used.keys,
            false => -1,
        };
        // Every eviction reads this, so it is written only when it is well off.
        let shown = self.max_nearby_bytes.load(Relaxed);
        if nearby_bytes.abs_diff(shown) > nearby_bytes.unsigned_abs() / 4 {
            self.max_nearby_bytes.store(nearby_bytes, Relaxed);
        }
        let wanted = self.sets_for(keys, max_bytes as usize);
        // A new size forgets the ghosts, so a small change is followed only until there are any.
        let sets = self.ghost_sets.load(Relaxed);
        let is_free = wanted != sets && self.ghost_room.load(Relaxed) == 0;
        if is_free || 4 * wanted > 5 * sets || 2 * wanted < sets {
            self.ghost_sets.store(wanted, Relaxed);
        }
    }

    /// Each shard's sets for three ghosts to two keys. More would cost memory, and gain no hits.
    fn sets_for(&self, keys: usize, max_bytes: usize) -> usize {
        let extra = EXTRA_GHOSTS.min(4 * keys).min(max_bytes / 64 / GHOST_BYTES);
        // Among tiny entries, ghosts would displace many of the keys that they are counted by.
        let ghosts = (keys * 3 / 2 + extra).min(max_bytes / 8 / GHOST_BYTES);
        let ways = WAYS * self.shards;
        // One set in each shard is little beside large values, however few they are.
        let least = usize::from(keys > 0 && ways * GHOST_BYTES <= max_bytes / 64);
        ((ghosts + ways / 2) / ways).max(least)
    }

    fn publish(&self, learner: &Learner) {
        for (cell, rank) in self.ranks.iter().zip(learner.ranks()) {
            cell.store(rank, Relaxed);
        }
        let is_learned = learner.fallback.lru_ticks == 0.0;
        (self.size_mask).store(DETAIL_MASK * u32::from(is_learned), Relaxed);
    }
}

#[inline]
pub(super) fn resized(word: u32, size: usize) -> u32 {
    with_size(Word(word), size)
}

#[inline]
fn with_size(word: Word, size: usize) -> u32 {
    let size = log((size + KEY_OVERHEAD) as i64 as f32) - log(1.0);
    word.with_detail(size).0
}

/// Inserts and evictions go to the key's [`AdaptiveShard`] instead.
impl EvictionPolicy for Adaptive {
    fn name(&self) -> &str {
        Eviction::Adaptive.name()
    }

    fn rank(&self, key: &Candidate) -> u64 {
        let (word, size_mask) = (Word(key.word()), self.size_mask(key.size_matters()));
        self.rank_in(word.cell(self.now()), word, size_mask).into()
    }

    /// For a key that was there before the policy, or that is restored over another.
    fn on_insert(&self, key: &Candidate) -> u32 {
        with_size(Word::new(self.now(), 0), key.size())
    }

    #[inline(always)]
    fn on_hit(&self, word: u32, _: &dyn Fn() -> u32) -> u32 {
        let now = self.now();
        if Word(word).was_used_at(now) {
            word
        } else {
            self.count_hit(Word(word), now).0
        }
    }

    fn on_resize(&self, key: &Candidate) -> u32 {
        resized(key.word(), key.size())
    }

    fn on_samples(&self, samples: &mut Samples) {
        let (counts, now) = (self.threads.mine(), self.now());
        samples.rank_with(|key| {
            let (word, size_mask) = (Word(key.word()), self.size_mask(key.size_matters()));
            let cell = word.cell(now);
            counts.keys.add(cell, 1);
            self.rank_in(cell, word, size_mask).into()
        });
    }

    fn frequency(&self, word: u32) -> Option<u8> {
        Some(word::uses(Word(word).class() as usize) as u8)
    }

    fn memory(&self) -> usize {
        self.ghost_room.load(Relaxed) * GHOST_BYTES
    }
}
