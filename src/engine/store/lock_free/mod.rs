//! Reading a key without a lock, and without a write to any memory that other threads use.
//!
//! **What a reader sees.** A shard has a [version](protocol::Version), which is odd while a writer
//! holds its lock. A reader loads a table's address and then a slot, and uses each only once the
//! version has proved to be the even one that it began with. So it sees the shard as some
//! transaction left it, and never half of one. Writers store to slots atomically, since a reader
//! may be loading them.
//!
//! **Why its pointers stay valid.** A reader announces its [`Search`] before it loads anything. A
//! table or an entry that is dropped is only [retired](retired), and is freed once the searches
//! that were under way have ended. A search runs no users' code and waits for nothing. To keep an
//! entry for longer, the reader puts its address into a hazard of its own, which holds back that
//! entry and no other.
//!
//! **Why what they point to stands still.** An entry's shape, key, deadline and inline string never
//! change once a reader can reach them. A writer changes them in place only behind a slot that is
//! marked private, which readers do not follow. A collection does change in place, so it is read
//! under the lock.

#![allow(unsafe_code)]

mod lock;
mod protocol;
mod retired;
mod slots;

pub(crate) use lock::{Found, Held, NeedsLock, Search, ShardLock, WriteGuard};
pub(crate) use retired::reclaim;
pub(super) use retired::{retire, scan};
pub(super) use slots::Slots;
