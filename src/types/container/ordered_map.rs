//! An ordered map whose clones share their nodes, for values that are more than bytes.
//!
//! It is a B-tree, and a write copies only its own path. All leaves are equally deep, every node
//! but the root is at least a quarter full, and a branch's keys are its children's first keys.

use std::borrow::Borrow;
use std::{fmt, iter, mem};

use crate::heap::{Arc, HeapVec};

const MAX_WIDTH: usize = 32;
const MIN_WIDTH: usize = MAX_WIDTH / 4;

/// What a key or a value owns on the heap. A clone must report the same.
pub(crate) trait HeapBytes: Clone {
    fn heap_bytes(&self) -> usize {
        0
    }

    fn relocate(&mut self) {}
}

impl HeapBytes for () {}
impl HeapBytes for u64 {}
impl HeapBytes for (u64, u64) {}

impl HeapBytes for Arc<[u8]> {
    fn heap_bytes(&self) -> usize {
        self.block_size()
    }

    fn relocate(&mut self) {
        Arc::<[u8]>::relocate(self);
    }
}

#[derive(Clone)]
pub(crate) struct OrderedMap<K, V> {
    root: Option<Arc<Node<K, V>>>,
    len: usize,
    heap_bytes: usize,
}

/// A leaf has a value for each key, and a branch has a child.
#[derive(Clone)]
struct Node<K, V> {
    keys: HeapVec<K>,
    values: HeapVec<V>,
    children: HeapVec<Arc<Self>>,
}

impl<K, V> OrderedMap<K, V> {
    pub(crate) const EMPTY: Self = Self {
        root: None,
        len: 0,
        heap_bytes: 0,
    };
}

impl<K: HeapBytes + Ord, V: HeapBytes> OrderedMap<K, V> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    pub(crate) fn relocate(&mut self) {
        self.root.iter_mut().for_each(Node::relocate);
    }

    pub(crate) fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.get_key_value(key).map(|(_, value)| value)
    }

    pub(crate) fn get_key_value<Q: Ord + ?Sized>(&self, key: &Q) -> Option<(&K, &V)>
    where
        K: Borrow<Q>,
    {
        self.last_where(|other| other.borrow() <= key)
            .filter(|(found, _)| (*found).borrow() == key)
    }

    pub(crate) fn first(&self) -> Option<(&K, &V)> {
        self.iter().next()
    }

    pub(crate) fn last(&self) -> Option<(&K, &V)> {
        self.last_where(|_| true)
    }

    /// The last item that satisfies `holds`, which must hold for a prefix of the keys.
    #[inline]
    pub(crate) fn last_where(&self, holds: impl Fn(&K) -> bool) -> Option<(&K, &V)> {
        let mut node = self.root.as_ref()?;
        loop {
            let index = node.keys.partition_point(&holds).checked_sub(1)?;
            match node.children.get(index) {
                Some(child) => node = child,
                None => return Some((&node.keys[index], &node.values[index])),
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.iter_past(|_| false)
    }

    /// The items after those that satisfy `skips`, which must hold for a prefix of the keys.
    pub(crate) fn iter_past(&self, skips: impl Fn(&K) -> bool) -> impl Iterator<Item = (&K, &V)> {
        let root = self.root.as_ref();
        let mut place = root.and_then(|root| root.seek(&skips));
        iter::from_fn(move || {
            let (mut leaf, mut index) = place.take()?;
            if index == leaf.keys.len() {
                (leaf, index) = root?.seek(&|key| *key <= leaf.keys[index - 1])?;
            }
            place = Some((leaf, index + 1));
            Some((&leaf.keys[index], &leaf.values[index]))
        })
    }

    /// Returns the value that the key had.
    pub(crate) fn insert(&mut self, key: K, value: V) -> Option<V> {
        let (key_bytes, value_bytes) = (key.heap_bytes(), value.heap_bytes());
        let old = self.edit(&key, |leaf, place| match place {
            Ok(index) => Some(mem::replace(&mut leaf.values[index], value)),
            Err(gap) => {
                leaf.keys.insert(gap, key.clone());
                leaf.values.insert(gap, value);
                None
            }
        });
        self.heap_bytes += value_bytes;
        match &old {
            Some(old) => self.heap_bytes -= old.heap_bytes(),
            None => (self.len, self.heap_bytes) = (self.len + 1, self.heap_bytes + key_bytes),
        }
        old
    }

    pub(crate) fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (key, value) = self.edit(key, |leaf, place| {
            let index = place.ok()?;
            Some((leaf.keys.remove(index), leaf.values.remove(index)))
        })?;
        self.len -= 1;
        self.heap_bytes -= key.heap_bytes() + value.heap_bytes();
        Some(value)
    }

    /// Changes the key's value, if it has one.
    #[inline]
    pub(crate) fn update<Q: Ord + ?Sized, R>(
        &mut self,
        key: &Q,
        change: impl FnOnce(&mut V) -> R,
    ) -> Option<R>
    where
        K: Borrow<Q>,
    {
        let (before, result, after) = self.edit(key, |leaf, place| {
            let value = &mut leaf.values[place.ok()?];
            Some((value.heap_bytes(), change(value), value.heap_bytes()))
        })?;
        self.heap_bytes = self.heap_bytes + after - before;
        Some(result)
    }

    /// Calls `change` with the key's leaf and its index there, or as `Err` the gap for it.
    #[inline]
    fn edit<Q: Ord + ?Sized, R>(
        &mut self,
        key: &Q,
        change: impl FnOnce(&mut Node<K, V>, Result<usize, usize>) -> R,
    ) -> R
    where
        K: Borrow<Q>,
    {
        let bytes = &mut self.heap_bytes;
        let root = (self.root).get_or_insert_with(|| Node::with_room(1, 0).share(bytes));
        let result = Node::edit(root, key, change, bytes);
        if root.keys.len() > MAX_WIDTH {
            let mut above = Node::with_room(0, 2);
            above.insert_child(0, Node::take(root.clone(), bytes), bytes);
            *root = above.share(bytes);
        } else if root.keys.is_empty() || root.children.len() == 1 {
            *bytes -= root.own_bytes();
            self.root = root.children.first().cloned();
        }
        result
    }

    /// Panics unless every invariant holds.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn validate(&self) {
        let nodes = self.root.as_ref().map_or(0, |root| root.validate().1);
        let items = self.iter().map(|(k, v)| k.heap_bytes() + v.heap_bytes());
        assert_eq!(self.heap_bytes, nodes + items.sum::<usize>());
        assert_eq!(self.len, self.iter().count());
        assert!(self.iter().is_sorted_by(|a, b| a.0 < b.0));
    }
}

