//! The first bytes of every file. Each later version keeps their layout.

use std::io::Read;

use crc32c::crc32c;

use crate::{Error, Result};

/// The version of every file but a closed segment, so that older releases read what they can.
const VERSION: u32 = 1;
/// The version of a segment whose header holds its length.
const CLOSED_VERSION: u32 = 2;

/// A closed segment's length shares a field with this many low bits of its number.
const NUMBER_BITS: u32 = 16;
const NUMBER_MASK: u64 = (1 << NUMBER_BITS) - 1;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Content {
    Snapshot,
    Log,
}

impl Content {
    fn signature(self) -> &'static [u8; 8] {
        match self {
            Self::Snapshot => b"LARDERsn",
            Self::Log => b"LARDERlg",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Header {
    /// Chosen at random for each new store, so that the files of two cannot be mixed.
    pub(super) store_id: u64,
    /// A segment's own number. In a snapshot, that of the segment that follows it, or 0 for none.
    pub(super) segment: u64,
}

impl Header {
    pub(super) const LEN: u64 = 32;

    pub(super) fn to_bytes(self, content: Content) -> Vec<u8> {
        self.encode(content, VERSION)
    }

    /// The header of a segment that ends the log, after `len` bytes that are all synced.
    pub(super) fn to_closed_bytes(self, len: u64) -> Vec<u8> {
        let segment = len << NUMBER_BITS | self.segment & NUMBER_MASK;
        Self { segment, ..self }.encode(Content::Log, CLOSED_VERSION)
    }

    pub(super) fn read_snapshot(input: impl Read, file: &str) -> Result<Self> {
        Ok(Self::decode(input, Content::Snapshot, file)?.0)
    }

    /// The header of the segment that is stored as `number`, and its length if it is closed.
    pub(super) fn read_segment(
        input: impl Read,
        number: u64,
        file: &str,
    ) -> Result<(Self, Option<u64>)> {
        Ok(match Self::decode(input, Content::Log, file)? {
            (header, CLOSED_VERSION) => {
                let segment = number & !NUMBER_MASK | header.segment & NUMBER_MASK;
                let len = header.segment >> NUMBER_BITS;
                (Self { segment, ..header }, Some(len))
            }
            (header, _) => (header, None),
        })
    }

    fn encode(self, content: Content, version: u32) -> Vec<u8> {
        let mut bytes = content.signature().to_vec();
        bytes.extend(version.to_le_bytes());
        bytes.extend(self.store_id.to_le_bytes());
        bytes.extend(self.segment.to_le_bytes());
        bytes.extend(crc32c(&bytes).to_le_bytes());
        bytes
    }

    /// Returns the fields as they are stored, and the version.
    fn decode(input: impl Read, content: Content, file: &str) -> Result<(Self, u32)> {
        let mut bytes = Vec::new();
        (input.take(Self::LEN).read_to_end(&mut bytes))
            .map_err(|error| Error::io("read", file, error))?;
        let damaged = |problem| Err(Error::damaged(file, 0, problem));
        if is_rdb(&bytes) {
            return damaged("it is an RDB file, which `Keyspace::import_rdb` reads");
        } else if bytes.iter().zip(content.signature()).any(|(a, b)| a != b) {
            return damaged(match content {
                Content::Snapshot => "it does not begin like a larder snapshot",
                Content::Log => "it does not begin like a larder log",
            });
        } else if bytes.len() < Self::LEN as usize {
            return damaged("it ends before its header does");
        } else if bytes[28..] != crc32c(&bytes[..28]).to_le_bytes() {
            return damaged("the header's checksum is wrong");
        }
        let header = Self {
            store_id: u64::from_le_bytes(array_at(&bytes, 12)),
            segment: u64::from_le_bytes(array_at(&bytes, 20)),
        };
        match u32::from_le_bytes(array_at(&bytes, 8)) {
            0 => damaged("there is no format version 0"),
            version @ (VERSION | CLOSED_VERSION) => Ok((header, version)),
            version => Err(Error::NewerFormat {
                file: file.into(),
                version,
            }),
        }
    }
}

pub(super) fn is_rdb(start: &[u8]) -> bool {
    start.starts_with(b"REDIS") || start.starts_with(b"VALKEY")
}

pub(super) fn array_at<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[start + index])
}
