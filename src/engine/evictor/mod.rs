//! The policy in force: what it is told, what its memory costs, and which victim it names.

mod sampler;

use std::mem;

use crossbeam_utils::CachePadded;

use super::budget::Budget;
use super::eviction::{AdaptiveShard, Inserts, KEY_OVERHEAD, Turnover, UseClock, Victim};
use super::eviction::{Evictable, Eviction, EvictionPolicy, Policy};
use super::shard::{Shard, Shards};
use super::store::{Address, Key, SlotIndex, Tag, Usage, scramble};
use super::thread::{PolicyCounters, ThreadState};
use super::time::{TimeSource, to_time};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{
    Arc, AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Mutex, MutexGuard, OnceLock,
};
use sampler::{Sampler, Sampling};

const BUILT_IN: usize = Eviction::ALL.len();
/// No word has a bit under an empty mask.
const NONE_FRESH: u64 = 1;
/// Threads that can look for victims at the same moment.
const SAMPLERS: usize = 16;
const REPORTS_PER_TURNOVER: i64 = 128;
/// So that a thread soon notices when a large keyspace has become a small one.
const MAX_INSERTS_PER_REPORT: i64 = 1024;
/// A keyspace that is far from its limit may never get there, and its clock still has to move.
const MAX_CAPACITY_PER_KEY: i64 = 16;
/// The adaptive policy's ranks are cheap, and it learns from them, so it samples this many more.
const EXTRA_ADAPTIVE_SAMPLES: usize = 3;

pub(crate) enum PolicyChoice {
    Named(Eviction),
    Custom(Arc<dyn EvictionPolicy>),
}

pub(super) struct Evictor {
    /// The policy in force, and its name if it is built in. Each shard points to it too.
    current: Mutex<(Policy, Option<Eviction>)>,
    /// Each built-in policy that has been in force. They stay, since reads call them with no lock.
    built_in: [OnceLock<Policy>; BUILT_IN],
    /// The index of the one in force, or [`BUILT_IN`] under a user's own.
    built_in_index: AtomicUsize,
    /// The bits, and above them the mask, of the words that a hit leaves as they are.
    fresh_words: CachePadded<AtomicU64>,
    evictable: AtomicU8,
    pub(super) samples: AtomicUsize,
    is_adaptive: AtomicBool,
    /// What the adaptive policy last said of that.
    evicts_nearby: AtomicBool,
    /// The policy's memory as it has been charged.
    policy_bytes: AtomicUsize,
    /// The part of it that the policy came with, and that no write can count on.
    pub(super) initial_bytes: AtomicUsize,
    charging: Mutex<()>,
    pub(super) use_clock: Arc<UseClock>,
    /// The user gave a seed, so eviction must depend neither on threads nor on the program's speed.
    pub(super) is_seeded: bool,
    seeded_counters: CachePadded<PolicyCounters>,
    samplers: Box<[CachePadded<Mutex<Sampler>>]>,
}

impl Evictor {
    pub(super) fn new(seed: u64, is_seeded: bool) -> Self {
        let (use_clock, named) = (Arc::default(), Eviction::default());
        let sampler = |number| Sampler::new(number, scramble(seed ^ number as u64));
        let built_in: [OnceLock<_>; BUILT_IN] = Default::default();
        let policy = built_in[named as usize].get_or_init(|| named.policy(&use_clock, 0));
        Self {
            current: Mutex::new((policy.clone(), Some(named))),
            built_in,
            built_in_index: (named as usize).into(),
            fresh_words: AtomicU64::new(NONE_FRESH).into(),
            evictable: (named.evictable() as u8).into(),
            samples: 5.into(),
            is_adaptive: false.into(),
            evicts_nearby: false.into(),
            policy_bytes: 0.into(),
            initial_bytes: 0.into(),
            charging: Mutex::new(()),
            use_clock,
            is_seeded,
            seeded_counters: CachePadded::default(),
            samplers: (0..SAMPLERS)
                .map(|it| Mutex::new(sampler(it)).into())
                .collect(),
        }
    }

    pub(super) fn policy(&self) -> Policy {
        self.current.lock().0.clone()
    }

    /// Whether a key with this word has been used so lately that the policy need not hear of it.
    #[inline(always)]
    pub(super) fn is_fresh(&self, word: u32) -> bool {
        let fresh = self.fresh_words.load(Relaxed);
        word & (fresh >> 32) as u32 == fresh as u32
    }

