//! The lengths of keys and values.

use std::sync::LazyLock;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use crate::contender::SEED;
use crate::trace::Trace;
use crate::workload::{self, SKEW, VALUE};

const LONGEST_VALUE: &[u8] = &[b'v'; 4096];
const VALUES: usize = super::race::ACCESSES_PER_CLOCK_READ;

#[derive(Clone, Copy, PartialEq)]
pub enum Sizes {
    /// 16-byte keys and 64-byte values.
    Fixed,
    /// Keys of 20 to 100 bytes. Each write draws a value of 8 bytes to 4 KiB, evenly by logarithm.
    Mixed,
}

impl Sizes {
    pub fn key(self, id: usize) -> Vec<u8> {
        let mut key = Vec::new();
        if self == Self::Mixed {
            let len = Xoshiro256PlusPlus::seed_from_u64(id as u64).random_range(20..=100);
            key.resize(len - 16, b'k');
        }
        key.extend(workload::key(id));
        key
    }

    /// The values for a run of writes.
    pub fn values(self) -> &'static [&'static [u8]] {
        static MIXED: LazyLock<[&[u8]; VALUES]> = LazyLock::new(|| {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64(SEED);
            std::array::from_fn(|_| &LONGEST_VALUE[..rng.random_range(3.0..12_f64).exp2() as usize])
        });
        match self {
            Self::Fixed => &[VALUE; VALUES],
            Self::Mixed => &*MIXED,
        }
    }

    /// More than a key and its value take on average.
    pub fn generous_bytes(self) -> usize {
        match self {
            Self::Fixed => 256,
            Self::Mixed => 2048,
        }
    }

    /// Draws from the `keys` keys that are numbered from `first` on.
    pub fn zipf(self, first: usize, keys: usize, accesses: usize, seed: u64) -> Trace {
        let ranks = Zipf::new(keys as f64, SKEW).expect("there is at least one key");
        let ranks = Xoshiro256PlusPlus::seed_from_u64(seed).sample_iter(ranks);
        let keys = ranks.map(|rank| self.key(first + rank as usize - 1));
        keys.take(accesses).collect()
    }
}
