//! What a stream remembers of its producers' messages, so that a resent one is not added twice.
//!
//! A receipt goes when its entry's ID is too old, or when its producer has too many newer ones.

use std::fmt;

use super::{Name, StreamId};
use crate::types::ordered_map::{HeapBytes, OrderedMap};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Retention {
    pub(crate) seconds: u32,
    pub(crate) per_producer: usize,
}

#[derive(Clone)]
pub(crate) struct Receipts {
    pub(crate) retention: Retention,
    /// How many receipts there have been. It also numbers them.
    pub(crate) added: u64,
    pub(crate) duplicates: u64,
    producers: OrderedMap<Name, Producer>,
    /// The producer of each receipt, by its entry's time and its number.
    by_age: OrderedMap<(u64, u64), UncountedName>,
}

#[derive(Clone, Default)]
struct Producer {
    entries: OrderedMap<Name, StreamId>,
    /// The message of each receipt, by its number.
    messages: OrderedMap<u64, UncountedName>,
}

/// A name whose bytes are counted elsewhere.
#[derive(Clone)]
struct UncountedName(Name);

impl Receipts {
    /// No receipts, and Redis's default retention.
    pub(super) const NONE: Self = Self {
        retention: Retention {
            seconds: 100,
            per_producer: 100,
        },
        added: 0,
        duplicates: 0,
        producers: OrderedMap::EMPTY,
        by_age: OrderedMap::EMPTY,
    };

    pub(crate) fn len(&self) -> usize {
        self.by_age.len()
    }

    pub(crate) fn producer_count(&self) -> usize {
        self.producers.len()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.producers.heap_bytes() + self.by_age.heap_bytes()
    }

    pub(super) fn relocate(&mut self) {
        self.producers.relocate();
        self.by_age.relocate();
    }

    /// The entry that a producer's message became.
    pub(crate) fn get(&self, producer: &[u8], message: &[u8]) -> Option<StreamId> {
        self.producers.get(producer)?.entries.get(message).copied()
    }

    /// Each producer, how many receipts it has, and their messages and entries from the oldest.
    pub(crate) fn by_producer(
        &self,
    ) -> impl Iterator<Item = (&Name, usize, impl Iterator<Item = (&Name, StreamId)>)> {
        (self.producers.iter()).map(|(name, it)| (name, it.messages.len(), it.receipts()))
    }

    #[inline]
    pub(crate) fn has_expired(&self, now: i64) -> bool {
        self.len() > 0 && self.first_expired(now).is_some()
    }

    pub(crate) fn expire(&mut self, now: i64) {
        while let Some((producer, number)) = self.first_expired(now) {
            self.remove(&producer, number);
        }
    }

    /// A new retention starts with no receipts. Returns whether it is new.
    pub(super) fn retain(&mut self, retention: Retention) -> bool {
        let is_new = retention != self.retention;
        if is_new {
            self.retention = retention;
            (self.producers, self.by_age) = Default::default();
        }
        is_new
    }

    /// Adds a receipt for a message that has none.
    pub(super) fn add(&mut self, producer: &Name, message: &Name, id: StreamId) {
        let name = match self.producers.get_key_value(producer) {
            Some((name, _)) => name.clone(),
            None => {
                self.producers.insert(producer.clone(), Producer::default());
                producer.clone()
            }
        };
        self.added += 1;
        self.by_age
            .insert((id.millis, self.added), UncountedName(name));
        let surplus = self.producers.update(producer, |it| {
            it.entries.insert(message.clone(), id);
            it.messages
                .insert(self.added, UncountedName(message.clone()));
            let (oldest, _) = it.messages.first()?;
            (it.messages.len() > self.retention.per_producer).then_some(*oldest)
        });
        if let Some(number) = surplus.flatten() {
            self.remove(producer, number);
        }
    }

    fn first_expired(&self, now: i64) -> Option<(Name, u64)> {
        let (&(millis, number), UncountedName(producer)) = self.by_age.first()?;
        let age = u64::try_from(now).ok()?.checked_sub(millis)?;
        (age / 1000 >= self.retention.seconds.into()).then(|| (producer.clone(), number))
    }

    fn remove(&mut self, producer: &[u8], number: u64) {
        let left = self.producers.update(producer, |it| {
            let UncountedName(message) = it.messages.remove(&number)?;
            let id = it.entries.remove(&message)?;
            self.by_age.remove(&(id.millis, number));
            Some(it.entries.len())
        });
        if left.flatten() == Some(0) {
            self.producers.remove(producer);
        }
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn validate(&self) {
        self.producers.validate();
        self.by_age.validate();
        let counts = self.producers.iter().map(|(_, producer)| {
            assert_eq!(producer.entries.len(), producer.messages.len());
            assert!((1..=self.retention.per_producer).contains(&producer.entries.len()));
            producer.entries.len()
        });
        assert_eq!(counts.sum::<usize>(), self.len());
    }
}

impl Producer {
    fn receipts(&self) -> impl Iterator<Item = (&Name, StreamId)> {
        let messages = self.messages.iter();
        messages
            .filter_map(|(_, UncountedName(message))| Some((message, *self.entries.get(message)?)))
    }
}

/// Shows the order of a producer's receipts, since their numbers mean nothing else.
impl fmt::Debug for Receipts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let producers = self
            .by_producer()
            .map(|(name, _, it)| (name, Vec::from_iter(it)));
        f.debug_struct("Receipts")
            .field("retention", &self.retention)
            .field("added", &self.added)
            .field("duplicates", &self.duplicates)
            .field("producers", &Vec::from_iter(producers))
            .finish()
    }
}

impl HeapBytes for UncountedName {}

impl HeapBytes for Producer {
    fn heap_bytes(&self) -> usize {
        self.entries.heap_bytes() + self.messages.heap_bytes()
    }

    fn relocate(&mut self) {
        self.entries.relocate();
        self.messages.relocate();
    }
}
