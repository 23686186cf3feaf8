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
        if self.victims.len() < POOL + 2 * samples {
            self.victims.resize(POOL + 2 * samples, Victim::default());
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

impl Samples<'_> {
    /// Neither which slots are in use nor which keys rank low can be predicted, so both are sorted
    /// out by writing always and advancing sometimes.
    #[inline(always)]
    pub(super) fn rank_with(&mut self, rank: impl Fn(&Candidate) -> u64) {
        const RUN: usize = 64;
        let table = Victim {
            rank: 0,
            place: self.table_bits.into(),
        };
        let (shard, salt, evictable) = (table.address().shard, table.salt(), self.evictable);
        let Pool {
            wanted,
            bar,
            victims,
            len,
        } = self.pool;
        let mut chosen = [0; RUN];
        while *wanted > 0 && !self.slots.is_empty() {
            // About three slots in four are in use.
            let run = &self.slots[..self.slots.len().min(*wanted * 3 / 2).min(RUN)];
            let mut count = 0;
            for (index, slot) in run.iter().enumerate() {
                chosen[count % RUN] = index as u8;
                count += usize::from(evictable.includes(slot.class()));
            }
            let (bar, room, mut kept) = (*bar, &mut victims[*len..], 0);
            for slot in chosen[..count]
                .iter()
                .map(|&index| &run[usize::from(index)])
            {
                let rank = rank(&Candidate::new(shard, slot, salt));
                room[kept] = Victim {
                    rank,
                    place: u64::from(slot.tag().bits()) << 32 | table.place,
                };
                kept += usize::from(rank <= bar);
            }
            *len += kept;
            *wanted = wanted.saturating_sub(count);
            self.slots = &self.slots[run.len()..];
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
        self.pool.make_room(request.samples * BATCH);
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
                if self.sample(number, &shard, request.evictable) {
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
        // With few keys, the newest are a large share of all, and must not wait to be seen.
        self.ready = if self.pool.wanted == 0 {
            self.pool.len.min(BATCH)
        } else {
            self.pool.len.div_ceil(2)
        };
    }

    /// Samples one shard from the hand on. Returns true if that gave all the samples wanted.
    fn sample(&mut self, number: u8, shard: &Shard, evictable: Evictable) -> bool {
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
                    pool,
                };
                shard.policy.on_samples(&mut samples);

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
