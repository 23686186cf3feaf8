//! The lowest-ranked keys that sampling has met, which wait their turn to be evicted.

use std::fmt;

use super::policy::{Candidate, Evictable};
use crate::engine::store::{Address, Lane, Slot, Tag};

const POOL: usize = 16;
/// Evictions that are sampled for at once, to share the cost of locking and sorting.
pub(in crate::engine) const BATCH: usize = POOL / 2;

/// A key that ranked low when it was sampled. It may have been used or deleted since.
///
/// Its place is one word, so that the pool sorts quickly: the tag, and under it 8 bits of shard,
/// 8 of database, 1 of lane, 1 for whether size mattered, and the salt of its random number.
#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct Victim {
    rank: u64,
    place: u64,
}

impl Victim {
    const SIZE_MATTERS: u32 = 1 << 14;
    const SALT_MASK: u32 = Self::SIZE_MATTERS - 1;

    /// The part of the place that all keys of one table share.
    pub(in crate::engine) fn table_bits(
        shard: u8,
        db: u8,
        lane: Lane,
        size_matters: bool,
        salt: u32,
    ) -> u32 {
        let table = u32::from(shard) << 24 | u32::from(db) << 16 | (lane as u32) << 15;
        table | (u32::from(size_matters) * Self::SIZE_MATTERS) | salt & Self::SALT_MASK
    }

    /// The key at `address`, to go in the place of this one if it ranks no higher. Its lane is a
    /// guess.
    pub(in crate::engine) fn replaced_by(self, address: Address, db: u8) -> Self {
        let size_matters = self.place as u32 & Self::SIZE_MATTERS != 0;
        let table = Self::table_bits(address.shard, db, self.lane(), size_matters, 0);
        Self {
            rank: self.rank,
            place: u64::from(address.tag.bits()) << 32 | u64::from(table),
        }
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
        (self.place >> 16) as u8
    }

    #[inline]
    pub(in crate::engine) fn lane(self) -> Lane {
        Lane::BOTH[(self.place >> 15) as usize & 1]
    }

    /// The key in `slot`, as it was put to the policy when this was sampled.
    #[inline]
    pub(in crate::engine) fn candidate(self, slot: &Slot) -> Candidate<'_> {
        let bits = self.place as u32;
        let size_matters = bits & Self::SIZE_MATTERS != 0;
        Candidate::new(self.address().shard, slot).sampled(bits & Self::SALT_MASK, size_matters)
    }
}

/// A run of sampled keys, for [`EvictionPolicy::on_samples`](super::EvictionPolicy::on_samples) to rank.
pub struct Samples<'a> {
    pub(in crate::engine) slots: &'a [Slot],
    pub(in crate::engine) evictable: Evictable,
    pub(in crate::engine) table_bits: u32,
    pub(in crate::engine) pool: &'a mut Pool,
}

/// The lowest-ranked keys so far, and the samples being added to them.
pub(in crate::engine) struct Pool {
    pub(in crate::engine) wanted: usize,
    /// Only samples that rank below this can matter to the pool.
    pub(in crate::engine) threshold: u64,
    /// The first `len` count, and the next victim is the last of those.
    victims: Vec<Victim>,
    pub(in crate::engine) len: usize,
}

impl Pool {
    pub(in crate::engine) const EMPTY: Self = Self {
        wanted: 0,
        threshold: u64::MAX,
        victims: Vec::new(),
        len: 0,
    };

    pub(in crate::engine) fn make_room(&mut self, samples: usize) {
        self.wanted = samples;
        if self.victims.len() < POOL + samples {
            self.victims.resize(POOL + samples, Victim::default());
        }
    }

    pub(in crate::engine) fn retain(&mut self, keep: impl FnMut(&Victim) -> bool) {
        self.victims.truncate(self.len);
        self.victims.retain(keep);
        self.len = self.victims.len();
    }

    /// Keeps the lowest. A full pool sets the threshold, and one that is running dry lifts it.
    pub(in crate::engine) fn trim(&mut self) {
        let victims = &mut self.victims[..self.len];
        victims.sort_unstable_by_key(|victim| !victim.rank);
        if let Some(surplus) = self.len.checked_sub(POOL) {
            victims.copy_within(surplus.., 0);
            (self.len, self.threshold) = (POOL, victims[0].rank);
        } else if self.len < BATCH + BATCH / 2 {
            self.threshold = u64::MAX;
        }
    }

    #[inline]
    pub(in crate::engine) fn pop(&mut self) -> Option<Victim> {
        self.len = self.len.checked_sub(1)?;
        Some(self.victims[self.len])
    }

    /// Undoes the last [`pop`](Self::pop).
    #[inline]
    pub(in crate::engine) fn put_back(&mut self) {
        self.len += 1;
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
            let (threshold, room, mut kept) = (pool.threshold, &mut pool.victims[pool.len..], 0);
            for slot in &chosen[..count] {
                let rank = rank(&table.candidate(slot));
                room[kept] = Victim {
                    rank,
                    place: u64::from(slot.tag().bits()) << 32 | table.place,
                };
                kept += usize::from(rank <= threshold);
            }
            pool.len += kept;
            pool.wanted -= count;
            self.slots = slots.as_slice();
        }
    }
}
