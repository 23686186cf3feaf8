//! The typed methods for streams.

mod groups;
mod options;

use std::ops::{Bound, RangeBounds, RangeInclusive};
use std::time::Duration;

pub use groups::StreamGroupMethods;
pub use options::XaddOptions;

use crate::engine::Key;
use crate::keyspace::{Access, Few, with_pairs};
use crate::ops::stream::{add, info, read, remove};
use crate::stream::{
    Deletion, ReadFrom, References, StreamDetails, StreamEntry, StreamId, StreamInfo, Trim,
};
use crate::{Error, Keyspace, Result, ToBytes, Transaction};

/// Streams, on a [`Keyspace`] or a [`Transaction`].
///
/// A stream is a log of entries with increasing IDs. A missing key reads as an empty stream, and a
/// stream that loses its last entry stays. A key of another type gives
/// [`WrongType`](Error::WrongType). [`StreamGroupMethods`] shares the entries out among workers.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait StreamMethods: Access {
    /// Adds an entry and returns its ID, which comes from the clock. O(fields).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let id = db.xadd("log", [("event", "start")])?;
    /// assert!(db.xadd("log", [("event", "stop")])? > id);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xadd(
        &self,
        key: impl ToBytes,
        fields: impl IntoIterator<Item = (impl ToBytes, impl ToBytes)>,
    ) -> Result<StreamId> {
        let id = self.xadd_with(key, fields, XaddOptions::new())?;
        id.ok_or(Error::NoSuchKey)
    }

    /// Adds an entry as `options` say. Returns its ID, or `None` if the stream had to exist and
    /// does not. O(fields + entries trimmed).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let once = XaddOptions::new().once("sensor", "reading-7").trim(Trim::max_len(1000));
    /// let id = db.xadd_with("log", [("celsius", 21)], once)?;
    /// assert_eq!(db.xadd_with("log", [("celsius", 21)], once)?, id);
    /// assert_eq!(db.xlen("log")?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xadd_with(
        &self,
        key: impl ToBytes,
        fields: impl IntoIterator<Item = (impl ToBytes, impl ToBytes)>,
        options: XaddOptions,
    ) -> Result<Option<StreamId>> {
        let XaddOptions { id, trim, creates } = options;
        with_pairs(fields, |fields| {
            self.write(key, |txn, key| {
                add::xadd(txn, key, id, fields.as_flattened(), trim, creates)
            })
        })
    }

    /// The number of entries. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.xadd("log", [("event", "start")])?;
    /// assert_eq!(db.xlen("log")?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xlen(&self, key: impl ToBytes) -> Result<usize> {
        self.read(key, read::xlen)
    }

    /// Up to `count` entries with these IDs, oldest first. O(log n + count).
    ///
    /// `..` is Redis's `- +`, and `a..=b` its `a b`. As in any Rust range, `a..b` leaves out `b`.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let id = db.xadd("log", [("event", "start")])?;
    /// let entries = db.xrange("log", id.., 10)?;
    /// assert_eq!(entries[0].get("event").unwrap(), "start");
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xrange(
        &self,
        key: impl ToBytes,
        ids: impl RangeBounds<StreamId>,
        count: usize,
    ) -> Result<Vec<StreamEntry>> {
        range(self, key, inclusive(ids), count, false)
    }

    /// Up to `count` entries with these IDs, newest first. O(log n + count).
    ///
    /// `..` is all IDs. Unlike Redis's, the range has its lower end first.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xadd("log", [("event", "start")])?;
    /// let last = db.xadd("log", [("event", "stop")])?;
    /// assert_eq!(db.xrevrange("log", .., 1)?[0].id, last);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xrevrange(
        &self,
        key: impl ToBytes,
        ids: impl RangeBounds<StreamId>,
        count: usize,
    ) -> Result<Vec<StreamEntry>> {
        range(self, key, inclusive(ids), count, true)
    }

    /// For each stream in turn, up to `count` entries, all read at one instant. O(log n + count) each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use larder::stream::ReadFrom;
    /// # let db = Keyspace::new();
    /// let id = db.xadd("log", [("event", "start")])?;
    /// let found = db.xread([("log", ReadFrom::Last), ("other", id.into())], 10)?;
    /// assert_eq!((found[0][0].id, found[1].len()), (id, 0));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xread(
        &self,
        streams: impl IntoIterator<Item = (impl ToBytes, impl Into<ReadFrom>)>,
        count: usize,
    ) -> Result<Vec<Vec<StreamEntry>>> {
        let (keys, starts): (Few<_>, Few<_>) = streams
            .into_iter()
            .map(|(key, from)| (key, from.into()))
            .unzip();
        self.write_many(keys, |txn, keys| {
            let resolve = |(key, from): (&Key<'_>, _)| read::resolve(txn, key, from);
            let ids: Few<_> = keys
                .iter()
                .zip(starts)
                .map(resolve)
                .collect::<Result<_>>()?;
            let streams: Few<_> = keys.iter().copied().zip(ids).collect();
            read::xread(txn, &streams, count)
        })
    }

    /// Deletes entries and returns how many were there. O(ids × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let id = db.xadd("log", [("event", "start")])?;
    /// assert_eq!(db.xdel("log", [id])?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xdel(&self, key: impl ToBytes, ids: impl IntoIterator<Item = StreamId>) -> Result<usize> {
        let ids: Few<_> = ids.into_iter().collect();
        self.write(key, |txn, key| remove::xdel(txn, key, &ids))
    }

    /// Deletes entries with regard to the groups, and says what became of each.
    /// O(ids × groups × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use larder::stream::Deletion;
    /// # let db = Keyspace::new();
    /// let id = db.xadd("log", [("event", "start")])?;
    /// db.xgroup_create("log", "audit", GroupPosition::START)?;
    /// assert_eq!(db.xdelex("log", [id], References::Acknowledged)?, [Deletion::Awaited]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xdelex(
        &self,
        key: impl ToBytes,
        ids: impl IntoIterator<Item = StreamId>,
        references: References,
    ) -> Result<Vec<Deletion>> {
        let ids: Few<_> = ids.into_iter().collect();
        self.write(key, |txn, key| remove::xdelex(txn, key, &ids, references))
    }

    /// Removes the oldest entries and returns how many. O(entries removed), and with
    /// [`References::Acknowledged`] O(entries past the threshold × groups).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xadd("log", [("event", "start")])?;
    /// let last = db.xadd("log", [("event", "stop")])?;
    /// assert_eq!(db.xtrim("log", Trim::min_id(last))?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xtrim(&self, key: impl ToBytes, trim: Trim) -> Result<usize> {
        self.write(key, |txn, key| remove::xtrim(txn, key, trim))
    }

    /// Sets the last ID of a stream that exists and, where given, its count of entries added and
    /// its greatest deleted ID. O(log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xadd("log", [("event", "start")])?;
    /// db.xsetid("log", StreamId::new(u64::MAX, 0), None, None)?;
    /// assert_eq!(db.xadd("log", [("event", "stop")])?, StreamId::new(u64::MAX, 1));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xsetid(
        &self,
        key: impl ToBytes,
        last_id: StreamId,
        entries_added: Option<u64>,
        max_deleted_id: Option<StreamId>,
    ) -> Result<()> {
        self.write(key, |txn, key| {
            add::xsetid(
                txn,
                key,
                last_id,
                entries_added,
                max_deleted_id.unwrap_or_default(),
            )
        })
    }

    /// Sets, where given, how long a stream remembers messages for [`XaddOptions::once`] (whole
    /// seconds, up to a day) and how many for each producer (up to 10,000). Both start at 100.
    /// A change forgets all messages so far. O(messages).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// # db.xadd("log", [("event", "start")])?;
    /// db.xcfgset("log", Some(Duration::from_secs(600)), None)?;
    /// assert_eq!(db.xinfo_stream("log")?.idempotence.duration.as_secs(), 600);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xcfgset(
        &self,
        key: impl ToBytes,
        duration: Option<Duration>,
        max_per_producer: Option<usize>,
    ) -> Result<()> {
        let (seconds, count) = (
            duration.map(|it| it.as_secs()),
            max_per_producer.map(|it| it as u64),
        );
        self.write(key, |txn, key| add::xcfgset(txn, key, seconds, count))
    }

    /// Records that a producer's message became the entry `id`. O(log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let id = db.xadd("log", [("event", "start")])?;
    /// db.xidmprecord("log", "app", "boot", id)?;
    /// let again = XaddOptions::new().once("app", "boot");
    /// assert_eq!(db.xadd_with("log", [("event", "start")], again)?, Some(id));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xidmprecord(
        &self,
        key: impl ToBytes,
        producer: impl ToBytes,
        message: impl ToBytes,
        id: StreamId,
    ) -> Result<()> {
        let (producer, message) = (producer.to_bytes(), message.to_bytes());
        self.write(key, |txn, key| {
            add::xidmprecord(txn, key, producer.as_ref(), message.as_ref(), id)
        })
    }

    /// Describes a stream that exists. O(log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let id = db.xadd("log", [("event", "start")])?;
    /// assert_eq!(db.xinfo_stream("log")?.last_id, id);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xinfo_stream(&self, key: impl ToBytes) -> Result<StreamInfo> {
        self.write(key, info::stream)
    }

    /// Describes a stream with its groups and consumers, and up to `count` entries in each list.
    /// O(size of the result × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let id = db.xadd("log", [("event", "start")])?;
    /// assert_eq!(db.xinfo_stream_full("log", 10)?.entries[0].id, id);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xinfo_stream_full(&self, key: impl ToBytes, count: usize) -> Result<StreamDetails> {
        self.write(key, |txn, key| info::details(txn, key, count))
    }
}

impl StreamMethods for Keyspace {}
impl StreamMethods for Transaction<'_> {}

fn range(
    db: &impl Access,
    key: impl ToBytes,
    ids: RangeInclusive<StreamId>,
    count: usize,
    reversed: bool,
) -> Result<Vec<StreamEntry>> {
    db.read(key, |key| {
        let entries = read::xrange(key, ids, reversed)?;
        Ok(entries.take(count).map(StreamEntry::new).collect())
    })
}

fn inclusive(ids: impl RangeBounds<StreamId>) -> RangeInclusive<StreamId> {
    let close =
        |bound: Bound<&StreamId>, inwards: fn(StreamId) -> Option<StreamId>, edge| match bound {
            Bound::Included(id) => Some(*id),
            Bound::Excluded(id) => inwards(*id),
            Bound::Unbounded => Some(edge),
        };
    let start = close(ids.start_bound(), StreamId::next, StreamId::MIN);
    let end = close(ids.end_bound(), StreamId::previous, StreamId::MAX);
    start
        .zip(end)
        .map_or(StreamId::NONE, |(start, end)| start..=end)
}
