//! The atomics of a lock-free read, and their orderings. `tests/orderings` checks this file with loom.

use std::mem;
use std::ptr;

use smallvec::SmallVec;

use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU32, AtomicU64, AtomicUsize, fence};

/// The values that one thread's reads can keep without counting them.
const HAZARDS: usize = if cfg!(shuttle) { 2 } else { 14 };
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

/// What one thread tells those who free memory. No other thread writes here, but to drop a [`Hazard`].
#[derive(Default)]
#[repr(C)]
pub(super) struct Reader {
    /// Odd during a [`Search`].
    searches: AtomicUsize,
    /// The search follows only slots that have this tag.
    tag: AtomicU32,
    /// The hazard to try first.
    next: AtomicU32,
    hazards: [AtomicUsize; HAZARDS],
}

impl Reader {
    /// Only the reader's own thread calls this. Searches do not nest.
    #[inline(always)]
    pub(super) fn search(&self, tag: u32) -> Option<Search<'_>> {
        let searches = self.searches.load(Relaxed);
        if searches % 2 == 1 {
            return None;
        }
        // Release, since a collector that sees either takes the search before to be over.
        self.tag.store(tag, Release);
        self.searches.store(searches | 1, Release);
        // Either a collector sees the search, or the search sees all that the collector unlinked.
        fence(SeqCst);
        Some(Search {
            reader: self,
            at_end: searches.wrapping_add(2),
        })
    }

    pub(super) fn is_searching(&self) -> bool {
        self.searches.load(Relaxed) % 2 == 1
    }

    /// Ends the search of a thread that is gone.
    pub(super) fn abandon_search(&self) {
        self.searches.fetch_and(!1, Relaxed);
    }

    pub(super) fn has_hazards(&self) -> bool {
        self.hazards.iter().any(|it| it.load(Acquire) != FREE)
    }

    #[inline(never)]
    fn find_free_hazard(&self) -> Option<&AtomicUsize> {
        let free = self
            .hazards
            .iter()
            .position(|it| it.load(Acquire) == FREE)?;
        self.next.store(free as u32, Relaxed);
        Some(&self.hazards[free])
    }
}

/// While this lives, nothing that was linked when it began is freed.
pub(super) struct Search<'r> {
    reader: &'r Reader,
    at_end: usize,
}

impl<'r> Search<'r> {
    /// Keeps the block at `address`, which this search has found, beyond the search's end.
    #[inline(always)]
    pub(super) fn protect(&self, address: usize) -> Option<Hazard<'r>> {
        let Reader { hazards, next, .. } = self.reader;
        let hazard = match hazards.get(next.load(Relaxed) as usize) {
            Some(hazard) if hazard.load(Acquire) == FREE => hazard,
            _ => self.reader.find_free_hazard()?,
        };
        // Release hands on what the hazard's last holder did, which may have been on another thread.
        hazard.store(address, Release);
        Some(Hazard(hazard))
    }
}

impl Drop for Search<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.reader.searches.store(self.at_end, Release);
    }
}

/// While this lives, on any thread, one block is not freed.
pub(super) struct Hazard<'r>(&'r AtomicUsize);

impl Drop for Hazard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(FREE, Release);
    }
}

/// What all readers are doing, as seen after everything that the caller has unlinked.
pub(crate) struct Scan {
    /// The address of each reader that is searching, and the number of its search.
    searches: SmallVec<[(usize, usize); 8]>,
    tags: SmallVec<[u32; 8]>,
    /// Sorted.
    protected: SmallVec<[usize; 16]>,
}

impl Scan {
    pub(super) fn of<'r, I: Iterator<Item = &'r Reader>>(readers: impl FnOnce() -> I) -> Self {
        fence(SeqCst);
        let (mut searches, mut tags, mut protected) =
            <(SmallVec<_>, SmallVec<_>, SmallVec<_>)>::default();
        readers().for_each(|reader| {
            // In this order, a search that has ended shows the hazard that it took.
            let search = reader.searches.load(Acquire);
            if search % 2 == 1 {
                searches.push((ptr::from_ref(reader).addr(), search));
                tags.push(reader.tag.load(Acquire));
            }
            for hazard in &reader.hazards {
                match hazard.load(Acquire) {
                    FREE => {}
                    address => protected.push(address),
                }
            }
        });
        protected.sort_unstable();
        Self {
            searches,
            tags,
            protected,
        }
    }

    /// Whether an entry that was unlinked before this scan is out of every reader's reach.
    #[inline]
    pub(crate) fn clears(&self, address: usize, tag: u32) -> bool {
        !self.tags.contains(&tag) && self.protected.binary_search(&address).is_err()
    }
}

/// Blocks that have been unlinked, and that a reader may still be using.
pub(super) struct Limbo<T> {
    /// No scan has followed their unlinking.
    pub(super) recent: Vec<T>,
    /// Only the searches in `awaited`, and hazards, can reach these.
    sealed: Vec<T>,
    awaited: SmallVec<[(usize, usize); 8]>,
}

impl<T> Default for Limbo<T> {
    fn default() -> Self {
        Self {
            recent: Vec::new(),
            sealed: Vec::new(),
            awaited: SmallVec::new(),
        }
    }
}

impl<T> Limbo<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.sealed.is_empty()
    }

    /// Whether any block waits for a search to end.
    pub(super) fn awaits_search(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.recent.iter().chain(&self.sealed)
    }

    /// Moves the blocks that no reader can reach to `free`, which is empty. It never waits.
    pub(super) fn collect(&mut self, scan: Scan, address: impl Fn(&T) -> usize, free: &mut Vec<T>) {
        if self.awaited.iter().any(|it| scan.searches.contains(it)) {
            return;
        }
        mem::swap(free, &mut self.sealed);
        self.awaited.clear();
        if scan.searches.is_empty() {
            free.append(&mut self.recent);
        } else if !self.recent.is_empty() {
            mem::swap(&mut self.sealed, &mut self.recent);
            self.awaited = scan.searches;
        }
        if !scan.protected.is_empty() {
            let is_protected = |it: &mut T| scan.protected.binary_search(&address(it)).is_ok();
            self.sealed.extend(free.extract_if(.., is_protected));
        }
    }
}
