//! Entries that hold a user's own value, as it is.
//!
//! ```text
//! | shape | count | deadline, if any | key | Live | the value |
//! ```
//!
//! Such an entry is never copied or moved. Its value's `Drop` is users' code, which must run under
//! no lock, and only once no reader is cloning the value. So the last owner queues the entry, and
//! [`drop_live_values`] does the rest.

#![allow(unsafe_code)]

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::ptr::{self, NonNull};

use super::entry::{Entry, allocate};
use super::lock_free::{retire, scan};
use super::shape::{ALIGN, Shape};
use super::{Key, Millis, Tag};
use crate::sync::{AtomicBool, GlobalMutex, Ordering::Relaxed};
use crate::sync::{contain_panic, global, thread_local};

/// The longest key of a live entry.
pub(crate) const MAX_LIVE_KEY: usize = (1 << 28) - 1;

#[repr(C, align(8))]
struct Live {
    of_type: &'static Type,
    size: usize,
    /// Only a search for this tag can reach the entry.
    tag: Tag,
}

struct Type {
    id: fn() -> TypeId,
    stored_size: usize,
    drop: unsafe fn(NonNull<u8>),
}

impl Type {
    #[inline(always)]
    fn of<V: Any>() -> &'static Self {
        &const {
            match is_inline::<V>() {
                true => Self::stored_as::<V, V>(),
                false => Self::stored_as::<V, Box<V>>(),
            }
        }
    }

    const fn stored_as<V: Any, S>() -> Self {
        Self {
            id: TypeId::of::<V>,
            stored_size: size_of::<S>().next_multiple_of(ALIGN),
            // SAFETY: its caller passes an `S` that nothing uses again.
            drop: |stored| unsafe { stored.cast::<S>().drop_in_place() },
        }
    }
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
        let (of_type, tag) = (Type::of::<V>(), key.address.tag);
        let shape = Shape::live(key.name.len(), deadline.is_some());
        let start = allocate(shape, block_size(shape, of_type), key.name, deadline);
        // SAFETY: the block is new, with aligned room for both after what the shape covers.
        unsafe {
            let live = start.add(shape.size()).cast();
            live.write(Live { of_type, size, tag });
            match is_inline::<V>() {
                true => live.add(1).cast().write(value),
                false => live.add(1).cast().write(Box::new(value)),
            }
            Self::from_start(start)
        }
    }

    /// The value, if the entry is live and holds a `V`.
    #[inline(always)]
    pub(crate) fn live<V: Any>(&self) -> Option<&V> {
        let (live, stored) = self.live_parts()?;
        // The compiler may make several copies of a type's constant, but never one for two types.
        let of_type = live.of_type;
        let is_v = ptr::eq(of_type, Type::of::<V>()) || (of_type.id)() == TypeId::of::<V>();
        // SAFETY: a `V` is stored in this way, and does not change while the entry is borrowed.
        is_v.then(|| unsafe {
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

    /// The size that a live entry was given.
    #[inline(always)]
    pub(super) fn live_size(&self) -> Option<usize> {
        Some(self.live_parts()?.0.size)
    }

    #[inline(always)]
    fn live_parts(&self) -> Option<(&Live, NonNull<u8>)> {
        // SAFETY: in a live entry, both follow what the shape covers.
        self.is_live().then(|| unsafe {
            let live = self.start().add(self.shape().size()).cast::<Live>();
            (live.as_ref(), live.add(1).cast())
        })
    }
}

#[inline(always)]
fn block_size(shape: Shape, of_type: &Type) -> usize {
    shape.size() + size_of::<Live>() + of_type.stored_size
}

/// A live entry that is in no table, with the count of its last owner.
struct Unlinked(ManuallyDrop<Entry>);

thread_local! {
    static HAS_QUEUED: Cell<bool> = const { Cell::new(false) };
    static QUEUE: Queue = const { Queue(RefCell::new(Vec::new())) };
}
global! {
    /// Those that a reader of the same key was in the way of, and those of threads that have ended.
    static POSTPONED: GlobalMutex<Vec<Unlinked>> = GlobalMutex::new(Vec::new());
}
global! {
    static HAS_POSTPONED: AtomicBool = AtomicBool::new(false);
}

struct Queue(RefCell<Vec<Unlinked>>);

impl Drop for Queue {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(postpone);
    }
}

/// # Safety
/// `start` is a live entry's, whose last count the caller gives up.
#[inline]
pub(super) unsafe fn queue(start: NonNull<u8>) {
    // SAFETY: the caller's count keeps the entry.
    let entry = || Unlinked(ManuallyDrop::new(unsafe { Entry::from_start(start) }));
    if (QUEUE.try_with(|queue| queue.0.borrow_mut().push(entry()))).is_err() {
        postpone(entry());
    }
    let _ = HAS_QUEUED.try_with(|it| it.set(true));
}

#[cold]
fn postpone(entry: Unlinked) {
    let mut postponed = POSTPONED.lock();
    postponed.push(entry);
    HAS_POSTPONED.store(true, Relaxed);
}

/// Whether [`drop_live_values`] has anything to do.
#[inline(always)]
pub(crate) fn has_values_to_drop() -> bool {
    HAS_QUEUED.try_with(Cell::get).unwrap_or(true) | HAS_POSTPONED.load(Relaxed)
}

/// Drops the values of the live entries that this thread has let go of, and those that others
/// have had to leave. The caller holds no lock.
#[inline(always)]
pub(crate) fn drop_live_values() {
    if has_values_to_drop() {
        drop_queued_values();
    }
}

#[inline(never)]
fn drop_queued_values() {
    let _ = HAS_QUEUED.try_with(|it| it.set(false));
    let mut entries = QUEUE.try_with(|it| it.0.take()).unwrap_or_default();
    if HAS_POSTPONED.load(Relaxed) {
        let mut postponed = POSTPONED.lock();
        HAS_POSTPONED.store(false, Relaxed);
        entries.extend(mem::take(&mut *postponed));
    }
    if entries.is_empty() {
        return;
    }
    let readers = scan();
    for entry in entries.drain(..) {
        let (start, shape) = (entry.0.start(), entry.0.shape());
        let (live, stored) = entry.0.live_parts().expect("only live entries are queued");
        let (of_type, tag) = (live.of_type, live.tag);
        if !readers.clears(start.addr().get(), tag.bits()) {
            postpone(entry);
            continue;
        }
        // SAFETY: no reader can reach the entry any more. If none has taken a count of it, the
        // value is dropped once, and the block is retired once with nothing left to drop.
        unsafe {
            if Entry::release(start) {
                contain_panic(|| (of_type.drop)(stored));
                retire(start, block_size(shape, of_type), false);
            }
        }
    }
    // The room is kept for the next time, unless a flush has made it large.
    if entries.capacity() <= 64 {
        let _ = QUEUE.try_with(|it| entries.append(&mut it.0.take()));
        let _ = QUEUE.try_with(|it| it.0.replace(entries));
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;
    use crate::engine::store::Address;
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
        drop_live_values();
    }

    #[test]
    fn a_value_is_dropped_only_when_asked_and_after_its_last_owner() {
        let value = Arc::new(());
        let entry = live(b"key", value.clone());
        drop(entry.clone());
        drop_live_values();
        drop(entry);
        assert_eq!(Arc::strong_count(&value), 2);
        drop_live_values();
        assert_eq!(Arc::strong_count(&value), 1);
    }

    #[test]
    fn a_deadline_is_only_ever_extended() {
        let entry = live(b"key", ());
        [9, 7].into_iter().for_each(|it| entry.extend_deadline(it));
        assert_eq!(entry.deadline(), Some(9));
    }
}
