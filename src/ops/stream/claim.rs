//! Moving pending entries from one consumer to another, or back to their group.

use std::time::{Duration, SystemTime};

use super::{GroupWriter, StreamEntry, open_group, whole_millis};
use crate::Result;
use crate::engine::{Key, Millis, Txn, to_millis};
use crate::ops::repeats::limit_repeats;
use crate::types::stream::{GroupChange, MAX_COUNT, Name, Pending, Progress, StreamId};

/// How many pending entries [`xautoclaim`] looks at for each that it may claim.
const ATTEMPTS_PER_CLAIM: usize = 10;

/// Which of the named entries to claim, and what to note about them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct ClaimOptions {
    min_idle: u64,
    delivered: Delivered,
    deliveries: Option<u64>,
    force: bool,
    just_id: bool,
    last_id: StreamId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Delivered {
    Ago(u64),
    At(Millis),
}

impl ClaimOptions {
    /// Claims the entries that have been pending this long, or were released.
    pub fn min_idle(min_idle: Duration) -> Self {
        Self {
            min_idle: whole_millis(min_idle),
            delivered: Delivered::Ago(0),
            deliveries: None,
            force: false,
            just_id: false,
            last_id: StreamId::MIN,
        }
    }

    /// Notes the delivery as this long ago.
    pub fn idle(self, idle: Duration) -> Self {
        Self {
            delivered: Delivered::Ago(whole_millis(idle)),
            ..self
        }
    }

    /// Notes the delivery as at this time, unless that is in the future.
    #[doc(alias = "TIME")]
    pub fn delivered_at(self, time: SystemTime) -> Self {
        Self {
            delivered: Delivered::At(to_millis(time)),
            ..self
        }
    }

    /// Sets the count of deliveries, instead of adding one.
    #[doc(alias = "RETRYCOUNT")]
    pub fn deliveries(self, count: u64) -> Self {
        Self {
            deliveries: Some(count),
            ..self
        }
    }

    /// Also claims entries that are not pending.
    pub fn force(self) -> Self {
        Self {
            force: true,
            ..self
        }
    }

    /// Returns the entries without their fields, and does not count that as a delivery.
    pub fn just_id(self) -> Self {
        Self {
            just_id: true,
            ..self
        }
    }

    /// Moves the group on to this ID, if it is not that far yet.
    pub fn last_id(self, last_id: StreamId) -> Self {
        Self { last_id, ..self }
    }
}

/// What one step through a group's pending entries found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claimed {
    /// The entries that now belong to the consumer.
    pub entries: Vec<StreamEntry>,
    /// Pending IDs whose entries had been deleted. They are pending no more.
    pub deleted: Vec<StreamId>,
    /// Where the next step starts, unless this one reached the end.
    pub next: Option<StreamId>,
}

/// What releasing an entry does to its count of deliveries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Release {
    /// The last delivery does not count.
    Silent,
    /// The count stays as it is.
    Fail,
    /// The count becomes `i64::MAX`, which marks the entry as hopeless.
    Fatal,
    /// The count becomes this.
    #[doc(alias = "RETRYCOUNT")]
    Deliveries(u64),
}

pub(crate) fn xclaim(
    txn: &mut Txn,
    key: &Key,
    group: &[u8],
    consumer: &[u8],
    ids: &[StreamId],
    options: ClaimOptions,
) -> Result<Vec<StreamEntry>> {
    let now = txn.now();
    let mut group = open_group(txn, key, group)?;
    limit_repeats(ids, |&&id| {
        let fields = group.stream.entries.get(id).into_iter().flatten();
        Ok(fields
            .map(|(name, value)| size_of::<StreamEntry>() + name.len() + value.len())
            .sum())
    })?;
    let progress = group.group().progress;
    let last_delivered = progress.last_delivered.max(options.last_id);
    group.deliver(GroupChange::Progress(Progress {
        last_delivered,
        ..progress
    }));
    let consumer = group.see(consumer, now);
    let mut claimed = Claimed::default();
    for &id in ids {
        claim(&mut group, &consumer, id, &options, now, &mut claimed);
    }
    Ok(claimed.entries)
}

/// Claims or drops up to `count` of the pending entries from `start` on.
pub(crate) fn xautoclaim(
    txn: &mut Txn,
    key: &Key,
    group: &[u8],
    consumer: &[u8],
    (start, count): (StreamId, usize),
    options: ClaimOptions,
) -> Result<Claimed> {
    crate::ops::at_least_one(count)?;
    let now = txn.now();
    let mut group = open_group(txn, key, group)?;
    let consumer = group.see(consumer, now);
    let pending_from = |group: &GroupWriter, id| {
        let (id, _) = group.group().pending_in(id..=StreamId::MAX, None).next()?;
        Some(id)
    };
    let mut claimed = Claimed {
        next: pending_from(&group, start),
        ..Claimed::default()
    };
    for _ in 0..count.saturating_mul(ATTEMPTS_PER_CLAIM) {
        let has_room = claimed.entries.len() + claimed.deleted.len() < count;
        let Some(id) = claimed.next.filter(|_| has_room) else {
            break;
        };
        claim(&mut group, &consumer, id, &options, now, &mut claimed);
        claimed.next = id.next().and_then(|next| pending_from(&group, next));
    }
    Ok(claimed)
}

fn claim(
    group: &mut GroupWriter,
    consumer: &Name,
    id: StreamId,
    options: &ClaimOptions,
    now: Millis,
    claimed: &mut Claimed,
) {
    let Some(fields) = group.stream.entries.get(id) else {
        if group.deliver(GroupChange::Acknowledge(id)) {
            claimed.deleted.push(id);
        }
        return;
    };
    let so_far = match group.group().pending(id) {
        Some(pending) if pending.has_waited(options.min_idle, now) => pending.deliveries,
        None if options.force => 1,
        _ => return,
    };
    claimed.entries.push(if options.just_id {
        StreamEntry::bare(id)
    } else {
        StreamEntry::new((id, fields))
    });
    let delivered_at = match options.delivered {
        Delivered::Ago(millis) => now.saturating_sub_unsigned(millis),
        Delivered::At(time) => time,
    };
    let delivered_at = Some(delivered_at).filter(|it| (0..now).contains(it));
    let deliveries = options
        .deliveries
        .unwrap_or(so_far + u64::from(!options.just_id));
    group.assign(id, consumer, delivered_at.unwrap_or(now), deliveries);
    group.note_activity(consumer, now);
}

/// Takes entries from their consumers, for any to claim at once, and returns how many those are.
/// `force` also releases entries that are not pending.
pub(crate) fn xnack(
    txn: &mut Txn,
    key: &Key,
    group: &[u8],
    ids: &[StreamId],
    how: Release,
    force: bool,
) -> Result<usize> {
    let mut group = open_group(txn, key, group)?;
    let release = |&&id: &&StreamId| {
        let so_far = match group.group().pending(id) {
            Some(pending) => pending.deliveries,
            None if force && group.stream.entries.contains(id) => 0,
            None => return false,
        };
        let deliveries = match how {
            Release::Silent => so_far.saturating_sub(1),
            Release::Fail => so_far,
            Release::Fatal => MAX_COUNT,
            Release::Deliveries(count) => count.min(MAX_COUNT),
        };
        group.change(GroupChange::Pending(
            id,
            Pending {
                owner: None,
                delivered_at: 0,
                deliveries,
            },
        ))
    };
    Ok(ids.iter().filter(release).count())
}