    /// Tells the policy of a use. A caller that holds the key's lock gives its shard's `policy`.
    #[inline(never)]
    pub(super) fn on_hit(&self, word: &AtomicU32, policy: Option<&Policy>, thread: &ThreadState) {
        let built_in = || self.built_in.get(self.built_in_index.load(Acquire))?.get();
        if let Some(policy) = policy.or_else(built_in)
            && !thread.no_touch.load(Relaxed)
        {
            let old = word.load(Relaxed);
            let new = policy.on_hit(old, || self.counters(thread).random());
            // Only a change is stored, so that readers of a hot key share its cache line.
            if new != old {
                word.store(new, Relaxed);
            }
        }
    }

    pub(super) fn built_in(&self, named: Eviction, shards: usize) -> Policy {
        let create = || named.policy(&self.use_clock, shards);
        self.built_in[named as usize].get_or_init(create).clone()
    }

    #[inline]
    pub(super) fn evictable(&self) -> Evictable {
        Evictable::ALL[usize::from(self.evictable.load(Relaxed))]
    }

    /// The policy in force, unless it is the user's own.
    pub(super) fn named(&self) -> Option<Eviction> {
        self.current.lock().1
    }

    /// Puts a policy in force, and returns the old one. Every shard is locked, and points to it.
    pub(super) fn replace(
        &self,
        policy: Policy,
        named: Option<Eviction>,
        evictable: Evictable,
    ) -> impl Sized {
        self.evictable.store(evictable as u8, Relaxed);
        (self.is_adaptive).store(named == Some(Eviction::Adaptive), Relaxed);
        (self.built_in_index).store(named.map_or(BUILT_IN, |it| it as usize), Release);
        self.fresh_words.store(NONE_FRESH, Relaxed);
        // A pool that is in use keeps a few stale ranks, which are checked before they count.
        let idle = self.samplers.iter().filter_map(|it| it.try_lock());
        idle.for_each(|mut sampler| sampler.forget());
        mem::replace(&mut *self.current.lock(), (policy, named))
    }

    /// Whether a victim is worth looking for in the shard of a write.
    #[inline(always)]
    pub(super) fn evicts_nearby(&self) -> bool {
        self.evicts_nearby.load(Relaxed) && self.is_adaptive.load(Relaxed)
    }

    /// The database and place of a good victim in the shard that `own` was written to, if the
    /// policy can tell one.
    #[inline(always)]
    pub(super) fn nearby_victim(
        &self,
        shard: &mut Shard,
        thread: &ThreadState,
        own: &Key,
        overshoot: Usage,
    ) -> Option<(u8, SlotIndex)> {
        let adaptive = shard.adaptive.as_mut()?;
        let samples = self.samples.load(Relaxed) + EXTRA_ADAPTIVE_SAMPLES;
        let thresholds = &self.counters(thread).thresholds;
        adaptive.victim(&shard.databases, own, overshoot, samples, thresholds)
    }

    /// The best victim for `overshoot` that is not at one of the sorted addresses in `spared`.
    /// `written` is the key of a write that has only one.
    #[inline(always)]
    pub(super) fn next_victim(
        &self,
        shards: &Shards,
        thread: &ThreadState,
        overshoot: Usage,
        spared: &[Address],
        written: Option<&Key>,
    ) -> Option<Victim> {
        let newest = written.filter(|_| self.is_adaptive.load(Relaxed));
        let sampling = Sampling {
            newest: newest.map(|key| (key.address, key.db)),
            ..self.sampling(overshoot, spared)
        };
        self.sampler(thread).next(shards, &sampling)
    }

    /// Samples for all the keys that `overshoot` is worth before any goes, since one large victim
    /// may be enough.
    #[cold]
    pub(super) fn presample(
        &self,
        shards: &Shards,
        thread: &ThreadState,
        used: Usage,
        overshoot: Usage,
        spared: &[Address],
    ) {
        let sampling = self.sampling(overshoot, spared);
        let victims = overshoot.bytes / (used.bytes / used.keys.max(1)).max(1);
        let samples = (victims * sampling.samples as i64).min(used.keys) as usize;
        self.sampler(thread).presample(shards, &sampling, samples);
    }

