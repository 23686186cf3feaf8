//! The checksummed pieces that follow a file's header.
//!
//! ```text
//! | kind: u8 | length: u56 | payload's CRC: u32 | head's CRC: u32 | payload |
//! ```
//!
//! The head has a checksum of its own, so a damaged length is not taken for a file that was cut.
//! That checksum also covers the frame's offset, so a frame is valid nowhere but in its place.

use std::io::{self, Read};

use crc32c::crc32c;

use super::header::array_at;
use crate::Error;

pub(crate) const HEAD_LEN: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// The effects of one transaction.
    Record = 1,
    /// Everything before this, in earlier segments too, had been synced when it was written.
    Synced = 2,
    /// The log goes on in the segment with this number.
    Seal = 3,
    /// Compressed effects.
    Block = 4,
    /// A block that begins in the middle of an effect.
    Continuation = 5,
    /// The snapshot is whole, and has this many keys.
    End = 6,
    /// From a replica: where it is.
    Request = 7,
    /// To a replica: a snapshot of this position follows.
    FullSync = 8,
    /// To a replica: records follow from this position.
    PartialSync = 9,
    /// From a replica: it has applied everything before this offset.
    Acknowledgement = 10,
}

impl Kind {
    const ALL: [Self; 10] = [
        Self::Record,
        Self::Synced,
        Self::Seal,
        Self::Block,
        Self::Continuation,
        Self::End,
        Self::Request,
        Self::FullSync,
        Self::PartialSync,
        Self::Acknowledgement,
    ];
}

/// A frame whose place is not known yet, so that its payload can be summed outside a lock.
pub(crate) struct Frame<'a> {
    kind: Kind,
    payload: &'a [u8],
    checksum: u32,
}

impl<'a> Frame<'a> {
    pub(crate) fn new(kind: Kind, payload: &'a [u8]) -> Self {
        Self {
            kind,
            payload,
            checksum: crc32c(payload),
        }
    }

    /// Appends the frame that is to lie at `offset`, and returns its length.
    pub(crate) fn write(&self, offset: u64, output: &mut Vec<u8>) -> u64 {
        let len = self.payload.len() as u64;
        let mut head = [0; HEAD_LEN];
        head[..8].copy_from_slice(&(len << 8 | self.kind as u64).to_le_bytes());
        head[8..12].copy_from_slice(&self.checksum.to_le_bytes());
        let checksum = head_checksum(&head, offset);
        head[12..].copy_from_slice(&checksum);
        output.extend(head);
        output.extend(self.payload);
        HEAD_LEN as u64 + len
    }
}

fn head_checksum(head: &[u8; HEAD_LEN], offset: u64) -> [u8; 4] {
    let mut summed = [0; 20];
    summed[..12].copy_from_slice(&head[..12]);
    summed[12..].copy_from_slice(&offset.to_le_bytes());
    crc32c(&summed).to_le_bytes()
}

/// What a frame's head says.
pub(crate) struct Head {
    pub(crate) kind: Kind,
    pub(crate) len: u64,
    checksum: u32,
}

impl Head {
    pub(crate) fn parse(head: &[u8; HEAD_LEN], offset: u64) -> Result<Self, FrameError> {
        let kind = Kind::ALL.into_iter().find(|&kind| kind as u8 == head[0]);
        let kind = kind.filter(|_| head[12..] == head_checksum(head, offset));
        Ok(Self {
            kind: kind.ok_or(FrameError::WrongHead)?,
            len: u64::from_le_bytes(array_at(head, 0)) >> 8,
            checksum: u32::from_le_bytes(array_at(head, 8)),
        })
    }

    pub(crate) fn check(&self, payload: &[u8]) -> Result<(), FrameError> {
        if (payload.len() as u64) < self.len {
            Err(FrameError::Cut)
        } else if crc32c(payload) != self.checksum {
            Err(FrameError::WrongPayload)
        } else {
            Ok(())
        }
    }
}

/// Why there is no frame to be had.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FrameError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it ends in the middle of a frame")]
    Cut,
    #[error("the checksum of a frame's head is wrong")]
    WrongHead,
    #[error("the checksum of a frame's payload is wrong")]
    WrongPayload,
}

/// Reads no further than the frames that it is asked for.
pub(super) struct FrameReader<'f, R> {
    pub(super) input: R,
    pub(super) file: &'f str,
    /// Where the latest frame, or the attempt to read one, began.
    pub(super) start: u64,
    /// How much has been read.
    pub(super) end: u64,
    pub(super) payload: Vec<u8>,
}

impl<'f, R: Read> FrameReader<'f, R> {
    pub(super) fn new(input: R, file: &'f str, offset: u64) -> Self {
        Self {
            input,
            file,
            start: offset,
            end: offset,
            payload: Vec::new(),
        }
    }

    /// The next frame's kind, or `None` at the end of the input.
    pub(super) fn next(&mut self) -> Result<Option<Kind>, FrameError> {
        self.start = self.end;
        let head = match self.fill(HEAD_LEN as u64)? {
            [] => return Ok(None),
            head => head.try_into().or(Err(FrameError::Cut))?,
        };
        let head = Head::parse(&head, self.start)?;
        head.check(self.fill(head.len)?)?;
        Ok(Some(head.kind))
    }

    /// The payload of a seal or an end.
    pub(super) fn number(&self) -> Option<u64> {
        Some(u64::from_le_bytes(self.payload[..].try_into().ok()?))
    }

    pub(super) fn damaged(&self, problem: impl ToString) -> Error {
        Error::damaged(self.file, self.start, problem)
    }

    pub(super) fn explain(&self, error: FrameError) -> Error {
        match error {
            FrameError::Io(error) => Error::io("read", self.file, error),
            error => self.damaged(error),
        }
    }

    /// The buffer grows with what arrives, whatever `len` says.
    fn fill(&mut self, len: u64) -> io::Result<&[u8]> {
        self.payload.clear();
        self.end += (&mut self.input).take(len).read_to_end(&mut self.payload)? as u64;
        Ok(&self.payload)
    }
}
