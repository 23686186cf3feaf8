//! The protocol of lock-free reads under loom, which tries each order of the threads and each stale
//! value that the orderings allow.
//!
//! The protocol is larder's own file. The shard around it is a model: two slots that a writer keeps
//! equal, and blocks that loom watches, so that a read which races with freeing fails the test.

#![cfg(test)]

#[path = "../../../src/engine/store/lock_free/protocol.rs"]
#[expect(dead_code, reason = "what has no ordering to check")]
mod protocol;

mod sync {
    pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering, fence};
}

use loom::cell::UnsafeCell;
use loom::thread;

use protocol::{Hazard, Limbo, Reader, Scan, Version};
use sync::{AtomicUsize, Ordering::Relaxed};

const TAG: u32 = 8;

/// A block's address is its index, and holds its own address until it is freed.
#[derive(Default)]
struct Shard {
    version: Version,
    slots: [AtomicUsize; 2],
    blocks: [UnsafeCell<usize>; 4],
    reader: Reader,
}

impl Shard {
    fn write(&self, address: usize, limbo: &mut Limbo<usize>) {
        self.version.begin_write();
        // SAFETY: loom fails the test if any access to a block races with another.
        self.blocks[address].with_mut(|block| unsafe { *block = address });
        let old = self.slots[0].load(Relaxed);
        self.slots.iter().for_each(|it| it.store(address, Relaxed));
        self.version.end_write();
        limbo.recent.extend((old != 0).then_some(old));
    }

    /// Returns how many blocks it has freed.
    fn collect(&self, limbo: &mut Limbo<usize>) -> usize {
        let (scan, mut free) = (Scan::of(|| [&self.reader].into_iter()), Vec::new());
        limbo.collect(scan, |&address| address, &mut free);
        for &address in &free {
            // SAFETY: as above.
            self.blocks[address].with_mut(|block| unsafe { *block = 0 });
        }
        free.len()
    }

    fn read(&self) -> Option<(usize, Hazard<'_>)> {
        let search = self.reader.search(TAG).unwrap();
        let begun = self.version.begin_read()?;
        let [address, twin] = self.slots.each_ref().map(|it| it.load(Relaxed));
        self.version.validate(begun)?;
        assert_eq!(address, twin, "it saw half a transaction");
        self.follow(address);
        Some((address, search.protect(address).unwrap()))
    }

    fn follow(&self, address: usize) {
        // SAFETY: as above.
        assert_eq!(self.blocks[address].with(|it| unsafe { *it }), address);
    }
}

/// Runs `reader` beside a writer that replaces the block `writes` times, and frees what it can.
fn check(writes: usize, preemptions: usize, reader: fn(&'static Shard)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        loom::lazy_static!(static ref SHARD: Shard = Shard::default(););
        let (shard, mut limbo): (&'static Shard, _) = (&SHARD, Limbo::default());
        shard.write(1, &mut limbo);
        let reader = thread::spawn(move || reader(shard));
        let mut freed = 0;
        for address in (2..).take(writes) {
            shard.write(address, &mut limbo);
            freed += shard.collect(&mut limbo);
        }
        freed += shard.collect(&mut limbo);
        reader.join().unwrap();
        assert_eq!(freed + shard.collect(&mut limbo), writes);
    });
}

#[test]
fn a_search_sees_whole_transactions_and_no_freed_block() {
    check(2, 2, |shard| drop(shard.read()));
}

#[test]
fn a_hazard_keeps_its_block_beyond_the_search_and_through_the_next() {
    check(1, 3, |shard| {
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

#[test]
fn a_search_for_another_tag_holds_nothing_back_and_hides_no_hazard() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        loom::lazy_static!(static ref SHARD: Shard = Shard::default(););
        let (shard, mut limbo): (&'static Shard, _) = (&SHARD, Limbo::default());
        shard.write(1, &mut limbo);
        let reader = thread::spawn(move || {
            let kept = shard.read();
            let _another = shard.reader.search(2 * TAG);
            kept.inspect(|&(address, _)| shard.follow(address));
        });
        shard.write(2, &mut limbo);
        if Scan::of(|| [&shard.reader].into_iter()).clears(1, TAG) {
            // SAFETY: as above.
            shard.blocks[1].with_mut(|block| unsafe { *block = 0 });
        }
        reader.join().unwrap();
        let _another = shard.reader.search(2 * TAG);
        assert!(Scan::of(|| [&shard.reader].into_iter()).clears(1, TAG));
    });
}
