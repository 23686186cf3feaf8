//! Stepping over what larder lacks: arrays, and whatever modules have saved.

use super::Decoder;
use crate::error::RdbFault;
use crate::persist::rdb::format::tag;
use crate::{Error, Result};

/// The name of a module's type is nine of these, in the high 54 bits of its ID.
const NAME_LETTERS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

impl Decoder<'_> {
    /// Skips an ID and a module's data, and returns what that was.
    pub(in crate::persist::rdb) fn skip_module_value(&mut self) -> Result<String> {
        let id = self.input.number()?;
        self.skip_module_data()?;
        let letters = (0..9).map(|index| NAME_LETTERS[(id >> (58 - 6 * index)) as usize % 64]);
        let name = String::from_iter(letters.map(char::from));
        Ok(format!("a value of the module type {name}"))
    }

    /// Skips what modules have attached to the key that follows.
    pub(in crate::persist::rdb) fn skip_key_metadata(&mut self) -> Result<()> {
        for _ in 0..self.input.number()? {
            let _class: [u8; 4] = self.input.array()?;
            self.skip_module_data()?;
        }
        Ok(())
    }

    fn skip_module_data(&mut self) -> Result<()> {
        loop {
            match self.input.number()? {
                0 => return Ok(()),
                1 | 2 => self.input.skip_numbers(1)?,
                3 => _ = self.input.array::<{ size_of::<f32>() }>()?,
                4 => _ = self.input.array::<{ size_of::<f64>() }>()?,
                5 => self.input.string_into(&mut self.text)?,
                _ => return Err(self.input.malformed("a module's data is damaged")),
            }
        }
    }

    pub(super) fn skip_array(&mut self) -> Result<String> {
        let (len, has_cursor) = (self.input.number()?, self.input.number()? != 0);
        self.input.skip_numbers(has_cursor.into())?;
        for _ in 0..len {
            let _index = self.input.number()?;
            match self.input.number()? {
                0 | 3 => self.input.string_into(&mut self.text)?,
                1 | 2 => _ = self.input.array::<8>()?,
                _ => return Err(self.input.malformed("an array is damaged")),
            }
        }
        Ok("an array".into())
    }

    /// The error for a value that cannot even be skipped, since nothing tells where it ends.
    pub(super) fn unknown(&self, tag: u8, key: &[u8]) -> Error {
        self.input.fault(RdbFault::UnsupportedKey {
            key: key.into(),
            reason: match tag {
                tag::PRERELEASE_MODULE => "a module's value from before Redis 4.0".into(),
                _ => format!("a value of the unknown type {tag}"),
            },
        })
    }
}
