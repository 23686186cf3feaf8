//! A hash table from the names of commands, in any letter case, to their numbers.
//!
//! Every request starts here, so a name is folded and compared a word at a time. The table is
//! sparse and never changes once it is built, so most searches end at their first slot.

/// No name is longer.
const MAX_LEN: usize = 24;
const SLOTS: usize = 1 << 10;
const EMPTY: u16 = u16::MAX;

pub(super) struct Names {
    /// Indexes of `names`, placed by linear probing.
    slots: [u16; SLOTS],
    names: Vec<Folded>,
}

impl Default for Names {
    fn default() -> Self {
        Self {
            slots: [EMPTY; SLOTS],
            names: Vec::new(),
        }
    }
}

impl Names {
    pub(super) fn len(&self) -> usize {
        self.names.len()
    }

    /// Adds a name, whose number is how many came before it.
    pub(super) fn push(&mut self, name: &str) {
        assert!(name.len() <= MAX_LEN && self.len() < SLOTS / 2);
        let name = Folded::new(name.as_bytes());
        let mut slot = name.home();
        while self.slots[slot] != EMPTY {
            slot = (slot + 1) % SLOTS;
        }
        self.slots[slot] = self.len() as u16;
        self.names.push(name);
    }

    #[inline(always)]
    pub(super) fn find(&self, name: &[u8]) -> Option<usize> {
        let name = Folded::new(name);
        let mut slot = name.home();
        loop {
            let number = usize::from(self.slots[slot]);
            if *self.names.get(number)? == name {
                return Some(number);
            }
            slot = (slot + 1) % SLOTS;
        }
    }
}

/// A name in lower case, as words that may overlap. They cover one of up to [`MAX_LEN`] bytes.
#[derive(PartialEq)]
struct Folded {
    first: u64,
    middle: u64,
    last: u64,
    len: usize,
}

impl Folded {
    #[inline(always)]
    fn new(name: &[u8]) -> Self {
        let len = name.len();
        let byte = |at: usize| u64::from(name[at]);
        let half = |at: usize| u64::from(u32::from_le_bytes(chunk(name, at)));
        let word = |at: usize| lower_case(u64::from_le_bytes(chunk(name, at)));
        let [first, middle, last] = match len {
            4..=8 => [lower_case(half(0) | half(len - 4) << 32), 0, 0],
            1..=3 => [
                lower_case(byte(0) | byte(len / 2) << 8 | byte(len - 1) << 16),
                0,
                0,
            ],
            9.. => [word(0), word(len / 2 - 4), word(len - 8)],
            0 => [0; 3],
        };
        Self {
            first,
            middle,
            last,
            len,
        }
    }

    #[inline(always)]
    fn home(&self) -> usize {
        let mixed = (self.first.wrapping_add(self.last)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (mixed >> (u64::BITS - SLOTS.ilog2())) as usize
    }
}

#[inline(always)]
fn chunk<const N: usize>(name: &[u8], at: usize) -> [u8; N] {
    *name[at..].first_chunk().expect("the name is long enough")
}

/// [`u8::to_ascii_lowercase`] of eight bytes at once.
#[inline(always)]
fn lower_case(word: u64) -> u64 {
    let each = |byte: u8| u64::from_ne_bytes([byte; 8]);
    // The top bit of each byte says whether its other bits are at least `byte`.
    let at_least = |byte: u8| (word & each(0x7f)) + each(0x80 - byte);
    let is_upper = at_least(b'A') & !at_least(b'Z' + 1) & !word & each(0x80);
    word | is_upper >> 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_in_any_letter_case_and_with_no_other_difference() {
        let (mut names, longest) = (Names::default(), "az_bcdefghijklmnopqrs-yz");
        (1..=MAX_LEN).for_each(|len| names.push(&longest[..len]));
        for name in (1..=MAX_LEN).map(|len| &longest.as_bytes()[..len]) {
            for (at, byte) in (0..name.len()).flat_map(|at| (0..=255).map(move |it| (at, it))) {
                let mut other = name.to_vec();
                other[at] = byte;
                let expected = other.eq_ignore_ascii_case(name).then(|| name.len() - 1);
                assert_eq!(names.find(&other), expected);
            }
        }
        assert_eq!(names.find(b""), None);
        assert_eq!(names.find(longest.repeat(2).as_bytes()), None);
    }
}
