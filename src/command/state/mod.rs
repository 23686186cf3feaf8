//! What the connections of one keyspace share, as a server's clients do.
//!
//! The first connection creates it and the keyspace keeps it. Its locks are taken after any shard's,
//! and a data command takes none of them unless it is intercepted.

#[cfg(feature = "lua")]
mod busy;
mod client;
mod clients;
mod counters;
mod durability;
mod faults;
mod hooks;
mod monitors;
mod output_limits;
mod parameters;
mod pause;
mod recordings;
mod slow_log;
mod tracking;
mod users;

use std::time::SystemTime;

#[cfg(feature = "lua")]
pub(super) use busy::{RunningFunction, RunningScript};
pub(crate) use client::SocketInfo;
pub(super) use client::{Client, ClientInfo, DEFAULT_USER, Status};
pub(super) use faults::ActiveFault;
pub(super) use hooks::Hook;
pub(super) use parameters::{Parameter, Setting, Tunable};
pub(super) use pause::PauseMode;
pub use recordings::RecordedCommand;
pub(super) use recordings::{Recording, Sender};
pub(super) use slow_log::{SlowCommand, SlowLog};
pub(super) use tracking::{TrackingMode, TrackingOptions};

use super::table::Table;
use crate::keyspace::Instance;
use crate::sync::{Arc, entropy};

pub(crate) struct ServerState {
    pub(super) table: &'static Table,
    pub(super) hooks: hooks::Hooks,
    pub(super) started: SystemTime,
    /// Tells this keyspace from every other.
    pub(super) run_id: u64,
    pub(super) clients: clients::Clients,
    pub(super) users: users::Users,
    pub(super) counters: counters::Counters,
    pub(super) parameters: parameters::Parameters,
    pub(super) tracking: Arc<tracking::Tracking>,
    pub(super) monitors: monitors::Monitors,
    pub(super) slow_log: SlowLog,
    pub(super) pause: pause::Pause,
    pub(super) faults: faults::Faults,
    pub(super) recordings: recordings::Recordings,
    #[cfg(feature = "lua")]
    pub(super) lua: crate::sync::Mutex<super::script::Runtime>,
    #[cfg(feature = "lua")]
    pub(super) busy: busy::BusyScript,
}

impl ServerState {
    pub(super) fn new(instance: &Instance, table: &'static Table, started: SystemTime) -> Self {
        let hooks = hooks::Hooks::default();
        hooks.set(Hook::ClusterRules, instance.has_cluster_rules);
        hooks.set(Hook::ManualClock, !instance.engine.polls_clock());
        Self {
            table,
            hooks,
            started,
            run_id: entropy(),
            clients: <_>::default(),
            users: <_>::default(),
            counters: counters::Counters::new(),
            parameters: <_>::default(),
            tracking: <_>::default(),
            monitors: <_>::default(),
            slow_log: <_>::default(),
            pause: <_>::default(),
            faults: <_>::default(),
            recordings: <_>::default(),
            #[cfg(feature = "lua")]
            lua: <_>::default(),
            #[cfg(feature = "lua")]
            busy: <_>::default(),
        }
    }

    pub(super) fn open(&self, socket: Option<SocketInfo>, now: SystemTime) -> Arc<Client> {
        self.counters.traffic().connections.add(1);
        let client = self.clients.open(socket, now);
        self.users.log_out(&client);
        client
    }

    /// Takes a client off every list. It runs no further command, and has still to be woken.
    pub(super) fn close(&self, client: &Client) {
        self.stop_pushing_to(client);
        self.clients.close(client);
    }

    /// Ends a client's tracking and monitoring.
    pub(super) fn stop_pushing_to(&self, client: &Client) {
        if client.is(Status::Tracking) {
            self.tracking.disable(client);
        }
        if client.is(Status::Monitor) {
            self.monitors.remove(client, &self.hooks);
        }
    }
}

/// Whole seconds, or 0 if the clock was set back.
pub(super) fn seconds_between(earlier: SystemTime, later: SystemTime) -> u64 {
    later.duration_since(earlier).unwrap_or_default().as_secs()
}
