//! The first bytes of every file. Each later version keeps their layout.

use std::io::Read;

use crc32c::crc32c;

use crate::{Error, Result};

pub(super) const VERSION: u32 = 1;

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
    pub(super) lineage: u64,
    /// A segment's own number. In a snapshot, that of the segment that follows it, or 0 for none.
    pub(super) segment: u64,
}

impl Header {
    pub(super) const LEN: u64 = 32;

    pub(super) fn to_bytes(self, content: Content) -> Vec<u8> {
        let mut bytes = content.signature().to_vec();
        bytes.extend(VERSION.to_le_bytes());
        bytes.extend(self.lineage.to_le_bytes());
        bytes.extend(self.segment.to_le_bytes());
        bytes.extend(crc32c(&bytes).to_le_bytes());
        bytes
    }

    pub(super) fn read(input: impl Read, content: Content, file: &str) -> Result<Self> {
        let mut bytes = Vec::new();
        (input.take(Self::LEN).read_to_end(&mut bytes))
            .map_err(|error| Error::storage("read", file, &error))?;
        let damaged = |problem| Err(Error::damaged(file, 0, problem));
        if bytes.starts_with(b"REDIS") || bytes.starts_with(b"VALKEY") {
            return damaged("it is an RDB file, which has to be imported");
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
        match u32::from_le_bytes(array_at(&bytes, 8)) {
            0 => damaged("there is no format version 0"),
            VERSION => Ok(Self {
                lineage: u64::from_le_bytes(array_at(&bytes, 12)),
                segment: u64::from_le_bytes(array_at(&bytes, 20)),
            }),
            version => Err(Error::NewerFormat {
                file: file.into(),
                version,
            }),
        }
    }
}

pub(super) fn array_at<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[start + index])
}
