//! A shard's lock, and the way around it.

use std::borrow::BorrowMut;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::slice;

use super::protocol::{Hazard, Search, Version};
use super::retired::Hazards;
use super::slots::AtomicSlot;
use crate::engine::store::entry::Entry;
use crate::engine::store::slot::{Class, PRIVATE, SlotRef, Tag};
use crate::engine::store::table::{Table, home, seek};
use crate::engine::store::{Databases, Key, Name};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicPtr, AtomicU32, OnceLock, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// The databases of a [`Page`]. The first has Redis's others, and one more for a cache.
const PAGE: usize = 16;

/// A read-write lock that publishes its tables each time that a writer leaves.
///
/// The first cache line has all that a lock-free read needs, and the lock. The contents are made on
/// first use.
#[repr(C, align(128))]
pub(crate) struct ShardLock<T> {
    version: Version,
    first: [PublishedTable; 2],
    lock: OnceLock<RwLock<Box<T>>>,
    others: OnceLock<Box<Page>>,
}

/// A [`ShardLock`] that has its contents.
pub(crate) struct Lockable<'l, T> {
    shard: &'l ShardLock<T>,
    lock: &'l RwLock<Box<T>>,
}

#[derive(Default)]
struct Page {
    databases: [[PublishedTable; 2]; PAGE],
    next: OnceLock<Box<Self>>,
}

#[derive(Default)]
struct PublishedTable {
    start: AtomicPtr<AtomicSlot>,
    len: AtomicU32,
    homes: AtomicU32,
}

pub(crate) struct WriteGuard<'l, T: BorrowMut<Databases>> {
    shard: &'l ShardLock<T>,
    guard: RwLockWriteGuard<'l, Box<T>>,
}

/// Why a key cannot be read without its shard's lock.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NeedsLock {
    /// The entry is being written over in place, until a reader asks for it.
    Private,
    /// A writer has been inside, the key holds an object, or another key has the same tag.
    Otherwise,
}

impl<T> Default for ShardLock<T> {
    fn default() -> Self {
        Self {
            version: Version::default(),
            first: Default::default(),
            lock: OnceLock::new(),
            others: OnceLock::new(),
        }
    }
}

impl<'l, T: BorrowMut<Databases>> Lockable<'l, T> {
    #[inline(always)]
    pub(crate) fn read(self) -> RwLockReadGuard<'l, Box<T>> {
        self.lock.read()
    }

    #[inline(always)]
    pub(crate) fn try_read(self) -> Option<RwLockReadGuard<'l, Box<T>>> {
        self.lock.try_read()
    }

    #[inline(always)]
    pub(crate) fn write(self) -> WriteGuard<'l, T> {
        self.shard.begin_write(self.lock.write())
    }

    #[inline(always)]
    pub(crate) fn try_write(self) -> Option<WriteGuard<'l, T>> {
        Some(self.shard.begin_write(self.lock.try_write()?))
    }
}

impl<T: BorrowMut<Databases>> ShardLock<T> {
    /// `empty` makes the contents, without keys, if there are none yet.
    #[inline(always)]
    pub(crate) fn lockable(&self, empty: impl FnOnce() -> T) -> Lockable<'_, T> {
        let lock = self.lock.get_or_init(|| RwLock::new(Box::new(empty())));
        Lockable { shard: self, lock }
    }

    /// `None` if the shard has never been used.
    pub(crate) fn lockable_if_used(&self) -> Option<Lockable<'_, T>> {
        (self.lock.get()).map(|lock| Lockable { shard: self, lock })
    }

    #[inline(always)]
    fn begin_write<'l>(&'l self, guard: RwLockWriteGuard<'l, Box<T>>) -> WriteGuard<'l, T> {
        self.version.begin_write();
        WriteGuard { shard: self, guard }
    }

    /// Looks up a key as it is stored, expired or not.
    #[inline(always)]
    pub(crate) fn find(
        &self,
        tag: Tag,
        db: u8,
        name: Name,
        hazards: &Hazards,
    ) -> Result<Option<Found<'_>>, NeedsLock> {
        let search = hazards.reader().and_then(|it| it.search());
        let search = search.ok_or(NeedsLock::Otherwise)?;
        let begun = self.version.begin_read().ok_or(NeedsLock::Otherwise)?;
        let validate = || self.version.validate(begun).ok_or(NeedsLock::Otherwise);

        let mut candidate = None;
        if let Some([untimed, timed]) = self.published(db) {
            candidate = match untimed.first_with(tag, &search, validate)? {
                None => timed.first_with(tag, &search, validate)?,
                found => found,
            };
        }
        let Some((slot, bits)) = candidate else {
            return validate().map(|()| None);
        };

        let start = NonNull::new(slot.entry.load(Relaxed)).ok_or(NeedsLock::Otherwise)?;
        prefetch(start.as_ptr());
        search.protect_entry(start.addr().get());
        validate()?;
        if bits & PRIVATE != 0 {
            return Err(NeedsLock::Private);
        }
        // SAFETY: the slot held this entry at this version, and the search protects it.
        let entry = ManuallyDrop::new(unsafe { Entry::from_start(start) });
        if !entry.is_plain_at(name) {
            return Err(NeedsLock::Otherwise);
        }
        Ok(Some(Found {
            entry,
            key_len: match name {
                Name::Bytes(name) => name.len(),
                Name::Number(_) => 0,
            },
            word: &slot.word,
            class: Class::of_bits(bits),
            search,
        }))
    }

    /// Starts to load the slots where a write of `key` will look first, while it takes the lock.
    #[inline(always)]
    pub(crate) fn prefetch_home(&self, key: &Key) {
        let [untimed, _] = &self.first;
        let home = home(key.address.tag, untimed.homes.load(Relaxed));
        prefetch(untimed.start.load(Relaxed).wrapping_add(home).cast());
    }

    #[inline(always)]
    fn published(&self, db: u8) -> Option<&[PublishedTable; 2]> {
        let Some(other) = usize::from(db).checked_sub(1) else {
            return Some(&self.first);
        };
        let page = (0..other / PAGE).try_fold(self.others.get()?, |page, _| page.next.get())?;
        Some(&page.databases[other % PAGE])
    }

    /// The caller holds the lock, and the version is odd.
    #[inline(never)]
    fn publish_others(&self, databases: &mut Databases) {
        for db in databases.take_changed() {
            let Some(tables) = databases.tables(db) else {
                continue;
            };
            let first = self.others.get_or_init(Box::default);
            let page = (0..(db - 1) / PAGE).fold(first, |it, _| it.next.get_or_init(Box::default));
            publish(&page.databases[(db - 1) % PAGE], tables);
        }
    }
}

