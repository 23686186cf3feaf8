//! Seeded workloads that shift from one set of keys, sizes and pattern to another, and what an
//! exact LRU cache makes of them. The benchmark shares this file.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use larder::Result;
use larder::prelude::*;
use rand::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::Zipf;

/// A little more than a keyspace needs for a key beside its value.
const KEY_BYTES: usize = 64;
/// A phase is measured for this many times as many reads as the cache has room for its keys.
const TURNOVERS: usize = 10;

/// Each number but the exponent is a share of the cache's room.
#[derive(Debug, Clone, Copy)]
pub enum Pattern {
    /// Steady popularity with this exponent, over twenty times the room.
    Zipf(f64),
    /// A working set, read at random.
    Uniform(f64),
    Loop(f64),
    /// A working set that gains a key and loses one every twenty reads.
    Sliding(f64),
    /// Each key is read twice in a row, and never again.
    Twice,
    /// Each key is written, and read once after this many more. A miss stores it again.
    ReadLater(f64),
    /// The same, but a miss stores nothing, so that the policy never learns which key it was.
    ReadLaterOnly(f64),
}

#[derive(Debug, Clone)]
pub struct Phase {
    pub pattern: Pattern,
    /// Each key's value has one of these sizes.
    pub sizes: Range<usize>,
}

#[derive(Debug, Clone, Copy)]
pub enum Limit {
    Keys(usize),
    Bytes(usize),
}

#[derive(Debug, Clone)]
pub struct Shift {
    pub seed: u64,
    pub limit: Limit,
    pub before: Phase,
    pub after: Phase,
}

#[derive(Clone, Copy)]
enum Action {
    /// Gets the key, and sets it on a miss.
    Fetch,
    Get,
    Set,
}

struct Access {
    action: Action,
    key: u64,
    size: usize,
}

impl Shift {
    /// A cache with room for about `keys` keys, or with a shift in sizes for a fifth as many large
    /// ones and ten times as many small ones.
    pub fn random(keys: usize, seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (small, large, mixed) = (30..40, 4500..5500, 30..2000);
        let bytes = Limit::Bytes(keys * 1000);
        let (limit, before, after) = match rng.random_range(0..6) {
            0 => (bytes, small, large),
            1 => (bytes, large, small),
            2 => (bytes, mixed.clone(), mixed),
            _ => (Limit::Keys(keys), small.clone(), small),
        };
        let [before, after] = [before, after].map(|sizes| {
            let share = rng.random_range(0.05..0.85);
            let pattern = match rng.random_range(0..8) {
                0 => Pattern::Zipf(rng.random_range(0.7..1.3)),
                1 => Pattern::Uniform(share),
                2 => Pattern::Loop(share),
                3 => Pattern::Loop(rng.random_range(1.1..5.0)),
                4 => Pattern::Sliding(share),
                5 => Pattern::Twice,
                6 => Pattern::ReadLater(share),
                _ => Pattern::ReadLaterOnly(share),
            };
            Phase { pattern, sizes }
        });
        Self {
            seed,
            limit,
            before,
            after,
        }
    }

    /// The adaptive policy's misses after the shift, as a share of what it is allowed: twice as
    /// many as LRU's, plus 3% of the reads.
    pub fn share_of_allowed_misses(&self) -> Result<f64> {
        let before = self.accesses(&self.before, 0, 2 * TURNOVERS);
        let after = self.accesses(&self.after, 1 << 32, TURNOVERS);
        let builder = Keyspace::builder()
            .seed(self.seed)
            .eviction(Eviction::Adaptive);
        let mut db = match self.limit {
            Limit::Keys(keys) => builder.max_keys(keys).build()?,
            Limit::Bytes(bytes) => builder.max_memory(bytes).build()?,
        };
        let mut lru = Lru::new(self.limit);
        db.misses(&before)?;
        lru.misses(&before)?;
        let reads = after.iter().filter(|it| !matches!(it.action, Action::Set));
        let allowed = 2.0 * lru.misses(&after)? as f64 + 0.03 * reads.count() as f64;
        Ok(db.misses(&after)? as f64 / allowed)
    }

