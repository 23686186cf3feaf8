//! Removing entries: the oldest by trimming, and any by ID.

use smallvec::SmallVec;

use super::{StreamWriter, try_open_group};
use crate::Result;
use crate::engine::{Event, Key, Txn};
use crate::types::stream::{Block, GroupChange, Stream, StreamChange, StreamId};

/// What removing an entry does about the groups that still need it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum References {
    /// The entry goes, and its ID stays pending where it was.
    #[default]
    #[doc(alias = "KEEPREF")]
    Keep,
    /// The entry goes, and is no longer pending in any group.
    #[doc(alias = "DELREF")]
    Delete,
    /// The entry goes only if every group has read and acknowledged it.
    #[doc(alias = "ACKED")]
    Acknowledged,
}

/// What became of an ID that was to be deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Deletion {
    /// The entry is gone.
    Deleted,
    /// There is no such entry or, for `xackdel`, the group does not have it pending.
    Missing,
    /// Some group has yet to read or acknowledge the ID, so nothing was deleted.
    Awaited,
}

/// Which of a stream's oldest entries to remove.
///
/// ```
/// # use larder::prelude::*;
/// # let db = Keyspace::new();
/// for reading in 0..250 {
///     db.xadd("readings", [("value", reading)])?;
/// }
/// assert_eq!(db.xtrim("readings", Trim::max_len(100).approximately())?, 100);
/// assert_eq!(db.xtrim("readings", Trim::max_len(100))?, 50);
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Trim {
    threshold: Threshold,
    precision: Precision,
    references: References,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Threshold {
    MaxLen(usize),
    MinId(StreamId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Precision {
    Exact,
    /// Only whole blocks go, and at most this many entries, or by default 100 full blocks.
    Blocks(Option<usize>),
}

impl Trim {
    /// Leaves the newest `len` entries.
    pub fn max_len(len: usize) -> Self {
        Self::to(Threshold::MaxLen(len))
    }

    /// Leaves the entries from `id` on.
    pub fn min_id(id: StreamId) -> Self {
        Self::to(Threshold::MinId(id))
    }

    /// Removes only whole blocks of up to 100 entries, which is faster, and at most 10,000 entries.
    /// Both numbers follow the parameter `stream-node-max-entries`.
    pub fn approximately(self) -> Self {
        Self {
            precision: Precision::Blocks(None),
            ..self
        }
    }

    /// Like [`approximately`](Self::approximately), with another limit on the entries removed.
    #[doc(alias = "LIMIT")]
    pub fn approximately_up_to(self, limit: usize) -> Self {
        Self {
            precision: Precision::Blocks(Some(limit)),
            ..self
        }
    }

    /// Says what to do about groups that still need an entry.
    pub fn references(self, references: References) -> Self {
        Self { references, ..self }
    }

    fn to(threshold: Threshold) -> Self {
        Self {
            threshold,
            precision: Precision::Exact,
            references: References::Keep,
        }
    }
}

/// Returns how many entries were removed.
pub(crate) fn xtrim(txn: &mut Txn, key: &Key, rule: Trim) -> Result<usize> {
    Ok(txn
        .write::<Stream>(key)?
        .map_or(0, |mut stream| trim(&mut stream, rule)))
}

pub(super) fn trim(stream: &mut StreamWriter, rule: Trim) -> usize {
    let len_before = stream.entries.len();
    let limit = match (rule.precision, stream.block_limits().entries) {
        (Precision::Exact, _) => None,
        (Precision::Blocks(Some(limit)), _) => Some(limit),
        (Precision::Blocks(None), 0) => Some(10_000),
        (Precision::Blocks(None), entries) => Some(entries.min(10_000) * 100),
    };
    let mut next = Some(StreamId::MIN);
    while let Some(from) = next.take() {
        let len = stream.entries.len();
        let (surplus, min_id) = match rule.threshold {
            Threshold::MaxLen(max) if len <= max => break,
            Threshold::MaxLen(max) => (len - max, None),
            Threshold::MinId(id) => (len, Some(id)),
        };
        let is_old = |id: &StreamId| min_id.is_none_or(|min| *id < min);
        let within_limit =
            |block: &&Block| limit.is_none_or(|it| len_before - len + block.len() <= it);
        let Some(block) = stream
            .entries
            .blocks(from..=StreamId::MAX)
            .next()
            .filter(within_limit)
        else {
            break;
        };
        let (span, block_len) = (block.span(), block.len());
        let is_all_old = block_len <= surplus && is_old(span.end());
        next = span.end().next().filter(|_| is_all_old);
        match rule.references {
            References::Keep if is_all_old => _ = stream.change(StreamChange::Trim(span)),
            References::Keep if limit.is_some() => {}
            references => {
                let ids = stream.entries.range(span.clone()).map(|(id, _)| id);
                let free = |id: &StreamId| {
                    references != References::Acknowledged || !stream.is_awaited(*id)
                };
                let doomed: SmallVec<[_; 4]> =
                    ids.take_while(is_old).filter(free).take(surplus).collect();
                for &id in &doomed {
                    release(stream, id, references);
                    stream.change(StreamChange::Trim(id..=id));
                }
                if is_all_old && doomed.len() == block_len {
                    stream.change(StreamChange::Trim(span));
                }
            }
        }
    }
    let removed = len_before - stream.entries.len();
    stream.notify_if_any(Event::stream("xtrim"), removed)
}

/// Returns how many entries were there.
pub(crate) fn xdel(txn: &mut Txn, key: &Key, ids: &[StreamId]) -> Result<usize> {
    let outcomes = xdelex(txn, key, ids, References::Keep)?.into_iter();
    Ok(outcomes.filter(|it| *it == Deletion::Deleted).count())
}

pub(crate) fn xdelex(
    txn: &mut Txn,
    key: &Key,
    ids: &[StreamId],
    references: References,
) -> Result<Vec<Deletion>> {
    let Some(mut stream) = txn.write::<Stream>(key)? else {
        return Ok(vec![Deletion::Missing; ids.len()]);
    };
    let len_before = stream.entries.len();
    let outcomes = ids
        .iter()
        .map(|&id| delete(&mut stream, id, references))
        .collect();
    notify_deletions(&mut stream, len_before);
    Ok(outcomes)
}

/// Acknowledges entries for a group, and deletes those that it had pending.
pub(crate) fn xackdel(
    txn: &mut Txn,
    key: &Key,
    group: &[u8],
    ids: &[StreamId],
    references: References,
) -> Result<Vec<Deletion>> {
    let Some(mut group) = try_open_group(txn, key, group)? else {
        return Ok(vec![Deletion::Missing; ids.len()]);
    };
    let len_before = group.stream.entries.len();
    let outcome = |&id| {
        if !group.change(GroupChange::Acknowledge(id)) {
            return Deletion::Missing;
        }
        match delete(&mut group.stream, id, references) {
            Deletion::Missing => Deletion::Deleted,
            outcome => outcome,
        }
    };
    let outcomes = ids.iter().map(outcome).collect();
    notify_deletions(&mut group.stream, len_before);
    Ok(outcomes)
}

fn notify_deletions(stream: &mut StreamWriter, len_before: usize) {
    let deleted = len_before - stream.entries.len();
    stream.notify_if_any(Event::stream("xdel"), deleted);
}

fn delete(stream: &mut StreamWriter, id: StreamId, references: References) -> Deletion {
    if references == References::Acknowledged && stream.is_awaited(id) {
        return Deletion::Awaited;
    }
    release(stream, id, references);
    if stream.change(StreamChange::Delete(id)) {
        Deletion::Deleted
    } else {
        Deletion::Missing
    }
}

/// Takes an ID off every group's pending list, if `references` says so.
fn release(stream: &mut StreamWriter, id: StreamId, references: References) {
    if references == References::Delete {
        let holders = stream
            .groups()
            .filter(|(_, group)| group.pending(id).is_some());
        for name in holders.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            stream.change_group(&name, GroupChange::Acknowledge(id));
        }
    }
}
