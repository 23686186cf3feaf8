//! The two kinds of number that strings and fields count in: integers and long doubles.

use crate::engine::{Bytes, Event};
use crate::types::integer;
use crate::types::long_double::LongDouble;
use crate::{Error, Result};

/// A number that a string can spell.
pub(crate) trait Number: Copy + PartialOrd {
    const ZERO: Self;
    /// The error for a result that the type cannot hold.
    const OUT_OF_RANGE: Error;
    /// What adding one to a key is called.
    const EVENT: Event;

    /// The least and the greatest finite value.
    fn extremes() -> (Self, Self);
    fn parse(text: &[u8]) -> Result<Self>;
    fn print(self) -> Bytes;
    fn plus(self, other: Self) -> Option<Self>;
    fn minus(self, other: Self) -> Option<Self>;

    /// The number that is stored, which is zero where nothing is.
    #[inline]
    fn stored_in(text: Option<&[u8]>) -> Result<Self> {
        text.map_or(Ok(Self::ZERO), Self::parse)
    }

    #[inline]
    fn added_to(self, text: Option<&[u8]>) -> Result<Self> {
        let Some(sum) = Self::stored_in(text)?.plus(self) else {
            return Err(Self::OUT_OF_RANGE);
        };
        Ok(sum)
    }
}

impl Number for i64 {
    const ZERO: Self = 0;
    const OUT_OF_RANGE: Error = Error::Overflow;
    const EVENT: Event = Event::string("incrby");

    fn extremes() -> (Self, Self) {
        (Self::MIN, Self::MAX)
    }

    #[inline]
    fn parse(text: &[u8]) -> Result<Self> {
        integer::parse(text).ok_or(Error::NotAnInteger)
    }

    fn print(self) -> Bytes {
        itoa::Buffer::new().format(self).into()
    }

    fn plus(self, other: Self) -> Option<Self> {
        self.checked_add(other)
    }

    fn minus(self, other: Self) -> Option<Self> {
        self.checked_sub(other)
    }
}

impl Number for LongDouble {
    const ZERO: Self = Self::ZERO;
    const OUT_OF_RANGE: Error = Error::NotFinite;
    const EVENT: Event = Event::string("incrbyfloat");

    fn extremes() -> (Self, Self) {
        (-Self::largest(), Self::largest())
    }

    fn parse(text: &[u8]) -> Result<Self> {
        Self::parse(text).ok_or(Error::NotAFloat)
    }

    fn print(self) -> Bytes {
        self.digits()[..].into()
    }

    fn plus(self, other: Self) -> Option<Self> {
        self.checked_add(other)
    }

    fn minus(self, other: Self) -> Option<Self> {
        self.checked_add(-other)
    }
}
