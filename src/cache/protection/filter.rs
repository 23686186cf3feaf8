//! A Bloom filter of the keys that exist.

use std::f64::consts::LN_2;
use std::fmt;

use twox_hash::XxHash3_128;

use crate::cache::{AnyKey, ToKey};
use crate::sync::{Arc, AtomicU64, Ordering::Relaxed};
use crate::{Error, Result};

const MAX_BYTES: f64 = (1 << 30) as f64;

/// The keys that exist in a source, as a Bloom filter: it may admit a key that was never added,
/// and never turns away one that was. Clones share their keys.
///
/// ```
/// use larder::cache::KeyFilter;
///
/// let known = KeyFilter::new(1_000_000, 0.01)?;
/// known.add(42);
/// assert!(known.may_contain(42));
/// assert!(!known.may_contain(43));
/// # Ok::<(), larder::Error>(())
/// ```
#[doc(alias = "BloomFilter")]
#[derive(Clone)]
pub struct KeyFilter {
    words: Arc<[AtomicU64]>,
    probes: u32,
}

impl KeyFilter {
    /// An empty filter that admits about `error_rate` of unknown keys once it holds `keys` keys,
    /// and more beyond that. It takes 1.2 bytes a key at 1%, and half as much again at 0.1%.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`] unless the rate is between 0 and 1 and the filter fits 1 GiB.
    pub fn new(keys: usize, error_rate: f64) -> Result<Self> {
        let invalid = |reason: &str| Err(Error::InvalidSetting(reason.into()));
        if !(error_rate > 0.0 && error_rate < 1.0) {
            return invalid("a key filter's error rate must be above 0 and below 1");
        }
        let probes = (-error_rate.ln() / LN_2).round().max(1.0);
        let bits_per_key = -probes / (-error_rate.powf(probes.recip())).ln_1p();
        let bits = keys.max(1) as f64 * bits_per_key;
        if bits / 8.0 > MAX_BYTES {
            return invalid("a key filter is limited to 1 GiB: ask for fewer keys or more errors");
        }
        let words = 0..(bits / 64.0).ceil() as usize;
        Ok(Self {
            words: words.map(|_| AtomicU64::new(0)).collect(),
            probes: probes as u32,
        })
    }

    /// Admits `key` from now on. A key of a type of your own goes in as `Serde(&key)`.
    pub fn add(&self, key: impl ToKey<AnyKey>) {
        // No cache can look up a key that does not encode.
        let Ok(key) = key.to_key() else { return };
        for (word, bit) in self.bits_of(key.as_ref()) {
            word.fetch_or(bit, Relaxed);
        }
    }

    /// False only if `key` was never added.
    pub fn may_contain(&self, key: impl ToKey<AnyKey>) -> bool {
        let is_set = |(word, bit): (&AtomicU64, u64)| word.load(Relaxed) & bit != 0;
        (key.to_key()).is_ok_and(|key| self.bits_of(key.as_ref()).all(is_set))
    }

    fn bits_of(&self, key: &[u8]) -> impl Iterator<Item = (&AtomicU64, u64)> {
        const MULTIPLIER: u128 = 0xda94_2042_e4dd_58b5;
        let mut state = XxHash3_128::oneshot(key) | 1;
        let bits = self.words.len() as u128 * 64;
        (0..self.probes).map(move |_| {
            state = state.wrapping_mul(MULTIPLIER);
            let bit = ((state >> 64) * bits) >> 64;
            (&self.words[(bit / 64) as usize], 1 << (bit % 64))
        })
    }
}

impl fmt::Debug for KeyFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyFilter")
            .field("bytes", &size_of_val(&*self.words))
            .field("probes", &self.probes)
            .finish()
    }
}
