//! Where keys are kept.
//!
//! A [`Key`]'s hash picks a shard, which has a part of each [`Database`]. That part has two tables
//! of [`Slot`]s, and each slot points to an [`Entry`].

mod bytes;
mod capture;
mod database;
mod deadlines;
mod entry;
mod key;
mod live;
mod lock_free;
mod prefixes;
mod shape;
mod slot;
mod table;
mod usage;

pub use bytes::Bytes;
pub(super) use capture::{Batch, Part};
pub(super) use database::{Database, Databases, Lane, PREFETCHED_KEYS, SlotIndex, prefetch};
pub(crate) use entry::Entry;
pub(super) use key::{Address, GOLDEN, OwnedKey, scramble, shards_of};
pub(crate) use key::{DATABASES, Key, Name};
pub(super) use live::MAX_LIVE_KEY;
pub(super) use lock_free::{Found, Hazards, Lockable, NeedsLock, ShardLock, WriteGuard};
pub(super) use lock_free::{drop_live_values, has_values_to_drop};
pub(super) use prefixes::Prefix;
pub(super) use slot::{Class, Slot, SlotRef, Tag};
pub(super) use table::{Extent, Table};
pub(super) use usage::Usage;

use crate::engine::time::Millis;
pub(super) use lock_free::reclaim;
use lock_free::{drop_all_live_values, reclaim_own};

/// Frees what any thread has retired, live values included. The caller holds no lock.
pub(super) fn free_retired() {
    reclaim();
    drop_all_live_values();
}

/// The same for this thread's alone.
pub(super) fn free_own_retired() {
    reclaim_own();
    drop_live_values();
}
