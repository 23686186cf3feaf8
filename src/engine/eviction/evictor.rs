//! Finding victims: a hand that samples keys, and a pool of the lowest-ranked so far.
//!
//! The hand goes through the shards and through each table in hash order. Hashes are random, so
//! that is a uniform sample without repeats, however unevenly few keys fall into shards, and it
//! reads memory in sequence.

use std::fmt;

use super::policy::{Candidate, Evictable};
use crate::engine::Engine;
use crate::engine::store::{Address, GOLDEN, Lane, Shard, Slot, Tag};

const POOL: usize = 16;
/// Evictions that are sampled for at once, to share the cost of locking and sorting.
const BATCH: usize = POOL / 2;

/// A key that ranked low when it was sampled. It may have been used or deleted since.
///
/// Its place is one word, so that the pool sorts quickly: the tag, and under it 8 bits of shard,
/// 4 of database, 1 of lane, 1 for whether size mattered, and the salt of its random number.
#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct Victim {
    rank: u64,
    place: u64,
}

impl Victim {
    const SIZE_MATTERS: u32 = 1 << 18;
    const SALT_MASK: u32 = Self::SIZE_MATTERS - 1;

    /// The part of the place that all keys of one table share.
    fn table_bits(shard: u8, db: u8, lane: Lane, size_matters: bool, salt: u32) -> u32 {
        let table = u32::from(shard) << 24 | u32::from(db) << 20 | (lane as u32) << 19;
        table | (u32::from(size_matters) * Self::SIZE_MATTERS) | salt & Self::SALT_MASK
    }

    #[inline]
    pub(in crate::engine) fn rank(self) -> u64 {
        self.rank
    }

    #[inline]
    pub(in crate::engine) fn address(self) -> Address {
        Address {
            shard: (self.place >> 24) as u8,
            tag: Tag::from_hash((self.place >> 32) as u32),
        }
    }

    #[inline]
    pub(in crate::engine) fn db(self) -> u8 {
        (self.place >> 20) as u8 & 0xf
    }

    #[inline]
    pub(in crate::engine) fn lane(self) -> Lane {
        Lane::BOTH[(self.place >> 19) as usize & 1]
    }

    /// The key in `slot`, as it was put to the policy when this was sampled.
    #[inline]
    pub(in crate::engine) fn candidate(self, slot: &Slot) -> Candidate<'_> {
        let bits = self.place as u32;
        let size_matters = bits & Self::SIZE_MATTERS != 0;
        Candidate::new(self.address().shard, slot).sampled(bits & Self::SALT_MASK, size_matters)
    }
}

/// What to sample, and how much.
pub(super) struct Request<'a> {
    pub(super) evictable: Evictable,
    pub(super) samples: usize,
    pub(super) size_matters: bool,
    /// Sorted addresses to pass over.
    pub(super) spared: &'a [Address],
}

impl Request<'_> {
    #[inline]
    fn spares(&self, victim: &Victim) -> bool {
        match self.spared {
            [only] => *only == victim.address(),
            several => several.binary_search(&victim.address()).is_ok(),
        }
    }
}

/// A run of sampled keys, for [`EvictionPolicy::on_samples`](super::EvictionPolicy::on_samples) to rank.
pub struct Samples<'a> {
    slots: &'a [Slot],
    evictable: Evictable,
    table_bits: u32,
    pool: &'a mut Pool,
}

/// The lowest-ranked keys so far, and the samples being added to them.
struct Pool {
    wanted: usize,
    /// Only samples that rank below this can matter to the pool.
    bar: u64,
    /// The first `len` count, and the next victim is the last of those.
    victims: Vec<Victim>,
    len: usize,
}

impl Pool {
    const EMPTY: Self = Self {
        wanted: 0,
        bar: u64::MAX,
        victims: Vec::new(),
        len: 0,
    };

    fn make_room(&mut self, samples: usize) {
        self.wanted = samples;
        if self.victims.len() < POOL + samples {
            self.victims.resize(POOL + samples, Victim::default());
        }
    }

