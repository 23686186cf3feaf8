//! A small sorted set: packed rows of a member and its score, in rank order.
//!
//! A score is stored big-endian without its trailing zero bytes, so a round one takes two or three.

use std::ops::Range;

use smallvec::SmallVec;

use super::Scored;
use crate::types::Written;
use crate::types::packed::Packed;

/// Elements in a row.
const WIDTH: usize = 2;

#[derive(Clone, Default)]
pub(super) struct Small(Packed);

impl Small {
    pub(super) fn from_sorted<'a>(rows: impl Iterator<Item = Scored<'a>>) -> Self {
        let rows = Vec::from_iter(rows.map(|(member, score)| (member, encode(score))));
        let elements = Vec::from_iter(rows.iter().map(|(member, score)| [*member, score]));
        let mut packed = Packed::default();
        packed.push(elements.as_flattened());
        Self(packed)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len() / WIDTH
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }

    pub(super) fn relocate(&mut self) {
        self.0.relocate();
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Scored<'_>> {
        self.0
            .pairs()
            .map(|(member, score)| (member, decode(score)))
    }

    /// Packed rows read only forwards, so a range is listed before it is walked.
    pub(super) fn range(&self, ranks: Range<usize>) -> smallvec::IntoIter<[Scored<'_>; 4]> {
        let rows = self.0.pairs().take(ranks.end).skip(ranks.start);
        let mut members = SmallVec::with_capacity(ranks.len().min(self.len()));
        rows.for_each(|(member, score)| members.push((member, decode(score))));
        members.into_iter()
    }

    pub(super) fn score(&self, member: &[u8]) -> Option<f64> {
        let (_, mut rest) = self.0.find(member, WIDTH)?;
        rest.next().map(decode)
    }

    pub(super) fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        let (rank, (_, score)) = self
            .0
            .pairs()
            .enumerate()
            .find(|(_, row)| row.0 == member)?;
        Some((rank, decode(score)))
    }

    pub(super) fn insert(&mut self, member: &[u8], score: f64) -> Written {
        let old = self.0.find(member, WIDTH);
        let old = old.map(|(row, mut rest)| (row, rest.next().map(decode)));
        if old.is_some_and(|(_, old)| old == Some(score)) {
            return Written::Unchanged;
        }
        let mut elements = self.0.iter();
        let mut row = elements.next_position();
        while let Some((other, other_score)) = elements.next().zip(elements.next())
            && (decode(other_score), other) < (score, member)
        {
            row = elements.next_position();
        }
        let Some((old_row, _)) = old else {
            self.0.insert(row, &[member, &encode(score)]);
            return Written::Added;
        };
        let row = self.0.shift(old_row, WIDTH, row);
        self.0.splice(row, WIDTH, &[member, &encode(score)]);
        Written::Replaced
    }

    pub(super) fn remove(&mut self, member: &[u8]) -> bool {
        let Some((row, _)) = self.0.find(member, WIDTH) else {
            return false;
        };
        self.0.remove(row, WIDTH);
        true
    }

    /// Removes ranks that all exist.
    pub(super) fn remove_range(&mut self, ranks: Range<usize>) {
        self.0
            .remove(self.0.position(ranks.start * WIDTH), ranks.len() * WIDTH);
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn validate(&self) {
        self.0.validate();
        assert!(self.len() <= super::MAX_PACKED_LEN);
        assert!(
            self.iter()
                .all(|(member, _)| member.len() <= super::MAX_PACKED_MEMBER)
        );
    }
}

#[inline]
fn encode(score: f64) -> SmallVec<[u8; 8]> {
    // Adding zero turns -0 into 0.
    let bits = (score + 0.0).to_bits();
    let significant = size_of::<u64>() - bits.trailing_zeros() as usize / 8;
    SmallVec::from_buf_and_len(bits.to_be_bytes(), significant)
}

#[inline]
fn decode(score: &[u8]) -> f64 {
    f64::from_bits(match score.first_chunk() {
        Some(whole) => u64::from_be_bytes(*whole),
        None => score
            .iter()
            .rfold(0, |bits, &byte| (bits >> 8) | (u64::from(byte) << 56)),
    })
}
