//! The rows of the command table and their handlers, in Redis's groups.

mod acl;
mod bitmap;
mod blocking;
mod cluster;
mod connection;
mod deadline;
mod dump;
mod generic;
mod geo;
mod hash;
mod hash_fields;
mod help;
mod hyperloglog;
mod increx;
mod list;
mod object;
mod persistence;
mod pubsub;
mod replication;
mod report;
mod scan;
mod scripting;
mod server;
mod set;
mod sort;
mod sorted_set;
mod stream;
mod string;
mod transactions;

use std::sync::LazyLock;

use super::handler::{Command, Handlers};
use super::state::ServerState;
use crate::Keyspace;
use crate::sync::Arc;

/// What every group's rows and handlers are written with.
mod prelude {
    pub(super) use crate::command::args::{Args, Words, is_keyword, size, until_nul, zero_is_all};
    pub(super) use crate::command::groups::help::{Help, help};
    pub(super) use crate::command::handler::{Command, Handler::*};
    pub(super) use crate::command::refusal::{Outcome, Refusal};
    pub(super) use crate::command::reply::Reply;
    pub(super) use crate::command::session::Session;
    pub(super) use crate::command::table::flag::*;
    pub(super) use crate::engine::{Txn, View};
}

const ALL: &[(&str, &[Command])] = &[
    ("string", string::COMMANDS),
    ("generic", generic::COMMANDS),
    ("generic", dump::COMMANDS),
    ("generic", replication::GENERIC_COMMANDS),
    ("generic", persistence::GENERIC_COMMANDS),
    ("list", list::COMMANDS),
    ("list", blocking::LIST_COMMANDS),
    ("hash", hash::COMMANDS),
    ("set", set::COMMANDS),
    ("sorted-set", sorted_set::COMMANDS),
    ("sorted-set", blocking::SORTED_SET_COMMANDS),
    ("bitmap", bitmap::COMMANDS),
    ("hyperloglog", hyperloglog::COMMANDS),
    ("geo", geo::COMMANDS),
    ("stream", stream::COMMANDS),
    ("transactions", transactions::COMMANDS),
    ("pubsub", pubsub::COMMANDS),
    ("scripting", scripting::COMMANDS),
    ("connection", connection::COMMANDS),
    ("server", server::COMMANDS),
    ("server", acl::COMMANDS),
    ("server", replication::SERVER_COMMANDS),
    ("server", persistence::SERVER_COMMANDS),
    ("cluster", cluster::COMMANDS),
];

#[inline(always)]
pub(super) fn handlers() -> &'static Handlers {
    static HANDLERS: LazyLock<Handlers> = LazyLock::new(|| Handlers::new(ALL));
    &HANDLERS
}

/// What the keyspace's connections share, which is created on first use.
pub(super) fn server_state(db: &Keyspace) -> Arc<ServerState> {
    let instance = db.instance();
    let server = instance.server.get().unwrap_or_else(|| {
        // The clock is users' code, which may connect.
        let server = ServerState::new(instance, &handlers().table, db.engine().time());
        instance.server.get_or_init(|| Arc::new(server))
    });
    server.clone()
}
