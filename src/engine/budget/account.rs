//! What one thread has spent of the limits, and how much it may spend.

use super::usage::Usage;
use crate::sync::{Merge, Ordering, Tally, fence};

/// Something that can be limited.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Resource {
    Bytes,
    Keys,
}

impl Resource {
    pub(super) const BOTH: [Self; 2] = [Self::Bytes, Self::Keys];
}

/// One thread's share of the books. Its figures may be negative: only sums have a meaning.
#[derive(Default)]
pub(crate) struct Account {
    pub(super) spent: [Tally; 2],
    /// Written by any thread that is renewing a lease.
    pub(super) leased: [Tally; 2],
    /// The part of `spent` that the volatile policies cannot evict. It has a tally of its own, so
    /// that no reader sees an eviction in one figure and not yet in the other.
    pub(super) lasting: [Tally; 2],
    /// The bytes of `spent` that are tables.
    pub(super) tables: Tally,
}

impl Account {
    #[inline]
    pub(crate) fn spend(&self, amount: Usage) {
        self.book(amount, Usage::default(), 0);
    }

    /// Spends `total`, of which these parts are volatile keys and tables.
    #[inline]
    pub(crate) fn book(&self, total: Usage, volatile: Usage, tables: i64) {
        add(&self.spent, total);
        add(&self.lasting, total - volatile);
        self.tables.add(tables);
    }

    #[inline]
    pub(super) fn unused_lease(&self) -> Usage {
        (read(&self.leased) - read(&self.spent)).max(Usage::default())
    }

    #[inline]
    pub(super) fn balance(&self, resource: Resource) -> i64 {
        self.leased[resource as usize].get() - self.spent[resource as usize].get()
    }

    /// Whether any of `debt` is left. A change of the limit may have forgiven it.
    #[inline]
    pub(crate) fn still_owes(&self, debt: Usage) -> bool {
        (debt.keys > 0 && self.balance(Resource::Keys) < 0)
            || (debt.bytes > 0 && self.balance(Resource::Bytes) < 0)
    }

    /// Takes the unused lease from another thread, which may be spending it at this moment.
    pub(super) fn cut_lease(&self, resource: Resource, forgive_debt: bool) {
        let (leased, spent) = (
            &self.leased[resource as usize],
            &self.spent[resource as usize],
        );
        let (old, new) = (leased.get(), spent.get());
        if new < old {
            leased.set(new);
            // What it has spent before it could see that stays leased, so it has no debt unawares.
            fence(Ordering::SeqCst);
            leased.set(spent.get().clamp(new, old));
        } else if forgive_debt {
            leased.set(new);
        }
    }
}

impl Merge for Account {
    fn merge_into(&self, total: &Self) -> bool {
        self.spent.merge_into(&total.spent)
            && self.leased.merge_into(&total.leased)
            && self.lasting.merge_into(&total.lasting)
            && self.tables.merge_into(&total.tables)
    }
}

#[inline]
fn add([bytes, keys]: &[Tally; 2], amount: Usage) {
    bytes.add(amount.bytes);
    keys.add(amount.keys);
}

pub(super) fn read([bytes, keys]: &[Tally; 2]) -> Usage {
    Usage {
        bytes: bytes.get(),
        keys: keys.get(),
    }
}
