//! The command front end: Redis's commands by name, their replies, and the wire protocol.
//!
//! A row of the table gives a command's arity, flags and keys, from which dispatch checks and
//! locks. Its handler parses the arguments, calls one function of `ops`, and shapes the reply.

mod args;
mod blocking;
mod connection;
mod dispatch;
mod groups;
mod harness;
mod multi;
mod push;
mod refusal;
#[cfg(test)]
mod replay_test;
mod reply;
pub mod resp;
mod responder;
#[cfg(feature = "lua")]
mod script;
mod serve;
mod session;
mod state;
mod table;
mod unconfirmed;

pub use connection::Connection;
pub use harness::{CommandRecord, Fault, InjectedFault, RecordedCommand};
pub use reply::Reply;
#[cfg(feature = "lua")]
pub use script::{RestorePolicy, ScriptLimits};
pub(crate) use state::ServerState;
#[cfg(feature = "redis")]
pub(crate) use {dispatch::closed, responder::within_limit};
#[cfg(feature = "tokio")]
pub(crate) use {
    responder::{Next, Responder},
    serve::{check_backlog, recycle},
};
