//! The data types beside a real Redis: speed, how it changes with size, and memory.
//!
//! Data and operations are written once, as Redis commands, in [`rows`]. Every side gets the same.

#[cfg(feature = "lua")]
mod lua;
pub mod memory;
pub mod scaling;
pub mod speed;

mod messaging;
mod number_keys;
pub mod redis;
mod rows;
mod script;
mod side;
