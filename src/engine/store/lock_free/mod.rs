//! Reading a key without a lock, and without a write to any memory that other threads use.
//!
//! **What a reader sees.** A shard has a [version](protocol::Version), which is odd while a writer
//! holds its lock. A reader loads a table's address and then a slot, and uses each only once the
//! version has proved to be the even one that it began with. So it sees the shard as some
//! transaction left it, and never half of one. Writers store to slots atomically, since a reader
//! may be loading them.
//!
//! **Why its pointers stay valid.** Before it follows a pointer to a table or an entry, a reader
//! puts it into a *hazard* of its own, passes a fence, and checks the version again. A table or an
//! entry that is dropped is only [retired](retired), and is freed once a scan that follows a fence
//! has found it in no hazard. Either the scan sees the hazard, or the reader sees the new version.
//! A hazard holds back one block and no other, for any time. Tables seldom go, so the cost of
//! their [fence](fences) is left to the scan.
//!
//! **Why what they point to stands still.** An entry's shape, key, deadline and inline string never
//! change once a reader can reach them. A writer changes them in place only behind a slot that is
//! marked private, which readers do not follow. The one exception is a live entry's deadline, which
//! is extended atomically. A collection does change in place, so it is read under the lock.

#![allow(unsafe_code)]

mod fences;
mod lock;
mod protocol;
mod retired;
mod slots;

pub(super) use lock::Held;
pub(crate) use lock::{Found, Lockable, NeedsLock, ShardLock, WriteGuard};
pub(super) use retired::{Block, retire};
pub(crate) use retired::{Hazards, reclaim, reclaim_own};
pub(crate) use retired::{drop_all_live_values, drop_live_values, has_values_to_drop};
pub(super) use slots::Slots;