    fn accesses(&self, phase: &Phase, first_key: u64, turnovers: usize) -> Vec<Access> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(self.seed ^ first_key);
        let Range { start, end } = phase.sizes;
        let room = self.limit.amount() / self.limit.cost(start.midpoint(end));
        let keys = |share: f64| ((share * room as f64) as usize).max(1);
        let mut accesses = Vec::new();
        let mut push = |action, id: usize| {
            let size = start + id.wrapping_mul(7919) % (end - start);
            let key = first_key + id as u64;
            accesses.push(Access { action, key, size });
        };
        for step in 0..turnovers * room {
            match phase.pattern {
                Pattern::Zipf(exponent) => {
                    let ranks = Zipf::new(keys(20.0) as f64, exponent).expect("there are keys");
                    push(Action::Fetch, rng.sample(ranks) as usize);
                }
                Pattern::Uniform(share) => push(Action::Fetch, rng.random_range(0..keys(share))),
                Pattern::Loop(share) => push(Action::Fetch, step % keys(share)),
                Pattern::Sliding(share) => {
                    push(Action::Fetch, step / 20 + rng.random_range(0..keys(share)));
                }
                Pattern::Twice => push(Action::Fetch, step / 2),
                Pattern::ReadLater(share) | Pattern::ReadLaterOnly(share) => {
                    push(Action::Set, step);
                    // The reads take room too, so the delay is half the share.
                    match (step.checked_sub(keys(share / 2.0)), phase.pattern) {
                        (Some(id), Pattern::ReadLater(_)) => push(Action::Fetch, id),
                        (Some(id), _) => push(Action::Get, id),
                        // With misses from the start, their ratio to inserts need never change.
                        (None, _) if self.seed % 2 == 1 => push(Action::Get, turnovers * room),
                        (None, _) => {}
                    }
                }
            }
        }
        accesses
    }
}

impl Limit {
    fn amount(self) -> usize {
        let (Self::Keys(amount) | Self::Bytes(amount)) = self;
        amount
    }

    fn cost(self, size: usize) -> usize {
        match self {
            Self::Keys(_) => 1,
            Self::Bytes(_) => size + KEY_BYTES,
        }
    }
}

trait Subject {
    fn hits(&mut self, key: u64) -> Result<bool>;

    fn store(&mut self, key: u64, size: usize) -> Result<()>;

    fn misses(&mut self, accesses: &[Access]) -> Result<usize> {
        let mut misses = 0;
        for &Access { action, key, size } in accesses {
            let missed = !matches!(action, Action::Set) && !self.hits(key)?;
            misses += usize::from(missed);
            if matches!((action, missed), (Action::Set, _) | (Action::Fetch, true)) {
                self.store(key, size)?;
            }
        }
        Ok(misses)
    }
}

impl Subject for Keyspace {
    fn hits(&mut self, key: u64) -> Result<bool> {
        Ok(self.get(key)?.is_some())
    }

    fn store(&mut self, key: u64, size: usize) -> Result<()> {
        self.set(key, vec![0; size])
    }
}

/// Exact LRU. A key goes when its last use leaves the queue.
struct Lru {
    limit: Limit,
    used: usize,
    /// Each key's cost, and how often it is in the queue.
    keys: HashMap<u64, (usize, usize)>,
    uses: VecDeque<u64>,
}

impl Lru {
    fn new(limit: Limit) -> Self {
        Self {
            limit,
            used: 0,
            keys: HashMap::new(),
            uses: VecDeque::new(),
        }
    }
}

impl Subject for Lru {
    fn hits(&mut self, key: u64) -> Result<bool> {
        let Some((_, uses)) = self.keys.get_mut(&key) else {
            return Ok(false);
        };
        *uses += 1;
        self.uses.push_back(key);
        Ok(true)
    }

    fn store(&mut self, key: u64, size: usize) -> Result<()> {
        self.keys.insert(key, (self.limit.cost(size), 1));
        self.uses.push_back(key);
        self.used += self.limit.cost(size);
        while self.used > self.limit.amount() {
            let oldest = self.uses.pop_front().expect("some key takes the room");
            let (cost, uses) = self.keys.get_mut(&oldest).expect("a queued key is held");
            *uses -= 1;
            if *uses == 0 {
                self.used -= *cost;
                self.keys.remove(&oldest);
            }
        }
        Ok(())
    }
}
