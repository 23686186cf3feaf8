use std::sync::Mutex;
use std::{slice, thread};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// A block filled with one byte, which is checked when it is freed.
struct Filled(NonNull<u8>, usize, u8);

// SAFETY: a block belongs to no thread.
unsafe impl Send for Filled {}

impl Filled {
    fn new(size: usize, byte: u8) -> Self {
        let block = allocate(size);
        assert!(block.cast::<u64>().is_aligned());
        // SAFETY: the block is new and this long.
        unsafe { block.write_bytes(byte, size) };
        Self(block, size, byte)
    }
}

impl Drop for Filled {
    fn drop(&mut self) {
        // SAFETY: `new` filled the block, and it is freed once.
        unsafe {
            assert!(slice::from_raw_parts(self.0.as_ptr(), self.1) == vec![self.2; self.1]);
            free(self.0, self.1);
        }
    }
}

#[test]
fn a_block_is_at_most_an_eighth_longer_than_was_asked() {
    for size in (16..70_000).step_by(8) {
        let block = block_size(size);
        assert!(
            size <= block && block <= size + size / 8 + 8,
            "{size}: {block}"
        );
        assert!(size > 256 || block == size, "{size}: {block}");
        assert_eq!(block_size(block), block);
    }
}

#[test]
fn blocks_keep_their_bytes_whichever_thread_frees_trims_or_compacts() {
    let shared = Mutex::new(Vec::from_iter((0..3000).map(|_| None)));
    let churn = |seed| {
        let mut random = SmallRng::seed_from_u64(seed);
        for step in 0..20_000 {
            let bits = random.random_range(1..18);
            let block = Filled::new(random.random_range(0..1 << bits), random.random());
            let old = shared.lock().unwrap()[random.random_range(0..3000)].replace(block);
            drop(old);
            match (step % 5000, step % 50) {
                (0, _) => trim(),
                (2500, _) => drop(Compaction::begin()),
                (_, 0) => thread_cache::flush_all(),
                _ => {}
            }
        }
    };
    thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || churn(seed)))));
}

#[test]
fn a_block_may_be_longer_than_a_region() {
    for size in [system::REGION_SIZE / 2, system::REGION_SIZE + 1] {
        drop(Filled::new(size, 7));
    }
}

#[test]
fn a_vector_keeps_its_items_as_it_grows_and_shrinks() {
    let (mut vector, mut model) = (HeapVec::default(), Vec::new());
    for len in (0..200).chain([40_000]) {
        let items = Vec::from_iter(0..len);
        vector.reserve_exact(items.len());
        vector.extend_from_slice(&items);
        model.extend(items);
        assert!(vector.clone()[..] == model);
    }
    for len in [20_000, 19_999, 3, 0] {
        vector.truncate(len);
        vector.shrink_to_fit();
        assert!(vector[..] == model[..len]);
    }
    assert_eq!(vector.heap_bytes(), 0);
}

#[test]
fn an_arc_is_copied_only_while_shared_and_drops_its_value_once() {
    let witness = std::sync::Arc::new(());
    let copies = || std::sync::Arc::strong_count(&witness) - 1;
    let mut first = Arc::new((witness.clone(), 1));
    first.make_mut().1 = 2;
    let mut second = first.clone();
    assert!(copies() == 1 && second.relocate_block().is_none());
    second.make_mut().1 = 3;
    assert_eq!((first.1, second.1, copies()), (2, 3, 2));
    thread::scope(|scope| {
        for clone in [first.clone(), first] {
            scope.spawn(move || drop(clone));
        }
    });
    assert_eq!((second.unwrap_or_clone().1, copies()), (3, 1));
    assert_eq!(copies(), 0);
}

#[cfg(asan)]
#[test]
fn the_sanitizer_knows_freed_bytes_and_those_past_the_end() {
    unsafe extern "C" {
        safe fn __asan_address_is_poisoned(address: *const u8) -> std::ffi::c_int;
    }
    let block = Filled::new(300, 7);
    let start = block.0.as_ptr();
    let is_poisoned = |offset| __asan_address_is_poisoned(start.wrapping_add(offset)) != 0;
    assert_eq!([0, 299, 300].map(is_poisoned), [false, false, true]);
    drop(block);
    assert_eq!([0, 299].map(is_poisoned), [true, true]);
}
