//! The limits on bytes and keys: one budget, leased to threads.
//!
//! Each thread has an [`Account`] of what its writes have added and removed, and of how much it
//! may add. A write within the lease touches no shared memory. A thread past its lease asks for
//! more, taking back the others' unused leases if it must, and owes what is still missing. In a
//! full cache each thread pays its own debt by evicting, again without a shared counter.
//!
//! The leases never add up to more than the limit, so usage exceeds it only by the debts.

use std::ptr;

use super::account::{Account, Resource, read};
use super::usage::Usage;
use crate::engine::local::Local;
use crate::sync::{AtomicBool, AtomicI64, Mutex, Ordering::Relaxed, PerThread};
use crate::sync::{Ordering, fence};

const UNLIMITED: i64 = i64::MAX;

struct Budget {
    limit: AtomicI64,
    /// Some of the limit may be unleased, or leased and unused.
    has_spare: AtomicBool,
    /// A debt could not be paid, so no lease counts until usage is back under the limit.
    overdrawn: AtomicBool,
}

impl Budget {
    fn unlimited() -> Self {
        Self {
            limit: UNLIMITED.into(),
            has_spare: true.into(),
            overdrawn: false.into(),
        }
    }
}

pub(crate) struct Ledger {
    pub(crate) threads: PerThread<Local>,
    budgets: [Budget; 2],
    limited: AtomicBool,
    /// No thread keeps small change, so what is evicted does not depend on which thread writes.
    is_exact: bool,
    /// What no policy may evict: pinned keys, and the memory that the policy came with.
    fixed: [AtomicI64; 2],
    /// A write has counted on evicting a volatile key. If that key is deleted first, its room is in
    /// the deleter's lease but spoken for, so a lease alone no longer admits a write.
    has_given_credit: AtomicBool,
    leasing: Mutex<()>,
    /// Makes threads that have refused each other the last of the room try again in turn.
    retrying: Mutex<()>,
}

impl Ledger {
    pub(crate) fn new(is_exact: bool) -> Self {
        Self {
            is_exact,
            threads: PerThread::new(),
            budgets: [Budget::unlimited(), Budget::unlimited()],
            limited: false.into(),
            fixed: Default::default(),
            has_given_credit: false.into(),
            leasing: Mutex::new(()),
            retrying: Mutex::new(()),
        }
    }

    #[inline]
    pub(crate) fn is_limited(&self) -> bool {
        self.limited.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.budgets
            .iter()
            .any(|budget| budget.overdrawn.load(Relaxed))
    }

    /// Both limits, with `i64::MAX` for none.
    #[inline]
    pub(crate) fn limits(&self) -> Usage {
        let [bytes, keys] = &self.budgets;
        Usage {
            bytes: bytes.limit.load(Relaxed),
            keys: keys.limit.load(Relaxed),
        }
    }

    pub(crate) fn limit(&self, resource: Resource) -> Option<usize> {
        let limit = self.budgets[resource as usize].limit.load(Relaxed);
        (limit != UNLIMITED).then_some(limit as usize)
    }

    /// Changes a limit, and makes any excess over it the debt of `me`. No write may be under way.
    pub(crate) fn set_limit(&self, me: &Account, resource: Resource, limit: Option<usize>) {
        let limit = limit
            .and_then(|limit| limit.try_into().ok())
            .unwrap_or(UNLIMITED);
        let budget = &self.budgets[resource as usize];
        budget.limit.store(limit, Relaxed);
        self.limited.store(
            Resource::BOTH.iter().any(|&it| self.limit(it).is_some()),
            Relaxed,
        );
        self.renew_lease(me, resource, true);
        budget.overdrawn.store(false, Relaxed);
    }

    /// Spends `amount` if that keeps within the limits, and returns whether it did. Only a
    /// resource that `at_stake` has some of can refuse it.
    ///
    /// With `spared_volatile`, all volatile keys but that much may be evicted to make room.
    pub(crate) fn reserve(
        &self,
        me: &Account,
        amount: Usage,
        at_stake: Usage,
        spared_volatile: Option<Usage>,
    ) -> bool {
        let limits = self.limits();
        let within = |usage: Usage, room: Usage| {
            (at_stake.bytes == 0 || limits.bytes == UNLIMITED || usage.bytes <= room.bytes)
                && (at_stake.keys == 0 || limits.keys == UNLIMITED || usage.keys <= room.keys)
        };
        let is_paid = |debt| within(debt, Usage::default());
        // This counts every thread's reservation, so that two cannot rely on the same victim.
        let fits_with = |more: Usage| {
            let staying = match spared_volatile {
                Some(spared) => self.total(|account| read(&account.lasting)) + spared,
                None => self.total(|account| read(&account.spent)),
            };
            within(staying, limits - more)
        };
        let attempt = || {
            // A hopeless write holds nothing, even briefly: that would refuse others.
            if !within(amount, me.unused_lease()) && !fits_with(amount) {
                return false;
            }
            me.spend(amount);
            let is_leased = is_paid(self.debt(me));
            let admitted = match spared_volatile {
                None => is_leased || is_paid(self.exact_debt(me)),
                Some(_) if is_leased && !self.has_given_credit.load(Relaxed) => true,
                Some(_) => {
                    self.note_credit();
                    fits_with(self.total(Account::unused_lease)) || {
                        self.exact_debt(me);
                        fits_with(Usage::default()) || within(self.estimate(), limits)
                    }
                }
            };
            if !admitted {
                me.spend(-amount);
            }
            admitted
        };
        attempt() || {
            let _turn = self.retrying.lock();
            attempt()
        }
    }

    /// Either a rival that has a lease sees this, or the caller sees what the rival has spent.
    fn note_credit(&self) {
        if !self.has_given_credit.load(Relaxed) {
            self.has_given_credit.store(true, Relaxed);
            fence(Ordering::SeqCst);
        }
    }

