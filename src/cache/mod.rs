//! Read-through caching of serde types, with an optional second level that processes share.

mod second_level;

pub use second_level::{Change, Observer, Record, SecondLevel};
