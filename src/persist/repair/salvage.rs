//! Loading what can be trusted of damaged files, and noting the rest.
//!
//! A key is loaded with its right value or not at all.

use std::io::Read;
use std::ops::Range;

use super::regions::{Region, regions};
use super::report::{Loss, Repair};
use crate::engine::{Bytes, Change, Effect, Engine, RemovalCause};
use crate::persist::blocks::MAX_BLOCK;
use crate::persist::codec;
use crate::persist::frame::Kind;
use crate::persist::header::{Content, Header};
use crate::persist::replay::{FOREIGN, MISSING, wrong_length};
use crate::persist::segments::FIRST;
use crate::persist::store::disk::Disk;
use crate::persist::store::file::{SNAPSHOT, file_name};
use crate::{Error, Result};

/// With the segment's length, if it is closed.
type SegmentHeader = (Header, Option<u64>);

pub(super) struct Salvage<'a> {
    engine: &'a Engine,
    disk: &'a dyn Disk,
    /// The segments of records that are still to be read, in ascending order.
    unread: Vec<u64>,
    /// Keys of the snapshot may be lost.
    has_holes: bool,
    report: Repair,
}

impl<'a> Salvage<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        disk: &'a dyn Disk,
        unread: Vec<u64>,
        report: Repair,
    ) -> Self {
        Self {
            engine,
            disk,
            unread,
            has_holes: false,
            report,
        }
    }

    pub(super) fn finish(self) -> Repair {
        let keys = self.engine.stats().keys;
        Repair {
            keys,
            ..self.report
        }
    }

    /// Returns the store ID.
    pub(super) fn snapshot_and_log(&mut self, name: &str) -> Result<u64> {
        let file = self.read(name)?;
        let header = problem_of(Header::read_snapshot(&file[..], &self.path(name)))?;
        let mut loss = self.no_loss(name);
        let start = match header {
            Ok(header) => header,
            Err(problem) => {
                loss.add(0..Header::LEN.min(file.len() as u64), problem);
                self.guess_header(&file)?
            }
        };
        loss.keys = self.blocks(&file, &mut loss);
        self.has_holes = loss.keys != Some(0);
        self.note(loss);
        drop(file);
        self.log(start)
    }

    /// Returns the store ID.
    pub(super) fn log_alone(&mut self) -> Result<u64> {
        let segment = self.unread.first().copied().unwrap_or_default();
        let store_id = self.headers()?.first().map_or(0, |it| it.store_id);
        if segment != FIRST {
            self.has_holes = true;
            self.note_missing(SNAPSHOT);
        }
        self.log(Header { store_id, segment })
    }

    /// Names the segment that follows a snapshot whose header is damaged, or none if in doubt: the
    /// wrong one would apply changes twice, or leave some out.
    fn guess_header(&self, file: &[u8]) -> Result<Header> {
        let (checksum, segment) = (28..32, 20..28);
        let candidates = self.headers()?;
        let agreeing_in = |part: Range<usize>| {
            let agrees = |it: &&Header| {
                it.to_bytes(Content::Snapshot).get(part.clone()) == file.get(part.clone())
            };
            candidates.iter().find(agrees)
        };
        let only = candidates.first().filter(|_| self.unread.len() == 1);
        let guess = agreeing_in(checksum).or(agreeing_in(segment)).or(only);
        Ok(guess.copied().unwrap_or_default())
    }

    /// Returns how many keys are lost, if the snapshot's end is there to tell.
    fn blocks(&self, file: &[u8], loss: &mut Loss) -> Option<u64> {
        // A block and its continuations so far. Absent after a gap.
        let mut plain: Option<Vec<u8>> = None;
        let (mut buffer, mut saved, mut loaded) = (vec![0; MAX_BLOCK], None, 0);
        for region in regions(file) {
            if region.kind != Some(Kind::Continuation) || region.payload.is_err() {
                loaded += plain.take().map_or(0, |it| self.load_block(&it));
            }
            let inflated = region
                .payload
                .as_ref()
                .map_err(ToString::to_string)
                .and_then(|payload| {
                    lz4_flex::block::decompress_into(payload, &mut buffer)
                        .map_err(|it| it.to_string())
                });
            match (region.kind, inflated, &mut plain) {
                _ if saved.is_some() => loss.add(region.bytes, "it goes on past its end"),
                _ if region.number(Kind::End).is_some() => saved = region.number(Kind::End),
                (_, Err(problem), _) => loss.add(region.bytes, problem),
                (Some(Kind::Block), Ok(len), _) => plain = Some(buffer[..len].to_vec()),
                (Some(Kind::Continuation), Ok(len), Some(plain)) => plain.extend(&buffer[..len]),
                _ => loss.add(region.bytes, "this frame has no place in a snapshot"),
            }
        }
        loaded += plain.map_or(0, |it| self.load_block(&it));
        let len = file.len() as u64;
        if saved.is_none() {
            loss.add(len..len, "the snapshot has no end");
        } else if saved > Some(loaded) && loss.bytes.is_empty() {
            loss.add(Header::LEN..len, "some of its keys cannot be read");
        }
        saved.map(|saved: u64| saved.saturating_sub(loaded))
    }

    /// Returns the number of keys. The last may be cut short by a gap, and is then left out.
    fn load_block(&self, mut plain: &[u8]) -> u64 {
        let mut keys = 0;
        while let Ok(Some(effect)) = codec::read_effect(&mut plain, self.engine.collection_seed()) {
            let is_key = matches!(
                effect,
                Effect::Key {
                    change: Change::Put(_),
                    ..
                }
            );
            keys += u64::from(self.engine.apply(&[effect]).is_ok() && is_key);
        }
        keys
    }

    /// Replays the log from `start` to its first damage, and returns the store ID.
    fn log(&mut self, start: Header) -> Result<u64> {
        let mut next = Some(start.segment).filter(|&it| it != 0);
        // The snapshot has all that these hold.
        self.unread.retain(|&it| it >= start.segment);
        while let Some(segment) = next.take() {
            match self.unread.iter().position(|&it| it == segment) {
                Some(index) => {
                    self.unread.drain(..=index);
                    next = self.segment(Header { segment, ..start })?;
                }
                None => self.note_missing(&file_name(segment)),
            }
        }
        for name in self.unread.clone().into_iter().map(file_name) {
            let (file, mut loss) = (self.read(&name)?, self.no_loss(&name));
            loss.add_records(regions(&file), "the log that leads to it is lost");
            self.note(loss);
        }
        Ok(start.store_id)
    }

    /// Returns the segment that follows, if this one is whole up to its seal.
    fn segment(&mut self, expected: Header) -> Result<Option<u64>> {
        let name = &file_name(expected.segment);
        let (file, mut loss) = (self.read(name)?, self.no_loss(name));
        let header = self.segment_header(&file, expected.segment)?;
        let closed_len = header.as_ref().ok().and_then(|(_, len)| *len);
        let (mut regions, mut next) = (regions(&file).peekable(), None);
        loss.transactions = Some(0).filter(|_| file.len() as u64 >= Header::LEN);
        match header {
            Ok((header, _)) if header == expected => {}
            Ok(_) => loss.add_records(&mut regions, FOREIGN),
            Err(problem) => loss.add(0..Header::LEN.min(file.len() as u64), problem),
        }
        while let Some(region) = regions.peek() {
            let outcome = match (region.kind, &region.payload) {
                _ if next.is_some() => Err("it goes on past its seal".into()),
                (_, Err(error)) => Err(error.to_string()),
                (Some(Kind::Record), Ok(record)) => {
                    let effects = codec::decode_effects(record, self.engine.collection_seed());
                    effects
                        .map(|it| self.replay(&it))
                        .map_err(|it| it.to_string())
                }
                (Some(Kind::Synced), _) => Ok(()),
                _ => {
                    next = region.number(Kind::Seal);
                    next.map(drop)
                        .ok_or("this frame has no place in a log".into())
                }
            };
            match outcome {
                Ok(()) => _ = regions.next(),
                Err(problem) => loss.add_records(&mut regions, &problem),
            }
        }
        let len = file.len() as u64;
        if let Some(problem) = wrong_length(len, closed_len) {
            loss.add(len..len, problem);
            loss.transactions = None;
        }
        self.note(loss);
        Ok(next)
    }

    /// Applies a transaction, but for the changes that need a key that is lost.
    fn replay(&mut self, effects: &[Effect]) {
        // A collection may be empty between these, so they have to be applied together.
        let goes_on = |first: &Effect, second: &Effect| {
            key_of(first)
                .is_some_and(|(db, key)| second.may_follow_emptying(&self.engine.key(db, key)))
        };
        for run in effects.chunk_by(goes_on) {
            if self.may_patch_lost_string(&run[0]) || self.engine.apply(run).is_err() {
                self.report.dropped_changes += run.len() as u64;
                self.forget(&run[0]);
            }
        }
    }

    /// Such a change would create the string, and so cannot fail by itself.
    fn may_patch_lost_string(&self, effect: &Effect) -> bool {
        let Effect::Key {
            db,
            key,
            change: Change::Written { .. } | Change::Spliced(_),
        } = effect
        else {
            return false;
        };
        let key = self.engine.key(*db, key);
        self.has_holes && self.engine.write(&key, |txn| Ok(txn.peek(&key)?.exists())) != Ok(true)
    }

    fn forget(&self, effect: &Effect) {
        if let Some((db, key)) = key_of(effect) {
            let (key, change) = (key.clone(), Change::Remove(RemovalCause::Deleted));
            let _ = self.engine.apply(&[Effect::Key { db, key, change }]);
        }
    }

    /// The headers of the unread segments, where they are whole.
    fn headers(&self) -> Result<Vec<Header>> {
        let header = |&segment: &u64| {
            let header = self.segment_header(&self.read(&file_name(segment))?, segment)?;
            Ok(header.ok().map(|(header, _)| header))
        };
        self.unread
            .iter()
            .map(header)
            .filter_map(Result::transpose)
            .collect()
    }

    fn segment_header(&self, file: &[u8], number: u64) -> Result<Result<SegmentHeader, String>> {
        let path = self.path(&file_name(number));
        problem_of(Header::read_segment(file, number, &path))
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        let mut file = Vec::new();
        (self.disk.read(name))
            .and_then(|mut input| input.read_to_end(&mut file))
            .map_err(|error| Error::io("read", &self.path(name), error))?;
        Ok(file)
    }

    fn path(&self, name: &str) -> String {
        self.disk.path(name).display().to_string()
    }

    fn no_loss(&self, name: &str) -> Loss {
        Loss {
            file: self.path(name),
            bytes: Vec::new(),
            keys: None,
            transactions: None,
            problem: String::new(),
        }
    }

    fn note_missing(&mut self, name: &str) {
        let mut loss = self.no_loss(name);
        loss.add(0..0, MISSING);
        self.note(loss);
    }

    fn note(&mut self, loss: Loss) {
        if !loss.bytes.is_empty() {
            self.report.losses.push(loss);
        }
    }
}

/// Tells damage, of which something may be salvaged, from other errors.
fn problem_of<T>(outcome: Result<T>) -> Result<Result<T, String>> {
    match outcome {
        Err(Error::Damaged(damage)) => Ok(Err(damage.problem)),
        outcome => outcome.map(Ok),
    }
}

fn key_of(effect: &Effect) -> Option<(u8, &Bytes)> {
    match effect {
        Effect::Key { db, key, .. } => Some((*db, key)),
        _ => None,
    }
}

impl Loss {
    fn add(&mut self, bytes: Range<u64>, problem: impl Into<String>) {
        if self.bytes.is_empty() {
            self.problem = problem.into();
        }
        match self.bytes.last_mut() {
            Some(last) if last.end == bytes.start => last.end = bytes.end,
            _ => self.bytes.push(bytes),
        }
    }

    fn add_records<'p>(&mut self, regions: impl Iterator<Item = Region<'p>>, problem: &str) {
        let count = |region: Region| {
            self.add(region.bytes, problem);
            region.kind.map(|kind| u64::from(kind == Kind::Record))
        };
        let counts: Vec<_> = regions.map(count).collect();
        self.transactions = counts.into_iter().sum();
    }
}
