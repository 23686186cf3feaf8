//! Comparing short byte strings, which every lookup does.

/// Compares names of the usual lengths as two overlapping words, which spares a call to `memcmp`.
#[inline(always)]
pub(crate) fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    a.len() == b.len()
        && match a.len() {
            8..=16 => same_ends::<8>(a, b),
            17..=32 => same_ends::<16>(a, b),
            4..=7 => same_ends::<4>(a, b),
            len @ 1..=3 => same_ends::<1>(a, b) & (a[len / 2] == b[len / 2]),
            _ => a == b,
        }
}

/// Whether no two of a few names are the same.
pub(crate) fn are_distinct<'a>(names: impl Iterator<Item = &'a [u8]>) -> bool {
    let mut names: smallvec::SmallVec<[_; 32]> = names.collect();
    names.sort_unstable();
    names.is_sorted_by(|a, b| !same_bytes(a, b))
}
