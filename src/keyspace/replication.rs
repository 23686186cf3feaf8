//! The methods that concern a keyspace's role and its replicas.

use std::time::Duration;

use super::{Blocked, Keyspace};
use crate::engine::ReplicationStats;
use crate::sync::Arc;
use crate::{Error, Result};

/// Replication. [`Feed`](crate::replication::Feed) and [`Replica`](crate::replication::Replica) move the bytes, and
/// [The manual](crate::manual::replication) has the guarantees.
impl Keyspace {
    /// The role, the offset, and each replica's lag.
    ///
    /// ```
    /// use larder::Keyspace;
    /// use larder::replication::Role;
    ///
    /// assert_eq!(Keyspace::new().replication().role, Role::Primary);
    /// ```
    #[doc(alias = "ROLE")]
    pub fn replication(&self) -> ReplicationStats {
        self.engine.replication()
    }

    /// Makes a replica a primary, which takes writes, expires and evicts. Its former siblings can
    /// follow it without a full sync, unless they are ahead of it. A primary stays as it is.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use larder::replication::Replica;
    /// # let db = Keyspace::new();
    /// let replica = Replica::new(&db)?;
    /// assert_eq!(db.incr("visits"), Err(larder::Error::ReadOnly));
    /// db.promote()?;
    /// assert_eq!(db.incr("visits")?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "REPLICAOF")]
    pub fn promote(&self) -> Result<()> {
        self.engine.promote()
    }

    /// Waits until `count` replicas have applied every write so far, and gives how many have.
    /// `None` waits for ever. A timeout undoes nothing.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.set("order", "paid")?;
    /// let copies = db.wait_for_replicas(1, Duration::from_millis(1)).wait()?;
    /// assert_eq!(copies, None);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "WAIT")]
    pub fn wait_for_replicas(
        &self,
        count: usize,
        timeout: impl Into<Option<Duration>>,
    ) -> Blocked<usize> {
        let (engine, timeout) = (&self.engine, timeout.into());
        match engine.wait_for_replicas(engine.offset(), count, timeout, |count| count) {
            Ok(wait) => Blocked::begun(wait, &self.instance),
            Err(error) => Blocked::settled(Err(error)),
        }
    }

    /// How many bytes of changes are kept for replicas.
    pub fn replication_backlog(&self) -> usize {
        self.engine.replication_log.backlog_size()
    }

    /// Keeps the latest `bytes` of changes, from which a replica continues after a break. The
    /// default is 1 MiB.
    ///
    /// ```
    /// let db = larder::Keyspace::new();
    /// db.set_replication_backlog(16 << 20);
    /// assert_eq!(db.replication_backlog(), 16 << 20);
    /// ```
    #[doc(alias = "repl-backlog-size")]
    pub fn set_replication_backlog(&self, bytes: usize) {
        self.engine.replication_log.set_backlog_size(bytes);
    }

    /// How many bytes of changes may wait for a replica.
    pub fn max_replica_lag(&self) -> usize {
        self.engine.replication_log.max_lag()
    }

    /// Drops a replica for which more than `bytes` of changes wait, and more than the backlog. The
    /// default is 256 MiB. It has to cover the writes that are made during a full sync.
    ///
    /// ```
    /// let db = larder::Keyspace::new();
    /// db.set_max_replica_lag(32 << 20);
    /// assert_eq!(db.max_replica_lag(), 32 << 20);
    /// ```
    #[doc(alias = "client-output-buffer-limit")]
    pub fn set_max_replica_lag(&self, bytes: usize) {
        self.engine.replication_log.set_max_lag(bytes);
    }

    /// Has the command `REPLICAOF host port` call `follow`, which makes a
    /// [`Replica`](crate::replication::Replica) and connects it. Without this, the command is refused.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use larder::replication::Replica;
    /// # let db = Keyspace::new();
    /// # fn keep_connected(_: Replica, _: String) {}
    /// db.on_replicaof(|db, host, port| {
    ///     let (replica, address) = (Replica::new(db)?, format!("{host}:{port}"));
    ///     std::thread::spawn(move || keep_connected(replica, address));
    ///     Ok(())
    /// });
    /// assert!(db.connect().execute(["REPLICAOF", "primary.test", "6379"]).is_ok());
    /// ```
    pub fn on_replicaof(
        &self,
        follow: impl Fn(&Self, &str, u16) -> Result<()> + Send + Sync + 'static,
    ) {
        let instance = Arc::downgrade(&self.instance);
        let redirect = Arc::new(move |host: &str, port| {
            let db = Self::counted(instance.upgrade().ok_or(Error::Closed)?, 0);
            follow(&db, host, port)
        });
        let _dropped_after_unlocking = self
            .engine
            .replication_log
            .redirect
            .lock()
            .replace(redirect);
    }
}
