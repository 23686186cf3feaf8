//! A sequence of accesses, and the file format that holds one.
//!
//! The keys lie end to end in order of access, so fetching the next one costs every cache the same
//! and next to nothing.

use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

#[derive(Debug, PartialEq)]
pub struct Trace {
    bytes: Vec<u8>,
    /// Key `n` is `bytes[bounds[n]..bounds[n + 1]]`.
    bounds: Vec<usize>,
}

/// Some consecutive accesses of a [`Trace`].
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    bytes: &'a [u8],
    bounds: &'a [usize],
}

impl Trace {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&fs::read(path)?);
        read().with_context(|| format!("cannot read the trace {}", path.display()))
    }

    /// Parses a file's contents, plain or gzipped. Each line that is not blank is a key: any bytes,
    /// less the white space at their end.
    pub fn parse(file: &[u8]) -> Result<Self> {
        let contents: Box<dyn Read> = if file.starts_with(GZIP_MAGIC) {
            Box::new(MultiGzDecoder::new(file))
        } else {
            Box::new(file)
        };
        let mut text = Vec::new();
        DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(contents)
            .read_to_end(&mut text)
            .context("its compressed data is cut short or damaged")?;

        let trace: Self = text
            .split(|byte| matches!(byte, b'\r' | b'\n'))
            .map(<[u8]>::trim_ascii_end)
            .filter(|key| !key.is_empty())
            .collect();
        ensure!(trace.len() > 0, "it is empty; expected one key per line");
        Ok(trace)
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn distinct_keys(&self) -> usize {
        self.all().keys().collect::<HashSet<_>>().len()
    }

    pub fn all(&self) -> Batch<'_> {
        Batch {
            bytes: &self.bytes,
            bounds: &self.bounds,
        }
    }

    /// The whole trace, at most `size` accesses at a time.
    pub fn batches(&self, size: usize) -> impl Iterator<Item = Batch<'_>> + Clone {
        (0..self.len()).step_by(size).map(move |first| Batch {
            bytes: &self.bytes,
            bounds: &self.bounds[first..=self.len().min(first + size)],
        })
    }
}

impl<K: AsRef<[u8]>> FromIterator<K> for Trace {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let (mut bytes, mut bounds) = (Vec::new(), vec![0]);
        for key in keys {
            bytes.extend_from_slice(key.as_ref());
            bounds.push(bytes.len());
        }
        Self { bytes, bounds }
    }
}

impl<'a> Batch<'a> {
    pub fn len(self) -> usize {
        self.bounds.len() - 1
    }

    pub fn keys(self) -> impl Iterator<Item = &'a [u8]> {
        self.bounds
            .windows(2)
            .map(|bounds| &self.bytes[bounds[0]..bounds[1]])
    }
}
