//! A string read as bits. Bit 0 is the highest bit of the first byte, and bits past the end are 0.
//!
//! Writes come back as a [`Patch`] for the string once it has grown, with zeros, to hold them.

use std::array;
use std::ops::{Range, RangeInclusive};

use super::patch::Patch;
use super::span::Span;

/// The bit at `offset`.
pub(crate) fn get(bytes: &[u8], offset: u64) -> bool {
    byte_of(bytes, offset) & mask_of(offset) != 0
}

/// The patch that makes the bit at `offset` equal `bit`, unless it already does.
pub(crate) fn set(bytes: &[u8], offset: u32, bit: bool) -> Option<Patch> {
    let offset = u64::from(offset);
    let flipped = byte_of(bytes, offset) ^ mask_of(offset);
    (get(bytes, offset) != bit).then(|| Patch::overwrite((offset / 8) as usize, &[flipped]))
}

/// The length of the shortest string that has a bit at `offset`.
pub(crate) fn len_to_hold(offset: u32) -> usize {
    offset as usize / 8 + 1
}

fn byte_of(bytes: &[u8], offset: u64) -> u8 {
    let index = usize::try_from(offset / 8).ok();
    index.and_then(|index| bytes.get(index)).map_or(0, |&b| b)
}

fn mask_of(offset: u64) -> u8 {
    0x80 >> (offset % 8)
}

/// Splits `bits` into the bits before its whole words, those words, and the bits after them.
fn split(bytes: &[u8], bits: Range<u64>) -> (Range<u64>, &[[u8; 8]], Range<u64>) {
    let start = bits.start.next_multiple_of(8).min(bits.end);
    let (words, _) = bytes[(start / 8) as usize..(bits.end / 8) as usize].as_chunks();
    let end = start + words.len() as u64 * 64;
    (bits.start..start, words, end..bits.end)
}

/// How many bits in `span` are set.
pub(crate) fn count(bytes: &[u8], span: Span) -> u64 {
    let Some(bits) = span.covered(bytes) else {
        return 0;
    };
    let (head, words, tail) = split(bytes, bits);
    let in_edges = head.chain(tail).filter(|&at| get(bytes, at)).count();
    in_edges as u64 + count_in_words(words)
}

/// Harley and Seal's method: carry-save adders reduce eight words to one that has to be counted.
/// Baseline x86-64 has no instruction that counts, but runs the adders on vectors.
fn count_in_words(words: &[[u8; 8]]) -> u64 {
    type Lanes = [u64; 4];
    /// Adds `a` and `b` to `sum` bit by bit, and returns the carries.
    #[inline(always)]
    fn add(sum: &mut Lanes, a: Lanes, b: Lanes) -> Lanes {
        let carries = array::from_fn(|i| (a[i] & b[i]) | ((a[i] ^ b[i]) & sum[i]));
        *sum = array::from_fn(|i| a[i] ^ b[i] ^ sum[i]);
        carries
    }
    let count = |lanes: Lanes| {
        lanes
            .iter()
            .map(|it| u64::from(it.count_ones()))
            .sum::<u64>()
    };

    let (blocks, rest) = words.as_chunks::<32>();
    let ([mut ones, mut twos, mut fours], mut eights) = ([Lanes::default(); 3], 0);
    for block in blocks {
        let lanes = |at: usize| array::from_fn(|i| u64::from_ne_bytes(block[4 * at + i]));
        let mut add_four = |at| {
            let first = add(&mut ones, lanes(at), lanes(at + 1));
            let second = add(&mut ones, lanes(at + 2), lanes(at + 3));
            add(&mut twos, first, second)
        };
        eights += count(add(&mut fours, add_four(0), add_four(4)));
    }
    let rest = rest
        .iter()
        .map(|word| u64::from_ne_bytes(*word).count_ones());
    8 * eights + 4 * count(fours) + 2 * count(twos) + count(ones) + rest.map(u64::from).sum::<u64>()
}

