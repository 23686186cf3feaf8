//! The sizes that small blocks come in.
//!
//! They are 8 bytes apart up to 256, and about a sixteenth apart from there. Each is stretched
//! until its blocks fill a page, so the largest are up to an eighth apart.

pub(super) const MIN_PAGE_SIZE: usize = 32 << 10;
const MIN_BLOCKS_IN_PAGE: usize = 8;
const STEP: usize = 8;
const MIN_SIZE: usize = 16;
const MAX_SIZE: usize = 16 << 10;

pub(super) const COUNT: usize = {
    let (mut count, mut size) = (1, MIN_SIZE);
    while size < MAX_SIZE {
        (count, size) = (count + 1, next_size(size));
    }
    count
};

/// As long as a byte's range, so that indexing it needs no check.
static SIZES: [u16; 256] = {
    let mut sizes = [MIN_SIZE as u16; 256];
    let mut class = 1;
    while class < COUNT {
        sizes[class] = next_size(sizes[class - 1] as usize) as u16;
        class += 1;
    }
    sizes
};

static BY_STEPS: [Class; MAX_SIZE / STEP + 1] = {
    let mut classes = [Class(0); MAX_SIZE / STEP + 1];
    let mut steps = 1;
    while steps < classes.len() {
        let Class(last) = classes[steps - 1];
        classes[steps] = Class(last + (steps * STEP > SIZES[last as usize] as usize) as u8);
        steps += 1;
    }
    classes
};

const fn page_size(size: usize) -> usize {
    let least = (size * MIN_BLOCKS_IN_PAGE).next_power_of_two();
    if least < MIN_PAGE_SIZE {
        MIN_PAGE_SIZE
    } else {
        least
    }
}

/// The largest size of which a page holds as many as of `size`.
const fn stretched(size: usize) -> usize {
    let room = page_size(size);
    room / (room / size) / STEP * STEP
}

const fn next_size(size: usize) -> usize {
    let gap = size / 16 / STEP * STEP;
    let next = size + if gap < STEP { STEP } else { gap };
    // Buffers are often a power of two long, so none of those is passed over.
    let power = (size + 1).next_power_of_two();
    stretched(if next < power { next } else { power })
}

#[derive(Clone, Copy)]
pub(super) struct Class(u8);

impl Class {
    /// The smallest class that holds `size` bytes, if any does.
    #[inline(always)]
    pub(super) const fn of(size: usize) -> Option<Self> {
        if size <= MAX_SIZE {
            Some(BY_STEPS[size.div_ceil(STEP)])
        } else {
            None
        }
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..COUNT as u8).map(Self)
    }

    #[inline(always)]
    pub(super) const fn index(self) -> usize {
        self.0 as usize
    }

    #[inline(always)]
    pub(super) const fn size(self) -> usize {
        SIZES[self.index()] as usize
    }

    /// A power of two.
    #[inline]
    pub(super) fn page_size(self) -> usize {
        page_size(self.size())
    }

    pub(super) fn blocks_in_page(self) -> usize {
        self.page_size() / self.size()
    }
}