    fn retain(&mut self, keep: impl FnMut(&Victim) -> bool) {
        self.victims.truncate(self.len);
        self.victims.retain(keep);
        self.len = self.victims.len();
    }

    /// Keeps the lowest. A full pool sets the bar, and one that is running dry lifts it.
    fn trim(&mut self) {
        let victims = &mut self.victims[..self.len];
        victims.sort_unstable_by_key(|victim| !victim.rank);
        if let Some(surplus) = self.len.checked_sub(POOL) {
            victims.copy_within(surplus.., 0);
            (self.len, self.bar) = (POOL, victims[0].rank);
        } else if self.len < BATCH + BATCH / 2 {
            self.bar = u64::MAX;
        }
    }

    #[inline]
    fn pop(&mut self) -> Option<Victim> {
        self.len = self.len.checked_sub(1)?;
        Some(self.victims[self.len])
    }
}

impl fmt::Debug for Samples<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Samples").finish_non_exhaustive()
    }
}

impl Samples<'_> {
    /// Calls `rank` once for each key that has no rank yet.
    #[inline(always)]
    pub fn rank_with(&mut self, mut rank: impl FnMut(&Candidate) -> u64) {
        // Neither which slots are in use nor which keys rank low can be predicted, so both are
        // sorted out by writing always and advancing sometimes.
        const RUN: usize = 64;
        let table = Victim {
            rank: 0,
            place: self.table_bits.into(),
        };
        let (evictable, pool) = (self.evictable, &mut *self.pool);
        while pool.wanted > 0 && !self.slots.is_empty() {
            let (mut chosen, mut count) = ([&self.slots[0]; RUN], 0);
            let (wanted, mut slots) = (pool.wanted.min(RUN), self.slots.iter());
            while count < wanted
                && let Some(slot) = slots.next()
            {
                chosen[count] = slot;
                count += usize::from(evictable.includes(slot.class()));
            }
            let (bar, room, mut kept) = (pool.bar, &mut pool.victims[pool.len..], 0);
            for slot in &chosen[..count] {
                let rank = rank(&table.candidate(slot));
                room[kept] = Victim {
                    rank,
                    place: u64::from(slot.tag().bits()) << 32 | table.place,
                };
                kept += usize::from(rank <= bar);
            }
            pool.len += kept;
            pool.wanted -= count;
            self.slots = slots.as_slice();
        }
    }
}

pub(super) struct Evictor {
    hand: Hand,
    pool: Pool,
    /// Victims to hand out before sampling again.
    ready: usize,
    dice: u64,
}

struct Hand {
    /// Modulo the number of shards.
    shard: u8,
    /// Odd, so that it reaches every shard, and each evictor's own, so that none trails another.
    stride: u8,
    db: u8,
    lane: Lane,
    tag: Tag,
}

impl Evictor {
    pub(super) fn new(number: usize, seed: u64) -> Self {
        let stride = (number * 38 + 1) as u8;
        let hand = Hand {
            shard: seed as u8,
            stride,
            db: 0,
            lane: Lane::Lasting,
            tag: Tag::default(),
        };
        Self {
            hand,
            pool: Pool::EMPTY,
            ready: 0,
            dice: seed,
        }
    }

    pub(super) fn forget(&mut self) {
        self.pool = Pool::EMPTY;
        self.ready = 0;
    }

    /// The best victim that sampling knows of, or none if no key may be evicted.
    #[inline(always)]
    pub(super) fn next(&mut self, engine: &Engine, request: &Request) -> Option<Victim> {
        // Samples may be all spared keys, until the hand has been through every shard.
        let mut shards_left = engine.shards.len() + 1;
        loop {
            while self.ready > 0 {
                self.ready -= 1;
                if let victim @ Some(_) = self.pool.pop().filter(|victim| !request.spares(victim)) {
                    return victim;
                }
            }
            if shards_left == 0 && self.pool.len == 0 {
                return None;
            }
            self.refill(engine, request, &mut shards_left);
        }
    }

