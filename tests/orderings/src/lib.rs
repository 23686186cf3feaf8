//! The protocol of lock-free reads under loom, which tries each order of the threads and each stale
//! value that the orderings allow.
//!
//! The protocol is larder's own file. The shard around it is a model: a table and an entry that a
//! writer replaces together, in blocks that loom watches, so that a read which races with freeing
//! fails the test.

#![cfg(test)]

#[path = "../../../src/engine/store/lock_free/protocol.rs"]
mod protocol;

mod sync {
    pub(crate) use loom::sync::atomic::{AtomicU64, AtomicUsize, Ordering, fence};
}

/// The system makes a light fence and a heavy one behave as two full ones.
mod fences {
    pub(crate) fn light() {
        loom::sync::atomic::fence(loom::sync::atomic::Ordering::SeqCst);
    }
}

use loom::cell::UnsafeCell;
use loom::thread;

use protocol::{Hazard, Reader, Scan, Version};
use sync::{AtomicUsize, Ordering::Relaxed};

/// A block's address is its index, and it holds that until it is freed. Tables have odd ones.
#[derive(Default)]
struct Shard {
    version: Version,
    table: AtomicUsize,
    entry: AtomicUsize,
    blocks: [UnsafeCell<usize>; 7],
    reader: Reader,
}

impl Shard {
    fn write(&self, table: usize, retired: &mut Vec<usize>) {
        self.version.begin_write();
        for (place, address) in [(&self.table, table), (&self.entry, table + 1)] {
            self.fill(address, address);
            retired.extend(Some(place.load(Relaxed)).filter(|&old| old != 0));
            place.store(address, Relaxed);
        }
        self.version.end_write();
    }

    fn collect(&self, retired: &mut Vec<usize>) {
        let scan = Scan::of(|| [&self.reader].into_iter());
        let free = retired.extract_if(.., |address| !scan.protects(*address));
        free.for_each(|address| self.fill(address, 0));
    }

    fn read(&self) -> Option<(usize, Hazard<'_>)> {
        let search = self.reader.search().unwrap();
        let begun = self.version.begin_read()?;
        let table = self.table.load(Relaxed);
        search.protect_table(table);
        self.version.validate(begun)?;
        self.follow(table);

        let entry = self.entry.load(Relaxed);
        search.protect_entry(entry);
        self.version.validate(begun)?;
        assert_eq!(entry, table + 1, "it saw half a transaction");
        self.follow(entry);
        self.follow(table);
        Some((entry, search.keep(entry).unwrap()))
    }

    /// The lookup of a key that is absent, which passes no fence at its end.
    fn check_whole(&self) -> Option<()> {
        let begun = self.version.begin_read()?;
        let (table, entry) = (self.table.load(Relaxed), self.entry.load(Relaxed));
        self.version.validate(begun)?;
        assert_eq!(entry, table + 1, "it saw half a transaction");
        Some(())
    }

    fn fill(&self, address: usize, value: usize) {
        // SAFETY: loom fails the test if any access to a block races with another.
        self.blocks[address].with_mut(|block| unsafe { *block = value });
    }

    fn follow(&self, address: usize) {
        // SAFETY: as above.
        assert_eq!(self.blocks[address].with(|it| unsafe { *it }), address);
    }
}

/// Runs `reader` beside a writer that replaces the blocks `writes` times, and frees what it can.
fn check(writes: usize, preemptions: usize, reader: fn(&'static Shard)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        loom::lazy_static!(static ref SHARD: Shard = Shard::default(););
        let (shard, mut retired): (&'static Shard, _) = (&SHARD, Vec::new());
        shard.write(1, &mut retired);
        let reader = thread::spawn(move || reader(shard));
        for table in [3, 5].into_iter().take(writes) {
            shard.write(table, &mut retired);
            shard.collect(&mut retired);
        }
        shard.collect(&mut retired);
        reader.join().unwrap();
        shard.collect(&mut retired);
        assert!(retired.is_empty() && !shard.reader.has_hazards());
    });
}

#[test]
fn a_search_sees_whole_transactions_and_no_freed_block() {
    check(2, 2, |shard| drop(shard.read()));
    check(2, 3, |shard| _ = shard.check_whole());
}

#[test]
fn a_hazard_keeps_its_block_beyond_the_search_and_through_the_next() {
    check(1, 2, |shard| {
        let kept = shard.read();
        drop(shard.read());
        kept.inspect(|&(address, _)| shard.follow(address));
    });
}

#[test]
fn a_hazard_may_end_on_another_thread_and_be_used_again() {
    check(1, 2, |shard| {
        let kept = shard.read();
        let other = thread::spawn(move || drop(kept.inspect(|it| shard.follow(it.0))));
        drop(shard.read());
        other.join().unwrap();
    });
}
