//! Where keys are kept.
//!
//! A [`Key`]'s hash picks a [`Shard`], which has a part of each [`Database`]. That part has two
//! tables of [`Slot`]s, and each slot points to an [`Entry`].

mod bytes;
mod entry;
mod key;
mod shadow;
mod shape;
mod shard;
mod slot;
mod table;

pub use bytes::Bytes;
pub(crate) use entry::Entry;
pub(super) use key::{Address, GOLDEN, OwnedKey, scramble, shards_of};
pub(crate) use key::{DATABASES, Key};

pub(super) use shard::{Database, Lane, Position, Shard, ShardSet, prefetch};
pub(super) use slot::{Class, Slot, Tag};
pub(super) use table::Extent;
