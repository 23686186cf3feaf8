//! Finding victims: a hand that samples keys, and a pool of the lowest-ranked so far.
//!
//! The hand goes through the shards and through each table in hash order. Hashes are random, so
//! that is a uniform sample without repeats, however unevenly few keys fall into shards, and it
//! reads memory in sequence.

use super::policy::{Candidate, Evictable};
use crate::engine::key::{Address, GOLDEN};
use crate::engine::shard::{Lane, Shard};
use crate::engine::slot::Tag;
use crate::engine::{Engine, SHARDS};

const POOL: usize = 16;
/// Evictions that are sampled for at once, to share the cost of locking.
const BATCH: usize = POOL / 2;

/// A key that was ranked low when it was sampled. It may have been used or deleted since.
#[derive(Clone, Copy)]
pub(super) struct Victim {
    pub(super) rank: u64,
    pub(super) address: Address,
    pub(super) db: u8,
    pub(super) lane: Lane,
    pub(super) salt: u32,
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
    shard: u8,
    /// Odd, so that it reaches every shard, and each evictor's own, so that none trails another.
    stride: u8,
    db: u8,
    lane: Lane,
    tag: Tag,
}

/// What to sample, and how much.
pub(super) struct Request<'a> {
    pub(super) evictable: Evictable,
    pub(super) samples: usize,
    /// Sorted addresses to pass over.
    pub(super) spared: &'a [Address],
}

impl Evictor {
    pub(super) fn new(number: usize, seed: u64) -> Self {
        let hand = Hand {
            shard: seed as u8,
            stride: (number * 38 + 1) as u8,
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
    #[inline]
    pub(super) fn next(&mut self, engine: &Engine, request: &Request) -> Option<Victim> {
        loop {
            if self.ready == 0 {
                self.refill(engine, request);
            }
            let victim = self.pool.pop()?;
            self.ready -= 1;
            if request.spared.binary_search(&victim.address).is_err() {
                return Some(victim);
            }
        }
    }

    #[inline(never)]
    fn refill(&mut self, engine: &Engine, request: &Request) {
        let shards = match request.evictable {
            Evictable::AllKeys => &engine.populated_shards,
            Evictable::Volatile => &engine.timed_shards,
            Evictable::None => return self.forget(),
        };
        self.dice = self.dice.wrapping_add(GOLDEN);
        let mut wanted = request.samples * BATCH;
        // The first shard may have been left halfway, so a whole lap ends on it again.
        for _ in 0..=SHARDS {
            if shards.contains(self.hand.shard) {
                let shard = engine.shard(self.hand.shard).read();
                if self.sample(&shard, request, &mut wanted) {
                    break;
                }
                if shard.databases.iter().all(|database| database.len() == 0) {
                    engine.populated_shards.remove(self.hand.shard);
                }
            }
            self.hand.next_shard();
        }
        self.keep_the_lowest();
        // With few keys, the newest are a large share of all, and must not wait to be seen.
        self.ready = self.pool.len().div_ceil(2);
    }

    /// Samples one shard from the hand on. Returns true if that was enough.
    fn sample(&mut self, shard: &Shard, request: &Request, wanted: &mut usize) -> bool {
        let Self {
            hand, pool, dice, ..
        } = self;
        let salt = (*dice >> 32) as u32;
        while shard.databases.numbers().contains(&hand.db) {
            let Hand { db, lane, .. } = *hand;
            let database = shard.databases.get(db).filter(|database| {
                (lane == Lane::Timed || request.evictable == Evictable::AllKeys)
                    && !database.table(lane).is_empty()
                    && database.count(|class| request.evictable.includes(class)) > 0
            });
            for slot in database
                .iter()
                .flat_map(|it| it.table(lane).iter_from(hand.tag))
            {
                let address = Address {
                    shard: hand.shard,
                    tag: slot.tag(),
                };
                if *wanted == 0 {
                    hand.tag = address.tag;
                    return true;
                }
                if request.evictable.includes(slot.class())
                    && request.spared.binary_search(&address).is_err()
                {
                    let rank = shard
                        .policy
                        .on_sample(&Candidate::new(hand.shard, slot, salt));
                    pool.push(Victim {
                        rank,
                        address,
                        db,
                        lane,
                        salt,
                    });
                    *wanted -= 1;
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
        self.pool.dedup_by_key(|victim| (victim.address, victim.db));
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