    #[inline]
    fn sampling<'a>(&self, overshoot: Usage, spared: &'a [Address]) -> Sampling<'a> {
        Sampling {
            evictable: self.evictable(),
            samples: self.samples.load(Relaxed)
                + EXTRA_ADAPTIVE_SAMPLES * usize::from(self.is_adaptive.load(Relaxed)),
            size_matters: overshoot.bytes > 0,
            spared,
            newest: None,
        }
    }

    /// Threads all start on the first sampler, so that calls made one after another are
    /// repeatable, and move on when they meet.
    #[inline(always)]
    fn sampler(&self, thread: &ThreadState) -> MutexGuard<'_, Sampler> {
        let last = thread.sampler.load(Relaxed);
        self.samplers[last].try_lock().unwrap_or_else(|| {
            let next = (last + 1) % SAMPLERS;
            thread.sampler.store(next, Relaxed);
            self.samplers[next].lock()
        })
    }

    #[inline(always)]
    pub(super) fn counters<'a>(&'a self, thread: &'a ThreadState) -> &'a PolicyCounters {
        match self.is_seeded {
            true => &self.seeded_counters,
            false => &thread.policy_counters,
        }
    }

    #[inline(always)]
    pub(super) fn note_miss(&self, thread: &ThreadState, tag: Tag) {
        self.counters(thread).last_miss.set(tag.bits().into());
    }

    /// Whether a new key is the one that the thread last missed.
    #[inline(always)]
    pub(super) fn is_fill(&self, thread: &ThreadState, tag: Tag) -> bool {
        self.counters(thread).last_miss.get() == i64::from(tag.bits())
    }

    /// Counts a new key toward the policy's clock. Returns whether it is time to report.
    #[inline(always)]
    pub(super) fn count_insert(&self, thread: &ThreadState, size: usize) -> bool {
        let counters = self.counters(thread);
        (counters.unreported_inserts.add(1) >= counters.inserts_per_report.get())
            | (counters.unreported_bytes.add(size as i64) >= counters.bytes_per_report.get())
    }

    /// Moves the policy's clock. Returns whether the policy needs real time too.
    #[inline(never)]
    pub(super) fn report_inserts(
        &self,
        budget: &Budget<ThreadState>,
        thread: &ThreadState,
        policy: &dyn EvictionPolicy,
        adaptive: &Option<AdaptiveShard>,
    ) -> bool {
        let counters = self.counters(thread);
        let new = Usage {
            bytes: counters.unreported_bytes.get(),
            keys: counters.unreported_inserts.get(),
        };
        counters.unreported_bytes.set(0);
        counters.unreported_inserts.set(0);
        // The latest key is not in the estimate yet.
        let used = budget.estimate() + Usage::of_key((new.bytes / new.keys.max(1)) as usize);
        let room = room(budget, used);
        let interval = (used.keys / REPORTS_PER_TURNOVER).min(MAX_INSERTS_PER_REPORT);
        counters.inserts_per_report.set(interval);
        (counters.bytes_per_report).set(room.bytes / REPORTS_PER_TURNOVER);

        if let Some(AdaptiveShard { policy, .. }) = adaptive {
            let share = |part, whole: i64| part as f32 / whole.max(1) as f32;
            let limits = budget.limits();
            let overhead = KEY_OVERHEAD * usize::from(budget.counts_overhead);
            let new = new + Usage::of_bytes(new.keys as usize * overhead);
            // A shift in sizes must not speed the clock up through a limit that is not set.
            let by_limits = share(new.keys, limits.keys).max(share(new.bytes, limits.bytes));
            let by_room = share(new.keys, room.keys).min(share(new.bytes, room.bytes));
            let inserts = Inserts {
                count: new.keys as u64,
                turnovers: by_limits.max(by_room),
                used,
                max_bytes: if budget.counts_overhead {
                    limits.bytes
                } else {
                    i64::MAX
                },
            };
            let misses = |it: &ThreadState| (it.misses.get() + it.live_misses.get()) as u64;
            policy.on_inserts(&inserts, || budget.threads.iter().map(misses).sum());
            let (bits, mask) = policy.fresh_words();
            (self.fresh_words).store(u64::from(mask) << 32 | u64::from(bits), Relaxed);
            if policy.evicts_nearby() != self.evicts_nearby.load(Relaxed) {
                self.evicts_nearby.store(policy.evicts_nearby(), Relaxed);
            }
        } else {
            let fitting = (room.bytes as f64 / used.bytes.max(1) as f64 * used.keys as f64) as i64;
            policy.on_turnover(Turnover {
                inserts: new.keys as usize,
                keys: used.keys as usize,
                capacity: fitting.min(room.keys).max(used.keys) as usize,
            });
            self.charge_policy(budget, thread, policy);
        }
        // A cache of its own has no use for idle times.
        budget.is_limited()
            && budget.counts_overhead
            && self.evictable() != Evictable::None
            && !self.is_seeded
    }

    /// Lets the policy give up the memory that `keys` keys do not need, and the adaptive one all
    /// that it has in a shard that `is_cleared`. Returns whether it did.
    pub(super) fn shrink_policy(
        &self,
        budget: &Budget<ThreadState>,
        thread: &ThreadState,
        policy: &dyn EvictionPolicy,
        adaptive: &mut Option<AdaptiveShard>,
        is_cleared: bool,
        keys: impl FnOnce() -> i64,
    ) -> bool {
        let before = policy.memory();
        before > self.initial_bytes.load(Relaxed) && {
            match adaptive {
                Some(adaptive) if is_cleared => adaptive.free_ghosts(),
                Some(adaptive) => adaptive.shrink_for(keys().max(0) as usize),
                None => policy.on_shrink(keys().max(0) as usize),
            }
            self.charge_policy(budget, thread, policy);
            policy.memory() < before
        }
    }

    /// Has the policy give up all the memory that it can, and returns whether there was any.
    #[cold]
    pub(super) fn empty_policy(
        &self,
        budget: &Budget<ThreadState>,
        shards: &Shards,
        thread: &ThreadState,
    ) -> bool {
        let mut has_shrunk = false;
        for number in shards.numbers() {
            if self.policy_bytes.load(Relaxed) > self.initial_bytes.load(Relaxed) {
                let shard = &mut *shards.lock(number).1;
                let (policy, adaptive) = (&*shard.policy, &mut shard.adaptive);
                has_shrunk |= self.shrink_policy(budget, thread, policy, adaptive, false, || 0);
            }
        }
        has_shrunk
    }

    /// Charges for the memory that a new policy comes with, which no eviction can free.
    pub(super) fn charge_new_policy(
        &self,
        budget: &Budget<ThreadState>,
        thread: &ThreadState,
        policy: &dyn EvictionPolicy,
    ) {
        self.charge_policy(budget, thread, policy);
        let bytes = self.policy_bytes.load(Relaxed);
        let before = self.initial_bytes.swap(bytes, Relaxed);
        budget.add_unevictable(Usage::of_bytes(bytes) - Usage::of_bytes(before));
    }

    /// The caller holds a shard's lock, so `policy` is the one in force.
    #[inline]
    pub(super) fn charge_policy(
        &self,
        budget: &Budget<ThreadState>,
        thread: &ThreadState,
        policy: &dyn EvictionPolicy,
    ) {
        let charged = &self.policy_bytes;
        if budget.counts_overhead && policy.memory() != charged.load(Relaxed) {
            // In turn, so that an older figure never replaces a newer.
            let _turn = self.charging.lock();
            let bytes = policy.memory();
            let before = charged.swap(bytes, Relaxed);
            thread
                .quota
                .charge(Usage::of_bytes(bytes) - Usage::of_bytes(before));
        }
    }

    /// Tells the policy the time, for the background thread or after a jump of the clock.
    pub(super) fn report_time(&self, clock: &TimeSource) {
        let now = clock.time();
        if !clock.is_polled() {
            // Each jump is a tick, however short: where periods begin must not decide a test.
            self.use_clock.tick();
            self.use_clock.mark(clock.now());
        }
        self.policy().on_time(now);
    }

    /// Brings the policy's time up to date without the background thread.
    #[inline]
    pub(super) fn refresh_time(&self, clock: &TimeSource) {
        if !clock.is_polled() {
            return;
        }
        let (now, use_clock) = (clock.now(), &self.use_clock);
        if self.is_seeded {
            // Calls alone decide the ticks, and so the order of eviction. Time only labels them.
            use_clock.tick();
            if use_clock.is_behind(now) {
                use_clock.mark(now);
            }
        } else if use_clock.is_behind(now) {
            use_clock.note_time(now);
            self.policy().on_time(to_time(now));
        }
    }
}

/// What the keyspace has room for. Without a limit, just what is in use.
fn room(budget: &Budget<ThreadState>, used: Usage) -> Usage {
    if !budget.is_limited() {
        return used;
    }
    let limits = budget.limits();
    Usage {
        bytes: limits.bytes.min(used.bytes * MAX_CAPACITY_PER_KEY),
        keys: limits.keys.min(used.keys * MAX_CAPACITY_PER_KEY),
    }
}
