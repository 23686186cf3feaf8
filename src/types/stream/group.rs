//! A consumer group: how far it has read, its consumers, and what they have not acknowledged.
//!
//! Each pending entry is listed by ID, by the time of its delivery, and under its owner if it has one.

use std::cmp::Ordering;
use std::fmt;
use std::ops::RangeInclusive;

use either::Either;

use super::{Name, StreamId};
use crate::types::ordered_map::{HeapBytes, OrderedMap};

#[derive(Clone, Default)]
pub(crate) struct Group {
    pub(crate) progress: Progress,
    consumers: OrderedMap<Name, Consumer>,
    pending: OrderedMap<StreamId, (Pending, DeliveryKey)>,
    by_delivery: OrderedMap<DeliveryKey, StreamId>,
    next_serial: u64,
    released: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    pub(crate) last_delivered: StreamId,
    /// How many entries had been added up to that one, if that is known.
    pub(crate) entries_read: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Consumer {
    pub(crate) activity: Activity,
    pending: OrderedMap<StreamId, ()>,
}

/// When a consumer last asked for entries, and when it last got any, in Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Activity {
    pub(crate) seen: i64,
    pub(crate) active: Option<i64>,
}

/// An entry that was delivered and is not acknowledged.
#[derive(Clone, Debug)]
pub(crate) struct Pending {
    /// One of the group's consumers, unless the entry was released.
    pub(crate) owner: Option<Name>,
    /// Unix milliseconds, and 0 for a released entry.
    pub(crate) delivered_at: i64,
    pub(crate) deliveries: u64,
}

/// A place in the order of delivery. Released entries come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct DeliveryKey {
    delivered_at: i64,
    /// A serial number, below a top bit that says whether the entry is owned.
    turn: u64,
}

/// As one number, which takes no branch.
impl Ord for DeliveryKey {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let number = |key: &Self| i128::from(key.delivered_at) << 64 | i128::from(key.turn);
        number(self).cmp(&number(other))
    }
}

impl PartialOrd for DeliveryKey {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum GroupChange {
    Progress(Progress),
    /// The consumer exists, and has these times.
    Consumer(Name, Activity),
    /// The consumer is gone, with its pending entries.
    RemoveConsumer(Name),
    Pending(StreamId, Pending),
    Acknowledge(StreamId),
}

impl Group {
    pub(crate) fn consumer(&self, name: &[u8]) -> Option<(&Name, &Consumer)> {
        self.consumers.get_key_value(name)
    }

    pub(crate) fn consumers(&self) -> impl Iterator<Item = (&Name, &Consumer)> {
        self.consumers.iter()
    }

    pub(crate) fn consumer_count(&self) -> usize {
        self.consumers.len()
    }

    pub(crate) fn pending_count(&self) -> usize {
        self.pending.len()
    }

    pub(crate) fn released_count(&self) -> usize {
        self.released
    }

    pub(crate) fn pending(&self, id: StreamId) -> Option<&Pending> {
        self.pending.get(&id).map(|(pending, _)| pending)
    }

    /// From the first pending ID to the last.
    pub(crate) fn pending_span(&self) -> Option<RangeInclusive<StreamId>> {
        Some(*self.pending.first()?.0..=*self.pending.last()?.0)
    }

    /// The pending entries with these IDs: all of them, or one consumer's.
    pub(crate) fn pending_in<'a>(
        &'a self,
        ids: RangeInclusive<StreamId>,
        owner: Option<&'a Consumer>,
    ) -> impl Iterator<Item = (StreamId, &'a Pending)> {
        let (start, end) = ids.into_inner();
        let skips = move |id: &StreamId| *id < start;
        let found = match owner {
            None => Either::Left(self.pending.iter_past(skips).map(|(id, it)| (*id, &it.0))),
            Some(owner) => {
                Either::Right(self.look_up(owner.pending.iter_past(skips).map(|it| it.0)))
            }
        };
        found.take_while(move |(id, _)| *id <= end)
    }

    /// The pending entries, from the one that has waited longest.
    pub(crate) fn longest_pending(&self) -> impl Iterator<Item = (StreamId, &Pending)> {
        self.look_up(self.by_delivery.iter().map(|(_, id)| id))
    }

