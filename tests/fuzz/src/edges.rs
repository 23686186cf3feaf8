//! A mutator for formats whose numbers vary in length. libFuzzer's own would need several lucky
//! steps to turn a small number into one at the edge of its range.

use libfuzzer_sys::fuzzer_mutate;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// Now and then puts such a number, in this encoding, in place of a byte or of a few.
pub fn mutate(
    encode: fn(u64) -> Vec<u8>,
    data: &mut [u8],
    len: usize,
    max_len: usize,
    seed: u32,
) -> usize {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed.into());
    let power = 1_u128
        << [8, 16, 31, 32, 48, 62, 63, 63, 64, 64]
            .choose(&mut rng)
            .unwrap();
    let number = encode((power - rng.random_range(0..3)) as u64);
    if len == 0 || len + number.len() > max_len || rng.random_ratio(3, 4) {
        return fuzzer_mutate(data, len, max_len);
    }
    let start = rng.random_range(0..len);
    // Times take six bytes in a snapshot, and nine in an RDB file.
    let end = len.min(start + [1, 1, 1, 1, 2, 6, 9].choose(&mut rng).unwrap());
    let mutated = [&data[..start], &number, &data[end..len]].concat();
    data[..mutated.len()].copy_from_slice(&mutated);
    mutated.len()
}

/// A number in an effect.
pub fn leb128(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

/// A number in an RDB file.
pub fn rdb_length(number: u64) -> Vec<u8> {
    [&[0x81], &number.to_be_bytes()[..]].concat()
}
