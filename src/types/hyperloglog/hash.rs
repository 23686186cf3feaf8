//! Which register an element belongs to, and its rank there. The same on every target.

use super::{INDEX_BITS, MAX_RANK, REGISTERS, Update};

const SEED: u64 = 0xadc8_3b19;

/// The low bits of the hash pick the register; the rank is the place of the next set bit.
pub(super) fn place(element: &[u8]) -> Update {
    let hash = murmur_64a(element);
    Update {
        index: hash as usize % REGISTERS,
        rank: MAX_RANK.min((hash >> INDEX_BITS).trailing_zeros() as u8 + 1),
    }
}

/// Appleby's MurmurHash64A.
fn murmur_64a(bytes: &[u8]) -> u64 {
    let multiply = |x: u64| x.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let fold = |x: u64| x ^ (x >> 47);

    let (words, tail) = bytes.as_chunks();
    let mut hash = SEED ^ multiply(bytes.len() as u64);
    for &word in words {
        hash = multiply(hash ^ multiply(fold(multiply(u64::from_le_bytes(word)))));
    }
    if !tail.is_empty() {
        let word = tail.iter().rfold(0, |word, &b| (word << 8) | u64::from(b));
        hash = multiply(hash ^ word);
    }
    fold(multiply(fold(hash)))
}
