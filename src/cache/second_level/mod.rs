//! What a cache asks of the store that it shares with other processes.

mod exchange;
mod invalidations;
mod lease;
mod link;
mod reads;
#[cfg(feature = "redis")]
mod redis;
mod ring;
mod shared_keyspace;

use std::time::Duration;

pub(super) use invalidations::Invalidations;
pub(super) use link::{AsOf, InvalidationListener, Link, MAX_PARTS, Trust};
pub(super) use reads::Lease;
pub use ring::Ring;

use crate::sync::Arc;
use crate::{Bytes, Result};

/// A store of strings that several caches share, and that reports changes to them.
///
/// It knows nothing of values, versions or leases. To it, a lease is a string like any other: the
/// cache puts one in a missing key with [`fetch`](Self::fetch), and fills the key with a
/// [`Change`] that expects it. An invalidation deletes the key, and so the lease.
///
/// - **Keys** are any bytes, and are used as they are. Each is handled atomically. A batch need
///   not be atomic, is never empty, may be large, and may name a key twice.
/// - **Parts** fail independently. All the keys of one call are in one part.
/// - **Calls** block, come from many threads at once, and are made with no lock held. Each wait
///   for the network has a timeout, and a part that is known to be unreachable fails at once.
/// - **An error**, usually [`Error::SecondLevel`](crate::Error::SecondLevel), means that any of
///   the call's changes may have happened. The cache then loads without the second level, or
///   queues an invalidation. Never repeat a `fetch` that may have placed its lease: that could
///   bring back a lease which an invalidation has deleted.
pub trait SecondLevel: Send + Sync + 'static {
    /// The number of parts: at least 1, and always the same.
    fn parts(&self) -> usize {
        1
    }

    /// The part that holds `key`: below [`parts`](Self::parts), and always the same. Never blocks.
    fn part_of(&self, key: &[u8]) -> usize {
        let _ = key;
        0
    }

    /// What each key holds, in order. With a `lease`, each missing key is first set to it
    /// (`SET NX PX`, then `GET` and `PTTL`). A key for whose lease there is no room stays missing.
    ///
    /// The answer reflects every change that was acknowledged before the call, so it cannot come
    /// from a replica. A key of another type reads as an empty string. From the moment that a key
    /// is found, its next change must reach the observers.
    fn fetch(&self, keys: &[&[u8]], lease: Option<&Record>) -> Result<Vec<Option<Record>>>;

    /// Makes the changes in order, and says of each whether its expectation held.
    ///
    /// If there is no room for a record that has no expectation, it may delete the key instead and
    /// say false. Unlike an error, that leaves the part online.
    ///
    /// It is also called while the link is reported lost.
    fn apply(&self, changes: &[Change<'_>]) -> Result<Vec<bool>>;

    /// Deletes every key of `part` that starts with `prefix`, which is plain bytes and no pattern.
    ///
    /// It need not be atomic, but no key that exists when it begins may survive it, unless that
    /// key is deleted or written without an expectation meanwhile.
    fn clear(&self, part: usize, prefix: &[u8]) -> Result<()>;

    /// Reports to `observer` on the keys that start with `prefix`, until the result is dropped.
    ///
    /// Each part counts as lost until its first [`link_back`](Observer::link_back), which should
    /// come before this returns if the part can be reached. If it cannot, that is no error: keep
    /// trying. The result may be dropped on any thread, even inside a call of the observer.
    fn subscribe(&self, prefix: &[u8], observer: Arc<dyn Observer>)
    -> Result<Box<dyn Send + Sync>>;
}

/// A string of a [`SecondLevel`], with its time to live.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// The string.
    pub bytes: Bytes,
    /// The time that is left, or `None` for ever. In a write, whole milliseconds and at least one.
    pub ttl: Option<Duration>,
}

/// A write to one key of a [`SecondLevel`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change<'a> {
    /// The key.
    pub key: &'a [u8],
    /// If given, nothing happens unless the key holds exactly this string (`IFEQ`).
    pub expected: Option<&'a [u8]>,
    /// What the key holds afterwards, whatever its type was. `None` deletes it.
    pub record: Option<Record>,
}

/// Hears what happens in a [`SecondLevel`].
///
/// Any thread may call it, also from inside a call of the second level, but not under the locks of
/// a keyspace. It never calls the second level and never waits for a load. A report too many is
/// harmless, and one too few leaves a stale copy.
pub trait Observer: Send + Sync + 'static {
    /// `key` was written, deleted or evicted, by anyone. Expiry need not be reported.
    ///
    /// The cache fetches a key again after it has written it. If the report of its own write comes
    /// before [`apply`](SecondLevel::apply) returns, that copy stays; a later one costs a fetch.
    fn changed(&self, key: &[u8]);

    /// Any key of `part` may have changed, as after a flush.
    fn all_changed(&self, part: usize);

    /// Changes to `part` may go unreported from now on, or its primary is being replaced. The cache
    /// stops fetching, and counts its copies as stale.
    fn link_lost(&self, part: usize);

    /// `part` may lack changes that it acknowledged, as after a restart or a failover. This comes
    /// while the part is lost. The cache repeats its recent invalidations before it fetches again.
    fn rolled_back(&self, part: usize) {
        let _ = part;
    }

    /// Changes to what is fetched from `part` from now on will be reported. The cache drops its
    /// copies, delivers the invalidations that it has queued, and then fetches again.
    fn link_back(&self, part: usize);
}

impl<L: SecondLevel + ?Sized> SecondLevel for Arc<L> {
    fn parts(&self) -> usize {
        (**self).parts()
    }

    fn part_of(&self, key: &[u8]) -> usize {
        (**self).part_of(key)
    }

    fn fetch(&self, keys: &[&[u8]], lease: Option<&Record>) -> Result<Vec<Option<Record>>> {
        (**self).fetch(keys, lease)
    }

    fn apply(&self, changes: &[Change<'_>]) -> Result<Vec<bool>> {
        (**self).apply(changes)
    }

    fn clear(&self, part: usize, prefix: &[u8]) -> Result<()> {
        (**self).clear(part, prefix)
    }

    fn subscribe(
        &self,
        prefix: &[u8],
        observer: Arc<dyn Observer>,
    ) -> Result<Box<dyn Send + Sync>> {
        (**self).subscribe(prefix, observer)
    }
}
