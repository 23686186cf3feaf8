//! Finding the keys that begin with a prefix, at a cost that follows their own number.
//!
//! A database keeps the tags of such keys for each prefix that it has been told of. Every change to
//! its tables passes through here, so the index is right whoever writes the keys.

use std::collections::BTreeMap;
use std::mem;

use super::{Database, Lane, Slot, Tag, Usage};
use crate::sync::{Arc, AtomicI64, Ordering::Relaxed};

/// A prefix, and the keys and bytes under it in all shards.
pub(crate) struct Prefix {
    pub(crate) bytes: Box<[u8]>,
    usage: [AtomicI64; 2],
}

impl Prefix {
    pub(crate) fn new(bytes: &[u8]) -> Arc<Self> {
        let (bytes, usage) = (bytes.into(), Default::default());
        Arc::new(Self { bytes, usage })
    }

    pub(crate) fn usage(&self) -> Usage {
        let [bytes, keys] = self.usage.each_ref().map(|it| it.load(Relaxed));
        Usage { bytes, keys }
    }
}

/// In the order of their bytes. Two may be equal, but none is the start of a longer one.
#[derive(Default)]
pub(crate) struct Prefixes(Vec<Index>);

struct Index {
    prefix: Arc<Prefix>,
    /// How many of its keys have each tag.
    tags: BTreeMap<Tag, u16>,
    usage: Usage,
}

impl Index {
    fn add(&mut self, change: Usage) {
        self.usage += change;
        self.prefix.usage[0].fetch_add(change.bytes, Relaxed);
        self.prefix.usage[1].fetch_add(change.keys, Relaxed);
    }
}

impl Prefixes {
    /// Notes that the key `name` has come, gone or changed its size.
    #[inline(always)]
    pub(crate) fn note<'a>(&mut self, name: impl FnOnce() -> &'a [u8], tag: Tag, change: Usage) {
        if !self.0.is_empty() {
            self.update(name(), tag, change);
        }
    }

    #[inline(never)]
    fn update(&mut self, name: &[u8], tag: Tag, change: Usage) {
        let end = self.0.partition_point(|it| *it.prefix.bytes <= *name);
        let before = self.0[..end].iter_mut().rev();
        for index in before.take_while(|it| name.starts_with(&it.prefix.bytes)) {
            index.add(change);
            if change.keys > 0 {
                *index.tags.entry(tag).or_default() += 1;
            } else if change.keys < 0
                && let Some(count @ 2..) = index.tags.remove(&tag)
            {
                index.tags.insert(tag, count - 1);
            }
        }
    }
}

impl Database {
    /// Begins to keep track of `prefix`. This looks at every key.
    pub(crate) fn add_prefix(&mut self, prefix: Arc<Prefix>) {
        let at = (self.prefixes.0).partition_point(|it| it.prefix.bytes <= prefix.bytes);
        let (tags, usage) = Default::default();
        let mut new = Prefixes(vec![Index {
            prefix,
            tags,
            usage,
        }]);
        for slot in self.slots() {
            new.update(
                slot.entry().key(),
                slot.tag(),
                Usage::of_key(slot.entry().size()),
            );
        }
        self.prefixes.0.splice(at..at, new.0);
    }

    pub(crate) fn remove_prefix(&mut self, prefix: &Arc<Prefix>) {
        (self.prefixes.0).retain(|it| !Arc::ptr_eq(&it.prefix, prefix));
    }

    /// Stops keeping track of any prefix, as if their keys had gone, and returns them.
    pub(crate) fn take_prefixes(&mut self) -> Vec<Arc<Prefix>> {
        let forget = |mut index: Index| {
            index.add(-index.usage);
            index.prefix
        };
        mem::take(&mut self.prefixes.0)
            .into_iter()
            .map(forget)
            .collect()
    }

    /// The keys under `prefix` from `tag` on.
    pub(crate) fn slots_under<'a>(
        &'a self,
        prefix: &'a Arc<Prefix>,
        from: Tag,
    ) -> impl Iterator<Item = &'a Slot> {
        let index = (self.prefixes.0.iter()).find(|it| Arc::ptr_eq(&it.prefix, prefix));
        let tags = index.into_iter().flat_map(move |it| it.tags.range(from..));
        let with_tag = move |(lane, tag)| {
            let slots = self.table(lane).iter_from(tag);
            slots.take_while(move |slot| slot.tag() == tag)
        };
        (tags.flat_map(|(&tag, _)| Lane::BOTH.map(|lane| (lane, tag))))
            .flat_map(with_tag)
            .filter(|slot| slot.entry().key().starts_with(&prefix.bytes))
    }
}
