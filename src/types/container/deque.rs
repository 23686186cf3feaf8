//! A double-ended queue in the heap: one vector, with vacant slots before its first item.

use std::ops::{Index, IndexMut, Range};
use std::{iter, slice};

use crate::heap::HeapVec;

#[derive(Clone, Debug)]
pub(crate) struct Deque<T> {
    /// Vacant before `head`, and nowhere else.
    slots: HeapVec<Option<T>>,
    head: usize,
}

impl<T> Deque<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.slots.len() - self.head
    }

    /// Without what the items point to.
    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.slots.heap_bytes()
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<&T> {
        self.slots.get(self.head)?.as_ref()
    }

    #[inline]
    pub(crate) fn back(&self) -> Option<&T> {
        self.slots.last()?.as_ref()
    }

    #[inline]
    pub(crate) fn range(&self, indexes: Range<usize>) -> Iter<'_, T> {
        Iter(self.slots[self.head..][indexes].iter())
    }

    pub(crate) fn iter(&self) -> Iter<'_, T> {
        self.range(0..self.len())
    }

    /// How many items satisfy `is_before`, which must hold for a prefix of them.
    pub(crate) fn partition_point(&self, is_before: impl Fn(&T) -> bool) -> usize {
        self.slots[self.head..].partition_point(|slot| slot.as_ref().is_some_and(&is_before))
    }

    /// Amortised O(1) at either end.
    pub(crate) fn insert(&mut self, index: usize, item: T) {
        let (len, back_room) = (self.len(), self.slots.capacity() - self.slots.len());
        // Growing one end keeps some room at the other, or alternating pushes would each reallocate.
        if index == 0 && len > 0 {
            if self.head == 0 {
                self.reallocate(len, back_room.min(len / 2));
            }
            self.head -= 1;
            self.slots[self.head] = Some(item);
        } else {
            if back_room == 0 {
                self.reallocate(self.head.min(len / 2), len.max(1));
            }
            self.slots.insert(self.head + index, Some(item));
        }
    }

    /// Amortised O(1) at either end.
    pub(crate) fn remove(&mut self, index: usize) -> T {
        let item = if index == 0 {
            self.head += 1;
            self.slots[self.head - 1].take()
        } else {
            self.slots.remove(self.head + index)
        };
        if self.len() < self.slots.capacity() / 4 {
            self.shrink_to_fit();
        }
        item.expect("no slot after the head is vacant")
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        if self.len() < self.slots.capacity() {
            self.reallocate(0, 0);
        }
    }

    /// Moves the vector if a compaction wants it, and returns the items so that they can follow.
    pub(crate) fn relocate(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.relocate();
        self.slots.iter_mut().flatten()
    }

    fn reallocate(&mut self, front_room: usize, back_room: usize) {
        let mut slots = HeapVec::with_capacity(front_room + self.len() + back_room);
        slots.extend(iter::repeat_with(|| None).take(front_room));
        slots.extend(self.slots.drain(self.head..));
        (self.slots, self.head) = (slots, front_room);
    }
}

impl<T> Default for Deque<T> {
    fn default() -> Self {
        Self {
            slots: HeapVec::default(),
            head: 0,
        }
    }
}

impl<T> Index<usize> for Deque<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        let slot = self.slots[self.head + index].as_ref();
        slot.expect("no slot after the head is vacant")
    }
}

impl<T> IndexMut<usize> for Deque<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        let slot = self.slots[self.head + index].as_mut();
        slot.expect("no slot after the head is vacant")
    }
}

#[derive(Clone)]
pub(crate) struct Iter<'a, T>(slice::Iter<'a, Option<T>>);

impl<'a, T> Iterator for Iter<'a, T> {
    type Item = &'a T;

    #[inline]
    fn next(&mut self) -> Option<&'a T> {
        self.0.next()?.as_ref()
    }
}

impl<T> DoubleEndedIterator for Iter<'_, T> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.0.next_back()?.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn changes_like_a_vec_deque_and_keeps_little_room() {
        let mut rng = SmallRng::seed_from_u64(1);
        let (mut deque, mut model) = (Deque::default(), VecDeque::new());
        for step in 0..6000 {
            let grows = model.is_empty() || rng.random_bool([0.7, 0.3][step / 500 % 2]);
            let last = model.len() - usize::from(!grows);
            let index = [0, last, rng.random_range(0..=last)][rng.random_range(0..3)];
            if grows {
                deque.insert(index, step);
                model.insert(index, step);
            } else {
                assert_eq!(Some(deque.remove(index)), model.remove(index));
            }
            assert!(deque.iter().eq(&model));
            assert_eq!((deque.front(), deque.back()), (model.front(), model.back()));
            assert!(deque.slots.capacity() < 4 * (model.len() + 1));
        }
    }
}
