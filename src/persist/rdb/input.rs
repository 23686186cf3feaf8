//! Reading lengths, numbers and strings, with the offset and the checksum of what has been read.
//!
//! Memory is taken only for bytes that have arrived, so a forged length runs into the end.

use std::io::{ErrorKind, Read};

use super::format::{CRC, Digest, prefix};
use crate::error::RdbFault;
use crate::types::text::MAX_LEN;
use crate::{Error, Result};

const BUFFER_SIZE: usize = 64 << 10;
/// Three bytes of LZF stand for at most 264.
const MAX_COMPRESSION: u64 = 88;
/// What [`Input::spend`] allows: so much, and so much more for each byte that has been read.
const ALLOWANCE: u64 = 8 << 20;
const ALLOWANCE_PER_BYTE: u64 = 256;

pub(super) const OUT_OF_PROPORTION: &str = "a value unpacks out of all proportion to its size";

pub(super) struct Input<'r> {
    source: &'r mut dyn Read,
    buffer: Vec<u8>,
    /// The part of `buffer` from `read` to `filled` is unread.
    read: usize,
    filled: usize,
    /// The length and the checksum of what came before `buffer`.
    passed: u64,
    digest: Digest,
    record_start: u64,
    spent: u64,
}

impl<'r> Input<'r> {
    pub(super) fn new(source: &'r mut dyn Read) -> Self {
        Self::with_capacity(source, BUFFER_SIZE)
    }

    /// For a source that is known to be no longer than `len`.
    pub(super) fn with_capacity(source: &'r mut dyn Read, len: usize) -> Self {
        Self {
            source,
            buffer: vec![0; len.min(BUFFER_SIZE)],
            read: 0,
            filled: 0,
            passed: 0,
            digest: CRC.digest(),
            record_start: 0,
            spent: 0,
        }
    }

    pub(super) fn offset(&self) -> u64 {
        self.passed + self.read as u64
    }

    /// How many more bytes may be [spent](Self::spend) by now.
    pub(super) fn allowance(&self) -> u64 {
        (ALLOWANCE + self.offset() * ALLOWANCE_PER_BYTE).saturating_sub(self.spent)
    }

    /// Counts bytes of memory or work that come of repeating what the input has only once.
    pub(super) fn spend(&mut self, bytes: usize) -> Result<()> {
        self.ensure(bytes as u64 <= self.allowance(), OUT_OF_PROPORTION)?;
        self.spent += bytes as u64;
        Ok(())
    }

    /// Makes this the offset that faults are reported at.
    pub(super) fn begin_record(&mut self) {
        self.record_start = self.offset();
    }

    #[cold]
    pub(super) fn fault(&self, fault: RdbFault) -> Error {
        fault.at(self.record_start)
    }

    #[cold]
    pub(super) fn malformed(&self, problem: &'static str) -> Error {
        self.fault(RdbFault::Malformed(problem))
    }

    pub(super) fn ensure(&self, holds: bool, problem: &'static str) -> Result<()> {
        holds.then_some(()).ok_or_else(|| self.malformed(problem))
    }

    pub(super) fn checksum(&self) -> u64 {
        let mut digest = self.digest.clone();
        digest.update(&self.buffer[..self.read]);
        digest.finalize()
    }

    /// The next byte, unless the input has ended.
    #[inline]
    pub(super) fn optional_byte(&mut self) -> Result<Option<u8>> {
        if self.read == self.filled && !self.refill()? {
            return Ok(None);
        }
        self.read += 1;
        Ok(Some(self.buffer[self.read - 1]))
    }

    #[inline]
    pub(super) fn byte(&mut self) -> Result<u8> {
        self.optional_byte()?.ok_or_else(|| self.truncated())
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        for byte in &mut array {
            *byte = self.byte()?;
        }
        Ok(array)
    }

    pub(super) fn millis(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    /// What the format calls a length, and uses for any unsigned number.
    #[inline]
    pub(super) fn number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        self.number_from(first)
    }

    pub(super) fn skip_numbers(&mut self, count: u64) -> Result<()> {
        (0..count).try_for_each(|_| self.number().map(drop))
    }

    #[inline]
    fn number_from(&mut self, first: u8) -> Result<u64> {
        Ok(match first {
            ..0x40 => first.into(),
            0x40..0x80 => u16::from_be_bytes([first & 0x3f, self.byte()?]).into(),
            prefix::LENGTH_32 => u32::from_be_bytes(self.array()?).into(),
            prefix::LENGTH_64 => u64::from_be_bytes(self.array()?),
            _ => return Err(self.malformed("a length has an unknown encoding")),
        })
    }

    pub(super) fn string(&mut self) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        self.append_string(&mut text).map(|()| text)
    }

    /// Reads a string in place of what `text` holds.
    #[inline]
    pub(super) fn string_into(&mut self, text: &mut Vec<u8>) -> Result<()> {
        text.clear();
        self.append_string(text)
    }

    #[inline]
    pub(super) fn append_string(&mut self, text: &mut Vec<u8>) -> Result<()> {
        let number: i32 = match self.byte()? {
            prefix::INTEGER_8 => i8::from_le_bytes(self.array()?).into(),
            prefix::INTEGER_16 => i16::from_le_bytes(self.array()?).into(),
            prefix::INTEGER_32 => i32::from_le_bytes(self.array()?),
            prefix::COMPRESSED => return self.append_compressed(text),
            first => {
                let len = self.number_from(first)?;
                return self.append_bytes(len, text);
            }
        };
        text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        Ok(())
    }

    fn append_compressed(&mut self, text: &mut Vec<u8>) -> Result<()> {
        let (compressed_len, len) = (self.number()?, self.number()?);
        let (len, start) = (self.string_length(len)?, text.len());
        self.append_bytes(compressed_len, text)?;
        let is_possible = len as u64 <= compressed_len * MAX_COMPRESSION;
        let plain = is_possible.then(|| lzf::decompress(&text[start..], len).ok());
        text.truncate(start);
        let plain = plain.flatten().filter(|plain| plain.len() == len);
        text.extend(plain.ok_or_else(|| self.malformed("a compressed string is damaged"))?);
        Ok(())
    }

    #[inline]
    pub(super) fn append_bytes(&mut self, len: u64, text: &mut Vec<u8>) -> Result<()> {
        let mut missing = self.string_length(len)?;
        loop {
            let count = missing.min(self.filled - self.read);
            text.extend_from_slice(&self.buffer[self.read..][..count]);
            (self.read, missing) = (self.read + count, missing - count);
            if missing == 0 {
                return Ok(());
            } else if !self.refill()? {
                return Err(self.truncated());
            }
        }
    }

    #[inline]
    fn string_length(&self, len: u64) -> Result<usize> {
        self.ensure(len <= MAX_LEN as u64, "a string is longer than 512 MiB")?;
        Ok(len as usize)
    }

    /// Replaces a buffer that has been read to its end. Returns false at the end of the input.
    #[cold]
    fn refill(&mut self) -> Result<bool> {
        self.digest.update(&self.buffer[..self.filled]);
        self.passed += self.filled as u64;
        (self.read, self.filled) = (0, 0);
        self.filled = loop {
            match self.source.read(&mut self.buffer) {
                Ok(count) => break count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    let place = format!("the RDB file at byte {}", self.passed);
                    return Err(Error::io("read", &place, error));
                }
            }
        };
        Ok(self.filled > 0)
    }

    #[cold]
    fn truncated(&self) -> Error {
        RdbFault::Truncated.at(self.passed)
    }
}
