//! Redis's list: a sequence of byte strings that is cheap to change at both ends.
//!
//! It is packed only while very short, because each change to a packed list moves or walks all of
//! it. A list's order does not depend on its form, so Redis's threshold matters only to `encoding`.

mod chain;
mod chunk;
#[cfg(test)]
mod tests;

use std::ops::Range;

use either::Either::{Left, Right};
use smallvec::SmallVec;

use super::packed::Packed;
use crate::heap::Arc;
use chain::Chain;

const MAX_PACKED_LEN: usize = 32;
const MAX_PACKED_ELEMENT: usize = chunk::LONG as usize - 1;
/// What Redis's default 8 KiB listpack holds, less its header and terminator.
const LISTPACK_ROOM: usize = 8192 - 7;
/// What a listpack spends on a short string besides its bytes.
const LISTPACK_OVERHEAD: usize = 2;

/// An end of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    /// Where index 0 is, and where `lpush` and `lpop` work.
    #[doc(alias = "LEFT")]
    Front,
    /// Where index -1 is, and where `rpush` and `rpop` work.
    #[doc(alias = "RIGHT")]
    Back,
}

impl End {
    fn opposite(self) -> Self {
        match self {
            Self::Front => Self::Back,
            Self::Back => Self::Front,
        }
    }

    /// Where a new element goes at this end of `len` elements.
    fn edge(self, len: usize) -> usize {
        self.run(0, len).start
    }

    /// The indexes of the `count` elements at this end of `len` elements.
    fn run(self, count: usize, len: usize) -> Range<usize> {
        match self {
            Self::Front => 0..count,
            Self::Back => len - count..len,
        }
    }

