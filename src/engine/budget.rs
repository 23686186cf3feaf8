//! The limits on bytes and keys: one budget, shared out among threads.
//!
//! Each thread has a [`Quota`]: what its writes have added and removed, and how much it has been
//! granted. A write within the quota touches no shared memory. A thread past its quota asks for
//! more, and takes back what the others have not used if it must. What is still missing is its
//! *overshoot*. In a full cache each thread evicts for its own, again without a shared counter.
//!
//! The grants never add up to more than the limit, so usage exceeds it only by the overshoots.

use std::ptr;

use super::store::Usage;
use crate::sync::Ordering::{self, Relaxed};
use crate::sync::{AtomicBool, AtomicI64, Merge, Mutex, PerProcess, PerThread, Tally, fence};

const UNLIMITED: i64 = i64::MAX;

/// Something that can be limited.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Resource {
    Bytes,
    Keys,
}

impl Resource {
    pub(super) const BOTH: [Self; 2] = [Self::Bytes, Self::Keys];
}

/// One thread's share, for each [`Resource`]. Its figures may be negative: only sums have a meaning.
#[derive(Default)]
pub(super) struct Quota {
    used: [Tally; 2],
    /// Written by any thread that is renewing its quota.
    granted: [Tally; 2],
    /// The part of `used` that the volatile policies cannot evict. It has a tally of its own, so
    /// that no reader sees an eviction in one figure and not yet in the other.
    non_volatile: [Tally; 2],
    /// The bytes of `used` that are tables.
    tables: Tally,
}

impl Quota {
    #[inline]
    pub(super) fn charge(&self, amount: Usage) {
        self.charge_in_parts(amount, Usage::default(), 0);
    }

    /// Charges `total`, of which these parts are volatile keys and tables.
    #[inline]
    pub(super) fn charge_in_parts(&self, total: Usage, volatile: Usage, tables: i64) {
        add(&self.used, total);
        add(&self.non_volatile, total - volatile);
        self.tables.add(tables);
    }

    /// Whether any of `overshoot` is left. A change of the limit may have moved it elsewhere.
    #[inline]
    pub(super) fn is_still_over(&self, overshoot: Usage) -> bool {
        (overshoot.keys > 0 && self.balance(Resource::Keys) < 0)
            || (overshoot.bytes > 0 && self.balance(Resource::Bytes) < 0)
    }

    #[inline]
    fn unused(&self) -> Usage {
        (read(&self.granted) - read(&self.used)).max(Usage::default())
    }

    #[inline]
    fn balance(&self, resource: Resource) -> i64 {
        self.granted[resource as usize].get() - self.used[resource as usize].get()
    }

    /// Takes the unused part from another thread, which may be using it at this moment.
    fn revoke_unused(&self, resource: Resource, clear_overshoot: bool) {
        let at = resource as usize;
        let (granted, used) = (&self.granted[at], &self.used[at]);
        let (old, new) = (granted.get(), used.get());
        if new < old {
            granted.set(new);
            // What it has used before it could see that stays granted, so it never overshoots unawares.
            fence(Ordering::SeqCst);
            granted.set(used.get().clamp(new, old));
        } else if clear_overshoot {
            granted.set(new);
        }
    }
}

impl Merge for Quota {
    fn merge_into(&self, total: &Self) -> bool {
        self.used.merge_into(&total.used)
            && self.granted.merge_into(&total.granted)
            && self.non_volatile.merge_into(&total.non_volatile)
            && self.tables.merge_into(&total.tables)
    }
}

#[inline]
fn add([bytes, keys]: &[Tally; 2], amount: Usage) {
    bytes.add(amount.bytes);
    keys.add(amount.keys);
}

fn read([bytes, keys]: &[Tally; 2]) -> Usage {
    Usage {
        bytes: bytes.get(),
        keys: keys.get(),
    }
}

struct Limit {
    max: AtomicI64,
    /// Some of it may not be granted, or be granted and unused.
    has_spare: AtomicBool,
    /// Nothing could be evicted for an overshoot, so no quota counts until usage is back under it.
    is_exceeded: AtomicBool,
}

