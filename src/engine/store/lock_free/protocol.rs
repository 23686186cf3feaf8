//! The atomics of a lock-free read, and their orderings. `tests/orderings` checks this file with loom.

use std::marker::PhantomData;
use std::ptr::NonNull;

use smallvec::SmallVec;

use super::fences;
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU64, AtomicUsize, fence};

/// The values that one thread's reads can keep without counting them.
const KEPT: usize = if cfg!(shuttle) { 2 } else { 14 };
const FREE: usize = 0;

/// A sequence lock's counter, which is odd while a writer is inside.
#[derive(Default)]
pub(super) struct Version(AtomicU64);

impl Version {
    /// The caller has shut out other writers.
    #[inline(always)]
    pub(super) fn begin_write(&self) {
        self.0.store(self.0.load(Relaxed) + 1, Relaxed);
        // A reader that sees any later store then sees this one.
        fence(Release);
    }

    #[inline(always)]
    pub(super) fn end_write(&self) {
        self.0.store(self.0.load(Relaxed) + 1, Release);
    }

    /// The version to [`validate`](Self::validate) against, unless a writer is inside.
    #[inline(always)]
    pub(super) fn begin_read(&self) -> Option<u64> {
        Some(self.0.load(Acquire)).filter(|version| version % 2 == 0)
    }

    /// Succeeds if all that was loaded since `begun` belongs to that version.
    #[inline(always)]
    pub(super) fn validate(&self, begun: u64) -> Option<()> {
        fence(Acquire);
        (self.0.load(Relaxed) == begun).then_some(())
    }
}

/// One thread's hazards. No other thread writes here, but to drop a [`Hazard`].
#[derive(Default)]
#[repr(C)]
pub(super) struct Reader {
    table: AtomicUsize,
    entry: AtomicUsize,
    kept: [AtomicUsize; KEPT],
}

impl Reader {
    /// Only the reader's own thread calls this. It fails while another search protects anything.
    #[inline(always)]
    pub(super) fn search(&self) -> Option<Search<'_>> {
        (self.table.load(Relaxed) == FREE).then(|| Search(self, PhantomData))
    }

    pub(super) fn has_hazards(&self) -> bool {
        self.hazards().any(|it| it != FREE)
    }

    /// In this order, an entry that a search hands on is seen in one hazard or the other.
    fn hazards(&self) -> impl Iterator<Item = usize> {
        let all = [&self.table, &self.entry].into_iter().chain(&self.kept);
        all.map(|it| it.load(Acquire))
    }

    #[cold]
    fn find_free_hazard(&self) -> Option<&AtomicUsize> {
        self.kept.iter().find(|it| it.load(Acquire) == FREE)
    }
}

/// The hazards of one lookup, which stays on its thread. A block is safe from being freed if the
/// version is [valid](Version::validate) after it was protected.
pub(super) struct Search<'r>(&'r Reader, PhantomData<*const ()>);

impl<'r> Search<'r> {
    #[inline(always)]
    pub(super) fn protect_table(&self, address: usize) {
        // Release, since a scan that sees this takes the table before to be done with.
        self.0.table.store(address, Release);
        fences::light();
    }

    #[inline(always)]
    pub(super) fn protect_entry(&self, address: usize) {
        self.0.entry.store(address, Release);
        fence(SeqCst);
    }

    /// Keeps the protected entry beyond the search's end, unless all hazards are in use.
    #[inline(always)]
    pub(super) fn keep(&self, address: usize) -> Option<Hazard<'r>> {
        let hazard = match &self.0.kept[0] {
            first if first.load(Acquire) == FREE => first,
            _ => self.0.find_free_hazard()?,
        };
        // Release hands on what the hazard's last holder did, which may have been on another thread.
        hazard.store(address, Release);
        Some(Hazard(hazard.into(), PhantomData))
    }
}

impl Drop for Search<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.entry.store(FREE, Release);
        self.0.table.store(FREE, Release);
    }
}

/// While this lives, on any thread, one block is not freed.
///
/// With a reference here, clippy would warn each user who makes `Bytes` the key of a map.
pub(super) struct Hazard<'r>(NonNull<AtomicUsize>, PhantomData<&'r ()>);

// SAFETY: it stands for a `&'r AtomicUsize`.
unsafe impl Send for Hazard<'_> {}
// SAFETY: as above.
unsafe impl Sync for Hazard<'_> {}

impl Drop for Hazard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { self.0.as_ref() }.store(FREE, Release);
    }
}

/// The blocks that readers can still reach, of those that were unlinked before this was made. To
/// tell that of tables, a [heavy fence](fences::heavy) must have come in between.
pub(super) struct Scan(SmallVec<[usize; 8]>);

impl Scan {
    #[inline]
    pub(super) fn of<'r, I: Iterator<Item = &'r Reader>>(readers: impl FnOnce() -> I) -> Self {
        fence(SeqCst);
        let mut protected = SmallVec::new();
        readers().for_each(|reader| {
            let hazards = reader.hazards().filter(|&it| it != FREE);
            hazards.for_each(|address| protected.push(address));
        });
        protected.sort_unstable();
        Self(protected)
    }

    #[inline]
    pub(super) fn protects(&self, address: usize) -> bool {
        !self.0.is_empty() && self.0.binary_search(&address).is_ok()
    }
}
