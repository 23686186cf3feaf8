//! Writing one instant of a keyspace as a file.

use std::io::{self, BufWriter, Write};

use super::encode::ValueFormat;
use super::format::{CRC, Dialect, Digest, opcode, version};
use super::header;
use super::output::Output;
use crate::engine::{Engine, Entry};
use crate::{Bytes, Error, Result};

/// What [`Keyspace::export_rdb`](crate::Keyspace::export_rdb) wrote.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exported {
    /// The file's RDB version, from 5 to 14, or Valkey 9's 80. Both servers load those up to 11.
    pub version: u16,
    /// How many keys the file has.
    pub keys: usize,
    /// How many function libraries it has.
    pub libraries: usize,
    /// How many streams had state of `IDMP` or `XNACK` that a file for Valkey cannot hold.
    pub altered_streams: usize,
}

pub(crate) fn export(engine: &Engine, file: &mut dyn Write, dialect: Dialect) -> Result<Exported> {
    let (mut capture, ()) = engine.capture(|| ())?;
    let (now, libraries) = (capture.time, std::mem::take(&mut capture.libraries));
    let mut exported = Exported {
        version: version::CHECKSUM,
        keys: 0,
        libraries: libraries.len(),
        altered_streams: 0,
    };
    if !libraries.is_empty() {
        exported.version = version::FUNCTIONS;
    }
    // The version comes first, and depends on every value.
    let parts = Vec::from_iter(capture.map(|batch| {
        let alive = batch.entries.into_iter().filter_map(|it| it.left_at(now));
        let entries = Vec::from_iter(alive);
        for entry in &entries {
            let version = ValueFormat::of(entry, dialect).version;
            exported.version = exported.version.max(version);
            let is_altered = dialect == Dialect::Valkey
                && ValueFormat::of(entry, Dialect::Redis).version > version;
            exported.altered_streams += usize::from(is_altered);
        }
        exported.keys += entries.len();
        (batch.db, entries)
    }));
    write(file, dialect, exported.version, &libraries, parts)
        .map_err(|error| Error::io("write", "the RDB file", error))?;
    Ok(exported)
}

fn write(
    file: &mut dyn Write,
    dialect: Dialect,
    version: u16,
    libraries: &[(Bytes, Bytes)],
    parts: Vec<(u8, Vec<Entry>)>,
) -> io::Result<()> {
    let digest = CRC.digest();
    let mut output = Output(BufWriter::with_capacity(
        64 << 10,
        ChecksumWriter { file, digest },
    ));
    output.raw(header::write(version).as_bytes())?;
    output.libraries(libraries.iter().map(|(_, source)| source))?;
    let mut selected = None;
    for (db, entries) in parts {
        if selected.replace(db) != Some(db) {
            output.byte(opcode::DATABASE)?;
            output.number(db.into())?;
        }
        entries
            .iter()
            .try_for_each(|entry| output.key(entry, dialect))?;
    }
    output.byte(opcode::END)?;
    let ChecksumWriter { file, digest } = output.0.into_inner().map_err(|it| it.into_error())?;
    file.write_all(&digest.finalize().to_le_bytes())?;
    file.flush()
}

impl<W: Write> Output<W> {
    pub(super) fn libraries<'a>(
        &mut self,
        mut sources: impl Iterator<Item = &'a Bytes>,
    ) -> io::Result<()> {
        sources.try_for_each(|source| {
            self.byte(opcode::LIBRARY)?;
            self.string(source)
        })
    }

    fn key(&mut self, entry: &Entry, dialect: Dialect) -> io::Result<()> {
        if let Some(deadline) = entry.deadline() {
            self.byte(opcode::DEADLINE_MILLIS)?;
            self.millis(deadline)?;
        }
        let encoding = ValueFormat::of(entry, dialect);
        self.byte(encoding.tag)?;
        self.string(entry.key())?;
        self.value(entry, encoding)
    }
}

/// Keeps the checksum of what the file has taken.
struct ChecksumWriter<'w> {
    file: &'w mut dyn Write,
    digest: Digest,
}

impl Write for ChecksumWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.digest.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
