//! The keys that are being fetched or loaded, and who waits for them.
//!
//! Whoever means to store what it reads takes a [`Marker`] first. A change to the key voids every
//! marker, and makes the running [`Flight`] one that nobody can join. Markers are voided and
//! checked under the keyspace's lock of the key, so no store slips in between.

use std::collections::HashMap;

use twox_hash::{XxHash3_64, XxHash3_128};

use super::envelope::Envelope;
use crate::cache::waiting::Promise;
use crate::sync::{Arc, Mutex, MutexGuard};
use crate::{Bytes, Error};

const STRIPES: usize = 16;

#[derive(Default)]
pub(crate) struct Flights {
    stripes: [Mutex<HashMap<Bytes, Slot>>; STRIPES],
}

/// It exists while its key has markers.
#[derive(Default)]
struct Slot {
    part: usize,
    markers: usize,
    /// Rises with each change of the key.
    generation: u64,
    joinable: Option<Arc<Flight>>,
    /// The latest load under a lease, and the lease's hash. It outlasts reports of changes, since
    /// taking the lease is itself a change, and whoever sees the same lease may share the load.
    leased: Option<(u128, Arc<Flight>)>,
}

/// One attempt to get a key's value.
pub(crate) struct Flight {
    /// The number of the call that leads it.
    pub(crate) leader: u64,
    pub(crate) outcome: Promise<Outcome>,
    /// Kept once a loader waits for this flight, which then needs no permit of its own.
    pub(crate) loan: Promise<()>,
}

#[derive(Clone)]
pub(crate) enum Outcome {
    Loaded(Arc<Envelope>),
    Failed(Error),
    /// The key is being loaded by that flight.
    Diverted(Arc<Flight>),
    /// The leader panicked, was cancelled or had no need to load. Each waiter starts over.
    Abandoned,
}

pub(crate) struct Marker {
    flights: Arc<Flights>,
    key: Bytes,
    generation: u64,
}

/// The duty to end a flight. Dropping it abandons the flight.
pub(crate) struct Lead {
    pub(crate) marker: Marker,
    pub(crate) flight: Arc<Flight>,
}

impl Flights {
    pub(crate) fn mark(self: &Arc<Self>, key: &[u8], part: usize) -> Marker {
        let mut stripe = self.stripe(key);
        self.marker(stripe.entry(key.into()).or_default(), key, part)
    }

    /// Begins a flight for `key`, or returns the one to join.
    pub(crate) fn lead(
        self: &Arc<Self>,
        key: &[u8],
        part: usize,
        leader: u64,
    ) -> Result<Lead, Arc<Flight>> {
        let mut stripe = self.stripe(key);
        let slot = stripe.entry(key.into()).or_default();
        if let Some(flight) = &slot.joinable {
            return Err(flight.clone());
        }
        let flight = slot.joinable.insert(Arc::new(Flight {
            leader,
            outcome: Promise::new(),
            loan: Promise::new(),
        }));
        Ok(Lead {
            flight: flight.clone(),
            marker: self.marker(slot, key, part),
        })
    }

    pub(crate) fn void(&self, key: &[u8]) {
        if let Some(slot) = self.stripe(key).get_mut(key) {
            slot.void();
        }
    }

    pub(crate) fn void_part(&self, part: usize) {
        for stripe in &self.stripes {
            let mut stripe = stripe.lock();
            let slots = stripe.values_mut().filter(|slot| slot.part == part);
            slots.for_each(Slot::void);
        }
    }

    fn marker(self: &Arc<Self>, slot: &mut Slot, key: &[u8], part: usize) -> Marker {
        slot.part = part;
        slot.markers += 1;
        Marker {
            flights: self.clone(),
            key: key.into(),
            generation: slot.generation,
        }
    }

    fn stripe(&self, key: &[u8]) -> MutexGuard<'_, HashMap<Bytes, Slot>> {
        self.stripes[XxHash3_64::oneshot(key) as usize % STRIPES].lock()
    }
}

impl Slot {
    fn void(&mut self) {
        self.generation += 1;
        self.joinable = None;
    }
}

impl Marker {
    pub(crate) fn key(&self) -> &Bytes {
        &self.key
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.with_slot(|slot| slot.generation == self.generation)
    }

    fn with_slot<R>(&self, body: impl FnOnce(&mut Slot) -> R) -> R {
        let mut stripe = self.flights.stripe(&self.key);
        body(stripe.get_mut(&self.key).expect("a marker keeps its slot"))
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        const SPARE_ROOM: usize = 64;
        let mut stripe = self.flights.stripe(&self.key);
        let slot = stripe.get_mut(&self.key).expect("a marker keeps its slot");
        slot.markers -= 1;
        if slot.markers == 0 {
            stripe.remove(&self.key);
        }
        if stripe.is_empty() {
            stripe.shrink_to(SPARE_ROOM);
        }
    }
}

impl Lead {
    /// The flight that loads under the same lease, if there is one. Otherwise this one now does.
    ///
    /// One that has just succeeded counts if `or_loaded`: the lease was read before it was filled.
    pub(crate) fn rival_under(&self, lease: &[u8], or_loaded: bool) -> Option<Arc<Flight>> {
        let lease = XxHash3_128::oneshot(lease);
        let is_useful = |flight: &Flight| match flight.outcome.peek() {
            None => true,
            Some(outcome) => or_loaded && matches!(outcome, Outcome::Loaded(_)),
        };
        self.marker.with_slot(|slot| match &slot.leased {
            Some((theirs, rival)) if *theirs == lease && is_useful(rival) => Some(rival.clone()),
            _ => {
                slot.leased = Some((lease, self.flight.clone()));
                None
            }
        })
    }

    pub(crate) fn end(&self, outcome: Outcome) {
        let is_this = |flight: &mut Arc<Flight>| Arc::ptr_eq(flight, &self.flight);
        self.marker.with_slot(|slot| slot.joinable.take_if(is_this));
        self.flight.outcome.keep(outcome);
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.end(Outcome::Abandoned);
    }
}