    pub(crate) fn note_fixed(&self, amount: Usage) {
        self.fixed[0].fetch_add(amount.bytes, Relaxed);
        self.fixed[1].fetch_add(amount.keys, Relaxed);
    }

    #[inline]
    pub(crate) fn fixed(&self) -> Usage {
        Usage {
            bytes: self.fixed[0].load(Relaxed),
            keys: self.fixed[1].load(Relaxed),
        }
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn volatile(&self) -> Usage {
        self.total(|account| read(&account.spent) - read(&account.lasting))
    }

    pub(crate) fn table_bytes(&self) -> i64 {
        self.accounts().map(|account| account.tables.get()).sum()
    }

    /// About what is in use, without a lock.
    pub(crate) fn estimate(&self) -> Usage {
        self.total(|account| read(&account.spent))
            .max(Usage::default())
    }

    /// Everything in use. Leases stand still meanwhile, so the sum keeps to the limit even though
    /// the accounts are not read at one instant.
    pub(crate) fn used(&self) -> Usage {
        let _leasing = self.leasing.lock();
        let used: Usage = self.accounts().map(|account| read(&account.spent)).sum();
        used.max(Usage::default())
    }

    /// What `me` has spent beyond all that it can lease.
    #[inline(always)]
    pub(crate) fn debt(&self, me: &Account) -> Usage {
        // Either this thread sees its lease taken back, or the taker sees what it has spent.
        fence(Ordering::SeqCst);
        Usage {
            bytes: self.debt_in(me, Resource::Bytes),
            keys: self.debt_in(me, Resource::Keys),
        }
    }

    /// Like [`debt`](Self::debt), but takes back even the small change that threads keep.
    pub(crate) fn exact_debt(&self, me: &Account) -> Usage {
        let [bytes, keys] = Resource::BOTH.map(|resource| {
            let overdrawn = self.budgets[resource as usize].overdrawn.load(Relaxed);
            self.renew_lease(me, resource, overdrawn)
        });
        Usage { bytes, keys }
    }

    /// Notes that nothing could be evicted for `debt`.
    pub(crate) fn declare_overdrawn(&self, debt: Usage) {
        for (budget, owed) in self.budgets.iter().zip([debt.bytes, debt.keys]) {
            if owed > 0 {
                budget.overdrawn.store(true, Relaxed);
            }
        }
    }

    #[inline(always)]
    fn debt_in(&self, me: &Account, resource: Resource) -> i64 {
        let budget = &self.budgets[resource as usize];
        let limit = budget.limit.load(Relaxed);
        if limit == UNLIMITED {
            return 0;
        }
        // In this order, a lease that is being cut is not taken for the last word.
        let has_spare = budget.has_spare.load(Ordering::Acquire);
        let (balance, overdrawn) = (me.balance(resource), budget.overdrawn.load(Relaxed));
        if overdrawn || (has_spare && balance < 0) {
            return self.renew_lease(me, resource, overdrawn);
        }
        if !has_spare && balance > self.small_change(resource, limit) {
            budget.has_spare.store(true, Relaxed);
        }
        (-balance).max(0)
    }

    /// Leases `me` what it has spent and a share of what is left, or as much as there is, and
    /// returns its debt. With `adopt_debts`, that includes the debts of the others.
    #[cold]
    fn renew_lease(&self, me: &Account, resource: Resource, adopt_debts: bool) -> i64 {
        let _leasing = self.leasing.lock();
        let at = resource as usize;
        let budget = &self.budgets[at];
        let limit = budget.limit.load(Relaxed);
        if limit == UNLIMITED {
            return 0;
        }
        let spent = me.spent[at].get();
        let others = || self.accounts().filter(|&account| !ptr::eq(account, me));
        let left = || {
            fence(Ordering::SeqCst);
            let claims = others().map(|other| other.leased[at].get().max(other.spent[at].get()));
            limit.saturating_sub(spent + claims.sum::<i64>())
        };

        // Until this is over, a thread that finds its lease short comes here instead of evicting.
        budget.has_spare.store(true, Relaxed);
        let is_short = adopt_debts || left() < 0;
        if is_short {
            others().for_each(|other| other.cut_lease(resource, adopt_debts));
        }

        let left = left();
        // Others' debts do not count here, or two who race for the last room would both evict.
        let leased_to_others: i64 = others().map(|other| other.leased[at].get()).sum();
        let unleased = limit.saturating_sub(spent + leased_to_others);
        let balance = if left >= 0 {
            budget.overdrawn.store(false, Relaxed);
            (left / 8).max(self.small_change(resource, limit)).min(left)
        } else {
            unleased.min(0)
        };
        me.leased[at].set(spent + balance);
        if is_short && balance == unleased {
            budget.has_spare.store(false, Ordering::Release);
            // Either a thread that has freed some meanwhile sees that, or this one sees the room.
            fence(Ordering::SeqCst);
            if others().any(|other| other.balance(resource) > self.small_change(resource, limit)) {
                budget.has_spare.store(true, Relaxed);
            }
        }
        (-balance).max(0)
    }

    /// The unused lease that a thread in a full keyspace keeps to itself. Values of mixed sizes leave
    /// some after every eviction, and handing it around would make each write take a shared lock.
    #[inline]
    fn small_change(&self, resource: Resource, limit: i64) -> i64 {
        match resource {
            Resource::Bytes if !self.is_exact => (limit / 1024).min(256 << 10),
            _ => 0,
        }
    }

    fn total(&self, figure: impl Fn(&Account) -> Usage) -> Usage {
        self.accounts().map(figure).sum()
    }

    fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.threads.iter().map(|local| &local.account)
    }
}