impl<K: HeapBytes + Ord, V: HeapBytes> Node<K, V> {
    fn with_room(values: usize, children: usize) -> Self {
        Self {
            keys: HeapVec::with_capacity(values + children),
            values: HeapVec::with_capacity(values),
            children: HeapVec::with_capacity(children),
        }
    }

    fn own_bytes(&self) -> usize {
        Self::bytes_for(self.capacities())
    }

    #[inline]
    fn capacities(&self) -> [usize; 3] {
        [
            self.keys.capacity(),
            self.values.capacity(),
            self.children.capacity(),
        ]
    }

    fn bytes_for([keys, values, children]: [usize; 3]) -> usize {
        Arc::<Self>::BLOCK_SIZE
            + HeapVec::<K>::heap_bytes_for(keys)
            + HeapVec::<V>::heap_bytes_for(values)
            + HeapVec::<Arc<Self>>::heap_bytes_for(children)
    }

    fn relocate(node: &mut Arc<Self>) {
        let Some(node) = node.relocate_block() else {
            return;
        };
        node.keys.relocate();
        node.values.relocate();
        node.children.relocate();
        node.keys.iter_mut().for_each(K::relocate);
        node.values.iter_mut().for_each(V::relocate);
        node.children.iter_mut().for_each(Self::relocate);
    }

    /// Adds a node to the count of bytes.
    fn share(self, bytes: &mut usize) -> Arc<Self> {
        *bytes += self.own_bytes();
        Arc::new(self)
    }

    /// Subtracts a node from the count of bytes.
    fn take(node: Arc<Self>, bytes: &mut usize) -> Self {
        *bytes -= node.own_bytes();
        Arc::unwrap_or_clone(node)
    }

    /// The leaf and index of the first key that `skips` does not hold for.
    fn seek(&self, skips: &impl Fn(&K) -> bool) -> Option<(&Self, usize)> {
        let index = self.keys.partition_point(skips);
        if self.children.is_empty() {
            return (index < self.keys.len()).then_some((self, index));
        }
        let mut candidates = self.children[index.saturating_sub(1)..].iter();
        candidates.find_map(|child| child.seek(skips))
    }

    /// Passes [`OrderedMap::edit`] down. The caller rebalances this node.
    fn edit<Q: Ord + ?Sized, R>(
        node: &mut Arc<Self>,
        key: &Q,
        change: impl FnOnce(&mut Self, Result<usize, usize>) -> R,
        bytes: &mut usize,
    ) -> R
    where
        K: Borrow<Q>,
    {
        // Measured before unsharing, since a copy has no spare capacity.
        let before = node.capacities();
        let node = node.make_mut();
        let count = node.count_up_to(key);
        let result = if node.children.is_empty() {
            let found = count.checked_sub(1);
            let found = found.filter(|&index| node.keys[index].borrow() == key);
            change(node, found.ok_or(count))
        } else {
            let index = count.saturating_sub(1);
            let result = Self::edit(&mut node.children[index], key, change, bytes);
            node.rebalance(index, bytes);
            result
        };
        if node.keys.len() < node.keys.capacity() / 4 {
            node.shrink();
        }
        if iter::zip(node.capacities(), before).any(|(now, before)| now != before) {
            *bytes = *bytes + node.own_bytes() - Self::bytes_for(before);
        }
        result
    }

