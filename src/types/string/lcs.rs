//! The longest common subsequence of two strings, with ties broken as Redis breaks them.
//!
//! Neighbouring cells of the classic table differ by 0 or 1, so 64 of them are computed in one
//! addition (Hyyrö's bit-parallel form), and tracing back needs one bit of each: 16 MiB at most.

use std::ops::Range;

/// Redis refuses inputs for which its table of 32-bit cells would pass 512 MiB.
const MAX_CELLS: u64 = (512 << 20) / 4;
const STRIP_WIDTH: usize = u64::BITS as usize;

/// The product of the strings' lengths is more than Redis accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TooLong;

/// A stretch of a common subsequence that is unbroken in both strings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LcsMatch {
    /// Its bytes in the first string.
    pub first: Range<usize>,
    /// The same bytes in the second string.
    pub second: Range<usize>,
}

/// The length of the subsequence. Keeps no table.
pub(crate) fn len(a: &[u8], b: &[u8]) -> Result<usize, TooLong> {
    check_size(a, b)?;
    let (rows, columns) = if a.len() <= b.len() { (a, b) } else { (b, a) };
    Ok(sweep(rows, columns, |_, _| {}))
}

/// The subsequence itself.
pub(crate) fn subsequence(a: &[u8], b: &[u8]) -> Result<Vec<u8>, TooLong> {
    let stretches = matches(a, b)?.into_iter().rev();
    Ok(stretches
        .flat_map(|found| &a[found.first])
        .copied()
        .collect())
}

/// Where the subsequence lies in both strings, last stretch first.
pub(crate) fn matches(a: &[u8], b: &[u8]) -> Result<Vec<LcsMatch>, TooLong> {
    check_size(a, b)?;
    let table = Table::new(a, b);
    let mut found = Vec::new();
    let (mut i, mut j) = (a.len(), b.len());
    while i > 0 && j > 0 {
        let pairs = a[..i].iter().rev().zip(b[..j].iter().rev());
        let run = pairs.take_while(|(a, b)| a == b).count();
        if run > 0 {
            found.push(LcsMatch {
                first: i - run..i,
                second: j - run..j,
            });
            (i, j) = (i - run, j - run);
        } else if table.needs_b(i - 1, j - 1) {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    Ok(found)
}

fn check_size(a: &[u8], b: &[u8]) -> Result<(), TooLong> {
    let cells = (a.len() as u64 + 1).saturating_mul(b.len() as u64 + 1);
    if cells > MAX_CELLS {
        Err(TooLong)
    } else {
        Ok(())
    }
}

/// One bit for each pair of positions. Words run along the longer string, so that few are part empty.
struct Table {
    words: Vec<u64>,
    rows: usize,
    rows_are_a: bool,
}

impl Table {
    fn new(a: &[u8], b: &[u8]) -> Self {
        let rows_are_a = a.len() <= b.len();
        let (rows, columns) = if rows_are_a { (a, b) } else { (b, a) };
        let mut words = Vec::with_capacity(rows.len() * columns.len().div_ceil(STRIP_WIDTH));
        sweep(rows, columns, |over_left, over_above| {
            words.push(if rows_are_a { over_left } else { over_above });
        });
        Self {
            words,
            rows: rows.len(),
            rows_are_a,
        }
    }

    /// Whether `a[..=i]` has less in common with `b[..j]` than with `b[..=j]`.
    fn needs_b(&self, i: usize, j: usize) -> bool {
        let (row, column) = if self.rows_are_a { (i, j) } else { (j, i) };
        let word = self.words[column / STRIP_WIDTH * self.rows + row];
        (word >> (column % STRIP_WIDTH)) & 1 == 1
    }
}

/// Computes the table in strips of 64 columns, each from top to bottom, and returns its last cell.
/// For each row of a strip, `visit` gets the cells that exceed the one to their left, and those
/// that exceed the one above.
fn sweep(rows: &[u8], columns: &[u8], mut visit: impl FnMut(u64, u64)) -> usize {
    let mut carries = vec![false; rows.len()];
    let mut columns_with = [0_u64; 256];
    let mut len = 0;
    for strip in columns.chunks(STRIP_WIDTH) {
        for (column, &byte) in strip.iter().enumerate() {
            columns_with[usize::from(byte)] |= 1 << column;
        }
        let mut level = u64::MAX;
        for (&byte, carry) in rows.iter().zip(&mut carries) {
            let matched = level & columns_with[usize::from(byte)];
            let sum = u128::from(level) + u128::from(matched) + u128::from(*carry);
            *carry = sum >> STRIP_WIDTH != 0;
            let carried = matched | (level & !(sum as u64));
            level = sum as u64 | (level & !matched);
            visit(!level, carried);
        }
        len += level.count_zeros() as usize;
        for &byte in strip {
            columns_with[usize::from(byte)] = 0;
        }
    }
    len
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_come_last_first() {
        let (a, b) = (b"ohmytext", b"mynewtext");
        let expected = [
            LcsMatch {
                first: 4..8,
                second: 5..9,
            },
            LcsMatch {
                first: 2..4,
                second: 0..2,
            },
        ];
        assert_eq!(matches(a, b).unwrap(), expected);
        assert_eq!(subsequence(a, b).unwrap(), b"mytext");
        assert_eq!(len(a, b), Ok(6));
    }

    #[test]
    fn ties_break_the_same_way_whichever_string_is_longer() {
        assert_eq!(subsequence(b"ab", b"ba").unwrap(), b"b");
        assert_eq!(subsequence(b"xab", b"ba").unwrap(), b"b");
        assert_eq!(subsequence(b"ab", b"xba").unwrap(), b"b");
    }

    #[test]
    fn a_subsequence_crosses_strips() {
        let (a, b) = (b"abc".repeat(100), b"xac".repeat(101));
        assert_eq!(subsequence(&a, &b).unwrap(), b"ac".repeat(100));
        assert_eq!(subsequence(&b, &a).unwrap(), b"ac".repeat(100));
        assert_eq!(len(&a, &b), Ok(200));
    }

    #[test]
    fn the_size_limit_is_that_of_redis() {
        assert_eq!(len(&[0; 8191], &[0; 16383]), Ok(8191));
        assert_eq!(len(&[0; 8191], &[0; 16384]), Err(TooLong));
        assert_eq!(matches(&[0; 8192], &[0; 16383]), Err(TooLong));
    }
}
