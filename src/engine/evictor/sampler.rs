//! Finding victims: a hand that samples keys for the [`Pool`].
//!
//! The hand goes through the shards and through each table in hash order. Hashes are random, so
//! that is a uniform sample without repeats, however unevenly few keys fall into shards, and it
//! reads memory in sequence.

use std::mem;

use crate::engine::eviction::{BATCH, Evictable, Pool, Samples, Victim};
use crate::engine::shard::{Shard, Shards};
use crate::engine::store::{Address, GOLDEN, Lane, Tag};

/// What to sample, and how much.
pub(super) struct Sampling<'a> {
    pub(super) evictable: Evictable,
    pub(super) samples: usize,
    pub(super) size_matters: bool,
    /// Sorted addresses to pass over.
    pub(super) spared: &'a [Address],
    /// The address and database of the key that was written, if it is to be a candidate next time.
    pub(super) newest: Option<(Address, u8)>,
}

impl Sampling<'_> {
    #[inline]
    fn spares(&self, victim: &Victim) -> bool {
        match self.spared {
            [only] => *only == victim.address(),
            several => several.binary_search(&victim.address()).is_ok(),
        }
    }
}

pub(super) struct Sampler {
    hand: Hand,
    pool: Pool,
    /// Victims to hand out before sampling again.
    ready: usize,
    /// A victim that was held back to try the newest key first.
    held_back: Option<Victim>,
    newest: Option<(Address, u8)>,
    salt: u64,
}

struct Hand {
    /// Modulo the number of shards.
    shard: u8,
    /// Odd, so that it reaches every shard, and each sampler's own, so that none trails another.
    stride: u8,
    db: u8,
    lane: Lane,
    tag: Tag,
}

impl Sampler {
    pub(super) fn new(number: usize, seed: u64) -> Self {
        let stride = (number * 38 + 1) as u8;
        let hand = Hand {
            shard: seed as u8,
            stride,
            db: 0,
            lane: Lane::Untimed,
            tag: Tag::default(),
        };
        Self {
            hand,
            pool: Pool::EMPTY,
            ready: 0,
            held_back: None,
            newest: None,
            salt: seed,
        }
    }

    pub(super) fn forget(&mut self) {
        self.pool = Pool::EMPTY;
        (self.ready, self.held_back, self.newest) = (0, None, None);
    }

    /// The best victim that sampling knows of, or none if no key may be evicted.
    ///
    /// The key of the write before is tried first, if that is asked for. Waiting for the hand, new
    /// keys that promise nothing would take a tenth of the room.
    #[inline(always)]
    pub(super) fn next(&mut self, shards: &Shards, sampling: &Sampling) -> Option<Victim> {
        let previous = mem::replace(&mut self.newest, sampling.newest)
            .filter(|(address, _)| sampling.newest.is_some() && !sampling.spared.contains(address));
        if let Some(victim) = self.held_back.take() {
            // With a newer key to try, the one before has gone in its place.
            if previous.is_some() {
                self.pool.put_back();
            } else if !sampling.spares(&victim) {
                return Some(victim);
            }
        }
        let victim = self.next_sampled(shards, sampling)?;
        let Some((address, db)) = previous else {
            return Some(victim);
        };
        self.held_back = Some(victim);
        Some(victim.replaced_by(address, db))
    }

    #[inline(always)]
    fn next_sampled(&mut self, shards: &Shards, sampling: &Sampling) -> Option<Victim> {
        // Samples may be all spared keys, until the hand has been through every shard.
        let mut shards_left = shards.len() + 1;
        loop {
            while self.ready > 0 {
                self.ready -= 1;
                if let victim @ Some(_) = self.pool.pop().filter(|victim| !sampling.spares(victim))
                {
                    return victim;
                }
            }
            if shards_left == 0 && self.pool.len == 0 {
                return None;
            }
            self.refill(shards, sampling, &mut shards_left);
        }
    }

    /// Adds about this many samples to the pool, unless they are no more than a victim has anyway.
    pub(super) fn presample(&mut self, shards: &Shards, sampling: &Sampling, samples: usize) {
        let batch = sampling.samples * BATCH;
        if samples > batch {
            if self.held_back.take().is_some() {
                self.pool.put_back();
            }
            for _ in 0..samples.div_ceil(batch) {
                self.refill(shards, sampling, &mut (shards.len() + 1));
            }
        }
    }

    #[inline(never)]
    fn refill(&mut self, shards: &Shards, sampling: &Sampling, shards_left: &mut usize) {
        let with_victims = match sampling.evictable {
            Evictable::AllKeys => &shards.populated,
            Evictable::Volatile => &shards.timed,
            Evictable::None => {
                *shards_left = 0;
                return self.forget();
            }
        };
        self.salt = self.salt.wrapping_add(GOLDEN);
        // The last round saw every key, and this one would add them all again.
        if self.pool.wanted > 0 && *shards_left > 0 {
            (self.pool.len, self.pool.threshold) = (0, u64::MAX);
        }
        let samples = sampling.samples * BATCH;
        self.pool.make_room(samples);
        // Keys that a threshold hides have not been ruled out.
        let mut shards_left_under_threshold = *shards_left;
        let shards_left = if self.pool.threshold == u64::MAX {
            shards_left
        } else {
            &mut shards_left_under_threshold
        };
        while *shards_left > 0 {
            let number = self.hand.shard & shards.last;
            if with_victims.contains(number) {
                let shard = shards.get(number).read();
                if self.sample(number, &shard, sampling) {
                    break;
                }
                if shard.databases.iter().all(|database| database.len() == 0) {
                    shards.populated.remove(number);
                }
            }
            self.hand.next_shard();
            *shards_left -= 1;
        }
        if sampling.spared.len() > 1 {
            self.pool.retain(|victim| !sampling.spares(victim));
        }
        self.pool.trim();
        // With few keys there are few samples, and they are good for fewer victims.
        let earned = (samples - self.pool.wanted) / sampling.samples;
        self.ready = earned.max(1).min(self.pool.len);
    }

    /// Samples one shard from the hand on. Returns true if that gave all the samples wanted.
    fn sample(&mut self, number: u8, shard: &Shard, sampling: &Sampling) -> bool {
        let Sampling {
            evictable,
            size_matters,
            ..
        } = *sampling;
        let Self {
            hand, pool, salt, ..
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
                        (*salt >> 45) as u32,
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
            Lane::Untimed => (self.db, Lane::Timed),
            Lane::Timed => (self.db + 1, Lane::Untimed),
        };
    }

    fn next_shard(&mut self) {
        self.shard = self.shard.wrapping_add(self.stride);
        (self.db, self.lane, self.tag) = (0, Lane::Untimed, Tag::default());
    }
}
