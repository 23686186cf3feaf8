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

/// Returns the snapshot's length.
pub(super) fn write(capture: Capture, header: Header, mut output: impl Write) -> io::Result<u64> {
    output.write_all(&header.to_bytes(Content::Snapshot))?;
    let mut blocks = BlockWriter::new(output, Header::LEN);
    for (name, source) in capture.libraries.clone() {
        let source = Some(source);
        codec::write_effect(&Effect::Library { name, source }, &mut blocks)?;
        blocks.boundary()?;
    }
    let mut keys = 0;
    for batch in capture {
        keys += batch.entries.len() as u64;
        let mut entries = batch.entries.into_iter();
        while entries.len() > 0 {
            let ahead = entries.as_slice().iter().take(READ_AHEAD);
            Entry::prefetch(ahead);
            for entry in entries.by_ref().take(READ_AHEAD) {
                codec::write_and_release(batch.db, entry, &mut blocks)?;
                blocks.boundary()?;
            }
        }
        for entry in batch.pinned {
            let (db, key, change) = (batch.db, entry.key().into(), Change::Pinned(true));
            codec::write_effect(&Effect::Key { db, key, change }, &mut blocks)?;
            blocks.boundary()?;
        }
    }
    blocks.finish(keys)
}

/// Applies a snapshot to `engine`, reading nothing beyond it. Returns its header and its length.
pub(super) fn load(engine: &Engine, mut input: impl Read, file: &str) -> Result<(Header, u64)> {
    let header = Header::read(&mut input, Content::Snapshot, file)?;
    let mut blocks = BlockReader::new(FrameReader::new(input, file, Header::LEN));
    let mut effects = Vec::new();
    loop {
        let next = codec::read_effect(&mut blocks, engine.collection_seed());
        effects.extend(next.map_err(|error| blocks.explain(error))?);
        if effects.len() == EFFECTS_AT_ONCE || blocks.count.is_some() {
            (engine.apply(&effects)).map_err(|error| blocks.frames.damaged(error))?;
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
            .map_err(|error| Error::storage("write", "the snapshot", &error))
    }
}