impl PublishedTable {
    /// The first slot with this tag, and its bits. It may be used while `search` protects the table.
    #[inline(always)]
    fn first_with(
        &self,
        tag: Tag,
        search: &Search,
        validate: impl Fn() -> Result<(), NeedsLock>,
    ) -> Result<Option<(&AtomicSlot, u32)>, NeedsLock> {
        let len = self.len.load(Relaxed) as usize;
        if len == 0 {
            return Ok(None);
        }
        let (start, homes) = (self.start.load(Relaxed), self.homes.load(Relaxed));
        search.protect_table(start.addr());
        validate()?;
        // SAFETY: the array was published at this version, and the search protects it.
        let slots = unsafe { slice::from_raw_parts(start, len) };
        let slot = slots.get(seek(slots, homes, tag, |slot| slot.bits.load(Relaxed)));
        let slot = slot.map(|slot| (slot, slot.bits.load(Relaxed)));
        Ok(slot.filter(|&(_, bits)| Tag::from_hash(bits) == tag))
    }
}

/// Lets a cache miss overlap the fence or the lock that comes before its first use.
#[inline(always)]
fn prefetch(_start: *const u8) {
    // SAFETY: a prefetch does not fault, whatever the address.
    #[cfg(all(target_arch = "x86_64", target_feature = "sse"))]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch(_start.cast(), _MM_HINT_T0);
    }
}

#[inline(always)]
fn publish(places: &[PublishedTable; 2], tables: &[Table; 2]) {
    for (place, table) in places.iter().zip(tables) {
        let slots = table.slots();
        place.start.store(slots.start.as_ptr(), Relaxed);
        place.len.store(slots.len, Relaxed);
        place.homes.store(slots.homes, Relaxed);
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
    fn drop(&mut self) {
        self.end_write();
    }
}

impl<T: BorrowMut<Databases>> WriteGuard<'_, T> {
    /// A drop that is inlined.
    #[inline(always)]
    pub(crate) fn unlock(self) {
        let mut this = ManuallyDrop::new(self);
        this.end_write();
        // SAFETY: `this` is not dropped, so its guard is released just once.
        drop(unsafe { ptr::read(&this.guard) });
    }

    #[inline(always)]
    fn end_write(&mut self) {
        let databases: &mut Databases = (**self.guard).borrow_mut();
        (databases.tables(0)).inspect(|tables| publish(&self.shard.first, tables));
        if databases.have_others_changed() {
            self.shard.publish_others(databases);
        }
        self.shard.version.end_write();
    }
}

/// An entry without an object, which a search protects. Its thread can find no other meanwhile.
pub(crate) struct Found<'s> {
    entry: ManuallyDrop<Entry>,
    key_len: usize,
    /// If a writer has moved the slots since, this is a neighbour's, which then gets the use.
    word: &'s AtomicU32,
    class: Class,
    search: Search<'static>,
}

impl Found<'_> {
    #[inline(always)]
    pub(crate) fn slot(&self) -> SlotRef<'_> {
        SlotRef {
            entry: &self.entry,
            word: self.word,
            class: self.class,
        }
    }

    /// A quick test, which fails for some strings that are a little longer too.
    #[inline(always)]
    pub(crate) fn surely_has_text_over(&self, len: usize) -> bool {
        (self.entry.shape()).surely_has_text_over(self.key_len, len)
    }

    /// Keeps the entry without counting it, unless all of the thread's hazards are in use.
    #[inline(always)]
    pub(crate) fn hold(&self) -> Option<Held> {
        let start = self.entry.start();
        Some(Held {
            _hazard: self.search.keep(start.addr().get())?,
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
