//! A shard's lock, and the way around it.

use std::borrow::BorrowMut;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{self, NonNull};
use std::slice;

use super::protocol::{self, Hazard, Version};
use super::retired::{reader, retire};
use super::slots::AtomicSlot;
use crate::engine::store::entry::Entry;
use crate::engine::store::slot::{PRIVATE, Slot, Tag};
use crate::engine::store::table::{Table, seek};
use crate::engine::store::{Databases, Key};
use crate::heap;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicPtr, AtomicU32, RwLock, RwLockReadGuard, RwLockWriteGuard};
use crate::types::equality::same_bytes;

/// A read-write lock that publishes its tables each time that a writer leaves.
#[repr(C)]
pub(crate) struct ShardLock<T> {
    published: Published,
    lock: RwLock<T>,
}

#[derive(Default)]
#[repr(C)]
struct Published {
    version: Version,
    first: [PublishedTable; 2],
    /// The other databases, in a block of the heap.
    others: AtomicPtr<[PublishedTable; 2]>,
    others_len: AtomicU32,
}

#[derive(Default)]
struct PublishedTable {
    start: AtomicPtr<AtomicSlot>,
    len: AtomicU32,
    homes: AtomicU32,
}

pub(crate) struct WriteGuard<'l, T: BorrowMut<Databases>> {
    published: &'l Published,
    guard: RwLockWriteGuard<'l, T>,
}

impl<T: BorrowMut<Databases>> ShardLock<T> {
    /// `empty` has no keys.
    pub(crate) fn new(empty: T) -> Self {
        Self {
            published: Published::default(),
            lock: RwLock::new(empty),
        }
    }

    #[inline(always)]
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        self.lock.read()
    }

    #[inline(always)]
    pub(crate) fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
        self.lock.try_read()
    }

    #[inline(always)]
    pub(crate) fn write(&self) -> WriteGuard<'_, T> {
        self.begin_write(self.lock.write())
    }

    #[inline(always)]
    pub(crate) fn try_write(&self) -> Option<WriteGuard<'_, T>> {
        Some(self.begin_write(self.lock.try_write()?))
    }

    #[inline(always)]
    fn begin_write<'l>(&'l self, guard: RwLockWriteGuard<'l, T>) -> WriteGuard<'l, T> {
        let published = &self.published;
        published.version.begin_write();
        WriteGuard { published, guard }
    }

    /// Looks up the search's key as it is stored, expired or not.
    #[inline(always)]
    pub(crate) fn find<'s>(&'s self, search: &'s Search) -> Result<Option<Found<'s>>, NeedsLock> {
        let key = search.key;
        let Published { version, first, .. } = &self.published;
        let begun = version.begin_read().ok_or(NeedsLock::Busy)?;
        let validate = || version.validate(begun).ok_or(NeedsLock::Busy);
        let tables = match usize::from(key.db).checked_sub(1) {
            None => &first[..],
            Some(other) => {
                let others = self.published.others();
                validate()?;
                // SAFETY: the block was published at this version, and the search keeps it.
                (unsafe { others.as_ref() }.get(other)).map_or(&[][..], |tables| tables)
            }
        };
        for table in tables {
            let len = table.len.load(Relaxed) as usize;
            if len == 0 {
                continue;
            }
            let (start, homes) = (table.start.load(Relaxed), table.homes.load(Relaxed));
            validate()?;
            // SAFETY: the array was published at this version, and the search keeps it.
            let slots = unsafe { slice::from_raw_parts(start, len) };
            let tag = key.address.tag;
            let mut index = seek(slots, homes, tag, |slot| slot.bits.load(Relaxed));
            while let Some(slot) = slots.get(index)
                && let bits = slot.bits.load(Relaxed)
                && Tag::from_hash(bits) == tag
                && let Some(start) = NonNull::new(slot.entry.load(Relaxed))
            {
                validate()?;
                if bits & PRIVATE != 0 {
                    return Err(NeedsLock::Private);
                }
                // SAFETY: the slot held this entry at this version, and the search keeps it.
                let entry = ManuallyDrop::new(unsafe { Entry::from_start(start) });
                if same_bytes(entry.key(), key.name) {
                    return match entry.has_object() {
                        true => Err(NeedsLock::Object),
                        false => Ok(Some(Found {
                            slot: ManuallyDrop::new(Slot {
                                bits,
                                word: AtomicU32::new(slot.word.load(Relaxed)),
                                entry: Some(ManuallyDrop::into_inner(entry)),
                            }),
                            word: &slot.word,
                            search,
                        })),
                    };
                }
                index += 1;
            }
        }
        validate().map(|()| None)
    }
}

