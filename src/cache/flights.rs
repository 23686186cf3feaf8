//! Single-flight: the keys that are being fetched or loaded, and who waits for them.
//!
//! Whoever means to store what it reads takes a [`Marker`] first. A change to the key voids every
//! marker, and makes the running load one that nobody can join. Markers are voided and checked
//! under the keyspace's lock of the key, so no store slips in between.
//!
//! A load that nobody waits for allocates nothing: its [`Flight`] is made by the first to join.

use std::any::Any;

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use hashbrown::hash_table::{Entry, OccupiedEntry};

use super::envelope::Envelope;
use crate::engine::Millis;
use crate::sync::{Arc, AtomicU64, Mutex, OnDrop, Oneshot, Ordering::Relaxed, PerProcess};
use crate::{Bytes, Error};

const STRIPES: usize = 32;
/// A stripe that a large batch has grown goes back to this capacity.
const SPARE_SLOTS: usize = 64;

/// No slot has this ID.
const ENDED: u64 = 0;

/// Tells apart the calls that are under way.
pub(super) type CallId = usize;

/// A call that would load a key. Times are the keyspace's uptime.
#[derive(Clone, Copy)]
pub(super) struct Leader {
    pub(super) call: CallId,
    pub(super) began: Millis,
    /// From then on, a new caller replaces its load rather than wait for it.
    pub(super) overdue: Millis,
    /// A digest of the versions of the key's tags.
    pub(super) tags: u64,
}

pub(super) struct Flights {
    hasher: ahash::RandomState,
    stripes: PerProcess<[CachePadded<Mutex<Stripe>>; STRIPES]>,
}

#[derive(Default)]
struct Stripe {
    slots: HashTable<Slot>,
    last_id: u64,
}

/// It exists while its key has markers.
struct Slot {
    key: Bytes,
    hash: u64,
    /// Markers find it by this, which is quicker than by its key.
    id: u64,
    markers: usize,
    /// Rises with each change of the key.
    generation: u64,
    /// The leader of the load that a new caller may join.
    joinable: Option<Leader>,
    waited_for: Option<Box<WaitedFor>>,
}

#[derive(Default)]
struct WaitedFor {
    /// The running loads that somebody waits for, joinable or not.
    flights: Vec<Arc<Flight>>,
    /// The latest load under a lease, and the lease's hash. It outlasts reports of changes, since
    /// taking the lease is itself a change, and whoever sees the same lease may share the load.
    leased: Option<(u128, Arc<Flight>)>,
}

/// A load of one key, as those who wait for it see it.
pub(super) struct Flight {
    pub(super) leader: CallId,
    overdue: Millis,
    pub(super) outcome: Oneshot<Outcome>,
    /// Set once a loader waits for this load, which then needs no permit of its own.
    pub(super) needed_by_loader: Oneshot<()>,
}

#[derive(Clone)]
pub(super) enum Outcome {
    Loaded(Arc<Envelope>),
    /// An `Option<T>`.
    Live(Arc<dyn Any + Send + Sync>),
    Failed(Error),
    /// The key is being loaded by that flight.
    Diverted(Arc<Flight>),
    /// The leader panicked, was cancelled or had no need to load. Each waiter starts over.
    Abandoned,
}

/// Valid until its key changes. Dropping a leader's marker abandons the load.
pub(super) struct Marker<'c> {
    flights: &'c Flights,
    pub(super) key: &'c [u8],
    hash: u64,
    /// The ID of its slot, or [`ENDED`].
    slot: AtomicU64,
    generation: AtomicU64,
    leader: Option<Leader>,
    /// Whether its load takes the place of one that is overdue.
    pub(super) is_replacement: bool,
}

impl Flights {
    pub(super) fn new([a, b, c, d]: [u64; 4]) -> Self {
        Self {
            hasher: ahash::RandomState::with_seeds(a, b, c, d),
            stripes: Default::default(),
        }
    }