    fn look_up<'a>(
        &'a self,
        ids: impl Iterator<Item = &'a StreamId>,
    ) -> impl Iterator<Item = (StreamId, &'a Pending)> {
        ids.filter_map(|&id| Some((id, self.pending(id)?)))
    }

    pub(super) fn check(&self, change: &GroupChange) -> Result<(), &'static str> {
        match change {
            GroupChange::Pending(
                _,
                Pending {
                    owner: Some(owner), ..
                },
            ) if self.consumer(owner).is_none() => {
                Err("a pending entry's owner is not in its group")
            }
            _ => Ok(()),
        }
    }

    /// Returns whether anything changed.
    pub(super) fn apply(&mut self, change: &GroupChange) -> bool {
        match change {
            GroupChange::Progress(progress) => replace(&mut self.progress, *progress),
            GroupChange::Consumer(name, activity) => self.set_activity(name, *activity),
            GroupChange::RemoveConsumer(name) => self.remove_consumer(name),
            GroupChange::Pending(id, pending) => {
                self.set_pending(*id, pending);
                true
            }
            GroupChange::Acknowledge(id) => self.acknowledge(*id),
        }
    }

    fn set_activity(&mut self, name: &Name, activity: Activity) -> bool {
        let changed = (self.consumers).update(name, |it| replace(&mut it.activity, activity));
        changed.unwrap_or_else(|| {
            let pending = OrderedMap::EMPTY;
            (self.consumers).insert(name.clone(), Consumer { activity, pending });
            true
        })
    }

    fn remove_consumer(&mut self, name: &[u8]) -> bool {
        let Some(consumer) = self.consumers.remove(name) else {
            return false;
        };
        for (id, ()) in consumer.pending.iter() {
            self.acknowledge(*id);
        }
        true
    }

    fn set_pending(&mut self, id: StreamId, pending: &Pending) {
        // The consumer's own copy of its name is the one that is on the books.
        let owner = (pending.owner.as_ref()).and_then(|name| Some(self.consumer(name)?.0.clone()));
        self.next_serial += 1;
        let is_owned = owner.is_some();
        let delivery_key = DeliveryKey {
            delivered_at: pending.delivered_at,
            turn: u64::from(is_owned) << 63 | self.next_serial,
        };
        let new = (Pending { owner, ..*pending }, delivery_key);
        if let Some(old) = self.pending.insert(id, new) {
            self.unlist(id, old);
        }
        self.by_delivery.insert(delivery_key, id);
        match pending.owner.as_ref().filter(|_| is_owned) {
            Some(owner) => _ = self.consumers.update(owner, |it| it.pending.insert(id, ())),
            None => self.released += 1,
        }
    }

    fn acknowledge(&mut self, id: StreamId) -> bool {
        let old = self.pending.remove(&id);
        old.map(|old| self.unlist(id, old)).is_some()
    }

    /// Takes what was pending off the lists by delivery and by owner.
    fn unlist(&mut self, id: StreamId, (pending, delivery_key): (Pending, DeliveryKey)) {
        self.by_delivery.remove(&delivery_key);
        match &pending.owner {
            Some(owner) => _ = self.consumers.update(owner, |it| it.pending.remove(&id)),
            None => self.released -= 1,
        }
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn validate(&self) {
        self.consumers.validate();
        self.pending.validate();
        self.by_delivery.validate();
        let mut owned = 0;
        for (name, consumer) in self.consumers() {
            consumer.pending.validate();
            let pending = self.pending_in(StreamId::ALL, Some(consumer));
            owned += pending
                .filter(|(_, it)| it.owner.as_ref() == Some(name))
                .count();
        }
        assert_eq!(owned + self.released, self.pending.len());
        assert_eq!(self.longest_pending().count(), self.by_delivery.len());
        assert_eq!(self.by_delivery.len(), self.pending.len());
    }
}

/// Shows the order of delivery, since the serial numbers mean nothing else.
impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("progress", &self.progress)
            .field("consumers", &self.consumers)
            .field("pending", &Vec::from_iter(self.longest_pending()))
            .field("released", &self.released)
            .finish()
    }
}

impl Consumer {
    pub(crate) fn pending_count(&self) -> usize {
        self.pending.len()
    }
}

impl Pending {
    /// The milliseconds since the last delivery.
    pub(crate) fn idle(&self, now: i64) -> u64 {
        now.saturating_sub(self.delivered_at).max(0) as u64
    }

    /// A released entry need not wait to be claimed.
    pub(crate) fn has_waited(&self, min_idle: u64, now: i64) -> bool {
        self.owner.is_none() || self.idle(now) >= min_idle
    }
}

impl HeapBytes for DeliveryKey {}
impl HeapBytes for (Pending, DeliveryKey) {}

impl HeapBytes for Consumer {
    fn heap_bytes(&self) -> usize {
        self.pending.heap_bytes()
    }

    fn relocate(&mut self) {
        self.pending.relocate();
    }
}

impl HeapBytes for Group {
    fn heap_bytes(&self) -> usize {
        self.consumers.heap_bytes() + self.pending.heap_bytes() + self.by_delivery.heap_bytes()
    }

    fn relocate(&mut self) {
        self.consumers.relocate();
        self.pending.relocate();
        self.by_delivery.relocate();
    }
}

/// Returns whether the value differs from the one that it replaces.
pub(super) fn replace<T: PartialEq>(place: &mut T, value: T) -> bool {
    std::mem::replace(place, value) != *place
}
