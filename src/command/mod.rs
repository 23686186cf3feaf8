//! The command front end: Redis's commands by name, their replies, and the wire protocol.
//!
//! A row of the table gives a command's arity, flags and keys, from which dispatch checks and
//! locks. Its handler parses the arguments, calls one function of `ops`, and shapes the reply.
//!
//! Each module uses only those that come before it here, and a test checks that.
//!
//! | modules | job |
//! |---|---|
//! | `reply`, `resp`, `refusal`, `args` | Replies, the protocol, errors, and reading arguments |
//! | `table`, `script`, `fault` | What is known of each command; the Lua runtime; describing a fault |
//! | `state` | What a keyspace's connections share |
//! | `session` | What one connection remembers |
//! | `handler`, `observe`, `dispatch` | Running a command |
//! | `intercept` | Passwords, pauses, cluster rules and faults, for the requests that need them |
//! | `groups` | Every command's declaration and handler |
//! | `connection`, `eval`, `harness`, `push`, `unsynced`, `responder`, `serve` | The ways in |

mod args;
mod connection;
mod dispatch;
#[cfg(feature = "lua")]
mod eval;
mod fault;
mod groups;
mod handler;
mod harness;
mod intercept;
mod observe;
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
mod unsynced;

pub use connection::Connection;
pub use fault::Fault;
pub use harness::{CommandRecord, InjectedFault};
pub use reply::Reply;
#[cfg(feature = "lua")]
pub use script::{RestorePolicy, ScriptLimits};
#[cfg(feature = "tokio")]
pub(crate) use serve::check_backlog;
pub use state::RecordedCommand;
pub(crate) use state::ServerState;
#[cfg(feature = "test-server")]
pub(crate) use {harness::ServerPassword, state::SocketInfo};
#[cfg(feature = "redis")]
pub(crate) use {intercept::closed, responder::within_limit};
#[cfg(any(feature = "tokio", feature = "test-server"))]
pub(crate) use {
    responder::{Next, Responder},
    serve::recycle,
};
