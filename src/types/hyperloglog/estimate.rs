//! The count that registers stand for, by the estimator of Ertl's "New cardinality estimation
//! algorithms for HyperLogLog sketches". The order of float operations decides the last digit.

use std::f64::consts::LN_2;

use super::{MAX_RANK, REGISTERS, Registers};

const ALPHA: f64 = 0.5 / LN_2;
/// What Redis's rounding gives past `i64::MAX`, where only forged registers lead.
const OVERFLOWED: u64 = 1 << 63;

pub(super) fn cardinality(registers: &Registers) -> u64 {
    // Neighbours often have the same rank. Separate tallies let their increments overlap.
    let mut tallies = [[0_u16; 4]; 256];
    for ranks in registers.as_chunks::<4>().0 {
        for (lane, &rank) in ranks.iter().enumerate() {
            tallies[usize::from(rank)][lane] += 1;
        }
    }
    let with_rank = |rank: u8| f64::from(tallies[usize::from(rank)].iter().sum::<u16>());

    let m = REGISTERS as f64;
    let saturated = m * tau((m - with_rank(MAX_RANK)) / m);
    let ranked = (1..MAX_RANK).rfold(saturated, |z, rank| (z + with_rank(rank)) * 0.5);
    let z = ranked + m * sigma(with_rank(0) / m);
    OVERFLOWED.min((ALPHA * m * m / z).round() as u64)
}

/// Corrects for the share `x` of registers that are still zero.
fn sigma(mut x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let (mut sum, mut weight) = (x, 1.0);
    loop {
        x *= x;
        let next = sum + x * weight;
        if next == sum {
            return sum;
        }
        (sum, weight) = (next, weight * 2.0);
    }
}

/// Corrects for saturated registers, given the share `x` of the others.
fn tau(mut x: f64) -> f64 {
    if x == 0.0 || x == 1.0 {
        return 0.0;
    }
    let (mut sum, mut weight) = (1.0 - x, 0.5);
    loop {
        x = x.sqrt();
        let next = sum - (1.0 - x) * (1.0 - x) * weight;
        if next == sum {
            return sum / 3.0;
        }
        (sum, weight) = (next, weight * 0.5);
    }
}