    /// How many keys are at most `key`.
    #[inline]
    fn count_up_to<Q: Ord + ?Sized>(&self, key: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        // Most writes to a stream are at its end.
        match self.keys.split_last() {
            Some((last, others)) if last.borrow() > key => {
                others.partition_point(|other| other.borrow() <= key)
            }
            _ => self.keys.len(),
        }
    }

    /// Restores the invariants after a change to the child at `index`.
    #[inline]
    fn rebalance(&mut self, index: usize, bytes: &mut usize) {
        let keys = &self.children[index].keys;
        if !(MIN_WIDTH..=MAX_WIDTH).contains(&keys.len()) {
            self.split_or_merge(index, bytes);
        } else if self.keys[index] != keys[0] {
            self.keys[index] = keys[0].clone();
        }
    }

    #[inline(never)]
    fn split_or_merge(&mut self, index: usize, bytes: &mut usize) {
        if self.children[index].keys.len() > MAX_WIDTH {
            let full = self.remove_child(index, bytes);
            self.insert_child(index, full, bytes);
        } else {
            let index = index.saturating_sub(1);
            let (mut left, mut right) = (
                self.remove_child(index, bytes),
                self.remove_child(index, bytes),
            );
            left.keys.append(&mut right.keys);
            left.values.append(&mut right.values);
            left.children.append(&mut right.children);
            self.insert_child(index, left, bytes);
        }
    }

    fn remove_child(&mut self, index: usize, bytes: &mut usize) -> Self {
        self.keys.remove(index);
        Self::take(self.children.remove(index), bytes)
    }

    /// Inserts a child at `index`, in two halves if it is too wide.
    fn insert_child(&mut self, index: usize, mut child: Self, bytes: &mut usize) {
        if child.keys.len() > MAX_WIDTH {
            let upper = Self {
                keys: child.keys.split_off(child.keys.len() / 2),
                values: child.values.split_off(child.values.len() / 2),
                children: child.children.split_off(child.children.len() / 2),
            };
            self.insert_child(index, upper, bytes);
        }
        child.shrink();
        self.keys.insert(index, child.keys[0].clone());
        self.children.insert(index, child.share(bytes));
    }

    fn shrink(&mut self) {
        self.keys.shrink_to_fit();
        self.values.shrink_to_fit();
        self.children.shrink_to_fit();
    }

    /// Checks this subtree, and returns its height and its nodes' bytes.
    #[cfg(any(test, fuzzing))]
    fn validate(&self) -> (usize, usize) {
        assert_eq!(self.keys.len(), self.values.len() + self.children.len());
        let (mut height, mut bytes) = (None, self.own_bytes());
        for (key, child) in self.keys.iter().zip(self.children.iter()) {
            assert!(*key == child.keys[0] && (MIN_WIDTH..=MAX_WIDTH).contains(&child.keys.len()));
            let below = child.validate();
            assert_eq!(*height.get_or_insert(below.0 + 1), below.0 + 1);
            bytes += below.1;
        }
        (height.unwrap_or(0), bytes)
    }
}

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<K: HeapBytes + Ord + fmt::Debug, V: HeapBytes + fmt::Debug> fmt::Debug for OrderedMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn grows_and_shrinks_like_a_btree_map_and_leaves_clones_alone() {
        let mut rng = SmallRng::seed_from_u64(1);
        let (mut map, mut model) = (OrderedMap::<u64, Arc<[u8]>>::default(), BTreeMap::new());
        for round in 0..40 {
            let (clone, cloned_model) = (map.clone(), model.clone());
            for _ in 0..500 {
                let key = rng.random_range(0..2500);
                let value: Arc<[u8]> = Arc::filled(0, rng.random_range(0..30));
                if rng.random_bool(0.1) {
                    let swap = |old: &mut Arc<[u8]>| mem::replace(old, value.clone());
                    assert_eq!(map.update(&key, swap), model.get_mut(&key).map(swap));
                } else if round < 12 {
                    assert_eq!(map.insert(key, value.clone()), model.insert(key, value));
                } else {
                    let key = model.range(key..).next().map_or(key, |(key, _)| *key);
                    assert_eq!(map.remove(&key), model.remove(&key));
                }
                let (floor, ceiling) = (model.range(..key).next_back(), model.range(key..).next());
                assert_eq!(map.last_where(|other| *other < key), floor);
                assert_eq!(map.iter_past(|other| *other < key).next(), ceiling);
            }
            map.validate();
            assert!(map.iter().eq(&model) && clone.iter().eq(&cloned_model));
        }
        assert_eq!(map.heap_bytes(), 0);
    }
}
