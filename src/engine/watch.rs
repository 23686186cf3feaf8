//! Finding out whether keys have changed since some moment.
//!
//! A watch is tripped by the commit of a change to one of its keys, under that key's lock. So a
//! transaction that holds the locks of all its keys sees whether it is intact for certain.

use std::collections::HashMap;
use std::mem;

use super::Engine;
use super::store::{Key, OwnedKey};
use super::txn::{Txn, Wanted};
use crate::Result;
use crate::sync::{Arc, AtomicBool, Ordering::Relaxed, Weak};

/// Some watched keys. They stay registered until this is dropped.
pub(crate) struct Watch {
    engine: Weak<Engine>,
    is_tripped: Arc<AtomicBool>,
    /// Each with whether it existed. On a replica, expiry hides a key without any change.
    keys: HashMap<OwnedKey, bool>,
}

impl Watch {
    pub(crate) fn new(engine: &Engine) -> Self {
        Self {
            engine: engine.me.clone(),
            is_tripped: Arc::default(),
            keys: HashMap::new(),
        }
    }

    /// No other watch has it while any key keeps this one's flag alive.
    fn id(&self) -> usize {
        Arc::as_ptr(&self.is_tripped).addr()
    }

    pub(crate) fn keys(&self) -> impl ExactSizeIterator<Item = Key<'_>> {
        self.keys.keys().map(OwnedKey::as_key)
    }

    /// Whether a change has been committed. A key may also have expired unnoticed.
    pub(crate) fn is_tripped(&self) -> bool {
        self.is_tripped.load(Relaxed)
    }

    /// Whether no key has changed or expired. `txn` has just locked them all.
    pub(crate) fn is_intact(&self, txn: &mut Txn) -> Result<bool> {
        let mut has_expired = false;
        for (key, &existed) in &self.keys {
            has_expired |= !txn.peek(&key.as_key())?.exists() && existed;
        }
        Ok(!has_expired && !self.is_tripped() && !txn.has_changed_watched_key())
    }

    /// Watches `key` too.
    pub(crate) fn add(&mut self, engine: &Engine, key: &Key) -> Result<()> {
        let owned = OwnedKey::from(key);
        while !self.keys.contains_key(&owned) {
            engine.write(key, |txn| {
                let exists = txn.peek(key)?.exists();
                // An expiry that was overdue concerns only earlier watchers, so it commits first.
                if !txn.has_changed_watched_key() {
                    let interests = &mut txn.shard(key.address.shard).interests;
                    interests.edit(key, |it| {
                        it.watchers.insert(self.id(), self.is_tripped.clone())
                    });
                    self.keys.insert(owned.clone(), exists);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let Some(engine) = self.engine.upgrade() else {
            return;
        };
        let (keys, id) = (mem::take(&mut self.keys), self.id());
        engine.once_outside(move |engine| {
            for key in keys.keys().map(OwnedKey::as_key) {
                let interests = &mut engine.shards.get(key.address.shard).write().interests;
                interests.edit(&key, |it| it.watchers.remove(&id));
            }
        });
    }
}

impl Txn<'_, '_> {
    /// How many keys of the locked shards are waited for, and how many of those by somebody who is
    /// also woken if the key is removed.
    pub(crate) fn count_awaited_keys(&mut self) -> (usize, usize) {
        let interests = (self.shards_mut()).flat_map(|(_, shard)| shard.interests.iter());
        interests.fold((0, 0), |(all, on_removal), interest| {
            let mut waiters = interest
                .waiters
                .values()
                .filter(|it| it.is_open())
                .peekable();
            let is_awaited = waiters.peek().is_some();
            let wakes_on_removal = waiters.any(|it| it.wanted == Wanted::AnyChange);
            (
                all + usize::from(is_awaited),
                on_removal + usize::from(wakes_on_removal),
            )
        })
    }

    /// How many keys of the locked shards are being watched.
    pub(crate) fn count_watched_keys(&mut self) -> usize {
        let interests = self
            .shards_mut()
            .flat_map(|(_, shard)| shard.interests.iter());
        interests.filter(|it| !it.watchers.is_empty()).count()
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;
    use crate::engine::EngineOptions;

    #[test]
    fn each_of_many_watches_of_one_key_removes_only_itself() -> Result<()> {
        let engine = Engine::new(EngineOptions::default());
        let key = engine.key(0, b"key");
        let mut watches = Vec::from_iter((0..100_000).map(|_| Watch::new(&engine)));
        (watches.iter_mut()).try_for_each(|it| it.add(&engine, &key))?;
        while watches.pop().is_some() {
            let shard = engine.shards.get(key.address.shard).read();
            let left = shard.interests.get(&key).map_or(0, |it| it.watchers.len());
            assert_eq!(left, watches.len());
        }
        Ok(())
    }
}
