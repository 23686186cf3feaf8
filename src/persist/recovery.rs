//! Opening: load the snapshot, replay the log that follows it, and drop a torn end.
//!
//! Nothing in the stores changes until all of it has been read and found whole.
//!
//! That a record can be read does not show that it is on the disk: after a failed sync, Linux keeps
//! the pages in memory and never writes them. So the log goes on only after a clean end, which is
//! marked once everything has been synced. Otherwise a new snapshot has to replace it.

use super::codec;
use super::header::Header;
use super::replay::{FOREIGN, MISSING, SegmentSummary};
use super::segments::{FIRST, Segments, holds_records};
use super::snapshot::{self, EFFECTS_AT_ONCE};
use super::store::contain_panic;
use super::stores::Stores;
use crate::engine::{Effect, Engine};
use crate::sync::entropy;
use crate::{Error, Result};

/// Records are applied once this many of their bytes have been read, even if they are few.
const BYTES_AT_ONCE: u64 = 1 << 20;

/// What opening a keyspace found, from [`Keyspace::recovery`](crate::Keyspace::recovery).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// The keys that were stored.
    pub keys: usize,
    /// Those of them whose deadlines had passed.
    pub expired: u64,
    /// Those of them that were evicted to fit the limits.
    pub evicted: u64,
    /// The transactions that were replayed from the log.
    pub transactions: u64,
    /// The end of the log, if a crash had left it unfinished and it was dropped.
    pub torn: Option<TornTail>,
}

/// What a crash cut short. No call had been told that it was synced.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TornTail {
    /// The file's path, or the name that its store gives it.
    pub file: String,
    /// Where the last whole transaction ends.
    pub offset: u64,
    /// How much was dropped.
    pub bytes: u64,
}

/// Where the log goes on.
#[derive(Default)]
pub(super) struct Tail {
    pub(super) segment: u64,
    pub(super) len: u64,
    /// The changes and the bytes since the snapshot.
    pub(super) changes: u64,
    pub(super) log_bytes: u64,
    /// All of it is known to be on the disk, so records may be added.
    pub(super) is_durable: bool,
}