    /// Orders two things of which the second is nearer to this end.
    fn in_list_order<T>(self, [inner, outer]: [T; 2]) -> [T; 2] {
        match self {
            Self::Front => [outer, inner],
            Self::Back => [inner, outer],
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum List {
    Packed(Packed),
    Chain(Arc<Chain>),
}

const _: () = assert!(size_of::<List>() <= 24);

impl Default for List {
    fn default() -> Self {
        Self::Packed(Packed::default())
    }
}

impl List {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.len(),
            Self::Chain(chain) => chain.len(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.heap_bytes(),
            Self::Chain(chain) => chain.heap_bytes(),
        }
    }

    pub(crate) fn relocate(&mut self) {
        match self {
            Self::Packed(packed) => packed.relocate(),
            Self::Chain(chain) => {
                if let Some(chain) = chain.relocate_block() {
                    chain.relocate();
                }
            }
        }
    }

    /// Goes by size alone. Redis also packs integers tighter and converts back late.
    pub(crate) fn encoding(&self) -> &'static str {
        let content_bytes = match self {
            Self::Packed(packed) => packed.iter().map(<[u8]>::len).sum(),
            Self::Chain(chain) => chain.content_bytes(),
        };
        if content_bytes + self.len() * LISTPACK_OVERHEAD > LISTPACK_ROOM {
            "quicklist"
        } else {
            "listpack"
        }
    }

    pub(crate) fn get(&self, index: usize) -> Option<&[u8]> {
        match self {
            Self::Packed(packed) => packed.get(index),
            Self::Chain(chain) => chain.get(index),
        }
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
        self.range(0..self.len())
    }

    /// The elements at these indexes. Indexes past the last are ignored.
    pub(crate) fn range(
        &self,
        indexes: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
        match self {
            Self::Packed(packed) => Left(packed.range(indexes)),
            Self::Chain(chain) => Right(chain.range(indexes)),
        }
    }

    pub(crate) fn push(&mut self, end: End, element: &[u8]) {
        self.make_room(1, element);
        match (self, end) {
            (Self::Packed(packed), End::Front) => packed.insert(packed.position(0), &[element]),
            (Self::Packed(packed), End::Back) => packed.push(&[element]),
            (Self::Chain(chain), _) => chain.make_mut().push(end, element),
        }
    }

    /// The element at one end.
    #[inline]
    pub(crate) fn peek(&self, end: End) -> Option<&[u8]> {
        match self {
            Self::Packed(packed) => packed.get(end.edge(packed.len().checked_sub(1)?)),
            Self::Chain(chain) => chain.peek(end),
        }
    }

    /// Removes `count` elements at one end, or all if there are no more. Returns how many went.
    pub(crate) fn discard(&mut self, end: End, count: usize) -> usize {
        let len = self.len();
        let count = count.min(len);
        match self {
            _ if count == 0 => return 0,
            Self::Packed(packed) => {
                packed.remove(packed.position(end.run(count, len).start), count)
            }
            Self::Chain(chain) => chain.make_mut().discard(end, count),
        }
        self.pack_if_small();
        count
    }

    /// Replaces the element at `index`. Returns whether it differed, or `None` if there is none.
    pub(crate) fn set(&mut self, index: usize, element: &[u8]) -> Option<bool> {
        if self.get(index)? == element {
            return Some(false);
        }
        self.make_room(0, element);
        match self {
            Self::Packed(packed) => packed.splice(packed.position(index), 1, &[element]),
            Self::Chain(chain) => chain.make_mut().replace(index, element),
        }
        Some(true)
    }

    /// Inserts before the element at `index`, or at the back if there is none.
    pub(crate) fn insert(&mut self, index: usize, element: &[u8]) {
        self.make_room(1, element);
        match self {
            Self::Packed(packed) => packed.insert(packed.position(index), &[element]),
            Self::Chain(chain) => chain.make_mut().insert(index, element),
        }
    }

    /// Removes up to `limit` copies of `element`, those nearest to `from`, and returns how many.
    pub(crate) fn remove_matching(&mut self, element: &[u8], from: End, limit: usize) -> usize {
        let removed = match self {
            Self::Packed(packed) => {
                let indexes = matching_indexes(packed.iter(), element, from, limit);
                for &index in &indexes {
                    packed.remove(packed.position(index), 1);
                }
                indexes.len()
            }
            Self::Chain(chain) => chain.make_mut().remove_matching(element, from, limit),
        };
        self.pack_if_small();
        removed
    }

    /// Gives up the room that pushing at the back has left.
    pub(crate) fn shrink_to_fit(&mut self) {
        if let Self::Chain(chain) = self {
            chain.make_mut().shrink_to_fit();
        }
    }

    /// Unpacks the list unless it can take `element` and be longer by `added`.
    #[inline]
    fn make_room(&mut self, added: usize, element: &[u8]) {
        if let Self::Packed(packed) = self
            && (packed.len() + added > MAX_PACKED_LEN || element.len() > MAX_PACKED_ELEMENT)
        {
            let mut chain = Chain::default();
            for element in packed.iter() {
                chain.push(End::Back, element);
            }
            *self = Self::Chain(Arc::new(chain));
        }
    }

    /// Both limits lie well inside those of `make_room`, so that a list does not flap between forms.
    #[inline]
    fn pack_if_small(&mut self) {
        if let Self::Chain(chain) = self
            && chain.len() <= MAX_PACKED_LEN / 4
            && chain.content_bytes() <= MAX_PACKED_ELEMENT
        {
            *self = Self::Packed(self.iter().collect());
        }
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn validate(&self) {
        match self {
            Self::Packed(packed) => {
                packed.validate();
                assert!(packed.len() <= MAX_PACKED_LEN);
                assert!(
                    packed
                        .iter()
                        .all(|element| element.len() <= MAX_PACKED_ELEMENT)
                );
            }
            Self::Chain(chain) => chain.validate(),
        }
    }
}

/// The indexes of the `limit` copies of `wanted` that are nearest to `from`. They descend, so
/// removing one does not move the next.
fn matching_indexes<'a>(
    elements: impl Iterator<Item = &'a [u8]>,
    wanted: &[u8],
    from: End,
    limit: usize,
) -> SmallVec<[usize; 4]> {
    let matches = elements
        .enumerate()
        .filter(|(_, element)| *element == wanted);
    let all: SmallVec<[usize; 4]> = matches.map(|(index, _)| index).collect();
    let nearest = from.run(limit.min(all.len()), all.len());
    all[nearest].iter().rev().copied().collect()
}
