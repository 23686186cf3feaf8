//! The command front end: Redis's commands by name, their replies, and the wire protocol.
//!
//! A row of the table gives a command's arity, flags and keys, from which dispatch checks and
//! locks. Its handler parses the arguments, calls one function of `ops`, and shapes the reply.

mod args;
mod connection;
mod dispatch;
mod groups;
mod refusal;
#[cfg(test)]
mod replay_test;
mod reply;
pub mod resp;
mod responder;
mod serve;
mod session;
mod state;
mod table;

pub use connection::Connection;
pub use reply::Reply;