impl Tail {
    /// That of a segment that has just been created.
    pub(super) fn empty(segment: u64) -> Self {
        Self {
            segment,
            len: Header::LEN,
            is_durable: true,
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub(super) struct Recovered {
    pub(super) store_id: u64,
    /// The snapshot's length, if there is one.
    pub(super) snapshot_bytes: Option<u64>,
    /// Absent if there is no log that leads on from the snapshot.
    pub(super) tail: Option<Tail>,
    pub(super) report: Recovery,
    /// The segments that lead from the snapshot to the tail.
    chain: Vec<u64>,
}

/// Loads all that the stores hold, and changes nothing in them.
pub(super) fn read(engine: &Engine, stores: &Stores) -> Result<Recovered> {
    let mut recovered = load(engine, stores).map_err(|mut error| {
        if let Error::Damaged(damage) = &mut error {
            damage.is_in_directory = stores.is_in_directory;
        }
        error
    })?;
    recovered.report.keys = engine.stats().keys;
    Ok(recovered)
}

impl Recovered {
    /// Removes what is left over or torn, and makes the tail ready for more records if it can be.
    pub(super) fn clean_up(&mut self, segments: &Segments) -> Result<()> {
        let is_empty = self.report.transactions == 0 && self.chain.len() == 1;
        if self.snapshot_bytes.is_none() && is_empty {
            // Not even the first segment's header is known to be on the disk.
            (self.tail, self.chain) = (None, Vec::new());
        }
        // A process that was killed may have left any of them unsynced.
        self.chain.iter().try_for_each(|&it| segments.sync(it))?;
        segments.retain(|segment| self.chain.contains(&segment) || !holds_records(segment))?;
        let Some(tail) = &mut self.tail else {
            return Ok(());
        };
        let (store_id, segment, mut is_cut) =
            (self.store_id, tail.segment, self.report.torn.is_some());
        if tail.is_durable {
            tail.is_durable = segments.reopen(Header { store_id, segment }).is_ok();
        } else if is_empty {
            // The header was synced before the snapshot named it, and nothing else is needed.
            is_cut |= tail.len > Header::LEN;
            (tail.len, tail.log_bytes, tail.is_durable) = (Header::LEN, 0, true);
        }
        if is_cut {
            segments.truncate(segment, tail.len)?;
        }
        Ok(())
    }

    fn without_log(snapshot: Option<(Header, u64)>) -> Self {
        let stored = snapshot.map(|(header, _)| header.store_id);
        Self {
            store_id: stored.unwrap_or_else(entropy),
            snapshot_bytes: snapshot.map(|(_, len)| len),
            ..Self::default()
        }
    }
}

fn load(engine: &Engine, stores: &Stores) -> Result<Recovered> {
    let snapshot = load_snapshot(engine, stores)?;
    let Some(segments) = stores.segments() else {
        if snapshot.is_some_and(|(header, _)| header.segment != 0) {
            let problem = "a log follows it, and the keyspace has no log store";
            return Err(Error::damaged(&snapshot_name(stores), 0, problem));
        }
        return Ok(Recovered::without_log(snapshot));
    };
    let mut present = segments.list()?;
    let start = match snapshot {
        Some((header, _)) => header,
        None if present.is_empty() => return Ok(Recovered::without_log(None)),
        None if present == [FIRST] && segments.is_half_created(FIRST)? => {
            let mut recovered = Recovered::without_log(None);
            recovered.report.torn = Some(TornTail {
                file: segments.0.segment_name(FIRST),
                offset: 0,
                bytes: segments.beginning(FIRST)?.len() as u64,
            });
            return Ok(recovered);
        }
        None if present.contains(&FIRST) => Header {
            segment: FIRST,
            ..segments.header(FIRST)?
        },
        None => return Err(missing(&snapshot_name(stores))),
    };
    present.retain(|&segment| holds_records(segment));
    refuse_foreign_segments(&segments, &present, start.store_id)?;

    let mut recovered = Recovered::without_log(snapshot);
    recovered.store_id = start.store_id;
    if start.segment != 0 {
        let mut replayer = Replayer::new(engine, &segments, &present);
        let torn = replayer.follow(start)?;
        (recovered.report.transactions, recovered.chain) = (replayer.transactions, replayer.chain);
        (recovered.report.torn, recovered.tail) = (torn, Some(replayer.tail));
    }
    Ok(recovered)
}

fn load_snapshot(engine: &Engine, stores: &Stores) -> Result<Option<(Header, u64)>> {
    for store in stores.snapshot_stores() {
        let file = &store.snapshot_name();
        let unreadable = |error| Error::io("read", file, error);
        if let Some(mut input) = contain_panic(|| store.load()).map_err(unreadable)? {
            let (header, len) = snapshot::load(engine, &mut input, file)?;
            return match input.read(&mut [0]).map_err(unreadable)? {
                0 => Ok(Some((header, len))),
                _ => Err(Error::damaged(file, len, "it goes on past its end")),
            };
        }
    }
    Ok(None)
}

fn snapshot_name(stores: &Stores) -> String {
    let store = stores.snapshot_stores().next();
    store.map(|store| store.snapshot_name()).unwrap_or_default()
}

fn missing(file: &str) -> Error {
    Error::damaged(file, 0, MISSING)
}

/// A segment that the snapshot does not lead to is about to be removed, so it has to be ours.
fn refuse_foreign_segments(segments: &Segments, present: &[u64], store_id: u64) -> Result<()> {
    for &segment in present {
        if !segments.is_half_created(segment)? && segments.header(segment)?.store_id != store_id {
            return Err(Error::damaged(
                &segments.0.segment_name(segment),
                0,
                FOREIGN,
            ));
        }
    }
    Ok(())
}

struct Replayer<'a> {
    engine: &'a Engine,
    segments: &'a Segments,
    present: &'a [u64],
    chain: Vec<u64>,
    tail: Tail,
    transactions: u64,
}

impl<'a> Replayer<'a> {
    fn new(engine: &'a Engine, segments: &'a Segments, present: &'a [u64]) -> Self {
        Self {
            engine,
            segments,
            present,
            chain: Vec::new(),
            tail: Tail::default(),
            transactions: 0,
        }
    }

    /// Applies each segment from `header`'s on, as far as seals lead.
    fn follow(&mut self, mut header: Header) -> Result<Option<TornTail>> {
        let last = loop {
            let summary = self.apply(header)?;
            self.chain.push(header.segment);
            (self.tail.segment, self.tail.len) = (header.segment, summary.len);
            self.tail.log_bytes += summary.len - Header::LEN;
            match summary.next {
                Some(next) => header.segment = next,
                None => break summary,
            }
        };
        let (file, offset) = (self.segments.0.segment_name(header.segment), last.len);
        let mut bytes = last.torn;
        self.tail.is_durable = last.is_closed;
        for &segment in self.present.iter().filter(|&&it| it > header.segment) {
            if !self.segments.is_half_created(segment)? {
                let later = (self.segments).replay(Header { segment, ..header }, |_, _| Ok(()))?;
                if later.has_sync_mark {
                    let problem = "it ends here, and a later segment shows that it went on";
                    return Err(Error::damaged(&file, offset, problem));
                }
                bytes += later.len - Header::LEN + later.torn;
            }
        }
        Ok((bytes > 0).then_some(TornTail {
            file,
            offset,
            bytes,
        }))
    }

    fn apply(&mut self, header: Header) -> Result<SegmentSummary> {
        let (engine, file) = (self.engine, &self.segments.0.segment_name(header.segment));
        if !self.present.contains(&header.segment) {
            return Err(missing(file));
        }
        let (mut effects, mut start) = (Vec::<Effect>::new(), Header::LEN);
        let apply = |effects: &[Effect], start| {
            (engine.apply(effects)).map_err(|error| Error::damaged(file, start, error))
        };
        let summary = self.segments.replay(header, |record, offset| {
            if effects.len() >= EFFECTS_AT_ONCE || offset - start >= BYTES_AT_ONCE {
                apply(&effects, start)?;
                effects.clear();
                start = offset;
            }
            let decoded = codec::decode_effects(record, engine.collection_seed());
            let decoded = decoded.map_err(|error| Error::damaged(file, offset, error))?;
            self.transactions += 1;
            self.tail.changes += decoded.len() as u64;
            effects.extend(decoded);
            Ok(())
        })?;
        apply(&effects, start).map(|()| summary)
    }
}
