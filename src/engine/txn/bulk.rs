//! Storing many strings at once: all of them, or on an error none.

use std::{iter, mem};

use super::guard::{KeyGuard, LONE_KEY_TABLE};
use super::{Txn, locked};
use crate::Result;
use crate::engine::eviction::Evictable;
use crate::engine::flags::Flag;
use crate::engine::store::{Entry, Key, PREFETCHED_KEYS, Usage};
use crate::types::text::MAX_LEN;

impl Txn<'_, '_> {
    /// Has `store` give each key its string, and undoes all of it if one is refused.
    ///
    /// Keeping the old values doubles the cost, so they are kept only if something can fail.
    pub(crate) fn store_strings(
        &mut self,
        keys: &[Key],
        strings: &[&[u8]],
        store: impl Fn(&mut KeyGuard, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let store_all = |txn: &mut Self| {
            for (index, (key, string)) in iter::zip(keys, strings).enumerate() {
                // The first were fetched on locking.
                if index > 0 && index % PREFETCHED_KEYS == 0 {
                    txn.prefetch(&keys[index..]);
                }
                store(&mut txn.open(key)?, string)?;
            }
            Ok(())
        };
        if !self.is_sure_to_store(keys, strings) {
            return self.all_or_nothing(store_all);
        }
        // Another thread may pin keys meanwhile, which must not change the answer halfway.
        let was_admitted = mem::replace(&mut self.state.admitted, true);
        let stored = store_all(self);
        self.state.admitted = was_admitted;
        stored
    }

    /// Whether no string will be refused once the first is stored, and no user's code can panic.
    fn is_sure_to_store(&self, keys: &[Key], strings: &[&[u8]]) -> bool {
        let (engine, budget) = (self.engine(), &self.engine().budget);
        let mut staying = self.state.growth.max(Usage::default()) + budget.unevictable();
        for (key, string) in iter::zip(keys, strings) {
            let is_too_long = key.name.len().max(string.len()) > MAX_LEN;
            if is_too_long || locked(self.shards, key.address.shard).is_none() {
                return false;
            }
            staying += Usage::of_key(Entry::size_with_text(key.name.len(), string.len(), true));
        }
        staying.bytes += staying.keys * LONE_KEY_TABLE;
        let can_make_room =
            engine.evictor.evictable() == Evictable::AllKeys && staying.fits_in(budget.limits());
        let runs_users_code = engine.clock.custom.is_some() || engine.flags.is(Flag::CustomPolicy);
        (can_make_room || !budget.is_limited()) && !runs_users_code
    }
}
