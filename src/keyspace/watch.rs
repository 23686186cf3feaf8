//! Optimistic transactions: read and think with no lock held, then write if nothing has changed.

use std::fmt;

use super::{Access, Few, Keyspace, ToBytes, Transaction, with_slices};
use crate::{Error, Result, engine};

impl Keyspace {
    /// Starts to watch `keys`, which need not exist, for a later
    /// [`Watch::atomically`]. O(keys).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("price", 100)?;
    /// loop {
    ///     let watch = db.watch(["price"])?;
    ///     let price: i64 = db.get_as("price")?.unwrap_or(0);
    ///     let discounted = price * 9 / 10; // however long this takes, nobody waits for it
    ///     if watch.atomically(["price"], |tx| tx.set("price", discounted))?.is_some() {
    ///         break;
    ///     }
    /// }
    /// assert_eq!(db.get_as("price")?, Some(90));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn watch(&self, keys: impl IntoIterator<Item: ToBytes>) -> Result<Watch> {
        let mut watch = engine::Watch::new(&self.engine);
        for name in keys {
            watch.add(&self.engine, &self.key(name.to_bytes().as_ref()))?;
        }
        Ok(Watch {
            watch,
            db: self.clone(),
        })
    }
}

/// Keys that [`Keyspace::watch`] is watching, until this is used or dropped.
///
/// A key changes when a method, a command or a script changes its value, and when it expires, is
/// evicted, or is flushed or swapped away. A write that is undone is no change. The rest is as in
/// Redis: `set` of the same value is one, and neither `sadd` of a present member nor a change to a
/// stream's groups is.
#[must_use = "the keys are watched only until this is dropped"]
pub struct Watch {
    watch: engine::Watch,
    db: Keyspace,
}

impl Watch {
    /// [`Keyspace::atomically`], unless a watched key has changed: then `body` does not run, and
    /// the result is `None`. `keys` are the ones that `body` may use, watched or not. O(keys).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let watch = db.watch(["stock"])?;
    /// db.set("stock", 0)?;
    /// assert_eq!(watch.atomically(["orders"], |tx| tx.incr("orders"))?, None);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "exec")]
    pub fn atomically<R>(
        self,
        keys: impl IntoIterator<Item: ToBytes>,
        body: impl FnOnce(&Transaction) -> Result<R>,
    ) -> Result<Option<R>> {
        self.try_atomically(keys, body)
    }

    /// [`atomically`](Self::atomically), for a `body` that fails with an error type of your own.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let watch = db.watch(["stock"])?;
    /// let sale = watch.try_atomically(["stock"], |tx| -> Result<_, Box<dyn std::error::Error>> {
    ///     Ok(u8::try_from(tx.decr("stock")?)?)
    /// });
    /// assert!(sale.is_err() && !db.exists("stock")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn try_atomically<R, E: From<Error>>(
        self,
        keys: impl IntoIterator<Item: ToBytes>,
        body: impl FnOnce(&Transaction) -> Result<R, E>,
    ) -> Result<Option<R>, E> {
        let Self { watch, db } = &self;
        with_slices(keys, |names| {
            let declared = db.declare(names);
            let locked: Few<_> = declared.iter().copied().chain(watch.keys()).collect();
            db.write_keys(&locked, |txn| {
                let is_intact = watch.is_intact(txn)?;
                Ok(is_intact.then(|| db.run_declared(txn, &declared, body)))
            })?
            .transpose()
        })
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch")
            .field("keys", &self.watch.keys().len())
            .finish_non_exhaustive()
    }
}