impl Published {
    #[inline(always)]
    fn others(&self) -> NonNull<[[PublishedTable; 2]]> {
        let start = NonNull::new(self.others.load(Relaxed)).unwrap_or(NonNull::dangling());
        NonNull::slice_from_raw_parts(start, self.others_len.load(Relaxed) as usize)
    }

    /// The caller holds the lock, and the version is odd.
    #[inline(never)]
    fn publish_others(&self, mut changed: Range<usize>, shard: &Databases) {
        if self.others().len() < changed.end - 1 {
            let len = (changed.end - 1).next_power_of_two();
            let start = heap::allocate(len * size_of::<[PublishedTable; 2]>()).cast();
            // SAFETY: the block is new, aligned, and has room for `len` of them.
            (0..len)
                .for_each(|at| unsafe { start.add(at).write(<[PublishedTable; 2]>::default()) });
            self.replace_others(start.as_ptr(), len);
            changed = 1..len + 1;
        }
        // SAFETY: only the lock's holder replaces the block.
        let others = unsafe { self.others().as_ref() };
        changed.for_each(|db| publish(&others[db - 1], shard.tables(db)));
    }

    fn replace_others(&self, start: *mut [PublishedTable; 2], len: usize) {
        let old = self.others();
        self.others.store(start, Relaxed);
        self.others_len.store(len as u32, Relaxed);
        if !old.is_empty() {
            // SAFETY: the block has this size, and is no longer published.
            unsafe {
                retire(
                    old.cast(),
                    old.len() * size_of::<[PublishedTable; 2]>(),
                    false,
                )
            };
        }
    }
}

impl Drop for Published {
    fn drop(&mut self) {
        self.replace_others(ptr::null_mut(), 0);
    }
}

#[inline(always)]
fn publish(places: &[PublishedTable; 2], tables: Option<&[Table; 2]>) {
    for (lane, place) in places.iter().enumerate() {
        match tables.map(|tables| tables[lane].slots()) {
            Some(slots) => {
                place.start.store(slots.start.as_ptr(), Relaxed);
                place.len.store(slots.len, Relaxed);
                place.homes.store(slots.homes, Relaxed);
            }
            None => place.len.store(0, Relaxed),
        }
    }
}

impl<T: BorrowMut<Databases>> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T: BorrowMut<Databases>> DerefMut for WriteGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

impl<T: BorrowMut<Databases>> Drop for WriteGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        let databases: &mut Databases = (*self.guard).borrow_mut();
        publish(&self.published.first, databases.tables(0));
        let changed = databases.take_changed();
        if !changed.is_empty() {
            self.published.publish_others(changed, databases);
        }
        self.published.version.end_write();
    }
}

/// Why a key cannot be read without its shard's lock.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NeedsLock {
    /// A writer is inside, or has been meanwhile.
    Busy,
    /// The entry is being written over in place, until a reader asks for it.
    Private,
    Object,
}

/// The time in which a thread may follow pointers without a lock. Memory that any keyspace drops
/// meanwhile waits for its end, so it must be short.
pub(crate) struct Search<'k> {
    key: Key<'k>,
    announced: protocol::Search<'static>,
}

impl<'k> Search<'k> {
    /// `None` in a thread that is ending.
    #[inline(always)]
    pub(crate) fn begin(key: Key<'k>) -> Option<Self> {
        let announced = reader()?.search(key.address.tag.bits())?;
        Some(Self { key, announced })
    }
}

/// An entry without an object, as a [`Search`] has found it.
pub(crate) struct Found<'s> {
    /// A copy, which does not own the entry.
    slot: ManuallyDrop<Slot>,
    word: &'s AtomicU32,
    search: &'s Search<'s>,
}

impl Found<'_> {
    #[inline(always)]
    pub(crate) fn slot(&self) -> &Slot {
        &self.slot
    }

    /// Updates the policy's word. If a writer has moved the slots meanwhile, the use is lost or
    /// counts for a neighbour, but no key is given a word that was made from another's.
    #[inline(always)]
    pub(crate) fn replace_word(&self, new: u32) {
        let _ = (self.word).compare_exchange(self.slot.word(), new, Relaxed, Relaxed);
    }

    /// Keeps the entry without counting it, unless all of the thread's hazards are in use.
    #[inline(always)]
    pub(crate) fn hold(&self) -> Option<Held> {
        let start = self.slot.entry().start();
        Some(Held {
            _hazard: self.search.announced.protect(start.addr().get())?,
            // SAFETY: the hazard keeps the entry for as long as this lives.
            entry: ManuallyDrop::new(unsafe { Entry::from_start(start) }),
        })
    }
}

/// An entry that a hazard keeps, for any time and on any thread.
pub(crate) struct Held {
    entry: ManuallyDrop<Entry>,
    _hazard: Hazard<'static>,
}

impl Held {
    #[inline(always)]
    pub(crate) fn entry(&self) -> &Entry {
        &self.entry
    }
}
