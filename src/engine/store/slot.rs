//! What a table holds for one key: 16 bytes that rank and filter it without following a pointer.

use super::entry::Entry;
use crate::sync::{AtomicU32, Ordering};

/// In a slot's bits: lock-free readers must not follow it, so its entry may be changed in place.
pub(super) const PRIVATE: u32 = 4;

/// Twenty-nine bits of a key's hash, by which a table orders its slots.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tag(u32);

impl Tag {
    #[inline]
    pub(crate) fn from_hash(hash: u32) -> Self {
        Self(hash & !(PRIVATE | Class::MASK))
    }

    #[inline]
    pub(crate) fn bits(self) -> u32 {
        self.0
    }
}

/// Whether a key has a deadline and whether it is pinned, which decide who may evict it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Class(u32);

impl Class {
    const DEADLINE: u32 = 1;
    const PINNED: u32 = 2;
    const MASK: u32 = Self::DEADLINE | Self::PINNED;
    pub(crate) const ALL: [Self; 4] = [Self(0), Self(1), Self(2), Self(3)];

    #[inline]
    pub(crate) fn new(has_deadline: bool, pinned: bool) -> Self {
        Self((u32::from(has_deadline) * Self::DEADLINE) | (u32::from(pinned) * Self::PINNED))
    }

    #[inline]
    pub(super) fn of_bits(bits: u32) -> Self {
        Self(bits & Self::MASK)
    }

    #[inline]
    pub(crate) fn has_deadline(self) -> bool {
        self.0 & Self::DEADLINE != 0
    }

    #[inline]
    pub(crate) fn is_pinned(self) -> bool {
        self.0 & Self::PINNED != 0
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A place in a table. An empty one sorts after every tag, and counts as pinned.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Slot {
    /// The [`Tag`], [`PRIVATE`] and the [`Class`].
    pub(super) bits: u32,
    /// The eviction policy's notes on this key. Readers update it too.
    pub(super) word: AtomicU32,
    pub(super) entry: Option<Entry>,
}

impl Slot {
    #[inline]
    pub(crate) fn new(tag: Tag, entry: Entry, pinned: bool, word: u32) -> Self {
        let class = Class::new(entry.deadline().is_some(), pinned);
        Self {
            bits: tag.0 | class.0,
            word: AtomicU32::new(word),
            entry: Some(entry),
        }
    }

    #[inline]
    pub(crate) fn empty() -> Self {
        Self {
            bits: u32::MAX,
            word: AtomicU32::new(0),
            entry: None,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.entry.is_none()
    }

    #[inline]
    pub(crate) fn tag(&self) -> Tag {
        Tag::from_hash(self.bits)
    }

    #[inline]
    pub(crate) fn class(&self) -> Class {
        Class::of_bits(self.bits)
    }

    pub(crate) fn is_private(&self) -> bool {
        self.bits & PRIVATE != 0
    }

    #[inline]
    pub(crate) fn word(&self) -> u32 {
        self.word.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn set_word(&self, word: u32) {
        self.word.store(word, Ordering::Relaxed);
    }

    #[inline(always)]
    pub(crate) fn as_ref(&self) -> SlotRef<'_> {
        SlotRef {
            entry: self.entry(),
            word: &self.word,
            class: self.class(),
        }
    }

    #[inline]
    pub(crate) fn entry(&self) -> &Entry {
        self.entry
            .as_ref()
            .expect("tables lend only occupied slots")
    }

    #[inline]
    pub(crate) fn into_entry(self) -> Entry {
        self.entry.expect("tables give up only occupied slots")
    }
}

/// What a reader needs of an occupied slot, whether or not it holds the lock.
#[derive(Clone, Copy)]
pub(crate) struct SlotRef<'a> {
    pub(crate) entry: &'a Entry,
    pub(crate) word: &'a AtomicU32,
    pub(crate) class: Class,
}

impl SlotRef<'_> {
    #[inline]
    pub(crate) fn word(self) -> u32 {
        self.word.load(Ordering::Relaxed)
    }
}

impl Clone for Slot {
    fn clone(&self) -> Self {
        Self {
            word: AtomicU32::new(self.word()),
            entry: self.entry.clone(),
            ..*self
        }
    }
}
