//! The policy's part in one shard: its ghosts, and finding a victim without leaving it.
//!
//! All of this runs under the shard's exclusive lock.

use super::Adaptive;
use super::counts::Event;
use super::ghosts::{Ghosts, WAYS};
use super::word::Word;
use crate::engine::store::{Databases, Key, Lane, Slot, SlotIndex, Table, Tag, Usage};
use crate::sync::{Arc, Ordering::Relaxed, Tally};

/// A rank of 1 in the units of a threshold, which keeps fractions.
const RANK: i64 = 256;
/// Victims are sought only in shards of about this many keys or more, so more samples would repeat.
const MAX_SAMPLES: usize = 32;
/// One search in this many takes all its samples, to notice when lower ranks are to be had.
const FULL_SEARCH_PERIOD: u8 = 8;
/// The hand looks at this many slots at a time.
const RUN: usize = 16;
/// A search ends after this many runs, even if few of their keys may go.
const MAX_RUNS: usize = 8;
/// A candidate is its rank over the [bits](Hand::bits) of its place, so comparing takes no branch.
const RANK_SHIFT: u32 = 48;

pub(in crate::engine) struct AdaptiveShard {
    pub(in crate::engine) policy: Arc<Adaptive>,
    ghosts: Ghosts,
    /// The tags of the last two keys that were inserted, the latest first.
    newest: [Tag; 2],
    hand: Hand,
    searches: u8,
}

/// What a thread's full searches have found of late, in all shards.
#[derive(Default)]
pub(in crate::engine) struct Thresholds {
    /// About the lowest rank of a search. A search stops at a key that ranks no higher.
    usual: Tally,
    /// A victim over this rank is refused, or no shard could grow at the cost of another. That is
    /// one full search in ten, and one in three during a fallback, to keep close to LRU's order.
    highest: Tally,
}

/// Where sampling goes on. Inserts and removals shift slots a little, which does no harm.
#[derive(Clone, Copy)]
struct Hand {
    db: u8,
    lane: Lane,
    index: usize,
}

impl AdaptiveShard {
    pub(in crate::engine) fn new(policy: Arc<Adaptive>) -> Self {
        Self {
            policy,
            searches: 0,
            ghosts: Ghosts::default(),
            newest: [Tag::default(); 2],
            hand: Hand {
                db: 0,
                lane: Lane::Untimed,
                index: 0,
            },
        }
    }

    /// The word of a new key. One that has a ghost keeps its class.
    #[inline(always)]
    pub(in crate::engine) fn on_insert(&mut self, tag: Tag, size: usize, is_fill: bool) -> u32 {
        let (policy, now) = (&*self.policy, self.policy.now());
        let counts = policy.threads.mine();
        counts.count(Event::Insert);
        counts.events.add(Event::Fill as usize, is_fill.into());
        self.newest = [tag, self.newest[0]];
        let mut word = Word::new(now, 0);
        if let Some(ghost) = self.ghosts.take(tag.bits()) {
            counts.count(Event::GhostHit);
            let is_early = ghost.age(now) < policy.lru_horizon.load(Relaxed);
            (counts.events).add(Event::EarlyGhostHit as usize, is_early.into());
            counts.hits.add(ghost.cell(now), 1);
            word = ghost.used(now);
        }
        super::with_size(word, size)
    }

    /// Keeps a ghost of the key. Returns whether the policy's memory has changed.
    #[inline(always)]
    pub(in crate::engine) fn on_evict(&mut self, slot: &Slot) -> bool {
        let sets = self.policy.ghost_sets.load(Relaxed);
        let is_resized = sets != self.ghosts.sets() && self.resize_ghosts(sets);
        let counts = self.policy.threads.mine();
        counts.count(Event::Eviction);
        if let Some(sample) = self.ghosts.insert(slot.tag().bits(), Word(slot.word())) {
            counts.ghosts.add(sample.cell(self.policy.now()), 1);
        }
        is_resized
    }

    /// Frees the ghosts if they are far too many for a keyspace of `keys` keys.
    pub(in crate::engine) fn shrink_for(&mut self, keys: usize) {
        let (policy, wanted) = (&self.policy, self.policy.sets_for(keys, usize::MAX));
        if 2 * wanted < policy.ghost_sets.load(Relaxed) {
            policy.ghost_sets.store(wanted, Relaxed);
        }
        if 2 * wanted < self.ghosts.sets() {
            self.free_ghosts();
        }
    }

    pub(in crate::engine) fn free_ghosts(&mut self) {
        self.resize_ghosts(0);
    }

    /// Forgets all ghosts, and returns whether the size has changed.
    #[cold]
    fn resize_ghosts(&mut self, sets: usize) -> bool {
        let before = std::mem::replace(&mut self.ghosts, Ghosts::with_sets(sets)).sets();
        let added = (sets * WAYS).wrapping_sub(before * WAYS);
        self.policy.ghost_room.fetch_add(added, Relaxed);
        sets != before
    }

