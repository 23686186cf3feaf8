//! Freeing blocks once no reader can reach them.
//!
//! Each thread gathers what it drops, and looks at all readers once for a batch. Any thread can
//! free what another has gathered, so an idle one holds nothing back. A live value is only queued
//! by the thread that finds it unreachable, and waits for that thread to drop it.

use std::cell::Cell;
use std::mem;
use std::ptr::NonNull;

use super::fences;
use super::protocol::{Reader, Scan};
use crate::engine::store::entry::Entry;
use crate::engine::store::live::Unreachable;
use crate::heap;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicBool, AtomicPtr, AtomicUsize, GlobalMutex, Merge, Mutex, PerThread};
use crate::sync::{Cached, global, thread_local};

/// A batch ends at this many blocks, or at this many bytes.
const BATCH: usize = if cfg!(shuttle) { 2 } else { 64 };
const BATCH_BYTES: usize = 16 << 10;
/// Sizes are even, so their lowest bit can say that a block is a table.
const IS_TABLE: usize = 1;

global! {
    static THREADS: PerThread<Participant> = PerThread::new();
}
global! {
    /// Held while a thread works on another's unfreed blocks, which a fork must not leave locked.
    static RECLAIMING: GlobalMutex<()> = GlobalMutex::new(());
}

thread_local! {
    static FREES_AT_EXIT: FreesAtExit = const { FreesAtExit };
    static HAS_VALUES_TO_DROP: Cell<bool> = const { Cell::new(false) };
}

/// The way to the hazards of the thread that made it.
pub(crate) struct Hazards(Cached<Participant>);

impl Default for Hazards {
    fn default() -> Self {
        Self(Cached::new(&THREADS))
    }
}

impl Hazards {
    /// The calling thread's reader, unless the thread is ending.
    #[inline(always)]
    pub(super) fn reader(&self) -> Option<&'static Reader> {
        #[cold]
        fn look_up() -> Option<&'static Participant> {
            THREADS.mine_unless_ending()
        }
        Some(&self.0.mine().or_else(look_up)?.reader)
    }
}

/// A block of the heap, and its size.
pub(in crate::engine::store) struct Block(NonNull<u8>, usize);

// SAFETY: a block is plain memory that nobody else owns, and the heap takes it from any thread.
unsafe impl Send for Block {}

impl Block {
    /// It stands for one count of the entry, since a reader may take another until it is freed.
    #[inline(always)]
    pub(in crate::engine::store) fn entry(start: NonNull<u8>, size: usize) -> Self {
        Self(start, size)
    }

    pub(super) fn table(start: NonNull<u8>, size: usize) -> Self {
        Self(start, size | IS_TABLE)
    }

    #[inline(always)]
    fn is_table(&self) -> bool {
        self.1 & IS_TABLE != 0
    }
}

/// Frees `block` once no reader can reach it.
///
/// # Safety
/// The caller owns the block, which has nothing left to drop but a live value. No search that
/// validates its version from now on can reach it.
#[inline(always)]
pub(in crate::engine::store) unsafe fn retire(block: Block) {
    match THREADS.mine_unless_ending() {
        Some(me) => me.push(block),
        None => retire_while_ending(block),
    }
}

#[cold]
fn retire_while_ending(block: Block) {
    let me = THREADS.mine();
    me.push(block);
    me.end_batch();
}

/// Frees what this thread has retired, as far as no reader holds it up.
pub(crate) fn reclaim_own() {
    THREADS.mine().end_batch();
}

/// Frees what any thread has retired, as far as no reader holds it up.
pub(crate) fn reclaim() {
    let _turn = RECLAIMING.lock();
    for participant in THREADS.iter() {
        // If it is taken, its own thread is doing this.
        if let Some(mut unfreed) = participant.unfreed.try_lock() {
            participant.collect(&mut unfreed);
        }
    }
}

/// Whether [`drop_live_values`] has anything to do.
#[inline(always)]
pub(crate) fn has_values_to_drop() -> bool {
    HAS_VALUES_TO_DROP.try_with(Cell::get).unwrap_or(false)
}

/// Drops the live values that this thread has reclaimed. The caller holds no lock.
#[inline(always)]
pub(crate) fn drop_live_values() {
    #[inline(never)]
    fn drop_own() {
        let _ = HAS_VALUES_TO_DROP.try_with(|it| it.set(false));
        // A value's `Drop` may use a cache, and so this lock.
        let values = mem::take(&mut THREADS.mine().unfreed.lock().values);
        drop(values);
    }
    if has_values_to_drop() {
        drop_own();
    }
}

