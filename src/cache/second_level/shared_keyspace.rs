//! A keyspace as the second level of caches in other keyspaces.

use super::{Change, Observer, Record, SecondLevel};
use crate::cache::store::remove_all;
use crate::data::{KeyExpiryMethods, KeyMethods, StringMethods};
use crate::engine::{Effect, Tracker};
use crate::sync::Arc;
use crate::{Error, Keyspace, Result, Transaction};

/// Every change to the keyspace is reported before the call that made it returns, whoever made it.
///
/// ```
/// use larder::prelude::*;
///
/// let shared = Keyspace::new();
/// let cache = || Cache::builder(&Keyspace::new(), "name").second_level(shared.clone()).build();
/// let (here, there): (Cache<String>, Cache<String>) = (cache()?, cache()?);
/// here.insert(42, &"Ann".into())?;
/// assert_eq!(there.get(42)?.unwrap(), "Ann");
/// here.invalidate(42)?;
/// assert_eq!(there.get(42)?, None);
/// # Ok::<(), larder::Error>(())
/// ```
impl SecondLevel for Keyspace {
    fn fetch(&self, keys: &[&[u8]], lease: Option<&Record>) -> Result<Vec<Option<Record>>> {
        let fetch = |&key| {
            self.atomically([key], |tx| match (read(tx, key)?, lease) {
                (None, Some(lease)) => write(tx, key, lease).map(|()| Some(lease.clone())),
                (record, _) => Ok(record),
            })
        };
        // A lease that a crash loses only keeps a load from being stored.
        self.engine().defer(|| keys.iter().map(fetch).collect()).0
    }

    fn apply(&self, changes: &[Change<'_>]) -> Result<Vec<bool>> {
        let apply = |change: &Change| self.atomically([change.key], |tx| apply(tx, change));
        self.batch(|_| changes.iter().map(apply).collect())
    }

    fn clear(&self, _part: usize, prefix: &[u8]) -> Result<()> {
        remove_all(self, prefix)
    }

    fn subscribe(
        &self,
        prefix: &[u8],
        observer: Arc<dyn Observer>,
    ) -> Result<Box<dyn Send + Sync>> {
        let tracking = self.engine().track(Arc::new(Reporter {
            db: self.database() as u8,
            prefix: prefix.into(),
            observer: observer.clone(),
        }));
        observer.link_back(0);
        Ok(Box::new(tracking))
    }
}

fn read(tx: &Transaction, key: &[u8]) -> Result<Option<Record>> {
    let bytes = match tx.get(key) {
        Err(Error::WrongType) => Some("".into()),
        bytes => bytes?,
    };
    let ttl = tx.ttl(key)?.expires();
    Ok(bytes.map(|bytes| Record { bytes, ttl }))
}

fn write(tx: &Transaction, key: &[u8], record: &Record) -> Result<()> {
    match record.ttl {
        Some(ttl) => tx.set_ex(key, &record.bytes, ttl),
        None => tx.set(key, &record.bytes),
    }
}

fn apply(tx: &Transaction, change: &Change) -> Result<bool> {
    if let Some(expected) = change.expected
        && read(tx, change.key)?.is_none_or(|held| held.bytes != expected)
    {
        return Ok(false);
    }
    match &change.record {
        Some(record) => write(tx, change.key, record)?,
        None => _ = tx.del(change.key)?,
    }
    Ok(true)
}

struct Reporter {
    db: u8,
    prefix: Box<[u8]>,
    observer: Arc<dyn Observer>,
}

impl Tracker for Reporter {
    fn committed(&self, effects: &[Effect]) {
        effects.iter().for_each(|effect| self.report(effect));
    }
}

impl Reporter {
    fn report(&self, effect: &Effect) {
        match effect {
            Effect::Flush { db } if *db == self.db => self.observer.all_changed(0),
            Effect::Swap { first, second } if [*first, *second].contains(&self.db) => {
                self.observer.all_changed(0);
            }
            _ => (effect.changed_keys())
                .filter(|(db, key)| *db == self.db && key.starts_with(&self.prefix))
                .for_each(|(_, key)| self.observer.changed(key)),
        }
    }
}