    /// The database and place of a victim for the `overshoot` that a write of `own` has caused.
    ///
    /// The first candidate is the key that was inserted before `own`, so that a new key that
    /// promises nothing need not wait for the hand. Up to `samples` keys follow, until one ranks as
    /// low as the best of so many usually does.
    #[inline(always)]
    pub(in crate::engine) fn victim(
        &mut self,
        databases: &Databases,
        own: &Key,
        overshoot: Usage,
        samples: usize,
        thresholds: &Thresholds,
    ) -> Option<(u8, SlotIndex)> {
        let policy = &*self.policy;
        if overshoot.bytes > policy.max_nearby_bytes.load(Relaxed) {
            return None;
        }
        let (now, size_mask) = (policy.now(), policy.size_mask(overshoot.bytes > 0));
        // An empty slot counts as pinned.
        let may_go = |slot: &Slot| (slot.tag() != own.address.tag) & !slot.class().is_pinned();
        let ranked = |word, cell, place: u64| {
            u64::from(policy.rank_in(cell, word, size_mask)) << RANK_SHIFT | place
        };
        self.searches = self.searches.wrapping_add(1);
        let stop_under = match self.searches % FULL_SEARCH_PERIOD {
            0 => 0,
            _ => (thresholds.usual_rank() + 1) << RANK_SHIFT,
        };

        let mut lowest = u64::MAX;
        let previous = self.newest[usize::from(self.newest[0] == own.address.tag)];
        let (db, own_database) = (own.db, databases.get(own.db)?);
        for lane in Lane::BOTH {
            if let Some((index, slot)) = own_database.table(lane).find(previous, may_go) {
                let word = Word(slot.word());
                lowest = ranked(word, word.cell(now), Hand { db, lane, index }.bits());
            }
        }
        if lowest >= stop_under {
            let (counts, mut wanted) = (policy.threads.mine(), samples.min(MAX_SAMPLES));
            for _ in 0..MAX_RUNS {
                let run = self.hand.next_run(databases)?;
                // No branch could predict which slots are empty.
                let mut candidates = (run.iter().rev())
                    .fold(0_u32, |bits, slot| bits << 1 | u32::from(may_go(slot)));
                let mut passed = run.len();
                while candidates != 0 && wanted > 0 {
                    let at = candidates.trailing_zeros() as usize;
                    candidates &= candidates - 1;
                    let word = Word(run[at].word());
                    let cell = word.cell(now);
                    counts.keys.add(cell, 1);
                    lowest = lowest.min(ranked(word, cell, self.hand.bits() + at as u64));
                    wanted = (wanted - 1) * usize::from(lowest >= stop_under);
                    passed = if wanted == 0 { at + 1 } else { passed };
                }
                self.hand.index += passed;
                if wanted == 0 {
                    break;
                }
            }
        }

        let is_taken = lowest < stop_under
            || lowest != u64::MAX
                && thresholds.accepts(lowest >> RANK_SHIFT, policy.is_falling_back());
        let Hand { db, lane, index } = Hand::from_bits(lowest);
        is_taken.then_some((db, SlotIndex { lane, index }))
    }
}

impl Thresholds {
    #[inline(always)]
    fn usual_rank(&self) -> u64 {
        self.usual.get() as u64 / RANK as u64
    }

    /// Whether the lowest rank of a full search is low enough. Both thresholds move toward it.
    #[inline(always)]
    fn accepts(&self, rank: u64, is_falling_back: bool) -> bool {
        let rank = rank as i64 * RANK;
        let rise = rank - self.usual.get();
        self.usual.add(if rise > 0 { rise / 4 } else { rise / 2 });

        let excess = rank - self.highest.get();
        self.highest.add(match (excess > 0, is_falling_back) {
            (true, _) => 4 * RANK + excess / 4,
            (false, false) => excess / 256 - RANK / 2,
            (false, true) => excess / 32 - 2 * RANK,
        });
        excess <= 0
    }
}

impl Hand {
    /// Up to [`RUN`] slots from here, after moving on to the next table if this one is used up.
    #[inline(always)]
    fn next_run<'d>(&mut self, databases: &'d Databases) -> Option<&'d [Slot]> {
        let table = self.table(databases);
        let rest = match table.and_then(|it| it.all_slots().get(self.index..)) {
            Some(rest) if !rest.is_empty() => rest,
            _ => self.next_table(databases)?.all_slots(),
        };
        Some(&rest[..rest.len().min(RUN)])
    }

    #[inline(never)]
    fn next_table<'d>(&mut self, databases: &'d Databases) -> Option<&'d Table> {
        let count = databases.numbers().len();
        self.index = 0;
        (0..2 * count).find_map(|_| {
            (self.db, self.lane) = match self.lane {
                Lane::Untimed => (self.db, Lane::Timed),
                Lane::Timed => (((usize::from(self.db) + 1) % count) as u8, Lane::Untimed),
            };
            self.table(databases).filter(|table| !table.is_empty())
        })
    }

    #[inline(always)]
    fn table(self, databases: &Databases) -> Option<&Table> {
        Some(databases.get(self.db)?.table(self.lane))
    }

    #[inline(always)]
    fn bits(self) -> u64 {
        u64::from(self.db) << 40 | (self.lane as u64) << 39 | self.index as u64
    }

    #[inline(always)]
    fn from_bits(bits: u64) -> Self {
        Self {
            db: (bits >> 40) as u8,
            lane: Lane::BOTH[(bits >> 39) as usize & 1],
            index: bits as u32 as usize,
        }
    }
}
