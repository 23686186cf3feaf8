//! Who waits for a key, and which other shards serving them takes.
//!
//! A waiter joins and leaves all its queues at once, under the locks of all its keys.

use std::collections::BTreeMap;

use super::{Waiter, Wanted};
use crate::engine::store::shards_of;
use crate::engine::txn::Txn;
use crate::sync::Arc;

/// The waiters of one key, by what they want and then by arrival.
#[derive(Default)]
pub(in crate::engine) struct Queue(BTreeMap<(Wanted, u64), Arc<Waiter>>);

impl Queue {
    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(in crate::engine) fn iter(&self) -> impl Iterator<Item = &Arc<Waiter>> {
        self.0.values()
    }

    /// The first who wants `wanted` and arrived later than `previous`.
    pub(in crate::engine) fn next(
        &self,
        wanted: Wanted,
        previous: Option<&Waiter>,
    ) -> Option<Arc<Waiter>> {
        let start = previous.map_or(0, |previous| previous.number + 1);
        let mut later = self.0.range((wanted, start)..=(wanted, u64::MAX));
        later.next().map(|(_, waiter)| waiter.clone())
    }
}

/// The other shards in which the waiters of one shard have keys, and how many have in each.
#[derive(Default)]
pub(in crate::engine) struct Links(BTreeMap<u8, usize>);

impl Links {
    #[inline(always)]
    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(in crate::engine) fn shards(&self) -> impl Iterator<Item = u8> {
        self.0.keys().copied()
    }

    fn add(&mut self, shard: u8) {
        *self.0.entry(shard).or_default() += 1;
    }

    fn remove(&mut self, shard: u8) {
        if let Some(count @ 2..) = self.0.remove(&shard) {
            self.0.insert(shard, count - 1);
        }
    }
}

impl Txn<'_, '_> {
    pub(super) fn enqueue(&mut self, waiter: &Arc<Waiter>) {
        waiter.set_queued(true);
        let place = (waiter.wanted, waiter.number);
        self.edit_queues(waiter, |queue| queue.0.insert(place, waiter.clone()));
        self.edit_links(waiter, Links::add);
    }

    pub(in crate::engine) fn dequeue(&mut self, waiter: &Waiter) {
        if waiter.set_queued(false) {
            let place = (waiter.wanted, waiter.number);
            self.edit_queues(waiter, |queue| queue.0.remove(&place));
            self.edit_links(waiter, Links::remove);
        }
    }

    fn edit_queues<R>(&mut self, waiter: &Waiter, edit: impl Fn(&mut Queue) -> R) {
        for key in waiter.awaited_keys() {
            let interests = &mut self.shard(key.address.shard).interests;
            interests.edit(&key, |interest| edit(&mut interest.waiters));
        }
    }

    fn edit_links(&mut self, waiter: &Waiter, edit: fn(&mut Links, u8)) {
        let reached = shards_of(waiter.keys().into_iter());
        for from in shards_of(waiter.awaited_keys()) {
            let links = &mut self.shard(from).links;
            let others = reached.iter().filter(|&&to| to != from);
            others.for_each(|&to| edit(links, to));
        }
    }
}
