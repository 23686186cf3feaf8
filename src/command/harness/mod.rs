//! What tests do to a keyspace's connections: inject faults, record commands, and set a password.

mod injection;
#[cfg(feature = "test-server")]
mod password;
mod record;

pub use injection::InjectedFault;
#[cfg(feature = "test-server")]
pub(crate) use password::ServerPassword;
pub use record::CommandRecord;
