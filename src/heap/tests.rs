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
            match step % 5000 {
                0 => trim(),
                2500 => drop(Compaction::begin()),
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