    /// Adds about this many samples to the pool, unless they are no more than a victim has anyway.
    pub(super) fn survey(&mut self, engine: &Engine, request: &Request, samples: usize) {
        let batch = request.samples * BATCH;
        if samples > batch {
            for _ in 0..samples.div_ceil(batch) {
                self.refill(engine, request, &mut (engine.shards.len() + 1));
            }
        }
    }

    #[inline(never)]
    fn refill(&mut self, engine: &Engine, request: &Request, shards_left: &mut usize) {
        let shards = match request.evictable {
            Evictable::AllKeys => &engine.populated_shards,
            Evictable::Volatile => &engine.timed_shards,
            Evictable::None => {
                *shards_left = 0;
                return self.forget();
            }
        };
        self.dice = self.dice.wrapping_add(GOLDEN);
        // The last round saw every key, and this one would add them all again.
        if self.pool.wanted > 0 && *shards_left > 0 {
            (self.pool.len, self.pool.bar) = (0, u64::MAX);
        }
        let samples = request.samples * BATCH;
        self.pool.make_room(samples);
        // Keys that a bar hides have not been ruled out.
        let mut shards_left_under_bar = *shards_left;
        let shards_left = if self.pool.bar == u64::MAX {
            shards_left
        } else {
            &mut shards_left_under_bar
        };
        while *shards_left > 0 {
            let number = self.hand.shard & engine.last_shard;
            if shards.contains(number) {
                let shard = engine.shard(number).read();
                if self.sample(number, &shard, request) {
                    break;
                }
                if shard.databases.iter().all(|database| database.len() == 0) {
                    engine.populated_shards.remove(number);
                }
            }
            self.hand.next_shard();
            *shards_left -= 1;
        }
        if request.spared.len() > 1 {
            self.pool.retain(|victim| !request.spares(victim));
        }
        self.pool.trim();
        // With few keys there are few samples, and they are good for fewer victims.
        let earned = (samples - self.pool.wanted) / request.samples;
        self.ready = earned.max(1).min(self.pool.len);
    }

    /// Samples one shard from the hand on. Returns true if that gave all the samples wanted.
    fn sample(&mut self, number: u8, shard: &Shard, request: &Request) -> bool {
        let Request {
            evictable,
            size_matters,
            ..
        } = *request;
        let Self {
            hand, pool, dice, ..
        } = self;
        while shard.databases.numbers().contains(&hand.db) {
            let Hand { db, lane, tag, .. } = *hand;
            let database = shard.databases.get(db).filter(|database| {
                (lane == Lane::Timed || evictable == Evictable::AllKeys)
                    && !database.table(lane).is_empty()
                    && database.count(|class| evictable.includes(class)) > 0
            });
            if let Some(database) = database {
                let wanted = pool.wanted;
                let mut samples = Samples {
                    slots: database.table(lane).slots_from(tag),
                    evictable,
                    table_bits: Victim::table_bits(
                        number,
                        db,
                        lane,
                        size_matters,
                        (*dice >> 45) as u32,
                    ),
                    pool,
                };
                shard.policy.on_samples(&mut samples);
                // The hand moves on even if the policy has ignored them.
                if samples.pool.wanted == wanted {
                    samples.rank_with(|key| shard.policy.rank(key));
                }

                if let Some(next) = samples.slots.iter().find(|slot| !slot.is_empty()) {
                    hand.tag = next.tag();
                    return true;
                }
            }
            hand.next_table();
        }
        false
    }
}

impl Hand {
    fn next_table(&mut self) {
        self.tag = Tag::default();
        (self.db, self.lane) = match self.lane {
            Lane::Lasting => (self.db, Lane::Timed),
            Lane::Timed => (self.db + 1, Lane::Lasting),
        };
    }

    fn next_shard(&mut self) {
        self.shard = self.shard.wrapping_add(self.stride);
        (self.db, self.lane, self.tag) = (0, Lane::Lasting, Tag::default());
    }
}
