//! What the connections of one keyspace share, as a server's clients do.
//!
//! The first connection creates it and the keyspace keeps it. Its locks are taken after any shard's,
//! and running a data command takes none of them.

mod client;
mod clients;
mod counters;
mod durability;
mod output_limits;
mod parameters;

use std::net::SocketAddr;
use std::time::SystemTime;

pub(super) use client::Client;
pub(super) use clients::Clients;
pub(super) use counters::Counters;
pub(super) use parameters::{Parameter, Parameters};

use super::harness::Harness;
use crate::keyspace::Instance;
use crate::sync::{Arc, entropy};

/// The version of Redis whose behaviour larder has.
pub(super) const REDIS_VERSION: &str = "8.8.0";

pub(crate) struct ServerState {
    pub(super) started: SystemTime,
    /// Tells this keyspace from every other.
    pub(super) run_id: u64,
    pub(super) clients: Clients,
    pub(super) counters: Counters,
    pub(super) parameters: Parameters,
    pub(super) harness: Harness,
    #[cfg(feature = "lua")]
    pub(super) lua: crate::sync::Mutex<super::script::Runtime>,
}

impl ServerState {
    pub(super) fn of(instance: &Instance) -> Arc<Self> {
        let started = instance.engine.time();
        let create = || Self {
            started,
            run_id: entropy(),
            clients: Clients::default(),
            counters: Counters::new(),
            parameters: Parameters::default(),
            harness: Harness::new(instance),
            #[cfg(feature = "lua")]
            lua: <_>::default(),
        };
        instance.server.get_or_init(|| Arc::new(create())).clone()
    }
}

/// Whole seconds, or 0 if the clock was set back.
pub(super) fn seconds_between(earlier: SystemTime, later: SystemTime) -> u64 {
    later.duration_since(earlier).unwrap_or_default().as_secs()
}

/// An address as Redis shows it, even one that it does not know.
pub(super) fn host_and_port(address: Option<SocketAddr>) -> (String, u16) {
    address.map_or(("?".into(), 0), |it| (it.ip().to_string(), it.port()))
}
