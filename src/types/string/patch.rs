//! A change to a string, described rather than made, so that it can be accounted for and logged.

use std::ops::Range;

use smallvec::SmallVec;

/// Replace `range` of a string with `bytes`, which may be of another length.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Patch {
    pub(crate) range: Range<usize>,
    pub(crate) bytes: SmallVec<[u8; 16]>,
}

impl Patch {
    /// Puts `bytes` in place of as many at `offset`.
    pub(crate) fn overwrite(offset: usize, bytes: &[u8]) -> Self {
        Self {
            range: offset..offset + bytes.len(),
            bytes: SmallVec::from_slice(bytes),
        }
    }

    /// The shortest patch that turns `old` into `new`, where both start at `offset` of the string.
    /// `None` if they are equal.
    pub(crate) fn between(offset: usize, old: &[u8], new: &[u8]) -> Option<Self> {
        let same = |(old, new): &(&u8, &u8)| old == new;
        let prefix = old.iter().zip(new).take_while(same).count();
        let (old, new) = (&old[prefix..], &new[prefix..]);
        let from_end = old.iter().rev().zip(new.iter().rev());
        let suffix = from_end.take_while(same).count();
        let (old, new) = (&old[..old.len() - suffix], &new[..new.len() - suffix]);
        let start = offset + prefix;
        (old != new).then(|| Self {
            range: start..start + old.len(),
            bytes: SmallVec::from_slice(new),
        })
    }

    pub(crate) fn keeps_length(&self) -> bool {
        self.range.len() == self.bytes.len()
    }

    pub(crate) fn apply(&self, string: &mut Vec<u8>) {
        string.splice(self.range.clone(), self.bytes.iter().copied());
    }
}

/// A copy of `string` with `patches` applied in order.
pub(crate) fn patched(string: &[u8], patches: &[Patch]) -> Vec<u8> {
    let room = string.len() + patches.iter().map(|patch| patch.bytes.len()).sum::<usize>();
    let mut copy = Vec::with_capacity(room);
    copy.extend_from_slice(string);
    patches.iter().for_each(|patch| patch.apply(&mut copy));
    copy
}
