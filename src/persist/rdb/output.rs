//! Writing lengths, numbers and strings.

use std::io::{Result, Write};

use super::format::prefix;
use crate::types::integer;

pub(super) struct Output<W>(pub(super) W);

impl<W: Write> Output<W> {
    pub(super) fn raw(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes)
    }

    pub(super) fn byte(&mut self, byte: u8) -> Result<()> {
        self.raw(&[byte])
    }

    pub(super) fn millis(&mut self, time: i64) -> Result<()> {
        self.raw(&time.to_le_bytes())
    }

    pub(super) fn count(&mut self, count: usize) -> Result<()> {
        self.number(count as u64)
    }

    pub(super) fn number(&mut self, number: u64) -> Result<()> {
        match number {
            ..0x40 => self.byte(number as u8),
            0x40..0x4000 => self.raw(&(0x4000 | number as u16).to_be_bytes()),
            0x4000..0x1_0000_0000 => {
                self.prefixed(prefix::LENGTH_32, &(number as u32).to_be_bytes())
            }
            _ => self.prefixed(prefix::LENGTH_64, &number.to_be_bytes()),
        }
    }

    pub(super) fn string(&mut self, text: &[u8]) -> Result<()> {
        let Some(number) = integer::parse(text).and_then(|it| i32::try_from(it).ok()) else {
            self.count(text.len())?;
            return self.raw(text);
        };
        let (prefix, width) = match number {
            -0x80..0x80 => (prefix::INTEGER_8, 1),
            -0x8000..0x8000 => (prefix::INTEGER_16, 2),
            _ => (prefix::INTEGER_32, 4),
        };
        self.prefixed(prefix, &number.to_le_bytes()[..width])
    }

    pub(super) fn prefixed(&mut self, prefix: u8, bytes: &[u8]) -> Result<()> {
        self.byte(prefix)?;
        self.raw(bytes)
    }
}
