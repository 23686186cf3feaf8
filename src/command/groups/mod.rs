//! The rows of the command table and their handlers, in Redis's groups.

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
mod pubsub;
mod scan;
mod scripting;
mod server;
mod set;
mod sort;
mod sorted_set;
mod stream;
mod string;
mod transactions;
mod wait;

use super::table::Command;

/// What every group's rows and handlers are written with.
mod vocabulary {
    pub(super) use super::help::{Help, help};
    pub(super) use crate::command::args::{Args, Words, is_keyword, size, until_nul, zero_is_all};
    pub(super) use crate::command::refusal::{Outcome, Refusal};
    pub(super) use crate::command::reply::Reply;
    pub(super) use crate::command::session::Session;
    pub(super) use crate::command::table::{Command, Handler::*, flag::*};
    pub(super) use crate::engine::{Txn, View};
}

pub(super) const ALL: &[(&str, &[Command])] = &[
    ("string", string::COMMANDS),
    ("generic", generic::COMMANDS),
    ("generic", dump::COMMANDS),
    ("generic", wait::COMMANDS),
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
    ("cluster", cluster::COMMANDS),
];
