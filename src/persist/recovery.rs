//! Opening: load the snapshot, replay the log that follows it, and drop a torn end.
//!
//! Nothing in the stores changes until all of it has been read and found whole.

use super::codec;
use super::header::Header;
use super::replay::{Extent, FOREIGN, MISSING};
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
}

#[derive(Default)]
pub(super) struct Recovered {
    pub(super) lineage: u64,
    /// The snapshot's length, if there is one.
    pub(super) snapshot_bytes: Option<u64>,
    /// Absent if there is no log that leads on from the snapshot.
    pub(super) tail: Option<Tail>,
    pub(super) report: Recovery,
    /// The segments that lead from the snapshot to the tail.
    chain: Vec<u64>,
}

pub(super) fn recover(engine: &Engine, stores: &Stores) -> Result<Recovered> {
    let recovered = read(engine, stores)?;
    let Some(segments) = stores.segments() else {
        return Ok(recovered);
    };
    // A process that was killed may have left any of them unsynced.
    (recovered.chain.iter()).try_for_each(|&it| segments.sync(it))?;
    segments.retain(|segment| recovered.chain.contains(&segment) || !holds_records(segment))?;
    if let (Some(tail), Some(_)) = (&recovered.tail, &recovered.report.torn) {
        let cut = |store: &dyn super::LogStore| store.truncate(tail.segment, tail.len);
        segments.attempt("truncate", tail.segment, cut)?;
    }
    Ok(recovered)
}

/// Loads all that the stores hold, and changes nothing in them.
pub(super) fn read(engine: &Engine, stores: &Stores) -> Result<Recovered> {
    let mut outcome = load(engine, stores);
    if let Err(Error::Damaged(damage)) = &mut outcome {
        damage.is_in_directory = stores.directory.is_some();
    }
    outcome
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
        None if present == [FIRST] && segments.is_stillborn(FIRST)? => {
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
    refuse_strangers(&segments, &present, start.lineage)?;

    let mut recovered = Recovered::without_log(snapshot);
    recovered.lineage = start.lineage;
    if start.segment != 0 {
        let mut replayer = Replayer::new(engine, &segments, &present);
        let torn = replayer.follow(start)?;
        (recovered.report.transactions, recovered.chain) = (replayer.transactions, replayer.chain);
        (recovered.report.torn, recovered.tail) = (torn, Some(replayer.tail));
    }
    Ok(recovered)
}

impl Recovered {
    fn without_log(snapshot: Option<(Header, u64)>) -> Self {
        let stored = snapshot.map(|(header, _)| header.lineage);
        Self {
            lineage: stored.unwrap_or_else(entropy),
            snapshot_bytes: snapshot.map(|(_, len)| len),
            ..Self::default()
        }
    }
}

fn load_snapshot(engine: &Engine, stores: &Stores) -> Result<Option<(Header, u64)>> {
    for store in stores.homes() {
        let file = &store.snapshot_name();
        let unreadable = |error| Error::storage("read", file, &error);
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
    let home = stores.homes().next();
    home.map(|store| store.snapshot_name()).unwrap_or_default()
}

fn missing(file: &str) -> Error {
    Error::damaged(file, 0, MISSING)
}

/// A segment that the snapshot does not lead to is about to be removed, so it has to be ours.
fn refuse_strangers(segments: &Segments, present: &[u64], lineage: u64) -> Result<()> {
    for &segment in present {
        if !segments.is_stillborn(segment)? && segments.header(segment)?.lineage != lineage {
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
            let extent = self.apply(header)?;
            self.chain.push(header.segment);
            (self.tail.segment, self.tail.len) = (header.segment, extent.len);
            self.tail.log_bytes += extent.len - Header::LEN;
            match extent.next {
                Some(next) => header.segment = next,
                None => break extent,
            }
        };
        let (file, offset) = (self.segments.0.segment_name(header.segment), last.len);
        let mut bytes = last.torn;
        for &segment in self.present.iter().filter(|&&it| it > header.segment) {
            if !self.segments.is_stillborn(segment)? {
                let later = (self.segments).replay(Header { segment, ..header }, |_, _| Ok(()))?;
                if later.vouches {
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

    fn apply(&mut self, header: Header) -> Result<Extent> {
        let (engine, file) = (self.engine, &self.segments.0.segment_name(header.segment));
        if !self.present.contains(&header.segment) {
            return Err(missing(file));
        }
        let (mut effects, mut start) = (Vec::<Effect>::new(), Header::LEN);
        let apply = |effects: &[Effect], start| {
            (engine.apply(effects)).map_err(|error| Error::damaged(file, start, error))
        };
        let extent = self.segments.replay(header, |record, offset| {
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
        apply(&effects, start).map(|()| extent)
    }
}
