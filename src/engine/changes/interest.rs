//! The keys whose changes somebody wants to hear of.
//!
//! Each shard has a registry, guarded by the shard's lock. It belongs to no database, so a flush
//! or a swap leaves it in place, and it holds a key only while somebody is interested in it.

use hashbrown::HashTable;

use super::watch::Tripwire;
use crate::engine::store::{Key, OwnedKey};
use crate::engine::wait::Queue;

/// One shard's registry. It is unallocated while it is empty.
#[derive(Default)]
pub(crate) struct Interests(Option<Box<HashTable<Interest>>>);

/// Everybody who is interested in one key.
pub(crate) struct Interest {
    pub(crate) key: OwnedKey,
    pub(crate) watchers: Vec<Tripwire>,
    pub(crate) waiters: Queue,
}

impl Interest {
    fn new(key: &Key) -> Self {
        Self {
            key: key.into(),
            watchers: Vec::new(),
            waiters: Queue::default(),
        }
    }

    fn is_over(&self) -> bool {
        self.watchers.is_empty() && self.waiters.is_empty()
    }
}

impl Interests {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Interest> {
        let table = self.0.as_ref()?;
        table.find(key.address.hash(), |it| it.key.as_key() == *key)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Interest> {
        self.0.iter().flat_map(|table| table.iter())
    }

    /// Changes who is interested in `key`. The key is registered for as long as anybody is.
    pub(crate) fn edit<R>(&mut self, key: &Key, edit: impl FnOnce(&mut Interest) -> R) -> R {
        let table = self.0.get_or_insert_default();
        let mut entry = table
            .entry(
                key.address.hash(),
                |it| it.key.as_key() == *key,
                |it| it.key.as_key().address.hash(),
            )
            .or_insert_with(|| Interest::new(key));
        let result = edit(entry.get_mut());
        if entry.get().is_over() {
            entry.remove();
        }
        if table.is_empty() {
            self.0 = None;
        }
        result
    }
}
