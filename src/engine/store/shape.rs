//! Which parts an [`Entry`](super::Entry) has, and where they lie, in 32 bits.
//!
//! ```text
//!          31      17 16 15 13 12 10 9   4 3 2 1 0
//! inline  |   end    |     key length     |d|0|0|0|
//! live    |          key length           |d|1|0|0|
//! object  |          key length           |d|⋯ ⋯|1|
//! tiny    |  not its own | 0 |string| key |0|0|1|0|
//! ```
//!
//! An object's key length has its two highest bits at `⋯`. `end` is the offset after the string.
//! The flag `d` says that there is a deadline. The entry's `unsafe` code relies on these offsets.

use super::Millis;
use crate::types::object::Object;
use crate::types::text::MAX_LEN;

pub(crate) const ALIGN: usize = 8;
pub(crate) const HEADER_SIZE: usize = 8;
const TINY_HEADER_SIZE: usize = 2;
/// The heap has no smaller block.
const MIN_SIZE: usize = 16;
const OBJECT_SIZE: usize = size_of::<Object>().next_multiple_of(ALIGN);

const OBJECT: u32 = 1;
const TINY: u32 = 2;
const LIVE: u32 = 4;
/// Also the room that a deadline takes.
const DEADLINE: u32 = 8;
const _: () = assert!(DEADLINE as usize == size_of::<Millis>());
const END_SHIFT: u32 = 17;
const LOW_HALF: u32 = 0xffff;

/// Keys and strings below this length are stored inline, where a new deadline or name copies them.
const INLINE_LIMIT: usize = 1 << 13;
/// Below these lengths an entry without a deadline is tiny, and as cheap to copy as to share.
const TINY_KEY_LIMIT: usize = 1 << 6;
const TINY_TEXT_LIMIT: usize = 1 << 3;

#[derive(Clone, Copy)]
pub(crate) struct Shape(u32);

impl Shape {
    /// The shape of a key with a string, if both are short enough to lie inline.
    #[inline]
    pub(crate) fn inline(key_len: usize, text_len: usize, has_deadline: bool) -> Option<Self> {
        if text_len < TINY_TEXT_LIMIT && key_len < TINY_KEY_LIMIT && !has_deadline {
            return Some(Self((text_len << 10 | key_len << 4) as u32 | TINY));
        }
        let deadline = u32::from(has_deadline) * DEADLINE;
        let end = HEADER_SIZE + deadline as usize + key_len + text_len;
        ((key_len | text_len) < INLINE_LIMIT)
            .then_some(Self((end << END_SHIFT | key_len << 4) as u32 | deadline))
    }

    pub(crate) fn with_object(key_len: usize, has_deadline: bool) -> Self {
        assert!(key_len <= MAX_LEN, "the write guard refuses longer keys");
        let key_len = (key_len << 4) as u32 | (key_len >> 28 << 1) as u32;
        Self(key_len | OBJECT | (u32::from(has_deadline) * DEADLINE))
    }

    /// Its [size](Self::live_size) ends after the key.
    #[inline]
    pub(crate) fn live(key_len: usize, has_deadline: bool) -> Self {
        Self((key_len << 4) as u32 | LIVE | (u32::from(has_deadline) * DEADLINE))
    }

    #[inline]
    pub(crate) fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    #[inline]
    pub(crate) fn bits(self) -> u32 {
        self.0
    }

    /// What to store in this shape's place, if an entry can take `new`, an inline shape for the
    /// same key, without changing its size or moving the key.
    #[inline(always)]
    pub(crate) fn becoming(self, new: Self) -> Option<Self> {
        let not_its_own = if new.is_tiny() { self.0 & !LOW_HALF } else { 0 };
        let new = Self(new.0 | not_its_own);
        let same_parts = (self.0 ^ new.0) & (DEADLINE | OBJECT | TINY | LIVE) == 0;
        (self.0 == new.0 || (same_parts && self.size() == new.size())).then_some(new)
    }

    #[inline]
    pub(crate) fn has_deadline(self) -> bool {
        self.0 & DEADLINE != 0
    }

    #[inline]
    pub(crate) fn has_object(self) -> bool {
        self.0 & OBJECT != 0
    }

    #[inline]
    pub(crate) fn is_tiny(self) -> bool {
        self.0 & (TINY | OBJECT) == TINY
    }

    #[inline]
    pub(crate) fn is_live(self) -> bool {
        self.0 & (LIVE | OBJECT) == LIVE
    }

    /// Whether a string follows the key, and the entry is not tiny.
    #[inline(always)]
    pub(crate) fn is_usual(self) -> bool {
        self.0 & (OBJECT | TINY | LIVE) == 0
    }

    /// Whether a string follows the key.
    #[inline]
    pub(crate) fn has_inline_text(self) -> bool {
        self.0 & (LIVE | OBJECT) == 0
    }

    #[inline]
    pub(crate) fn object_offset(self) -> usize {
        HEADER_SIZE + (self.0 & DEADLINE) as usize
    }

    /// The offset of the key, its length, and the length of the inline string after it.
    #[inline(always)]
    pub(crate) fn tail(self) -> (usize, usize, usize) {
        let bits = self.0 as usize;
        if self.is_usual() {
            let (offset, key_len) = (self.object_offset(), (bits >> 4) % INLINE_LIMIT);
            (offset, key_len, (bits >> END_SHIFT) - offset - key_len)
        } else if self.has_object() {
            (
                self.object_offset() + OBJECT_SIZE,
                bits >> 4 | (bits >> 1 & 3) << 28,
                0,
            )
        } else if self.is_tiny() {
            let key_len = (bits >> 4) % TINY_KEY_LIMIT;
            (TINY_HEADER_SIZE, key_len, (bits >> 10) % TINY_TEXT_LIMIT)
        } else {
            (self.object_offset(), bits >> 4, 0)
        }
    }

    /// True only if a key of this length follows the header and the deadline.
    #[inline(always)]
    pub(crate) fn starts_with_key_of(self, key_len: usize) -> bool {
        let has_it = |bits: u32| u64::from(bits & !DEADLINE) == (key_len as u64) << 4;
        has_it(self.0 & ((1 << END_SHIFT) - 1)) || has_it(self.0 ^ LIVE)
    }

    /// True only if the shape is usual, and has more than `len` bytes after a key of `key_len`.
    #[inline(always)]
    pub(crate) fn surely_has_text_over(self, key_len: usize, len: usize) -> bool {
        let most_before = HEADER_SIZE + size_of::<Millis>() + key_len;
        self.is_usual() && (self.0 >> END_SHIFT) as usize > most_before + len
    }

    /// The bytes of a live entry up to its value.
    #[inline(always)]
    pub(crate) fn live_size(self) -> usize {
        (self.object_offset() + (self.0 >> 4) as usize + ALIGN - 1) & !(ALIGN - 1)
    }

    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        if self.is_usual() {
            // What is not tiny has no less than the least size.
            return ((self.0 >> END_SHIFT) as usize + ALIGN - 1) & !(ALIGN - 1);
        }
        let (offset, key_len, text_len) = self.tail();
        ((offset + key_len + text_len + ALIGN - 1) & !(ALIGN - 1)).max(MIN_SIZE)
    }
}
