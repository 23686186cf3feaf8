//! Freeing blocks once no reader can reach them.
//!
//! Each thread gathers what it drops, and looks at all readers once for a batch. Any thread can
//! free what another has gathered, so an idle one holds nothing back.

use std::ptr::NonNull;

use super::protocol::{Limbo, Reader, Scan};
use crate::engine::store::entry::Entry;
use crate::heap;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicPtr, AtomicUsize, GlobalMutex, Merge, Mutex, PerThread};
use crate::sync::{global, thread, thread_local};

/// A batch ends at this many blocks, or at this many bytes.
const BATCH: usize = if cfg!(shuttle) { 2 } else { 64 };
const BATCH_BYTES: usize = 16 << 10;
/// With this much held up by a reader that has lost its processor, a writer gives way to it.
const MAX_BACKLOG: usize = 128 << 10;
/// Sizes are even, so their lowest bit can say that a block is an entry.
const IS_ENTRY: usize = 1;

global! {
    static THREADS: PerThread<Participant> = PerThread::new();
}
global! {
    /// Held while a thread works on another's backlog, which a fork must not leave locked.
    static RECLAIMING: GlobalMutex<()> = GlobalMutex::new(());
}

thread_local! {
    static FREES_AT_EXIT: FreesAtExit = const { FreesAtExit };
}

/// The calling thread's reader, unless the thread is ending.
#[inline(always)]
pub(super) fn reader() -> Option<&'static Reader> {
    Some(&THREADS.mine_unless_ending()?.reader)
}

pub(in crate::engine::store) fn scan() -> Scan {
    Scan::of(|| THREADS.iter().map(|it| &it.reader))
}

/// Frees a block of the heap once no reader can reach it. With `is_entry`, it gives up one count
/// of that entry instead, since a reader may take another until then.
///
/// # Safety
/// The caller owns the block, which has this even size and nothing left to drop. A search that
/// begins from now on cannot reach it.
#[inline]
pub(in crate::engine::store) unsafe fn retire(start: NonNull<u8>, size: usize, is_entry: bool) {
    let me = THREADS.mine();
    let len = me.batch_len.load(Relaxed);
    me.batch[len].0.store(start.as_ptr(), Relaxed);
    me.batch[len].1.store(size | usize::from(is_entry), Relaxed);
    me.batch_len.store(len + 1, Release);
    let bytes = me.batch_bytes.load(Relaxed) + size;
    me.batch_bytes.store(bytes, Relaxed);
    if len + 1 == BATCH || bytes >= BATCH_BYTES || (len == 0 && is_ending()) {
        me.end_batch();
    }
}

/// Frees what any thread has retired, as far as no reader holds it up.
pub(crate) fn reclaim() {
    let _turn = RECLAIMING.lock();
    for participant in THREADS.iter() {
        // If it is taken, its own thread is doing this.
        if let Some(mut backlog) = participant.backlog.try_lock() {
            participant.take_batch(&mut backlog);
            backlog.collect();
        }
    }
}

#[repr(C)]
struct Participant {
    reader: Reader,
    /// Only its own thread adds to the batch, which so needs no lock.
    batch_len: AtomicUsize,
    batch_bytes: AtomicUsize,
    batch: [(AtomicPtr<u8>, AtomicUsize); BATCH],
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
struct Backlog {
    /// How many blocks of the batch have been moved here.
    taken: usize,
    limbo: Limbo<Block>,
    /// Empty between calls.
    free: Vec<Block>,
}

struct Block {
    start: NonNull<u8>,
    size_and_kind: usize,
}

// SAFETY: a block is plain memory that nobody else owns, and the heap takes it from any thread.
unsafe impl Send for Block {}

impl Participant {
    fn take_batch(&self, backlog: &mut Backlog) {
        let len = self.batch_len.load(Acquire);
        let blocks = self.batch[backlog.taken..len].iter();
        (backlog.limbo.recent).extend(blocks.map(|(start, size)| Block {
            start: NonNull::new(start.load(Relaxed)).expect("it was stored before the length"),
            size_and_kind: size.load(Relaxed),
        }));
        backlog.taken = len;
    }

    /// Only the participant's own thread calls this.
    #[inline(never)]
    fn end_batch(&self) {
        let mut backlog = self.backlog.lock();
        self.take_batch(&mut backlog);
        backlog.taken = 0;
        self.batch_len.store(0, Relaxed);
        self.batch_bytes.store(0, Relaxed);
        backlog.collect();
        // An ending thread will not be back for the rest. Waiting inside a search would never end.
        while backlog.limbo.awaits_search()
            && (is_ending() || backlog.bytes() > MAX_BACKLOG)
            && !self.reader.is_searching()
        {
            thread::yield_now();
            backlog.collect();
        }
    }
}

impl Default for Participant {
    fn default() -> Self {
        #[cfg(not(shuttle))]
        end_searches_after_forks();
        Self {
            reader: Reader::default(),
            batch_len: AtomicUsize::new(0),
            batch_bytes: AtomicUsize::new(0),
            batch: std::array::from_fn(|_| <_>::default()),
            backlog: Mutex::default(),
        }
    }
}

impl Merge for Participant {
    /// There is nothing to move: it stays until what it has retired or lent out is gone.
    fn merge_into(&self, _total: &Self) -> bool {
        let is_done = |backlog: &Backlog| {
            backlog.limbo.is_empty() && backlog.taken == self.batch_len.load(Relaxed)
        };
        !self.reader.has_hazards() && self.backlog.try_lock().is_some_and(|it| is_done(&it))
    }
}

impl Backlog {
    fn bytes(&self) -> usize {
        self.limbo.iter().map(|block| block.size_and_kind).sum()
    }

    fn collect(&mut self) {
        if self.limbo.is_empty() {
            return;
        }
        let address = |block: &Block| block.start.addr().get();
        self.limbo.collect(scan(), address, &mut self.free);
        let unowned = self.free.drain(..).filter(|block| {
            // SAFETY: the block held a count of this entry, and gives it up here.
            block.size_and_kind & IS_ENTRY == 0 || unsafe { Entry::release(block.start) }
        });
        // SAFETY: no owner is left, and the scan has shown that no reader can reach them.
        unsafe { heap::free_all(unowned.map(|it| (it.start, it.size_and_kind & !IS_ENTRY))) };
    }
}

/// A forked child has none of the threads that were searching, and must not wait for them.
#[cfg(not(shuttle))]
fn end_searches_after_forks() {
    use crate::sync::{AtomicBool, fork::ChildHook};

    static IS_HOOKED: AtomicBool = AtomicBool::new(false);
    if !IS_HOOKED.swap(true, Relaxed) {
        let end_searches = || {
            THREADS
                .iter_unmerged()
                .for_each(|it| it.reader.abandon_search())
        };
        std::mem::forget(ChildHook::new(end_searches));
    }
}

/// Whether the thread's last batch has been ended. Asking makes sure that it will be.
#[inline]
fn is_ending() -> bool {
    FREES_AT_EXIT.try_with(|_| ()).is_err()
}

struct FreesAtExit;

impl Drop for FreesAtExit {
    fn drop(&mut self) {
        THREADS.mine().end_batch();
    }
}