/// `T` is a thread's state, which has its quota.
pub(super) struct Budget<T> {
    pub(super) threads: PerThread<T>,
    limits: [Limit; 2],
    is_limited: AtomicBool,
    /// No thread keeps any slack, so what is evicted does not depend on which thread writes.
    is_exact: bool,
    /// Tables and the policy's memory count too. A cache's own limit is on weights alone.
    pub(super) counts_overhead: bool,
    /// Pinned keys, and the memory that the policy came with.
    unevictable: [AtomicI64; 2],
    /// A write has counted on evicting a volatile key. If that key is deleted first, its room is in
    /// the deleter's quota but spoken for, so a quota alone no longer admits a write.
    counts_on_eviction: AtomicBool,
    granting: PerProcess<Mutex<()>>,
    /// Makes threads that have refused each other the last of the room try again in turn.
    retrying: Mutex<()>,
}

impl<T: Merge + AsRef<Quota>> Budget<T> {
    pub(super) fn new(is_exact: bool, counts_overhead: bool) -> Self {
        Self {
            threads: PerThread::new(),
            limits: Resource::BOTH.map(|_| Limit {
                max: UNLIMITED.into(),
                has_spare: true.into(),
                is_exceeded: false.into(),
            }),
            is_limited: false.into(),
            is_exact,
            counts_overhead,
            unevictable: Default::default(),
            counts_on_eviction: false.into(),
            granting: PerProcess::default(),
            retrying: Mutex::new(()),
        }
    }

