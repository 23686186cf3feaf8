//! The command front end: Redis's commands by name, their replies, and the wire protocol.

mod reply;
pub mod resp;

pub use reply::Reply;
