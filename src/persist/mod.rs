//! Keeping the keyspace in stores: snapshots, the log, and recovery.
//!
//! Both hold [effects](crate::engine::Effect), so loading is replaying. What the stores hold is,
//! at every moment and after any crash, a prefix of whole transactions with all that was promised.
//!
//! | module | job |
//! |---|---|
//! | `codec`, `header`, `frame`, `blocks`, `snapshot` | the bytes, as `docs/format.md` has them |
//! | `store`, `stores`, `segments` | where they go |
//! | `log`, `syncer` | appending, and waiting until that is safe |
//! | `checkpoint`, `agenda` | taking a snapshot, and when |
//! | `errand` | waiting for a snapshot or a sync without a thread |
//! | `replay`, `recovery` | opening |
//! | `repair` | making a directory open that does not |
//! | `persistence` | all of these as the engine's sink |
//! | `rdb` | Redis's format, for moving data in and out |

mod agenda;
mod blocks;
mod checkpoint;
pub(crate) mod codec;
mod errand;
pub(crate) mod frame;
mod header;
mod log;
mod persistence;
pub(crate) mod rdb;
mod recovery;
mod repair;
mod replay;
mod segments;
mod settings;
pub(crate) mod snapshot;
mod store;
mod stores;
mod syncer;
#[cfg(test)]
mod tests;

pub use agenda::PersistenceStats;
pub(crate) use errand::Errand;
pub(crate) use persistence::Persistence;
pub use recovery::{Recovery, TornTail};
pub(crate) use repair::repair;
pub use repair::{Loss, Repair};
pub use settings::{Durability, Fsync, SaveRule};
pub(crate) use store::SNAPSHOT_FILE;
pub use store::{FileStore, LogStore, MemoryStore, SnapshotStore};
pub(crate) use stores::Stores;
