//! The integration tests: one binary, with a module per topic.

mod bitmap;
#[cfg(unix)]
mod case;
#[cfg(unix)]
mod conformance;
#[cfg(unix)]
mod differential;
#[cfg(unix)]
mod frame;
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
mod set;
mod string;
