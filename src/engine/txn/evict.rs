//! Removing the victim that sampling has found.

use super::{KeyGuard, Txn, locked_mut};
use crate::engine::changes::RemovalCause;
use crate::engine::eviction::Victim;
use crate::engine::store::{Key, Position};

impl Txn<'_, '_> {
    /// Evicts `victim` if it is still there and, unless told to `insist`, still ranks as low.
    /// Returns whether it went.
    #[inline(always)]
    pub(in crate::engine) fn evict(&mut self, victim: Victim, insist: bool) -> bool {
        let (address, db, lane) = (victim.address(), victim.db(), victim.lane());
        let Self { shards, books } = self;
        let evictable = books.engine.evictions.evictable();
        let shard = locked_mut(shards, address.shard).expect("the caller chose the scope");
        let (database, policy) = (shard.databases.get_or_create(db), &*shard.policy);

        let found = database
            .table(lane)
            .find(address.tag, |slot| evictable.includes(slot.class()));
        let Some((index, slot)) = found.filter(|_| !books.engine.is_replica()) else {
            return false;
        };
        let candidate = victim.candidate(slot);
        if !insist && policy.rank(&candidate) > victim.rank() {
            return false;
        }
        policy.on_evict(&candidate);

        // Only a sink, the registry or a subscriber wants the name, which has to outlive the slot.
        let interests = &shard.interests;
        let wants_events = books.wants_events();
        let wants_name = books.records() || !interests.is_empty() || wants_events;
        let named = wants_name.then(|| slot.entry().clone());
        let key = Key {
            address,
            db,
            name: named.as_ref().map_or(&[], |entry| entry.key()),
        };
        let expired = slot.class().has_deadline() && slot.entry().is_expired(books.now());
        let cause = if expired {
            RemovalCause::Expired
        } else {
            RemovalCause::Evicted
        };
        let position = Some(Position { lane, index });
        let mut victim = KeyGuard {
            key,
            position,
            database,
            policy,
            interests,
            books,
        };
        if wants_events {
            victim.remove_because(cause)
        } else {
            victim.remove_silently(cause)
        }
    }
}
