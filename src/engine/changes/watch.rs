//! Finding out whether keys have changed since some moment.
//!
//! A watch is tripped by the commit of a change to one of its keys, under that key's lock. So a
//! transaction that holds the locks of all its keys sees whether it is intact for certain.

use std::collections::HashMap;
use std::mem;

use crate::Result;
use crate::engine::Engine;
use crate::engine::store::{Key, OwnedKey};
use crate::engine::txn::Txn;
use crate::sync::{Arc, AtomicBool, Ordering::Relaxed, Weak};

/// What the keys of one watch have in common.
#[derive(Clone, Default)]
pub(crate) struct Tripwire(Arc<AtomicBool>);

impl Tripwire {
    pub(crate) fn trip(&self) {
        self.0.store(true, Relaxed);
    }
}

/// Some watched keys. They stay registered until this is dropped.
pub(crate) struct Watch {
    engine: Weak<Engine>,
    tripwire: Tripwire,
    /// Each with whether it existed. On a replica, expiry hides a key without any change.
    keys: HashMap<OwnedKey, bool>,
}

impl Watch {
    pub(crate) fn new(engine: &Engine) -> Self {
        Self {
            engine: engine.me.clone(),
            tripwire: Tripwire::default(),
            keys: HashMap::new(),
        }
    }

    pub(crate) fn keys(&self) -> impl ExactSizeIterator<Item = Key<'_>> {
        self.keys.keys().map(OwnedKey::as_key)
    }

    /// Whether a change has been committed. A key may also have expired unnoticed.
    pub(crate) fn is_tripped(&self) -> bool {
        self.tripwire.0.load(Relaxed)
    }

    /// Whether no key has changed or expired. `txn` has just locked them all.
    pub(crate) fn is_intact(&self, txn: &mut Txn) -> Result<bool> {
        let mut has_expired = false;
        for (key, &existed) in &self.keys {
            has_expired |= !txn.peek(&key.as_key())?.exists() && existed;
        }
        Ok(!has_expired && !self.is_tripped() && !txn.has_news())
    }
}

impl Engine {
    /// Adds `key` to `watch`.
    pub(crate) fn watch(&self, watch: &mut Watch, key: &Key) -> Result<()> {
        let owned = OwnedKey::from(key);
        while !watch.keys.contains_key(&owned) {
            self.write(key, |txn| {
                let exists = txn.peek(key)?.exists();
                // An expiry that was overdue is news only to earlier watchers, so it commits first.
                if !txn.has_news() {
                    let interests = &mut txn.shard(key.address.shard).interests;
                    interests.edit(key, |it| it.watchers.push(watch.tripwire.clone()));
                    watch.keys.insert(owned.clone(), exists);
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
        let (keys, Tripwire(own)) = (mem::take(&mut self.keys), self.tripwire.clone());
        engine.once_outside(move |engine| {
            let is_other = |other: &Tripwire| !Arc::ptr_eq(&other.0, &own);
            for key in keys.keys().map(OwnedKey::as_key) {
                let interests = &mut engine.shard(key.address.shard).write().interests;
                interests.edit(&key, |it| it.watchers.retain(is_other));
            }
        });
    }
}

impl Txn<'_, '_> {
    /// How many keys of the locked shards are being watched.
    pub(crate) fn count_watched_keys(&mut self) -> usize {
        let interests = self
            .shards_mut()
            .flat_map(|(_, shard)| shard.interests.iter());
        interests.filter(|it| !it.watchers.is_empty()).count()
    }
}
