//! The typed methods for a stream's consumer groups.

use crate::keyspace::{Access, Few};
use crate::ops::stream::{claim, group, info, read, remove};
use crate::stream::{
    Backlog, ClaimOptions, Claimed, ConsumerInfo, Deletion, Delivery, GroupInfo, GroupPosition,
    PendingEntry, PendingQuery, PendingSummary, ReadGroupOptions, References, Release, StreamEntry,
    StreamId,
};
use crate::{Keyspace, Result, ToBytes, Transaction};

/// Consumer groups, on a [`Keyspace`] or a [`Transaction`].
///
/// A group hands each entry of its stream to one of its consumers. The entry is then pending until
/// it is acknowledged, and another consumer can claim it if the first one stalls. A missing group
/// gives [`NoSuchGroup`](crate::Error::NoSuchGroup), except to methods that acknowledge or destroy.
///
/// ```
/// # use larder::prelude::*;
/// # let db = Keyspace::new();
/// db.xgroup_create("jobs", "mail", GroupPosition::START)?;
/// db.xadd("jobs", [("to", "ann")])?;
/// for job in db.xreadgroup("jobs", "mail", "w1", 10)? {
///     assert_eq!(job.get("to").unwrap(), "ann");
///     db.xack("jobs", "mail", [job.id])?;
/// }
/// # Ok::<(), larder::Error>(())
/// ```
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait StreamGroupMethods: Access {
    /// Adds a group, and the stream if it is missing. Returns whether the group is new; one that
    /// exists stays where it is. O(log groups).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert!(db.xgroup_create("jobs", "mail", GroupPosition::START)?);
    /// assert!(!db.xgroup_create("jobs", "mail", GroupPosition::END)?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "MKSTREAM")]
    fn xgroup_create(
        &self,
        key: impl ToBytes,
        group: impl ToBytes,
        position: GroupPosition,
    ) -> Result<bool> {
        let group = group.to_bytes();
        self.write(key, |txn, key| {
            group::create(txn, key, group.as_ref(), position, true)
        })
    }

    /// Like [`xgroup_create`](Self::xgroup_create), but a missing stream gives
    /// [`NoSuchKey`](crate::Error::NoSuchKey). O(log groups).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert!(db.xgroup_create_xx("jobs", "mail", GroupPosition::START).is_err());
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xgroup_create_xx(
        &self,
        key: impl ToBytes,
        group: impl ToBytes,
        position: GroupPosition,
    ) -> Result<bool> {
        let group = group.to_bytes();
        self.write(key, |txn, key| {
            group::create(txn, key, group.as_ref(), position, false)
        })
    }

    /// Moves a group, forwards or back. O(log groups).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// db.xgroup_setid("jobs", "mail", GroupPosition::after(id))?;
    /// assert!(db.xreadgroup("jobs", "mail", "w1", 1)?.is_empty());
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xgroup_setid(
        &self,
        key: impl ToBytes,
        group: impl ToBytes,
        position: GroupPosition,
    ) -> Result<()> {
        let group = group.to_bytes();
        self.write(key, |txn, key| {
            group::set_position(txn, key, group.as_ref(), position)
        })
    }

    /// Removes a group and returns whether it was there. O(pending entries + consumers).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// assert!(db.xgroup_destroy("jobs", "mail")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xgroup_destroy(&self, key: impl ToBytes, group: impl ToBytes) -> Result<bool> {
        let group = group.to_bytes();
        self.write(key, |txn, key| group::destroy(txn, key, group.as_ref()))
    }

    /// Adds a consumer and returns whether it is new. Reading and claiming add one too.
    /// O(log consumers).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// assert!(db.xgroup_createconsumer("jobs", "mail", "w1")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xgroup_createconsumer(
        &self,
        key: impl ToBytes,
        group: impl ToBytes,
        consumer: impl ToBytes,
    ) -> Result<bool> {
        let (group, consumer) = (group.to_bytes(), consumer.to_bytes());
        self.write(key, |txn, key| {
            group::create_consumer(txn, key, group.as_ref(), consumer.as_ref())
        })
    }

    /// Removes a consumer and returns how many entries it had pending. They are pending no more.
    /// O(those × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// db.xreadgroup("jobs", "mail", "w1", 1)?;
    /// assert_eq!(db.xgroup_delconsumer("jobs", "mail", "w1")?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xgroup_delconsumer(
        &self,
        key: impl ToBytes,
        group: impl ToBytes,
        consumer: impl ToBytes,
    ) -> Result<usize> {
        let (group, consumer) = (group.to_bytes(), consumer.to_bytes());
        self.write(key, |txn, key| {
            group::delete_consumer(txn, key, group.as_ref(), consumer.as_ref())
        })
    }

    /// Hands `consumer` up to `count` entries that are new to the group. O(count × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// assert_eq!(db.xreadgroup("jobs", "mail", "w1", 10)?[0].id, id);
    /// assert!(db.xreadgroup("jobs", "mail", "w2", 10)?.is_empty());
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xreadgroup(
        &self,
        key: impl ToBytes,
        group: impl ToBytes,
        consumer: impl ToBytes,
        count: usize,
    ) -> Result<Vec<StreamEntry>> {
        let options = ReadGroupOptions::new().count(count);
        let found = self.xreadgroup_with([(key, Backlog::New)], group, consumer, options)?;
        Ok(found.into_iter().flatten().map(|it| it.entry).collect())
    }

    /// For each stream in turn, what its group of this name delivers to `consumer`.
    /// O(deliveries × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// db.xreadgroup("jobs", "mail", "w1", 1)?;
    /// let unfinished = [("jobs", Backlog::PendingAfter(StreamId::MIN))];
    /// let found = db.xreadgroup_with(unfinished, "mail", "w1", ReadGroupOptions::new())?;
    /// assert_eq!((found[0][0].entry.id, found[0][0].earlier_deliveries), (id, 1));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xreadgroup_with(
        &self,
        streams: impl IntoIterator<Item = (impl ToBytes, Backlog)>,
        group: impl ToBytes,
        consumer: impl ToBytes,
        options: ReadGroupOptions,
    ) -> Result<Vec<Vec<Delivery>>> {
        let (group, consumer) = (group.to_bytes(), consumer.to_bytes());
        let (keys, backlogs): (Few<_>, Few<_>) = streams.into_iter().unzip();
        self.write_many(keys, |txn, keys| {
            let streams: Few<_> = keys.iter().copied().zip(backlogs).collect();
            read::xreadgroup(txn, &streams, group.as_ref(), consumer.as_ref(), options)
        })
    }

    /// Acknowledges entries and returns how many were pending. O(ids × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// db.xreadgroup("jobs", "mail", "w1", 1)?;
    /// assert_eq!(db.xack("jobs", "mail", [id])?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xack(
        &self,
        key: impl ToBytes,
        group: impl ToBytes,
        ids: impl IntoIterator<Item = StreamId>,
    ) -> Result<usize> {
        let group = group.to_bytes();
        let ids: Few<_> = ids.into_iter().collect();
        self.write(key, |txn, key| group::xack(txn, key, group.as_ref(), &ids))
    }

    /// Acknowledges entries, deletes those that were pending, and says what became of each.
    /// O(ids × groups × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use larder::stream::Deletion;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// db.xreadgroup("jobs", "mail", "w1", 1)?;
    /// assert_eq!(db.xackdel("jobs", "mail", [id], References::Acknowledged)?, [Deletion::Deleted]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xackdel(
        &self,
        key: impl ToBytes,
        group: impl ToBytes,
        ids: impl IntoIterator<Item = StreamId>,
        references: References,
    ) -> Result<Vec<Deletion>> {
        let group = group.to_bytes();
        let ids: Few<_> = ids.into_iter().collect();
        self.write(key, |txn, key| {
            remove::xackdel(txn, key, group.as_ref(), &ids, references)
        })
    }

    /// Takes pending entries from their consumers, for any to claim at once. Returns how many were
    /// pending. O(ids × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// db.xreadgroup("jobs", "mail", "w1", 1)?;
    /// assert_eq!(db.xnack("jobs", "mail", [id], Release::Fail)?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xnack(
        &self,
        key: impl ToBytes,
        group: impl ToBytes,
        ids: impl IntoIterator<Item = StreamId>,
        how: Release,
    ) -> Result<usize> {
        let group = group.to_bytes();
        let ids: Few<_> = ids.into_iter().collect();
        self.write(key, |txn, key| {
            claim::xnack(txn, key, group.as_ref(), &ids, how, false)
        })
    }

    /// Like [`xnack`](Self::xnack), but also for entries that are not pending. O(ids × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// assert_eq!(db.xnack_force("jobs", "mail", [id], Release::Fail)?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xnack_force(
        &self,
        key: impl ToBytes,
        group: impl ToBytes,
        ids: impl IntoIterator<Item = StreamId>,
        how: Release,
    ) -> Result<usize> {
        let group = group.to_bytes();
        let ids: Few<_> = ids.into_iter().collect();
        self.write(key, |txn, key| {
            claim::xnack(txn, key, group.as_ref(), &ids, how, true)
        })
    }

    /// Gives pending entries to `consumer`, and returns those that it got. O(ids × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// db.xreadgroup("jobs", "mail", "w1", 1)?;
    /// let stalled = ClaimOptions::min_idle(Duration::from_secs(60));
    /// assert!(db.xclaim("jobs", "mail", "w2", [id], stalled)?.is_empty());
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xclaim(
        &self,
        key: impl ToBytes,
        group: impl ToBytes,
        consumer: impl ToBytes,
        ids: impl IntoIterator<Item = StreamId>,
        options: ClaimOptions,
    ) -> Result<Vec<StreamEntry>> {
        let (group, consumer) = (group.to_bytes(), consumer.to_bytes());
        let ids: Few<_> = ids.into_iter().collect();
        self.write(key, |txn, key| {
            claim::xclaim(txn, key, group.as_ref(), consumer.as_ref(), &ids, options)
        })
    }

    /// Gives `consumer` up to `count` of the pending entries from `start` on, and looks at no more
    /// than ten times as many. O(count × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// db.xreadgroup("jobs", "mail", "w1", 1)?;
    /// let any = ClaimOptions::min_idle(Duration::ZERO);
    /// let step = db.xautoclaim("jobs", "mail", "w2", StreamId::MIN, 100, any)?;
    /// assert_eq!((step.entries[0].id, step.next), (id, None));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xautoclaim(
        &self,
        key: impl ToBytes,
        group: impl ToBytes,
        consumer: impl ToBytes,
        start: StreamId,
        count: usize,
        options: ClaimOptions,
    ) -> Result<Claimed> {
        let (group, consumer) = (group.to_bytes(), consumer.to_bytes());
        self.write(key, |txn, key| {
            claim::xautoclaim(
                txn,
                key,
                group.as_ref(),
                consumer.as_ref(),
                (start, count),
                options,
            )
        })
    }

    /// Sums up a group's pending entries. O(consumers).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// db.xreadgroup("jobs", "mail", "w1", 1)?;
    /// assert_eq!(db.xpending("jobs", "mail")?.consumers, [("w1".into(), 1)]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xpending(&self, key: impl ToBytes, group: impl ToBytes) -> Result<PendingSummary> {
        let group = group.to_bytes();
        self.read(key, |key| info::pending_summary(key, group.as_ref()))
    }

    /// Lists a group's pending entries, by ID. O(entries looked at × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// db.xreadgroup("jobs", "mail", "w1", 1)?;
    /// let own = db.xpending_with("jobs", "mail", PendingQuery::new(.., 10).consumer("w1"))?;
    /// assert_eq!((own[0].id, own[0].deliveries), (id, 1));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xpending_with(
        &self,
        key: impl ToBytes,
        group: impl ToBytes,
        query: PendingQuery,
    ) -> Result<Vec<PendingEntry>> {
        let group = group.to_bytes();
        self.write(key, |txn, key| {
            info::pending(txn, key, group.as_ref(), query)
        })
    }

    /// Describes the groups of a stream that exists. O(groups × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// assert_eq!(db.xinfo_groups("jobs")?[0].lag, Some(1));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xinfo_groups(&self, key: impl ToBytes) -> Result<Vec<GroupInfo>> {
        self.read(key, info::groups)
    }

    /// Describes a group's consumers. O(consumers).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    /// # let id = db.xadd("jobs", [("to", "ann")])?;
    /// db.xreadgroup("jobs", "mail", "w1", 1)?;
    /// assert_eq!(db.xinfo_consumers("jobs", "mail")?[0].pending, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn xinfo_consumers(&self, key: impl ToBytes, group: impl ToBytes) -> Result<Vec<ConsumerInfo>> {
        let group = group.to_bytes();
        self.write(key, |txn, key| info::consumers(txn, key, group.as_ref()))
    }
}

impl StreamGroupMethods for Keyspace {}
impl StreamGroupMethods for Transaction<'_> {}
