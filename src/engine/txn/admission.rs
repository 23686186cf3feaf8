//! Deciding whether a write may add memory, before it allocates or changes anything.
//!
//! A write is admitted if it fits, or if evicting other keys can make it fit. In the second case
//! it overshoots, and its caller evicts after unlocking.

use super::{KeyGuard, Txn, locked_mut};
use crate::engine::budget::Usage;
use crate::engine::eviction::Evictable;
use crate::engine::store::{Lane, Slot};
use crate::types::text::MAX_LEN;
use crate::{Error, Result};

/// A table with a single key in it.
const SMALLEST_TABLE: i64 = 5 * size_of::<Slot>() as i64;
/// The most table that one key keeps alive when its neighbours are evicted, unless it is
/// [tightened](Txn::tighten_tables).
const LONE_KEY_TABLE: i64 = 19 * size_of::<Slot>() as i64;

impl Txn<'_, '_> {
    /// Admits every further write in advance, however far they overshoot together. Only one that
    /// would take a single key past the whole limit still fails.
    pub(crate) fn admit_the_rest(&mut self) {
        self.books.admitted = true;
    }

    /// Leaves no table of `shard` more than [`SMALLEST_TABLE`] for each of its keys. Admission counts
    /// on this for a write's own keys.
    pub(in crate::engine) fn tighten_tables(&mut self, shard: u8) {
        let shard = locked_mut(self.shards, shard).expect("the caller chose the scope");
        for database in shard.databases.iter_mut() {
            let before = database.table_bytes();
            for lane in Lane::BOTH {
                let table = database.table_mut(lane);
                if table.heap_bytes() as i64 > table.len() as i64 * SMALLEST_TABLE {
                    table.shrink();
                }
            }
            self.books.charge_tables(before, database.table_bytes());
        }
        self.books.charged = true;
    }
}

impl KeyGuard<'_, '_> {
    #[inline]
    pub(super) fn check_name(&self) -> Result<()> {
        Self::check_length(self.key.name)
    }

    #[inline]
    pub(super) fn check_length(bytes: &[u8]) -> Result<()> {
        if bytes.len() > MAX_LEN {
            Err(Error::TooLong)
        } else {
            Ok(())
        }
    }

    /// Refuses an entry of `size` bytes that would not fit even in an empty keyspace.
    pub(crate) fn check_size(&self, size: usize) -> Result<()> {
        self.check_bytes(size as i64)
    }

    /// Sums are not kept in a `usize`, which on a 32-bit target they could overflow.
    fn check_bytes(&self, bytes: i64) -> Result<()> {
        let (needed, limit) = (
            bytes + SMALLEST_TABLE,
            self.books.engine.ledger.limits().bytes,
        );
        if needed > limit && !self.books.replaying {
            return Err(Error::ExceedsLimit {
                needed: needed as u64,
                limit: limit as u64,
            });
        }
        Ok(())
    }

    /// Admits a write that leaves this key with an entry of `size` bytes in `lane`.
    #[inline(always)]
    pub(super) fn admit(&mut self, size: usize, lane: Lane) -> Result<()> {
        let engine = self.books.engine;
        if !engine.ledger.is_limited() || self.books.replaying {
            return Ok(());
        }
        let evictable = engine.evictions.evictable();
        let staying =
            Usage::of_key(size) + self.books.growth.max(Usage::default()) + engine.ledger.fixed();
        if evictable == Evictable::AllKeys
            && with_tables(staying, staying.keys * LONE_KEY_TABLE).fits_in(engine.ledger.limits())
        {
            return Ok(());
        }
        self.reserve(size, lane, evictable)
    }

    /// Admits a write that evicting might not make room for.
    #[inline(never)]
    fn reserve(&mut self, size: usize, lane: Lane, evictable: Evictable) -> Result<()> {
        let (ledger, none) = (&self.books.engine.ledger, Usage::default());
        let old = self
            .slot()
            .map_or(none, |slot| Usage::of_key(slot.entry().size()));
        let growth = Usage::of_key(size) - old;
        let changes_table = self.position.is_none_or(|at| at.lane != lane);
        if growth.fits_in(none) && !changes_table {
            return Ok(());
        }
        self.check_size(size)?;
        if self.books.admitted {
            return Ok(());
        }
        self.check_bytes((self.books.growth + growth).bytes.max(0))?;

        let table = self.database.table(lane);
        let table_growth = Usage::of_bytes(if changes_table {
            table.growth_bound(self.key.address.shard)
        } else {
            0
        });
        // The transaction's own keys are not evicted for it.
        let is_evictable = self
            .slot()
            .is_some_and(|slot| evictable.includes(slot.class()));
        let spared = if is_evictable { old } else { none };
        if evictable == Evictable::AllKeys {
            let (own, fixed) = (
                self.books.growth.max(none) + spared + growth,
                ledger.fixed(),
            );
            let tables = ledger.table_bytes() + self.books.table_growth + table_growth.bytes;
            let staying_tables = own.keys * SMALLEST_TABLE + fixed.keys * LONE_KEY_TABLE;
            let needed = with_tables(own + fixed, tables.min(staying_tables));
            let limits = ledger.limits();
            if needed.bytes <= limits.bytes && (growth.keys == 0 || needed.keys <= limits.keys) {
                return Ok(());
            }
        }

        // A write that adds no key is not refused for a surplus of keys, and likewise for bytes.
        let added = growth + table_growth;
        let missing = (self.books.unbooked() + added).max(none);
        let amount = Usage {
            bytes: if added.bytes > 0 { missing.bytes } else { 0 },
            keys: if added.keys > 0 { missing.keys } else { 0 },
        };
        let spared_volatile = (evictable == Evictable::Volatile)
            .then(|| spared + (-self.books.volatile_growth).max(none));
        // Earlier writes may have counted on evicting this key, which now loses its deadline.
        let loses_victim = evictable == Evictable::Volatile && is_evictable && changes_table;
        let at_stake = amount
            + if loses_victim {
                self.books.reserved
            } else {
                none
            };
        self.books.charged = true;
        if !ledger.reserve(&self.books.local.account, amount, at_stake, spared_volatile) {
            return Err(Error::OutOfMemory);
        }
        self.books.reserved += amount;
        Ok(())
    }
}

#[inline]
fn with_tables(entries: Usage, tables: i64) -> Usage {
    Usage {
        bytes: entries.bytes + tables,
        ..entries
    }
}