    #[inline]
    pub(super) fn hash(&self, key: &[u8]) -> u64 {
        self.hasher.hash_one(key)
    }

    /// A marker for a read that nobody can join.
    pub(super) fn mark<'c>(&'c self, key: &'c [u8]) -> Marker<'c> {
        let hash = self.hash(key);
        self.marker(self.stripe(hash).lock().slot(key, hash), key, None)
    }

    /// Begins a load of `key`, or returns the flight to join.
    #[inline(always)]
    pub(super) fn lead<'c>(
        &'c self,
        key: &'c [u8],
        leader: Leader,
    ) -> Result<Marker<'c>, Arc<Flight>> {
        let hash = self.hash(key);
        let mut stripe = self.stripe(hash).lock();
        let slot = stripe.slot(key, hash);
        let is_replacement = match slot.joinable {
            None => false,
            Some(running) if running.overdue <= leader.began => true,
            Some(running) if running.tags == leader.tags => return Err(slot.flight_of(running)),
            // One of its tags has been invalidated since it began.
            Some(_) => {
                slot.generation += 1;
                false
            }
        };
        slot.joinable = Some(leader);
        let mut marker = self.marker(slot, key, Some(leader));
        marker.is_replacement = is_replacement;
        Ok(marker)
    }

    pub(super) fn void(&self, key: &[u8]) {
        let hash = self.hash(key);
        if let Some(slot) = (self.stripe(hash).lock().slots).find_mut(hash, |it| it.key == key) {
            slot.generation += 1;
            slot.joinable = None;
        }
    }

    /// Voids the keys that `is_changed` picks. It runs under no lock.
    pub(super) fn void_where(&self, is_changed: impl Fn(&[u8]) -> bool) {
        for stripe in self.stripes.iter() {
            let keys = Vec::from_iter(stripe.lock().slots.iter().map(|slot| slot.key.clone()));
            (keys.iter().filter(|key| is_changed(key))).for_each(|key| self.void(key));
        }
    }

    #[inline(always)]
    fn marker<'c>(&'c self, slot: &mut Slot, key: &'c [u8], leader: Option<Leader>) -> Marker<'c> {
        slot.markers += 1;
        Marker {
            flights: self,
            key,
            hash: slot.hash,
            slot: slot.id.into(),
            generation: slot.generation.into(),
            leader,
            is_replacement: false,
        }
    }

    /// The table uses a hash's lowest and highest bits.
    #[inline]
    fn stripe(&self, hash: u64) -> &Mutex<Stripe> {
        &self.stripes[(hash >> 32) as usize % STRIPES]
    }
}

impl Stripe {
    /// The key's slot, which is made if it has none.
    #[inline(always)]
    fn slot(&mut self, key: &[u8], hash: u64) -> &mut Slot {
        if self.slots.is_empty() && self.slots.capacity() > SPARE_SLOTS {
            self.slots = HashTable::new();
        }
        let vacant = match self.slots.entry(hash, |it| it.key == key, |it| it.hash) {
            Entry::Occupied(slot) => return slot.into_mut(),
            Entry::Vacant(vacant) => vacant,
        };
        self.last_id += 1;
        let slot = Slot {
            key: key.into(),
            hash,
            id: self.last_id,
            markers: 0,
            generation: 0,
            joinable: None,
            waited_for: None,
        };
        vacant.insert(slot).into_mut()
    }
}

impl Slot {
    #[cold]
    fn flight_of(&mut self, leader: Leader) -> Arc<Flight> {
        let flights = &mut self.waited_for.get_or_insert_default().flights;
        if let Some(flight) = flights.iter().find(|it| it.leader == leader.call) {
            return flight.clone();
        }
        let flight = Arc::new(Flight {
            leader: leader.call,
            overdue: leader.overdue,
            outcome: Oneshot::default(),
            needed_by_loader: Oneshot::default(),
        });
        flights.push(flight.clone());
        flight
    }
}

