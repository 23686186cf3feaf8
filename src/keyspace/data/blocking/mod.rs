//! The typed methods that wait for something to take.

mod blocked;

use std::time::Duration;

pub use blocked::Blocked;

use crate::data::{End, Extreme};
use crate::keyspace::{Access, Few};
use crate::ops::sorted_set::Members;
use crate::ops::{at_least_one, blocking, stream};
use crate::stream::{Backlog, Delivery, ReadFrom, ReadGroupOptions, StreamEntry};
use crate::{Bytes, Keyspace, ToBytes, Transaction};

/// Pops and reads that wait for an element. Each returns a [`Blocked`], to wait for or to await.
///
/// `timeout` is a [`Duration`], or `None` to wait for ever. Unlike Redis's 0, a zero duration does
/// not wait at all. It fires when real time or a [`ManualClock`](crate::ManualClock) reaches it.
///
/// Those who wait for a key are served in the order of their calls, before the write that made an
/// element available returns. On a [`Transaction`] nothing waits: each method
/// is then a plain pop or read, which only a rollback undoes.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait BlockingMethods: Access {
    /// Pops the first element of the first of `keys` that has one, and names that key. O(keys).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.rpush("later", ["a", "b"])?;
    /// let popped = db.blpop(["urgent", "later"], Duration::from_secs(5)).wait()?;
    /// assert_eq!(popped, Some(("later".into(), "a".into())));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn blpop(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        timeout: impl Into<Option<Duration>>,
    ) -> Blocked<(Bytes, Bytes)> {
        self.block(keys, timeout.into(), |keys| {
            Ok(blocking::bpop(keys, End::Front))
        })
    }

    /// Pops the last element of the first of `keys` that has one, and names that key. O(keys).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let job = db.brpop(["jobs"], None);
    /// db.rpush("jobs", ["a", "b"])?;
    /// assert_eq!(job.wait()?, Some(("jobs".into(), "b".into())));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn brpop(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        timeout: impl Into<Option<Duration>>,
    ) -> Blocked<(Bytes, Bytes)> {
        self.block(keys, timeout.into(), |keys| {
            Ok(blocking::bpop(keys, End::Back))
        })
    }

    /// Pops from 1 to `count` elements from the first of `keys` that has any, and names that key.
    /// O(keys + elements).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let batch = db.blmpop(["jobs"], End::Front, 2, None);
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// assert_eq!(batch.wait()?.unwrap().1, ["a", "b"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn blmpop(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        end: End,
        count: usize,
        timeout: impl Into<Option<Duration>>,
    ) -> Blocked<(Bytes, Vec<Bytes>)> {
        self.block(keys, timeout.into(), |keys| {
            Ok(blocking::blmpop(keys, end, count))
        })
    }

    /// Moves an element from an end of `source` to an end of `destination`, and returns it. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let job = db.blmove("jobs", "running", End::Front, End::Back, None);
    /// db.rpush("jobs", ["a"])?;
    /// assert_eq!(job.wait()?.unwrap(), "a");
    /// assert_eq!(db.lrange("running", ..)?, ["a"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "BRPOPLPUSH")]
    fn blmove(
        &self,
        source: impl ToBytes,
        destination: impl ToBytes,
        from: End,
        to: End,
        timeout: impl Into<Option<Duration>>,
    ) -> Blocked<Bytes> {
        let (source, destination) = (source.to_bytes(), destination.to_bytes());
        self.block(
            [source.as_ref(), destination.as_ref()],
            timeout.into(),
            |keys| Ok(blocking::blmove(keys[0], keys[1], from, to)),
        )
    }

    /// Pops the lowest member of the first of `keys` that has one, as key, member and score.
    /// O(keys + log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let next = db.bzpopmin(["board"], None);
    /// db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(next.wait()?, Some(("board".into(), "ann".into(), 10.0)));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn bzpopmin(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        timeout: impl Into<Option<Duration>>,
    ) -> Blocked<(Bytes, Bytes, f64)> {
        self.block(keys, timeout.into(), |keys| {
            Ok(blocking::bzpop(keys, Extreme::Min))
        })
    }

    /// Pops the highest member of the first of `keys` that has one, as key, member and score.
    /// O(keys + log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let next = db.bzpopmax(["board"], None);
    /// db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(next.wait()?, Some(("board".into(), "bo".into(), 20.0)));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn bzpopmax(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        timeout: impl Into<Option<Duration>>,
    ) -> Blocked<(Bytes, Bytes, f64)> {
        self.block(keys, timeout.into(), |keys| {
            Ok(blocking::bzpop(keys, Extreme::Max))
        })
    }

    /// Pops from 1 to `count` members from the first of `keys` that has any, and names that key.
    /// O(keys + log n + m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let best = db.bzmpop(["board"], Extreme::Max, 5, None);
    /// db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(best.wait()?.unwrap().1, [("bo".into(), 20.0), ("ann".into(), 10.0)]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn bzmpop(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        end: Extreme,
        count: usize,
        timeout: impl Into<Option<Duration>>,
    ) -> Blocked<(Bytes, Members)> {
        self.block(keys, timeout.into(), |keys| {
            Ok(blocking::bzmpop(keys, end, count))
        })
    }

    /// [`xread`](crate::stream::StreamMethods::xread), once any of the streams has entries. Every reader
    /// gets them. O(log n + count) for each stream.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let news = db.xread_block([("log", larder::stream::ReadFrom::End)], 10, None);
    /// let id = db.xadd("log", [("event", "start")])?;
    /// assert_eq!(news.wait()?.unwrap()[0][0].id, id);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "XREAD")]
    fn xread_block(
        &self,
        streams: impl IntoIterator<Item = (impl ToBytes, impl Into<ReadFrom>)>,
        count: usize,
        timeout: impl Into<Option<Duration>>,
    ) -> Blocked<Vec<Vec<StreamEntry>>> {
        let streams = streams.into_iter().map(|(key, from)| (key, from.into()));
        let (keys, starts): (Few<_>, _) = streams.unzip();
        self.block_with(keys, timeout.into(), |txn, keys| {
            stream::blocking::xread(txn, keys, starts, at_least_one(count)?)
        })
    }

    /// For each of `keys` in turn, the new entries that its group delivers to `consumer`, once
    /// there are any. Losing a stream or its group ends the wait with
    /// [`NoSuchGroup`](crate::Error::NoSuchGroup). O(deliveries × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// let jobs = db.xreadgroup_block(["jobs"], "mail", "w1", ReadGroupOptions::new(), None);
    /// let id = db.xadd("jobs", [("to", "ann")])?;
    /// assert_eq!(jobs.wait()?.unwrap()[0][0].entry.id, id);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "XREADGROUP")]
    fn xreadgroup_block(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        group: impl ToBytes,
        consumer: impl ToBytes,
        options: ReadGroupOptions,
        timeout: impl Into<Option<Duration>>,
    ) -> Blocked<Vec<Vec<Delivery>>> {
        let (group, consumer) = (group.to_bytes(), consumer.to_bytes());
        let (group, consumer) = (group.as_ref(), consumer.as_ref());
        self.block(keys, timeout.into(), |keys| {
            options.count.map(at_least_one).transpose()?;
            let backlogs = vec![Backlog::New; keys.len()];
            Ok(stream::blocking::xreadgroup(
                keys, backlogs, group, consumer, options,
            ))
        })
    }
}

impl BlockingMethods for Keyspace {}
impl BlockingMethods for Transaction<'_> {}
