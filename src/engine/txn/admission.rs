//! Deciding whether a write may add memory, before it allocates or changes anything.
//!
//! A write is admitted if it fits, or if evicting other keys can make it fit. In the second case
//! it overshoots, and its caller evicts after unlocking.

use super::KeyGuard;
use crate::engine::eviction::Evictable;
use crate::engine::ledger::Account;
use crate::engine::shard::Lane;
use crate::engine::slot::Slot;
use crate::engine::usage::Usage;
use crate::types::text::MAX_LEN;
use crate::{Error, Result};

/// A table with a single key in it.
const SMALLEST_TABLE: usize = 5 * size_of::<Slot>();

/// Room held for a write until it has been charged, so that two cannot take the same last byte.
#[must_use]
pub(super) struct Reservation<'e>(Option<(&'e Account, Usage)>);

impl Drop for Reservation<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((account, amount)) = self.0 {
            account.spend(-amount);
        }
    }
}

impl<'e> KeyGuard<'_, 'e> {
    #[inline]
    pub(super) fn check_name(&self) -> Result<()> {
        if self.key.name.len() > MAX_LEN {
            Err(Error::TooLong)
        } else {
            Ok(())
        }
    }

    /// Admits a write that leaves this key with an entry of `size` bytes in `lane`.
    #[inline(always)]
    pub(super) fn admit(&mut self, size: usize, lane: Lane) -> Result<Reservation<'e>> {
        if !self.books.engine.ledger.is_limited() || self.books.replaying {
            return Ok(Reservation(None));
        }
        let (ledger, evictable) = (
            &self.books.engine.ledger,
            self.books.engine.evictions.evictable(),
        );
        let whole = Usage::of_key(size + SMALLEST_TABLE);
        let at_most = whole + self.books.growth.max(Usage::default());
        if evictable == Evictable::AllKeys && (at_most + ledger.fixed()).fits_in(ledger.limits()) {
            return Ok(Reservation(None));
        }
        self.reserve(size, lane, evictable)
    }

    /// Admits a write that evicting might not make room for.
    #[inline(never)]
    fn reserve(
        &mut self,
        size: usize,
        lane: Lane,
        evictable: Evictable,
    ) -> Result<Reservation<'e>> {
        let (ledger, account) = (&self.books.engine.ledger, &self.books.local.account);
        let old = self
            .slot()
            .map(|slot| (Usage::of_key(slot.entry().size()), slot.class()));
        let growth = Usage::of_key(size) - old.map_or_else(Usage::default, |(usage, _)| usage);
        let changes_table = self.position.is_none_or(|at| at.lane != lane);
        if growth.fits_in(Usage::default()) && !changes_table {
            return Ok(Reservation(None));
        }

        let limits = ledger.limits();
        let whole = Usage::of_key(size + SMALLEST_TABLE);
        let so_far = self.books.growth + growth;
        let needed = whole.bytes.max(so_far.bytes);
        if needed > limits.bytes {
            return Err(Error::ExceedsLimit {
                needed: needed as u64,
                limit: limits.bytes as u64,
            });
        }

        let table_growth = if changes_table {
            self.database.table(lane).growth_bound()
        } else {
            0
        };
        let amount = (growth + Usage::of_bytes(table_growth)).max(Usage::default());
        account.spend(amount);
        let reservation = Reservation(Some((account, amount)));
        self.books.charged = true;

        // What evicting could free, apart from this transaction's own keys.
        let freeable = || {
            let own = old
                .filter(|&(_, class)| evictable.includes(class))
                .map(|(usage, _)| usage);
            let own = own.unwrap_or_default().max(self.books.growth);
            let all = match evictable {
                Evictable::AllKeys => ledger.used() - amount - ledger.fixed(),
                Evictable::Volatile => ledger.volatile(),
                Evictable::None => Usage::default(),
            };
            (all - own).max(Usage::default())
        };
        // A write that adds no key is not refused for a surplus of keys, and likewise for bytes.
        let payable = |debt: Usage| {
            let debt = Usage {
                bytes: if amount.bytes > 0 { debt.bytes } else { 0 },
                keys: if amount.keys > 0 { debt.keys } else { 0 },
            };
            debt == Usage::default() || debt.fits_in(freeable())
        };
        if payable(ledger.debt(account)) || payable(ledger.exact_debt(account)) {
            Ok(reservation)
        } else {
            Err(Error::OutOfMemory)
        }
    }
}