impl Marker<'_> {
    #[inline]
    pub(super) fn is_valid(&self) -> bool {
        self.with_slot(|slot| slot.get().generation == self.generation.load(Relaxed))
    }

    /// If this marker is valid, leaves it the only one that is, and returns true. Its holder is
    /// about to write the key.
    #[inline]
    pub(super) fn void_others(&self) -> bool {
        self.with_slot(|slot| {
            let slot = slot.into_mut();
            if slot.generation != self.generation.load(Relaxed) {
                return false;
            }
            slot.generation += 1;
            self.generation.store(slot.generation, Relaxed);
            // A load that ends stays joinable until its value is in place.
            slot.joinable.take_if(|_| self.leader.is_none());
            true
        })
    }

    /// The load that this marker leads.
    pub(super) fn flight(&self) -> Arc<Flight> {
        let leader = self.leader.expect("only a leader has a flight");
        self.with_slot(|slot| slot.into_mut().flight_of(leader))
    }

    /// The flight that loads under the same lease, if there is one. Otherwise this one now does, if
    /// it `will_load`.
    ///
    /// One that has just succeeded counts if `or_loaded`: the lease was read before it was filled.
    pub(super) fn rival_under(
        &self,
        lease: u128,
        or_loaded: bool,
        will_load: bool,
    ) -> Option<Arc<Flight>> {
        let (own, leader) = (self.flight(), self.leader?);
        let lease = lease ^ u128::from(leader.tags);
        let is_useful = |flight: &Flight| match flight.outcome.get() {
            None => leader.began < flight.overdue,
            Some(outcome) => or_loaded && matches!(outcome, Outcome::Loaded(_)),
        };
        let replaced = self.with_slot(|slot| {
            match &mut slot.into_mut().waited_for.get_or_insert_default().leased {
                Some((theirs, rival))
                    if *theirs == lease && !Arc::ptr_eq(rival, &own) && is_useful(rival) =>
                {
                    Err(rival.clone())
                }
                leased if will_load => Ok(leased.replace((lease, own))),
                _ => Ok(None),
            }
        });
        replaced.err()
    }

    /// Ends the load, after which the marker is only to be dropped. `outcome` is called only if
    /// somebody waits for it.
    #[inline(always)]
    pub(super) fn end(&self, outcome: impl FnOnce() -> Outcome) {
        if self.slot.load(Relaxed) != ENDED
            && let Some(flight) = self.leave()
        {
            // `outcome` may run a user's `Clone`, and that may panic.
            let _otherwise = OnDrop(|| _ = flight.outcome.set(Outcome::Abandoned));
            flight.outcome.set(outcome());
        }
    }

    /// Takes this marker off its slot, and returns its flight if anybody has joined that.
    fn leave(&self) -> Option<Arc<Flight>> {
        let (flight, _dropped_after_unlocking) = self.with_slot(|mut entry| {
            let (slot, call) = (entry.get_mut(), self.leader.map(|it| it.call));
            let flight = slot.waited_for.as_mut().and_then(|it| {
                let own = it.flights.iter().position(|it| Some(it.leader) == call)?;
                Some(it.flights.swap_remove(own))
            });
            slot.markers -= 1;
            if slot.markers == 0 {
                return (flight, entry.remove().0.waited_for);
            }
            slot.joinable.take_if(|it| Some(it.call) == call);
            (flight, None)
        });
        self.slot.store(ENDED, Relaxed);
        flight
    }

    #[inline(always)]
    fn with_slot<R>(&self, body: impl FnOnce(OccupiedEntry<Slot>) -> R) -> R {
        let mut stripe = self.flights.stripe(self.hash).lock();
        let slot = stripe
            .slots
            .find_entry(self.hash, |it| it.id == self.slot.load(Relaxed));
        body(slot.ok().expect("a marker keeps its slot"))
    }
}

impl Drop for Marker<'_> {
    #[inline]
    fn drop(&mut self) {
        self.end(|| Outcome::Abandoned);
    }
}
