//! A snapshot: the effects that give an empty keyspace the state of one instant.

use std::io::{self, Read, Write};

use super::blocks::{BlockReader, BlockWriter};
use super::codec;
use super::frame::FrameReader;
use super::header::{Content, Header};
use crate::engine::{Capture, Change, Effect, Engine, Entry};
use crate::{Error, Result};

/// So many effects share the cost of locking every shard.
pub(super) const EFFECTS_AT_ONCE: usize = 1024;

const READ_AHEAD: usize = 32;

/// Writes a snapshot a step at a time.
pub(crate) struct Writer<W> {
    capture: Capture,
    blocks: BlockWriter<W>,
    keys: u64,
}

impl<W: Write> Writer<W> {
    /// Begins a snapshot that no segment follows.
    pub(crate) fn standalone(capture: Capture, output: W) -> io::Result<Self> {
        Self::new(capture, Header::default(), output)
    }

    fn new(capture: Capture, header: Header, mut output: W) -> io::Result<Self> {
        output.write_all(&header.to_bytes(Content::Snapshot))?;
        let mut blocks = BlockWriter::new(output, Header::LEN);
        for (name, source) in capture.libraries.clone() {
            let source = Some(source);
            codec::write_effect(&Effect::Library { name, source }, &mut blocks)?;
            blocks.boundary()?;
        }
        Ok(Self {
            capture,
            blocks,
            keys: 0,
        })
    }

    pub(crate) fn output(&mut self) -> &mut W {
        self.blocks.output()
    }

    /// Writes some keys, or else the end, and then returns the snapshot's length.
    pub(crate) fn step(&mut self) -> io::Result<Option<u64>> {
        let blocks = &mut self.blocks;
        let Some(batch) = self.capture.next() else {
            return blocks.finish(self.keys).map(Some);
        };
        self.keys += batch.entries.len() as u64;
        let mut entries = batch.entries.into_iter();
        while entries.len() > 0 {
            let ahead = entries.as_slice().iter().take(READ_AHEAD);
            Entry::prefetch(ahead);
            for entry in entries.by_ref().take(READ_AHEAD) {
                codec::write_and_release(batch.db, entry, blocks)?;
                blocks.boundary()?;
            }
        }
        for entry in batch.pinned {
            let (db, key, change) = (batch.db, entry.key().into(), Change::Pinned(true));
            codec::write_effect(&Effect::Key { db, key, change }, blocks)?;
            blocks.boundary()?;
        }
        Ok(None)
    }
}

/// Returns the snapshot's length.
pub(super) fn write(capture: Capture, header: Header, output: impl Write) -> io::Result<u64> {
    let mut writer = Writer::new(capture, header, output)?;
    loop {
        if let Some(len) = writer.step()? {
            return Ok(len);
        }
    }
}

/// Applies a snapshot to `engine`, reading nothing beyond it. Returns its header and its length.
pub(super) fn load(engine: &Engine, input: impl Read, file: &str) -> Result<(Header, u64)> {
    read(engine, input, file, |effects| engine.apply(effects))
}

/// All the effects of a snapshot, for `engine` to apply.
pub(crate) fn stage(engine: &Engine, input: impl Read) -> Result<Vec<Effect>> {
    let mut staged = Vec::new();
    read(engine, input, "the snapshot", |effects| {
        staged.append(effects);
        Ok(())
    })?;
    Ok(staged)
}

fn read(
    engine: &Engine,
    mut input: impl Read,
    file: &str,
    mut take: impl FnMut(&mut Vec<Effect>) -> Result<()>,
) -> Result<(Header, u64)> {
    let header = Header::read_snapshot(&mut input, file)?;
    let mut blocks = BlockReader::new(FrameReader::new(input, file, Header::LEN));
    let mut effects = Vec::new();
    loop {
        let next = codec::read_effect(&mut blocks, engine.collection_seed());
        effects.extend(next.map_err(|error| blocks.explain(error))?);
        if effects.len() == EFFECTS_AT_ONCE || blocks.count.is_some() {
            take(&mut effects).map_err(|error| blocks.frames.damaged(error))?;
            effects.clear();
        }
        if blocks.count.is_some() {
            return Ok((header, blocks.frames.end));
        }
    }
}

impl Engine {
    /// Applies a snapshot, whatever log may have followed it.
    pub(crate) fn load_from(&self, input: impl Read) -> Result<()> {
        load(self, input, "the snapshot").map(drop)
    }

    /// Writes a snapshot that stands alone, and returns its length.
    pub(crate) fn save_to(&self, output: impl Write) -> Result<u64> {
        let (capture, ()) = self.capture(|| ())?;
        write(capture, Header::default(), output)
            .map_err(|error| Error::io("write", "the snapshot", error))
    }
}