    #[inline]
    pub(super) fn is_limited(&self) -> bool {
        self.is_limited.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_exceeded(&self) -> bool {
        self.limits
            .iter()
            .any(|limit| limit.is_exceeded.load(Relaxed))
    }

    /// Both limits, with `i64::MAX` for none.
    #[inline]
    pub(super) fn limits(&self) -> Usage {
        let [bytes, keys] = &self.limits;
        Usage {
            bytes: bytes.max.load(Relaxed),
            keys: keys.max.load(Relaxed),
        }
    }

    #[inline]
    pub(super) fn limit(&self, resource: Resource) -> Option<usize> {
        let limit = self.limits[resource as usize].max.load(Relaxed);
        (limit != UNLIMITED).then_some(limit as usize)
    }

    /// Changes a limit, and makes any excess over it the caller's overshoot. No write may be under way.
    pub(super) fn set_limit(&self, mine: &Quota, resource: Resource, limit: Option<usize>) {
        let max = limit.and_then(|it| it.try_into().ok()).unwrap_or(UNLIMITED);
        let limit = &self.limits[resource as usize];
        limit.max.store(max, Relaxed);
        self.is_limited.store(
            Resource::BOTH.iter().any(|&it| self.limit(it).is_some()),
            Relaxed,
        );
        self.renew_quota(mine, resource, 0, true);
        limit.is_exceeded.store(false, Relaxed);
    }

    /// Charges `amount` if that keeps within the limits, and returns whether it did. Only a
    /// resource that `at_stake` has some of can refuse it.
    ///
    /// With `spared_volatile`, all volatile keys but that much may be evicted to make room.
    pub(super) fn reserve(
        &self,
        mine: &Quota,
        amount: Usage,
        at_stake: Usage,
        spared_volatile: Option<Usage>,
    ) -> bool {
        let limits = self.limits();
        let within = |usage: Usage, room: Usage| {
            (at_stake.bytes == 0 || limits.bytes == UNLIMITED || usage.bytes <= room.bytes)
                && (at_stake.keys == 0 || limits.keys == UNLIMITED || usage.keys <= room.keys)
        };
        let is_none = |overshoot| within(overshoot, Usage::default());
        // This counts every thread's reservation, so that two cannot rely on the same victim.
        let fits_with = |more: Usage| {
            let staying = match spared_volatile {
                Some(spared) => self.total(|quota| read(&quota.non_volatile)) + spared,
                None => self.total(|quota| read(&quota.used)),
            };
            within(staying, limits - more)
        };
        let attempt = || {
            // A hopeless write holds nothing, even briefly: that would refuse others.
            if !within(amount, mine.unused()) && !fits_with(amount) {
                return false;
            }
            mine.charge(amount);
            let is_granted = is_none(self.overshoot(mine));
            let admitted = match spared_volatile {
                None => is_granted || is_none(self.exact_overshoot(mine)),
                Some(_) if is_granted && !self.counts_on_eviction.load(Relaxed) => true,
                Some(_) => {
                    self.count_on_eviction();
                    fits_with(self.total(Quota::unused)) || {
                        self.exact_overshoot(mine);
                        fits_with(Usage::default()) || within(self.estimate(), limits)
                    }
                }
            };
            if !admitted {
                mine.charge(-amount);
            }
            admitted
        };
        attempt() || {
            let _turn = self.retrying.lock();
            attempt()
        }
    }

    /// Either a rival that is within its quota sees this, or the caller sees what the rival has used.
    fn count_on_eviction(&self) {
        if !self.counts_on_eviction.load(Relaxed) {
            self.counts_on_eviction.store(true, Relaxed);
            fence(Ordering::SeqCst);
        }
    }

    pub(super) fn add_unevictable(&self, amount: Usage) {
        self.unevictable[0].fetch_add(amount.bytes, Relaxed);
        self.unevictable[1].fetch_add(amount.keys, Relaxed);
    }

    #[inline]
    pub(super) fn unevictable(&self) -> Usage {
        Usage {
            bytes: self.unevictable[0].load(Relaxed),
            keys: self.unevictable[1].load(Relaxed),
        }
    }

    pub(super) fn volatile(&self) -> Usage {
        self.total(|quota| read(&quota.used) - read(&quota.non_volatile))
    }

    pub(super) fn table_bytes(&self) -> i64 {
        self.quotas().map(|quota| quota.tables.get()).sum()
    }

    /// About what is in use, without a lock.
    pub(super) fn estimate(&self) -> Usage {
        self.total(|quota| read(&quota.used)).max(Usage::default())
    }

    /// Everything in use. Grants stand still meanwhile, so the sum keeps to the limit even though
    /// the quotas are not read at one instant.
    pub(super) fn used(&self) -> Usage {
        let _granting = self.granting.lock();
        let used: Usage = self.quotas().map(|quota| read(&quota.used)).sum();
        used.max(Usage::default())
    }

    /// What the thread has used beyond all that it can be granted.
    #[inline(always)]
    pub(super) fn overshoot(&self, mine: &Quota) -> Usage {
        // Either this thread sees its quota revoked, or the revoker sees what it has used.
        fence(Ordering::SeqCst);
        self.overshoot_with(mine, Usage::default())
    }

    /// Whether the thread's quota has room for `pending`.
    #[inline(always)]
    pub(super) fn covers(&self, mine: &Quota, pending: Usage) -> bool {
        let covers =
            |resource, pending| mine.balance(resource) >= pending || self.limit(resource).is_none();
        covers(Resource::Keys, pending.keys) && covers(Resource::Bytes, pending.bytes)
    }

    /// What the [`overshoot`](Self::overshoot) will be once `pending` is charged. Without a fence
    /// before this, it may miss that the quota has just been revoked.
    #[inline(always)]
    pub(super) fn overshoot_with(&self, mine: &Quota, pending: Usage) -> Usage {
        Usage {
            bytes: self.overshoot_in(mine, Resource::Bytes, pending.bytes),
            keys: self.overshoot_in(mine, Resource::Keys, pending.keys),
        }
    }

    /// Like [`overshoot`](Self::overshoot), but takes back even the slack that threads keep.
    pub(super) fn exact_overshoot(&self, mine: &Quota) -> Usage {
        let [bytes, keys] = Resource::BOTH.map(|resource| {
            let is_exceeded = self.limits[resource as usize].is_exceeded.load(Relaxed);
            self.renew_quota(mine, resource, 0, is_exceeded)
        });
        Usage { bytes, keys }
    }

    /// Notes that nothing could be evicted for `overshoot`.
    pub(super) fn mark_exceeded(&self, overshoot: Usage) {
        for (limit, excess) in self.limits.iter().zip([overshoot.bytes, overshoot.keys]) {
            if excess > 0 {
                limit.is_exceeded.store(true, Relaxed);
            }
        }
    }

    #[inline(always)]
    fn overshoot_in(&self, mine: &Quota, resource: Resource, pending: i64) -> i64 {
        let limit = &self.limits[resource as usize];
        let max = limit.max.load(Relaxed);
        if max == UNLIMITED {
            return 0;
        }
        // In this order, a quota that is being revoked is not taken for the last word.
        let has_spare = limit.has_spare.load(Ordering::Acquire);
        let balance = mine.balance(resource) - pending;
        if limit.is_exceeded.load(Relaxed) {
            self.renew_quota(mine, resource, pending, true)
        } else if balance < 0 {
            match has_spare {
                true => self.renew_quota(mine, resource, pending, false),
                false => -balance,
            }
        } else {
            if !has_spare && balance > self.slack(resource, max) {
                limit.has_spare.store(true, Relaxed);
            }
            0
        }
    }

    /// Grants the thread what it has used, what is `pending`, and a share of what is left, or as
    /// much as there is, and returns its overshoot. With `adopt_overshoots`, that includes the
    /// overshoots of the others.
    #[cold]
    fn renew_quota(
        &self,
        mine: &Quota,
        resource: Resource,
        pending: i64,
        adopt_overshoots: bool,
    ) -> i64 {
        let _granting = self.granting.lock();
        let at = resource as usize;
        let limit = &self.limits[at];
        let max = limit.max.load(Relaxed);
        if max == UNLIMITED {
            return 0;
        }
        let used = mine.used[at].get() + pending;
        let others = || self.quotas().filter(|&quota| !ptr::eq(quota, mine));
        let left = || {
            fence(Ordering::SeqCst);
            let claims = others().map(|other| other.granted[at].get().max(other.used[at].get()));
            max.saturating_sub(used + claims.sum::<i64>())
        };

        // Until this is over, a thread that finds its quota short comes here instead of evicting.
        limit.has_spare.store(true, Relaxed);
        let is_short = adopt_overshoots || left() < 0;
        if is_short {
            others().for_each(|other| other.revoke_unused(resource, adopt_overshoots));
        }

        let left = left();
        // Others' overshoots do not count here, or two who race for the last room would both evict.
        let granted_to_others: i64 = others().map(|other| other.granted[at].get()).sum();
        let ungranted = max.saturating_sub(used + granted_to_others);
        let balance = if left >= 0 {
            limit.is_exceeded.store(false, Relaxed);
            (left / 8).max(self.slack(resource, max)).min(left)
        } else {
            ungranted.min(0)
        };
        mine.granted[at].set(used + balance);
        if is_short && balance == ungranted {
            limit.has_spare.store(false, Ordering::Release);
            // Either a thread that has freed some meanwhile sees that, or this one sees the room.
            fence(Ordering::SeqCst);
            if others().any(|other| other.balance(resource) > self.slack(resource, max)) {
                limit.has_spare.store(true, Relaxed);
            }
        }
        (-balance).max(0)
    }

    /// The unused quota that a thread in a full keyspace keeps to itself. Values of mixed sizes leave
    /// some after every eviction, and handing it around would make each write take a shared lock.
    #[inline]
    fn slack(&self, resource: Resource, max: i64) -> i64 {
        match resource {
            Resource::Bytes if !self.is_exact => (max / 1024).min(256 << 10),
            _ => 0,
        }
    }

    fn total(&self, figure: impl Fn(&Quota) -> Usage) -> Usage {
        self.quotas().map(figure).sum()
    }

    fn quotas(&self) -> impl Iterator<Item = &Quota> {
        self.threads.iter().map(T::as_ref)
    }
}