/// The offset of the first bit in `span` that equals `bit`.
pub(crate) fn position(bytes: &[u8], bit: bool, span: Span) -> Option<u64> {
    let (mut head, words, mut tail) = split(bytes, span.clamped(bytes)?);
    let (words_start, end) = (head.end, tail.end);
    let unwanted = if bit { 0 } else { u64::MAX };
    let wanted = |word: &[u8; 8]| u64::from_be_bytes(*word) ^ unwanted;
    let in_words = || {
        let index = words.iter().position(|word| wanted(word) != 0)?;
        Some(words_start + index as u64 * 64 + u64::from(wanted(&words[index]).leading_zeros()))
    };
    head.find(|&at| get(bytes, at) == bit)
        .or_else(in_words)
        .or_else(|| tail.find(|&at| get(bytes, at) == bit))
        .or((!bit && span.is_open()).then_some(end))
}

/// How [`bitop`](crate::data::BitmapMethods::bitop) combines its sources, by where it sets a bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BitOperator {
    /// In all sources.
    And,
    /// In any source.
    Or,
    /// In an odd number of sources.
    Xor,
    /// Not in the only source.
    Not,
    /// In the first source and in no other.
    Diff,
    /// In another source and not in the first.
    Diff1,
    /// In the first source and in another.
    AndOr,
    /// In exactly one source.
    One,
}

impl BitOperator {
    pub(crate) fn source_counts(self) -> RangeInclusive<usize> {
        match self {
            Self::Not => 1..=1,
            Self::Diff | Self::Diff1 | Self::AndOr => 2..=usize::MAX,
            Self::And | Self::Or | Self::Xor | Self::One => 1..=usize::MAX,
        }
    }
}

/// Sources are combined a block at a time, so that partial results stay in the CPU's cache.
const BLOCK_LEN: usize = 4096;

/// Combines `sources` into a string as long as the longest of them.
pub(crate) fn combine(operator: BitOperator, sources: &[&[u8]]) -> Vec<u8> {
    let len = sources.iter().map(|source| source.len()).max();
    let mut result = vec![0; len.unwrap_or(0)];
    let Some((first, others)) = sources.split_first() else {
        return result;
    };
    let (mut first, mut others) = (*first, others.to_vec());
    for output in result.chunks_mut(BLOCK_LEN) {
        let blocks = others.iter_mut().map(take_block);
        combine_block(operator, take_block(&mut first), blocks, output);
        // Sources that have ended must not slow the longer ones.
        let sources_left = others.len();
        others.retain(|other| !other.is_empty());
        if operator == BitOperator::And && others.len() < sources_left {
            break;
        }
    }
    result
}

fn take_block<'a>(source: &mut &'a [u8]) -> &'a [u8] {
    let (block, rest) = source.split_at(source.len().min(BLOCK_LEN));
    *source = rest;
    block
}

/// `output` starts as zeros, and no input is longer.
fn combine_block<'a>(
    operator: BitOperator,
    first: &[u8],
    others: impl Iterator<Item = &'a [u8]>,
    output: &mut [u8],
) {
    match operator {
        BitOperator::And => {
            output[..first.len()].copy_from_slice(first);
            others.for_each(|other| intersect(output, other));
        }
        BitOperator::Or => {
            others.for_each(|other| unite(output, other));
            unite(output, first);
        }
        BitOperator::Xor => {
            others.for_each(|other| toggle(output, other));
            toggle(output, first);
        }
        BitOperator::Not => {
            output.fill(0xff);
            toggle(output, first);
        }
        BitOperator::Diff => {
            others.for_each(|other| unite(output, other));
            intersect(output, first);
            toggle(output, first);
        }
        BitOperator::Diff1 => {
            others.for_each(|other| unite(output, other));
            subtract(output, first);
        }
        BitOperator::AndOr => {
            others.for_each(|other| unite(output, other));
            intersect(output, first);
        }
        BitOperator::One => {
            let mut repeated = [0; BLOCK_LEN];
            output[..first.len()].copy_from_slice(first);
            for other in others {
                for ((seen, repeated), byte) in output.iter_mut().zip(&mut repeated).zip(other) {
                    *repeated |= *seen & byte;
                    *seen |= byte;
                }
            }
            subtract(output, &repeated);
        }
    }
}

// The compiler turns these four loops into vector instructions.

