//! Several calls as one: isolated, and undone together.

use std::cell::RefCell;
use std::fmt;

use super::{Access, Few, Instance, Keyspace, ToBytes, with_slices};
use crate::engine::{Engine, Key, Txn, View};
use crate::sync::Arc;
use crate::{Error, Result};

impl Keyspace {
    /// Runs `body` with `keys` locked, so that no other call sees or changes them halfway. If it
    /// returns an error or panics, everything that it wrote is undone.
    ///
    /// The transaction has the same typed methods as the keyspace, and time stands still in it.
    /// It may use only `keys`, in any database. Using the keyspace itself from `body` gives
    /// [`Error::Reentrant`]. Other calls that need the same locks wait, so keep it short.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.mset([("from", "10"), ("to", "not a number")])?;
    /// let transfer = db.atomically(["from", "to"], |tx| {
    ///     tx.decrby("from", 5)?;
    ///     tx.incrby("to", 5)
    /// });
    /// assert!(transfer.is_err());
    /// assert_eq!(db.get_as("from")?, Some(10));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn atomically<R>(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        body: impl FnOnce(&Transaction) -> Result<R>,
    ) -> Result<R> {
        self.try_atomically(keys, body)
    }

    /// [`atomically`](Self::atomically), for a `body` that fails with an error type of your own.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let purchase = db.try_atomically(["stock"], |tx| -> Result<_, Box<dyn std::error::Error>> {
    ///     match tx.decr("stock")? {
    ///         ..0 => Err("sold out".into()),
    ///         left => Ok(left),
    ///     }
    /// });
    /// assert_eq!(purchase.unwrap_err().to_string(), "sold out");
    /// assert!(!db.exists("stock")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn try_atomically<R, E: From<Error>>(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        body: impl FnOnce(&Transaction) -> Result<R, E>,
    ) -> Result<R, E> {
        with_slices(keys, |names| {
            let declared = self.declare(names);
            self.write_keys(&declared, |txn| Ok(self.run_declared(txn, &declared, body)))?
        })
    }

    pub(super) fn declare<'a>(&self, names: &[&'a [u8]]) -> Few<Key<'a>> {
        let mut keys: Few<_> = names.iter().map(|name| self.key(name)).collect();
        keys.sort_unstable();
        keys
    }

    /// Runs `body` on the keys from [`declare`](Self::declare), which `txn` has locked.
    pub(super) fn run_declared<R, E>(
        &self,
        txn: &mut Txn,
        declared: &[Key],
        body: impl FnOnce(&Transaction) -> Result<R, E>,
    ) -> Result<R, E> {
        txn.all_or_nothing(|txn| {
            txn.undo_all_if_not_durable();
            body(&Transaction {
                engine: &self.engine,
                db: self.db,
                declared,
                txn: &RefCell::new(txn),
            })
        })
    }
}

/// The keys that [`Keyspace::atomically`] has locked, with the typed methods of a keyspace.
pub struct Transaction<'a> {
    engine: &'a Engine,
    db: u8,
    /// Sorted, and all in the database that the transaction began in.
    declared: &'a [Key<'a>],
    txn: &'a dyn WithTxn,
}

/// Lends the engine's transaction, whose lifetimes are none of the user's business.
trait WithTxn {
    fn with_txn(&self, to: &mut dyn FnMut(&mut Txn));
}

impl WithTxn for RefCell<&mut Txn<'_, '_>> {
    fn with_txn(&self, to: &mut dyn FnMut(&mut Txn)) {
        if let Ok(mut txn) = self.try_borrow_mut() {
            to(&mut txn);
        }
    }
}

impl Transaction<'_> {
    /// The same transaction in database `db`, where the same names are locked.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.atomically(["key"], |tx| tx.select(1)?.set("key", "value"))?;
    /// assert!(db.select(1)?.exists("key")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn select(&self, db: usize) -> Result<Self> {
        Ok(Self {
            db: super::database_number(db)?,
            ..*self
        })
    }

    fn declares(&self, key: &Key) -> bool {
        let first = self.declared.first();
        first.is_some_and(|first| {
            self.declared
                .binary_search(&key.in_database(first.db))
                .is_ok()
        })
    }
}

impl Access for Transaction<'_> {
    fn waits_in(&self) -> Option<&Arc<Instance>> {
        None
    }

    fn key<'a>(&self, name: &'a [u8]) -> Key<'a> {
        self.engine.key(self.db, name)
    }

    fn read_key<R>(&self, key: &Key, read: impl FnOnce(View) -> Result<R>) -> Result<R> {
        self.write_key(key, |txn| read(txn.view(key)?))
    }

    fn write_keys<R>(&self, keys: &[Key], write: impl FnOnce(&mut Txn) -> Result<R>) -> Result<R> {
        if let Some(key) = keys.iter().find(|key| !self.declares(key)) {
            return Err(key.undeclared());
        }
        // The transaction is not lent during a borrowed read from it.
        let (mut write, mut result) = (Some(write), None);
        self.txn
            .with_txn(&mut |txn| result = write.take().map(|write| write(txn)));
        result.unwrap_or(Err(Error::Reentrant))
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("database", &self.db)
            .finish_non_exhaustive()
    }
}
