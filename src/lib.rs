//! Redis's data types and behaviour inside your process.

mod bytes;
mod command;
#[allow(dead_code)]
mod types;

pub use bytes::Bytes;
pub use command::{Reply, resp};
