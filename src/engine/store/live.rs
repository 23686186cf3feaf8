//! Entries that hold a user's own value, as it is.
//!
//! ```text
//! | shape | count | deadline, if any | key | Live | the value |
//! ```
//!
//! Such an entry is never copied or moved. Its value's `Drop` is users' code, which must run under
//! no lock, and only once no reader is cloning the value. So it is [retired](super::lock_free) like
//! any other, and then waits for [`drop_live_values`](super::drop_live_values).

#![allow(unsafe_code)]

use std::any::{Any, TypeId};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::entry::{Entry, allocate};
use super::shape::{ALIGN, Shape};
use super::{Key, Millis};
use crate::heap;
use crate::sync::contain_panic;
use crate::types::integer;

/// The longest key of a live entry.
pub(crate) const MAX_LIVE_KEY: usize = (1 << 28) - 1;

#[repr(C, align(8))]
struct Live {
    of_type: TypeId,
    size: usize,
    /// The number that the key spells, or else `u64::MAX`.
    number: u64,
    /// Drops the value at this place, and returns the room that it took.
    drop: unsafe fn(NonNull<u8>) -> usize,
}

/// The heap aligns no further, so other values are boxed.
const fn is_inline<V>() -> bool {
    align_of::<V>() <= ALIGN
}

impl Entry {
    /// An entry that counts as `size` bytes. The key is at most [`MAX_LIVE_KEY`] long.
    #[inline(always)]
    pub(crate) fn with_live<V: Any + Send + Sync>(
        key: &Key,
        value: V,
        size: usize,
        deadline: Option<Millis>,
    ) -> Self {
        assert!(key.name.len() <= MAX_LIVE_KEY);
        let (shape, of_type) = (
            Shape::live(key.name.len(), deadline.is_some()),
            TypeId::of::<V>(),
        );
        match is_inline::<V>() {
            true => Self::with_stored(shape, key.name, deadline, of_type, size, value),
            false => Self::with_stored(shape, key.name, deadline, of_type, size, Box::new(value)),
        }
    }

    #[inline(always)]
    fn with_stored<S>(
        shape: Shape,
        key: &[u8],
        deadline: Option<Millis>,
        of_type: TypeId,
        size: usize,
        stored: S,
    ) -> Self {
        let drop = |stored: NonNull<u8>| {
            // SAFETY: its caller passes an `S` that nothing uses again.
            contain_panic(|| unsafe { stored.cast::<S>().drop_in_place() });
            size_of::<S>()
        };
        let start = allocate(shape, block_size(shape, size_of::<S>()), key, deadline);
        // SAFETY: the block is new, with room for both after what the shape covers. That is
        // aligned for an `S`, which is a box unless the value is inline.
        unsafe {
            let live = start.add(shape.live_size()).cast();
            live.write(Live {
                of_type,
                size,
                number: integer::parse_unsigned(key).unwrap_or(u64::MAX),
                drop,
            });
            live.add(1).cast().write(stored);
            Self::from_start(start)
        }
    }

    /// The value, if the entry is live and holds a `V`.
    #[inline(always)]
    pub(crate) fn live<V: Any>(&self) -> Option<&V> {
        let (live, stored) = self.live_parts()?;
        // SAFETY: a `V` is stored in this way, and does not change while the entry is borrowed.
        (live.of_type == TypeId::of::<V>()).then(|| unsafe {
            match is_inline::<V>() {
                true => stored.cast().as_ref(),
                false => &**stored.cast::<Box<V>>().as_ref(),
            }
        })
    }

    #[inline(always)]
    pub(crate) fn is_live(&self) -> bool {
        self.shape().is_live()
    }

    /// Whether the entry is live, and its key spells `number`.
    #[inline(always)]
    pub(super) fn is_live_at(&self, number: u64) -> bool {
        (self.live_parts()).is_some_and(|(live, _)| live.number == number)
            && (number < u64::MAX || integer::parse_unsigned(self.key()).is_some())
    }