fn unite(output: &mut [u8], input: &[u8]) {
    output.iter_mut().zip(input).for_each(|(a, b)| *a |= b);
}

fn toggle(output: &mut [u8], input: &[u8]) {
    output.iter_mut().zip(input).for_each(|(a, b)| *a ^= b);
}

fn subtract(output: &mut [u8], input: &[u8]) {
    output.iter_mut().zip(input).for_each(|(a, b)| *a &= !b);
}

fn intersect(output: &mut [u8], input: &[u8]) {
    output.iter_mut().zip(input).for_each(|(a, b)| *a &= b);
    output[input.len()..].fill(0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setting_a_bit_patches_one_byte_or_none() {
        assert_eq!(set(b"ab", 15, true), Some(Patch::overwrite(1, b"c")));
        assert_eq!(set(b"ab", 14, true), None);
        assert_eq!(set(b"", 80, true), Some(Patch::overwrite(10, &[0x80])));
        assert_eq!(len_to_hold(80), 11);
        assert!(!get(b"ab", u64::MAX));
    }

    #[test]
    fn long_counts_agree_with_counting_each_byte() {
        let mixed = (0..1500_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 13) as u8);
        let bytes = Vec::from_iter(mixed.chain([0xff; 600]));
        for len in 1..bytes.len() {
            let ones: u32 = bytes[..len].iter().map(|byte| byte.count_ones()).sum();
            assert_eq!(count(&bytes[..len], Span::bytes(..)), u64::from(ones));
        }
    }

    #[test]
    fn bit_spans_agree_with_reading_each_bit() {
        let bytes = [&[0; 9][..], b"foo", &[0xff; 9]].concat();
        for (start, end) in (0..168).flat_map(|start| (start..168).map(move |end| (start, end))) {
            let span = Span::bits(start as i64..=end as i64);
            let all = |bit| (start..=end).filter(|&at| get(&bytes, at) == bit).collect();
            let (zeros, ones): (Vec<_>, Vec<_>) = (all(false), all(true));
            assert_eq!(count(&bytes, span), ones.len() as u64);
            assert_eq!(position(&bytes, true, span), ones.first().copied());
            assert_eq!(position(&bytes, false, span), zeros.first().copied());
        }
    }

    #[test]
    #[expect(clippy::reversed_empty_ranges, reason = "commands may give such ends")]
    fn ends_are_clamped_as_in_redis() {
        assert_eq!(count(b"foobar", Span::bytes(i64::MIN..=i64::MAX)), 26);
        assert_eq!(count(b"foobar", Span::bytes(-9..=-8)), 4);
        assert_eq!(count(b"foobar", Span::bytes(-8..=-9)), 0);
        assert_eq!(position(b"foobar", true, Span::bytes(-8..=-9)), Some(1));
    }

    #[test]
    fn only_an_open_span_finds_the_zeros_after_the_string() {
        assert_eq!(position(b"\xff", false, Span::bytes(..)), Some(8));
        assert_eq!(position(b"\xff", false, Span::bytes(..=-1)), None);
        assert_eq!(position(b"", false, Span::bytes(..)), None);
    }

    #[test]
    fn operators_pad_short_sources_with_zeros() {
        let [a, b, c] = [(0xf0, 1), (0xcc, 3), (0xaa, 2)].map(|(x, n)| vec![x; n * BLOCK_LEN]);
        for (operator, expected) in [
            (BitOperator::And, [0x80, 0x00, 0x00]),
            (BitOperator::Or, [0xfe, 0xee, 0xcc]),
            (BitOperator::Xor, [0x96, 0x66, 0xcc]),
            (BitOperator::Diff, [0x10, 0x00, 0x00]),
            (BitOperator::Diff1, [0x0e, 0xee, 0xcc]),
            (BitOperator::AndOr, [0xe0, 0x00, 0x00]),
            (BitOperator::One, [0x16, 0x66, 0xcc]),
        ] {
            let expected = expected.map(|byte| [byte; BLOCK_LEN]).concat();
            assert!(combine(operator, &[&a, &b, &c]) == expected, "{operator:?}");
        }
        assert_eq!(combine(BitOperator::Not, &[b"\x0f"]), b"\xf0");
    }
}
