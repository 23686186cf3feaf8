//! Finding the cache that a keyspace already has under a name, and closing it with its last handle.

use std::collections::HashMap;

use super::levels::Levels;
use super::levels::flights::Flights;
use super::levels::link::{Ear, Link};
use super::levels::local::Local;
use crate::sync::{Arc, Mutex, Weak};
use crate::{Error, Keyspace, Result};

/// The database and the name.
type Identity = (usize, Box<str>);

/// The caches of one keyspace.
#[derive(Default)]
pub(crate) struct Registry(Mutex<HashMap<Identity, Known>>);

#[derive(Default)]
struct Known {
    open: Weak<Open>,
    /// These outlive `open` while a refresh is ending, and a successor must be able to void it.
    flights: Weak<Flights>,
}

/// What users' handles hold, and background work does not.
pub(super) struct Open {
    pub(super) levels: Arc<Levels>,
    subscription: Option<Box<dyn Send + Sync>>,
}

impl Open {
    /// The cache that is open under `name`, or else a new one.
    pub(super) fn named(db: Keyspace, name: &str, link: Option<Link>) -> Result<Arc<Self>> {
        let (instance, identity) = (db.instance().clone(), (db.database(), name.into()));
        let needs_link = link.is_some();
        let (open, flights) = instance.caches.look_up(&identity, |known| {
            let flights = known.flights.upgrade().unwrap_or_default();
            known.flights = Arc::downgrade(&flights);
            (known.open.upgrade(), flights)
        });
        let open = match open {
            Some(open) => open,
            None => {
                // Subscribing may take long, so it holds no lock, and a rival may finish first.
                let new = Arc::new(Self::new(db, name, flights, link)?);
                instance.caches.look_up(&identity, |known| {
                    let first = known.open.upgrade().unwrap_or_else(|| new.clone());
                    known.open = Arc::downgrade(&first);
                    first
                })
            }
        };
        if needs_link && open.levels.linked().is_none() {
            let reason = format!("the cache {name:?} is already open without a second level");
            return Err(Error::InvalidSetting(reason.into()));
        }
        Ok(open)
    }

    fn new(db: Keyspace, name: &str, flights: Arc<Flights>, link: Option<Link>) -> Result<Self> {
        let local = Local::new(db, name, flights, link.as_ref().map(Link::parts));
        let mut open = Self {
            levels: Arc::new(Levels::new(name, local, link)),
            subscription: None,
        };
        if let Some(linked) = open.levels.linked() {
            let ear = Arc::new(Ear(Arc::downgrade(&open.levels)));
            open.subscription =
                Some((linked.link.level).subscribe(&open.levels.local.prefix, ear)?);
        }
        Ok(open)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.levels.close();
        self.subscription = None;
    }
}

impl Registry {
    fn look_up<R>(&self, identity: &Identity, body: impl FnOnce(&mut Known) -> R) -> R {
        let mut caches = self.0.lock();
        if caches.len() == caches.capacity() {
            caches.retain(|_, known| known.flights.strong_count() > 0);
            let open = caches.len();
            caches.reserve(open);
        }
        body(caches.entry(identity.clone()).or_default())
    }
}