    /// The size that a live entry was given.
    #[inline(always)]
    pub(super) fn live_size(&self) -> Option<usize> {
        Some(self.live_parts()?.0.size)
    }

    #[inline(always)]
    fn live_parts(&self) -> Option<(&Live, NonNull<u8>)> {
        // SAFETY: in a live entry, both follow what the shape covers.
        self.is_live().then(|| unsafe {
            let live = self.start().add(self.shape().live_size()).cast::<Live>();
            (live.as_ref(), live.add(1).cast())
        })
    }
}

#[inline(always)]
fn block_size(shape: Shape, stored: usize) -> usize {
    shape.live_size() + size_of::<Live>() + stored.next_multiple_of(ALIGN)
}

/// What a live entry counts as among retired blocks. Its value may hold far more than it was said
/// to, so at most 16 wait at a time, and none that is known to be large.
#[inline]
pub(super) fn size_in_batch(size: usize) -> usize {
    size.clamp(1 << 10, 1 << 20) & !1
}

/// A live entry that has no other owner and no reader. Dropping this drops its value.
pub(super) struct Unreachable(ManuallyDrop<Entry>);

impl Unreachable {
    /// # Safety
    /// The entry is live, no reader can reach it, and the caller gives up its last count.
    pub(super) unsafe fn new(entry: ManuallyDrop<Entry>) -> Self {
        Self(entry)
    }
}

impl Drop for Unreachable {
    fn drop(&mut self) {
        let (start, shape) = (self.0.start(), self.0.shape());
        let (live, stored) = self.0.live_parts().expect("only live entries are queued");
        let drop_value = live.drop;
        // SAFETY: nothing else uses the value or the block, and this happens once.
        unsafe { heap::free(start, block_size(shape, drop_value(stored))) };
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;
    use crate::engine::store::{Address, drop_live_values, reclaim_own};
    use crate::sync::Arc;

    fn live<V: Any + Send + Sync>(name: &[u8], value: V) -> Entry {
        let (address, db) = (Address::from_hash(0xfeed << 40, 0), 0);
        Entry::with_live(&Key { address, db, name }, value, 77, Some(5))
    }

    #[test]
    fn a_value_of_any_alignment_reads_back_as_its_own_type_only() {
        #[derive(Debug, PartialEq)]
        #[repr(align(64))]
        struct Wide(u8);
        for name in [&b""[..], b"odd", &[b'k'; 70_000]] {
            let (narrow, wide) = (live(name, 7_u8), live(name, Wide(9)));
            assert_eq!((narrow.live(), wide.live()), (Some(&7_u8), Some(&Wide(9))));
            assert_eq!((narrow.live::<i8>(), narrow.text()), (None, None));
            assert_eq!((wide.key(), wide.size()), (name, 77));
        }
    }

    #[test]
    fn only_the_text_of_a_number_is_at_that_number() {
        for number in [0, 7, u64::MAX] {
            assert!(live(number.to_string().as_bytes(), ()).is_live_at(number));
            let others = [&b"8"[..], b"07", b"text"].map(|name| live(name, ()));
            assert!(!others.iter().any(|it| it.is_live_at(number)));
        }
    }

    #[test]
    fn a_value_is_dropped_after_its_last_owner() {
        let value = Arc::new(());
        let entry = live(b"key", value.clone());
        drop(entry.clone());
        reclaim_own();
        drop_live_values();
        assert_eq!(Arc::strong_count(&value), 2);
        drop(entry);
        reclaim_own();
        drop_live_values();
        // Another test's thread may have reclaimed it, and be about to drop it.
        let is_dropped = |_| {
            std::thread::yield_now();
            Arc::strong_count(&value) == 1
        };
        assert!((0..1_000_000).any(is_dropped));
    }

    #[test]
    fn a_deadline_is_only_ever_extended() {
        let entry = live(b"key", ());
        [9, 7].into_iter().for_each(|it| entry.extend_deadline(it));
        assert_eq!(entry.deadline(), Some(9));
    }
}