/// The same for what any thread has reclaimed.
pub(crate) fn drop_all_live_values() {
    let mut values = Vec::new();
    let turn = RECLAIMING.lock();
    for mut unfreed in THREADS.iter().filter_map(|it| it.unfreed.try_lock()) {
        values.append(&mut unfreed.values);
    }
    drop(turn);
}

#[repr(C)]
struct Participant {
    reader: Reader,
    /// Only its own thread adds to the batch, which so needs no lock.
    batch_len: AtomicUsize,
    batch_bytes: AtomicUsize,
    has_table: AtomicBool,
    batch: [(AtomicPtr<u8>, AtomicUsize); BATCH],
    unfreed: Mutex<Unfreed>,
}

#[derive(Default)]
struct Unfreed {
    /// How many blocks of the batch have been dealt with.
    taken: usize,
    /// The blocks that a reader was using at the last scan.
    protected: Vec<Block>,
    /// Live values, which wait until a thread holds no lock.
    values: Vec<Unreachable>,
}

impl Participant {
    /// Only the participant's own thread calls this.
    #[inline(always)]
    fn push(&self, block: Block) {
        let (len, bytes) = (self.batch_len.load(Relaxed), self.batch_bytes.load(Relaxed));
        if block.is_table() {
            self.has_table.store(true, Relaxed);
        }
        let (start, size) = &self.batch[len % BATCH];
        start.store(block.0.as_ptr(), Relaxed);
        size.store(block.1, Relaxed);
        self.batch_bytes.store(bytes + block.1, Relaxed);
        self.batch_len.store(len + 1, Release);
        if len + 1 == BATCH || bytes + block.1 >= BATCH_BYTES || (len == 0 && is_ending()) {
            self.end_batch();
        }
    }

    /// Only the participant's own thread calls this.
    #[inline(never)]
    fn end_batch(&self) {
        let mut unfreed = self.unfreed.lock();
        self.collect(&mut unfreed);
        if !unfreed.values.is_empty() {
            let _ = HAS_VALUES_TO_DROP.try_with(|it| it.set(true));
        }
        unfreed.taken = 0;
        self.batch_len.store(0, Relaxed);
        self.batch_bytes.store(0, Relaxed);
        self.has_table.store(false, Relaxed);
    }

    fn collect(&self, unfreed: &mut Unfreed) {
        let len = self.batch_len.load(Acquire);
        let batch = &self.batch[mem::replace(&mut unfreed.taken, len)..len];
        if batch.is_empty() && unfreed.protected.is_empty() {
            return;
        }
        let is_fenced = batch.is_empty() || !self.has_table.load(Relaxed) || fences::heavy();
        let (scan, earlier) = (
            Scan::of(|| THREADS.iter().map(|it| &it.reader)),
            mem::take(&mut unfreed.protected),
        );
        let batch = batch.iter().map(|(start, size)| {
            let start = NonNull::new(start.load(Relaxed)).expect("it was stored before the length");
            Block(start, size.load(Relaxed))
        });
        for block in earlier.into_iter().chain(batch) {
            if !is_fenced || scan.protects(block.0.addr().get()) {
                unfreed.protected.push(block);
                continue;
            }
            // SAFETY: no reader can reach the block. An entry's goes only with its last count.
            unsafe {
                if block.is_table() {
                    heap::free(block.0, block.1 & !IS_TABLE);
                } else if Entry::release(block.0)
                    && let Some(value) = Entry::free_retired(block.0, block.1)
                {
                    unfreed.values.push(value);
                }
            }
        }
    }
}

impl Default for Participant {
    fn default() -> Self {
        fences::prepare();
        Self {
            reader: Reader::default(),
            batch_len: AtomicUsize::new(0),
            batch_bytes: AtomicUsize::new(0),
            has_table: AtomicBool::new(false),
            batch: std::array::from_fn(|_| <_>::default()),
            unfreed: Mutex::default(),
        }
    }
}

impl Merge for Participant {
    /// There is nothing to move: it stays until what it has retired or lent out is gone.
    fn merge_into(&self, _total: &Self) -> bool {
        let is_done = |unfreed: &Unfreed| {
            unfreed.protected.is_empty()
                && unfreed.values.is_empty()
                && unfreed.taken == self.batch_len.load(Relaxed)
        };
        !self.reader.has_hazards() && self.unfreed.try_lock().is_some_and(|it| is_done(&it))
    }
}

/// Whether the thread's last batch has been ended. Asking makes sure that it will be.
#[inline(never)]
fn is_ending() -> bool {
    FREES_AT_EXIT.try_with(|_| ()).is_err()
}

struct FreesAtExit;

impl Drop for FreesAtExit {
    fn drop(&mut self) {
        reclaim_own();
        drop_live_values();
    }
}
