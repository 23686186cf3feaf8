//! The integration tests: one binary, with a module per topic.

mod bitmap;
#[cfg(unix)]
mod case;
mod command_table;
#[cfg(unix)]
mod conformance;
mod connection;
#[cfg(unix)]
mod differential;
#[cfg(unix)]
mod frame;
mod geo;
mod hashes;
mod hyperloglog;
#[cfg(unix)]
mod larder_server;
mod list;
#[cfg(unix)]
mod redis_server;
mod serde_values;
#[cfg(unix)]
mod server;
#[cfg(unix)]
mod serving;
mod set;
mod sorted_sets;
mod string;
