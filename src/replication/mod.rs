//! Replication without a network layer: a [`Feed`] yields a keyspace's changes as bytes, and a
//! [`Replica`] applies them to another.
//!
//! The engine keeps the history, the role and the acknowledged offsets. This layer is the
//! conversation, whose bytes `docs/replication.md` specifies. Any fault ends a conversation, and the
//! next one begins where the replica is.

mod feed;
mod message;
mod replica;
mod serve;
mod wire;

pub use feed::Feed;
pub use replica::Replica;
