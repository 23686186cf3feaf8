//! The state of replication, as users and `INFO` see it.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

/// The state of replication, from [`Keyspace::replication`](crate::Keyspace::replication).
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ReplicationStats {
    /// Whether the keyspace takes writes or follows another.
    pub role: Role,
    /// The random ID of the history that the data comes from.
    #[doc(alias = "master_replid")]
    #[cfg_attr(feature = "config", serde(serialize_with = "hex::history"))]
    pub history: u128,
    /// The history before a promotion, and the offset up to which the two are the same.
    #[doc(alias = "master_replid2")]
    #[cfg_attr(feature = "config", serde(serialize_with = "hex::previous"))]
    pub previous_history: Option<(u128, u64)>,
    /// How many bytes of the history the data reflects. It stays 0 until a replica connects.
    #[doc(alias = "master_repl_offset")]
    pub offset: u64,
    /// The offsets of the bytes that are kept for replicas, if any are.
    pub backlog: Option<Range<u64>>,
    /// The replicas that this keyspace feeds.
    pub replicas: Vec<ReplicaStats>,
    /// Replicas that were sent a snapshot.
    #[doc(alias = "sync_full")]
    pub full_syncs: u64,
    /// Replicas that continued from the backlog.
    #[doc(alias = "sync_partial_ok")]
    pub partial_syncs: u64,
    /// Replicas that asked to continue, and were sent a snapshot.
    #[doc(alias = "sync_partial_err")]
    pub refused_partial_syncs: u64,
}

/// What a keyspace is to others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "config",
    derive(serde::Serialize),
    serde(rename_all = "lowercase")
)]
pub enum Role {
    /// It takes writes.
    Primary,
    /// It follows another.
    Replica {
        /// How far its connection has got.
        link: Link,
        /// The primary's address, if it was given.
        primary: Option<SocketAddr>,
    },
}

/// The state of a replica's connection to its primary.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "config",
    derive(serde::Serialize),
    serde(rename_all = "lowercase")
)]
#[non_exhaustive]
pub enum Link {
    /// There is none.
    Down,
    /// The primary has not answered yet.
    Connecting,
    /// A snapshot is arriving. Reads see the old data.
    Syncing,
    /// Changes are applied as they come.
    Up,
}

/// A replica, as its primary knows it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ReplicaStats {
    /// The address that it announced.
    pub address: Option<SocketAddr>,
    /// The offset that it has acknowledged; `None` until its full sync is complete.
    pub offset: Option<u64>,
    /// The bytes of history that it has not acknowledged; `None` likewise.
    pub lag: Option<u64>,
    /// The time since it was last heard from.
    pub silence: Duration,
}

/// A history is serialized as `INFO` prints it, since few formats hold a number of 128 bits.
#[cfg(feature = "config")]
mod hex {
    use serde::{Serialize, Serializer};

    pub(super) fn history<S: Serializer>(history: &u128, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&format_args!("{history:040x}"))
    }

    pub(super) fn previous<S: Serializer>(
        it: &Option<(u128, u64)>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        it.map(|(history, end)| (format!("{history:040x}"), end))
            .serialize(to)
    }
}
