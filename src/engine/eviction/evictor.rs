//! Finding victims: a hand that samples keys, and a pool of the lowest-ranked so far.
//!
//! The hand goes through the shards and through each table in hash order. Hashes are random, so
//! that is a uniform sample without repeats, however unevenly few keys fall into shards, and it
//! reads memory in sequence.

use super::policy::{Candidate, Evictable};
use crate::engine::Engine;
use crate::engine::key::{Address, GOLDEN};
use crate::engine::shard::{Lane, Shard};
use crate::engine::slot::{Slot, Tag};

const POOL: usize = 16;
/// Evictions that are sampled for at once, to share the cost of locking and sorting.
const BATCH: usize = POOL / 2;

/// A key that ranked low when it was sampled. It may have been used or deleted since.
///
/// Its place is one word, so that the pool sorts quickly: the tag, and under it 8 bits of shard,
/// 4 of database, 1 of lane, and the salt of its random number.
#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct Victim {
    rank: u64,
    place: u64,
}

impl Victim {
    const SALT_MASK: u32 = (1 << 19) - 1;

    /// The part of the place that all keys of one table share.
    fn table_bits(shard: u8, db: u8, lane: Lane, salt: u32) -> u32 {
        u32::from(shard) << 24 | u32::from(db) << 20 | (lane as u32) << 19 | salt & Self::SALT_MASK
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

    #[inline]
    pub(in crate::engine) fn salt(self) -> u32 {
        self.place as u32 & Self::SALT_MASK
    }
}

/// What to sample, and how much.
pub(super) struct Request<'a> {
    pub(super) evictable: Evictable,
    pub(super) samples: usize,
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

/// The keys of one table from the hand on, for a policy to rank.
pub struct Samples<'a> {
    slots: &'a [Slot],
    evictable: Evictable,
    table_bits: u32,
    /// Room for the samples that are still wanted.
    room: &'a mut [Victim],
    taken: usize,
}

impl Samples<'_> {
    #[inline(always)]
    pub(super) fn rank_with(&mut self, rank: impl Fn(&Candidate) -> u64) {
        let table = Victim {
            rank: 0,
            place: self.table_bits.into(),
        };
        while !self.slots.is_empty() && self.taken < self.room.len() {
            // Whether a slot is in use cannot be predicted, so it is found without a branch.
            let (run, rest) = self
                .slots
                .split_at(self.slots.len().min(self.room.len() - self.taken).min(64));
            let wanted = |slot: &Slot| u64::from(self.evictable.includes(slot.class()));
            let mut chosen = run
                .iter()
                .rfold(0, |chosen, slot| chosen << 1 | wanted(slot));
            while chosen != 0 {
                let slot = &run[chosen.trailing_zeros() as usize];
                self.room[self.taken] = Victim {
                    rank: rank(&Candidate::new(table.address().shard, slot, table.salt())),
                    place: u64::from(slot.tag().bits()) << 32 | table.place,
                };
                self.taken += 1;
                chosen &= chosen - 1;
            }
            self.slots = rest;
        }
    }
}

pub(super) struct Evictor {
    hand: Hand,
    /// The next victim is last.
    pool: Vec<Victim>,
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
            pool: Vec::new(),
            ready: 0,
            dice: seed,
        }
    }

    pub(super) fn forget(&mut self) {
        self.pool.clear();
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
            if shards_left == 0 && self.pool.is_empty() {
                return None;
            }
            self.refill(engine, request, &mut shards_left);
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
        let mut filled = self.pool.len();
        self.pool
            .resize(filled + request.samples * BATCH, Victim::default());
        while *shards_left > 0 {
            let number = self.hand.shard & engine.last_shard;
            if shards.contains(number) {
                let shard = engine.shard(number).read();
                if self.sample(number, &shard, request.evictable, &mut filled) {
                    break;
                }
                if shard.databases.iter().all(|database| database.len() == 0) {
                    engine.populated_shards.remove(number);
                }
            }
            self.hand.next_shard();
            *shards_left -= 1;
        }
        self.pool.truncate(filled);
        if request.spared.len() > 1 {
            self.pool.retain(|victim| !request.spares(victim));
        }
        self.keep_the_lowest();
        // With few keys, the newest are a large share of all, and must not wait to be seen.
        self.ready = self.pool.len().div_ceil(2);
    }

    /// Samples one shard from the hand on. Returns true if that filled the pool.
    fn sample(
        &mut self,
        number: u8,
        shard: &Shard,
        evictable: Evictable,
        filled: &mut usize,
    ) -> bool {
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
                let mut samples = Samples {
                    slots: database.table(lane).slots_from(tag),
                    evictable,
                    table_bits: Victim::table_bits(number, db, lane, (*dice >> 45) as u32),
                    room: pool,
                    taken: *filled,
                };
                shard.policy.on_samples(&mut samples);
                *filled = samples.taken;
                if let Some(next) = samples.slots.iter().find(|slot| !slot.is_empty()) {
                    hand.tag = next.tag();
                    return true;
                }
            }
            hand.next_table();
        }
        false
    }

    fn keep_the_lowest(&mut self) {
        if self.pool.len() > POOL {
            self.pool
                .select_nth_unstable_by_key(POOL, |victim| victim.rank);
            self.pool.truncate(POOL);
        }
        self.pool.sort_unstable_by_key(|victim| !victim.rank);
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
