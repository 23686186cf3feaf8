//! A key on its way to the table: hashed once, and placed in a database.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::bytes::Bytes;
use super::slot::{Slot, Tag};
use crate::Error;
use crate::types::Decimal;

/// The number of databases, as in Redis's default configuration. Those with higher numbers belong
/// to caches of live values.
pub(crate) const DATABASES: u8 = 16;

/// Where a key lives. It does not depend on the database.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(crate) shard: u8,
    pub(crate) tag: Tag,
}

impl Address {
    #[inline]
    pub(crate) fn from_hash(hash: u64, last_shard: u8) -> Self {
        Self {
            shard: hash as u8 & last_shard,
            tag: Tag::from_hash((hash >> 32) as u32),
        }
    }

    /// The address as a hash, with every bit of it mixed into all 64.
    #[inline]
    pub(crate) fn hash(self) -> u64 {
        scramble(u64::from(self.tag.bits()) << 8 | u64::from(self.shard))
    }
}

#[inline]
pub(crate) fn scramble(value: u64) -> u64 {
    let fold = |value: u64| {
        let wide = u128::from(value) * u128::from(GOLDEN);
        (wide >> 64) as u64 ^ wide as u64
    };
    fold(fold(value))
}

/// 2^64 divided by the golden ratio.
pub(crate) const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

/// A key's name, as a lookup has it.
///
/// A cache of live values finds the text of a number by that number. A hit then prints no digits,
/// and takes no branch on how many there are.
#[derive(Clone, Copy)]
pub(crate) enum Name<'a> {
    Bytes(&'a [u8]),
    Number(u64),
}

impl Name<'_> {
    #[inline(always)]
    pub(crate) fn with_bytes<R>(self, body: impl FnOnce(&[u8]) -> R) -> R {
        match self {
            Self::Bytes(bytes) => body(bytes),
            Self::Number(number) => body(Decimal::unsigned(number).as_ref()),
        }
    }
}

/// A key in a database. Keys sort by shard, which is the order of locking.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key<'a> {
    pub(in crate::engine) address: Address,
    pub(crate) db: u8,
    pub(crate) name: &'a [u8],
}

impl<'a> Key<'a> {
    /// The key that `slot` holds, without hashing it again.
    pub(in crate::engine) fn of_slot(shard: u8, db: u8, slot: &'a Slot) -> Self {
        let tag = slot.tag();
        Self {
            address: Address { shard, tag },
            db,
            name: slot.entry().key(),
        }
    }

    /// A hash of the name, with over 32 bits of entropy spread over all 64.
    #[inline]
    pub(crate) fn hash(&self) -> u64 {
        self.address.hash()
    }

    #[cfg(all(test, shuttle))]
    pub(crate) fn shard(&self) -> u8 {
        self.address.shard
    }

    /// Whether it is in one of Redis's databases, rather than in a cache's own.
    #[inline]
    pub(in crate::engine) fn is_public(&self) -> bool {
        self.db < DATABASES
    }

    pub(crate) fn in_database(self, db: u8) -> Self {
        Self { db, ..self }
    }

    /// The error for using this key in a transaction that was not opened for it.
    #[inline(always)]
    pub(crate) fn undeclared(&self) -> Error {
        // It gets only the name, so that the key can stay in registers.
        #[cold]
        fn error(name: &[u8]) -> Error {
            Error::UndeclaredKey(name.escape_ascii().to_string().into())
        }
        error(self.name)
    }
}

/// The shards of `keys`, each once, in the order of locking.
#[inline]
pub(crate) fn shards_of<'a>(keys: impl Iterator<Item = Key<'a>>) -> SmallVec<[u8; 16]> {
    let mut shards = SmallVec::<[u8; 16]>::new();
    keys.for_each(|key| shards.push(key.address.shard));
    if shards.len() > 1 {
        shards.sort_unstable();
        shards.dedup();
    }
    shards
}

/// A key that outlives the call that named it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct OwnedKey {
    address: Address,
    db: u8,
    name: Bytes,
}

impl OwnedKey {
    pub(crate) fn as_key(&self) -> Key<'_> {
        Key {
            address: self.address,
            db: self.db,
            name: &self.name,
        }
    }
}

impl From<&Key<'_>> for OwnedKey {
    fn from(key: &Key) -> Self {
        Self {
            address: key.address,
            db: key.db,
            name: key.name.into(),
        }
    }
}

impl Hash for OwnedKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.address.hash());
    }
}
