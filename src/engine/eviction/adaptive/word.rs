//! What the adaptive policy knows of one key, and the cell that this puts the key in.

use std::ops::Range;

/// Class 0 has had no hit, and class 1 only a burst. Each hit after a pause adds one from there.
pub(super) const CLASSES: usize = 8;
/// Age buckets. The first four are one tick wide, and every fourth doubles the width.
pub(super) const BUCKETS: usize = 40;
pub(super) const CELLS: usize = CLASSES * BUCKETS;

/// A hit this soon after the last use belongs to the same burst, and says little of later use.
const BURST_TICKS: u32 = 8;
/// Buckets are the steps of a float with two bits of mantissa, at the age plus this.
const AGE_OFFSET: u32 = 4;
const BUCKET_SHIFT: u32 = 21;
const FIRST_BUCKET: u32 = (AGE_OFFSET as f32).to_bits() >> BUCKET_SHIFT;
/// Any older key counts as this old.
const MAX_AGE: u32 = ages(BUCKETS - 1).start as u32;

const DETAIL_BITS: u32 = 12;
pub(super) const DETAIL_MASK: u32 = (1 << DETAIL_BITS) - 1;
const STAMP_SHIFT: u32 = DETAIL_BITS + 3;

/// From the top: 17 bits of the tick of last use, 3 of class, and 12 of detail.
///
/// The detail is the [`log`] of the size of a cached key, and the fingerprint of a ghost.
#[derive(Clone, Copy)]
pub(super) struct Word(pub(super) u32);

impl Word {
    #[inline]
    pub(super) fn new(now: u32, class: u32) -> Self {
        Self(now << STAMP_SHIFT | class << DETAIL_BITS)
    }

    #[inline]
    pub(super) fn was_used_at(self, now: u32) -> bool {
        (self.0 ^ now << STAMP_SHIFT) >> STAMP_SHIFT == 0
    }

    /// The word after a hit.
    #[inline]
    pub(super) fn used(self, now: u32) -> Self {
        let class = self.class().max(1) + u32::from(self.age(now) >= BURST_TICKS);
        Self::new(now, class.min(CLASSES as u32 - 1)).with_detail(self.detail())
    }

    #[inline]
    pub(super) fn class(self) -> u32 {
        self.0 >> DETAIL_BITS & 0b111
    }

    /// The index of the key's class and age bucket. It is in range for any word, since a policy
    /// may be shown one that its predecessor wrote.
    #[inline]
    pub(super) fn cell(self, now: u32) -> usize {
        let age = self.offset_age(now).clamp(AGE_OFFSET, MAX_AGE + AGE_OFFSET);
        let bucket = ((age as f32).to_bits() >> BUCKET_SHIFT) - FIRST_BUCKET;
        (self.class() * BUCKETS as u32 + bucket) as usize
    }

    /// The ticks since the last use. Another thread's stamp may be a little ahead of the clock as
    /// this one sees it, which gives 0.
    #[inline]
    pub(super) fn age(self, now: u32) -> u32 {
        self.offset_age(now).saturating_sub(AGE_OFFSET)
    }

    /// The age plus [`AGE_OFFSET`].
    #[inline]
    fn offset_age(self, now: u32) -> u32 {
        let end_of_tick = (now.wrapping_add(AGE_OFFSET + 1) << STAMP_SHIFT).wrapping_sub(1);
        end_of_tick.wrapping_sub(self.0) >> STAMP_SHIFT
    }

    #[inline]
    pub(super) fn detail(self) -> u32 {
        self.0 & DETAIL_MASK
    }

    /// Keeps as many low bits of `detail` as fit.
    #[inline]
    pub(super) fn with_detail(self, detail: u32) -> Self {
        Self(self.0 & !DETAIL_MASK | detail & DETAIL_MASK)
    }
}

/// A logarithm of a positive number that fits the detail: 16 more for each doubling. It is the
/// float's exponent and the first four bits of its mantissa.
#[inline]
pub(super) const fn log(number: f32) -> u32 {
    number.to_bits() >> (31 - DETAIL_BITS)
}

/// The hits that were not part of a burst.
pub(super) fn uses(class: usize) -> usize {
    class.saturating_sub(1)
}

/// The ages in a bucket, in ticks.
#[inline]
pub(super) const fn ages(bucket: usize) -> Range<f32> {
    const fn start(bucket: usize) -> f32 {
        f32::from_bits((FIRST_BUCKET + bucket as u32) << BUCKET_SHIFT) - AGE_OFFSET as f32
    }
    start(bucket)..start(bucket + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_age_falls_in_its_bucket_wherever_the_clock_wraps() {
        for then in [0, (1 << 17) - 100, u32::MAX - 100] {
            let word = Word::new(then, 1).with_detail(u32::MAX);
            for age in 0..5000 {
                let bucket = word.cell(then.wrapping_add(age)) - BUCKETS;
                assert!(ages(bucket).contains(&(MAX_AGE.min(age) as f32)));
            }
            assert_eq!(word.cell(then.wrapping_sub(2)), BUCKETS);
        }
    }

    #[test]
    fn the_log_of_a_size_is_kept_through_hits() {
        let kept = |bytes| Word::new(0, 0).with_detail(log(bytes)).used(50).detail() - log(1.0);
        assert_eq!([2.0, 3.0, 4096.0, 1e12].map(kept), [16, 24, 192, 637]);
    }

    #[test]
    fn a_burst_adds_no_use() {
        let class_after = |gap: u32| (1..20).fold(Word(0), |word, n| word.used(n * gap)).class();
        assert_eq!([class_after(7), class_after(8)], [1, CLASSES as u32 - 1]);
    }
}
