//! The generated workload: 16-byte keys, 64-byte values, and a few keys far more popular than the rest.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use crate::trace::Trace;

/// The exponent of the Zipf distribution; 0.99 is the YCSB benchmark's.
pub const SKEW: f64 = 0.99;

pub const VALUE: &[u8] = &[b'v'; 64];

/// The key numbered `id`, such as `key:000000000042`.
pub fn key(mut id: usize) -> [u8; 16] {
    let mut key = *b"key:000000000000";
    for digit in key[4..].iter_mut().rev() {
        *digit += (id % 10) as u8;
        id /= 10;
    }
    key
}

/// Draws `accesses` times from the keys numbered below `keys`; key 0 is the most popular.
pub fn zipf(keys: usize, accesses: usize, seed: u64) -> Trace {
    zipf_with_skew(SKEW, keys, accesses, seed)
}

pub fn zipf_with_skew(skew: f64, keys: usize, accesses: usize, seed: u64) -> Trace {
    let ranks = zipf_ranks(skew, keys, seed);
    ranks.map(key).take(accesses).collect()
}

/// The numbers of the keys that [`zipf_with_skew`] draws, without end.
pub fn zipf_ranks(skew: f64, keys: usize, seed: u64) -> impl Iterator<Item = usize> {
    let ranks = Zipf::new(keys as f64, skew).expect("there is at least one key");
    let ranks = Xoshiro256PlusPlus::seed_from_u64(seed).sample_iter(ranks);
    ranks.map(|rank| rank as usize - 1)
}
