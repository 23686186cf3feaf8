//! Replication without a network layer: a [`Feed`] yields a keyspace's changes as bytes, and a
//! [`Replica`] applies them to another.
//!
//! `docs/format.md` specifies the bytes. Any fault ends a conversation, and the next one begins
//! where the replica is.

// The engine keeps the history, the role and the acknowledged offsets. This is the conversation.

mod feed;
mod message;
mod replica;
mod serve;
mod wire;

pub use crate::engine::{Link, ReplicaStats, ReplicationStats, Role};
pub use feed::Feed;
pub use replica::Replica;
