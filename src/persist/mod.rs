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
//! | `space` | keeping the log from filling the disk |
//! | `checkpoint`, `schedule` | taking a snapshot, and when |
//! | `completion` | telling a blocked command of its snapshot or sync |
//! | `replay`, `recovery` | opening |
//! | `repair` | making a directory open that does not |
//! | `persistence` | all of these as the engine's sink |
//! | `rdb` | Redis's format, for moving data in and out |

mod blocks;
mod checkpoint;
pub(crate) mod codec;
mod completion;
pub(crate) mod frame;
mod header;
mod log;
mod persistence;
pub(crate) mod rdb;
mod recovery;
mod repair;
mod replay;
mod schedule;
mod segments;
mod settings;
pub(crate) mod snapshot;
mod space;
mod store;
mod stores;
mod syncer;
#[cfg(test)]
mod tests;

pub(crate) use completion::Completion;
pub(crate) use persistence::{Persistence, load_read_only};
pub use recovery::{Recovery, TornTail};
pub(crate) use repair::repair;
pub use repair::{Loss, Repair};
pub use schedule::PersistenceStats;
pub use settings::{Durability, Fsync, SaveRule};
pub(crate) use store::SNAPSHOT_FILE;
pub use store::{FileStore, LogStore, MemoryStore, SnapshotStore};
pub(crate) use stores::Stores;
