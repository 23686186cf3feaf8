//! Integers of any width at any bit offset of a string, as BITFIELD reads and writes them.
//!
//! Bits are numbered as in a bitmap, so a field is big-endian, and reads zeros past the end.

use super::patch::Patch;
use crate::types::integer;

/// What a write does with a value that its field cannot hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Overflow {
    /// Keeps the low bits.
    #[default]
    Wrap,
    /// Stores the nearest value that fits. As in Redis, a negative value that is set in an unsigned
    /// field counts as too large.
    #[doc(alias = "SAT")]
    Saturate,
    /// Leaves the field as it is.
    Fail,
}

/// An integer type whose values all fit an `i64`: `i1` to `i64`, or `u1` to `u63`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Encoding {
    signed: bool,
    bits: u32,
}

impl Encoding {
    pub(crate) fn new(signed: bool, bits: u32) -> Option<Self> {
        let widest = if signed { 64 } else { 63 };
        (1..=widest)
            .contains(&bits)
            .then_some(Self { signed, bits })
    }

    /// Parses a name such as `i5` or `u8`.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let (signed, bits) = match text {
            [b'i', bits @ ..] => (true, bits),
            [b'u', bits @ ..] => (false, bits),
            _ => return None,
        };
        Self::new(signed, integer::parse(bits)?.try_into().ok()?)
    }

    pub(crate) fn bits(self) -> u32 {
        self.bits
    }

    /// The value that the low bits of `value` stand for.
    fn wrap(self, value: i128) -> i64 {
        let unused = 64 - self.bits;
        let raised = (value as u64) << unused;
        match self.signed {
            true => raised.cast_signed() >> unused,
            false => (raised >> unused).cast_signed(),
        }
    }

    fn fit(self, value: i128, overflow: Overflow) -> Option<i64> {
        let limit = 1 << (self.bits - u32::from(self.signed));
        let nearest = value.clamp(if self.signed { -limit } else { 0 }, limit - 1);
        match overflow {
            Overflow::Wrap => Some(self.wrap(value)),
            Overflow::Saturate => Some(nearest as i64),
            Overflow::Fail => (nearest == value).then_some(value as i64),
        }
    }
}

/// An integer's width and place in a string. Its highest bit comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BitField {
    pub(crate) encoding: Encoding,
    /// In bits.
    pub(crate) offset: u32,
}

/// The outcome of writing a field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Write {
    pub(crate) old: i64,
    pub(crate) new: i64,
    /// For the string once it has grown to [`BitField::len_to_hold`]. `None` if `new` equals `old`.
    pub(crate) patch: Option<Patch>,
}

impl BitField {
    /// The length of the shortest string that contains the field.
    pub(crate) fn len_to_hold(self) -> usize {
        (u64::from(self.offset) + u64::from(self.encoding.bits)).div_ceil(8) as usize
    }

    pub(crate) fn get(self, bytes: &[u8]) -> i64 {
        self.encoding.wrap(self.window(bytes) >> self.shift())
    }

    /// `None` if `value` does not fit and `overflow` says to fail.
    pub(crate) fn set(self, bytes: &[u8], value: i64, overflow: Overflow) -> Option<Write> {
        // To an unsigned field, Redis takes a negative value for a huge one.
        let value = match self.encoding.signed {
            true => value.into(),
            false => value.cast_unsigned().into(),
        };
        Some(self.write(bytes, self.encoding.fit(value, overflow)?))
    }

    /// `None` if the sum does not fit and `overflow` says to fail.
    pub(crate) fn increment(self, bytes: &[u8], by: i64, overflow: Overflow) -> Option<Write> {
        let sum = i128::from(self.get(bytes)) + i128::from(by);
        Some(self.write(bytes, self.encoding.fit(sum, overflow)?))
    }

    fn write(self, bytes: &[u8], new: i64) -> Write {
        let old = self.get(bytes);
        let patch = (new != old).then(|| {
            let flips = i128::from(old ^ new) & ((1 << self.encoding.bits) - 1);
            let window = (self.window(bytes) ^ (flips << self.shift())).to_be_bytes();
            let start = self.first_byte();
            Patch::overwrite(start, &window[..self.len_to_hold() - start])
        });
        Write { old, new, patch }
    }

    fn first_byte(self) -> usize {
        self.offset as usize / 8
    }

    /// The 16 bytes from the field's first.
    fn window(self, bytes: &[u8]) -> i128 {
        let present = bytes.get(self.first_byte()..).unwrap_or_default();
        let mut window = [0; 16];
        let len = present.len().min(window.len());
        window[..len].copy_from_slice(&present[..len]);
        i128::from_be_bytes(window)
    }

    /// How many bits of the window follow the field.
    fn shift(self) -> u32 {
        i128::BITS - self.offset % 8 - self.encoding.bits
    }
}

#[cfg(test)]
mod tests {
    use super::Overflow::{Fail, Saturate, Wrap};
    use super::*;

    fn field(name: &str, offset: u32) -> BitField {
        let encoding = Encoding::parse(name.as_bytes()).unwrap();
        BitField { encoding, offset }
    }

    #[test]
    fn only_types_that_fit_an_i64_are_accepted() {
        for name in ["u64", "i65", "i0", "u08", "i", "8", ""] {
            assert_eq!(Encoding::parse(name.as_bytes()), None, "{name}");
        }
    }

    #[test]
    fn a_write_leaves_the_neighbouring_bits() {
        let mut bytes = vec![0xff; 10];
        let write = field("i64", 4).set(&bytes, 1, Fail).unwrap();
        assert_eq!((write.old, write.new), (-1, 1));
        write.patch.unwrap().apply(&mut bytes);
        assert_eq!(bytes, b"\xf0\0\0\0\0\0\0\0\x1f\xff");
        assert_eq!(field("u8", 76).get(&bytes), 0xf0);
        assert_eq!(field("i64", 4).set(&bytes, 1, Fail).unwrap().patch, None);
    }

    #[test]
    fn sums_overflow_by_mode() {
        for (name, by, wrapped, saturated) in [
            ("i8", 100, -59, 127),
            ("u8", -98, 255, 0),
            ("i64", i64::MAX, -2233785415175766017, i64::MAX),
        ] {
            let sum = |mode| field(name, 0).increment(b"a", by, mode).map(|w| w.new);
            let expected = [Some(wrapped), Some(saturated), None];
            assert_eq!([Wrap, Saturate, Fail].map(sum), expected);
        }
    }

    /// Redis's own check overflows for values this low, and it stores the maximum.
    #[test]
    fn the_lowest_value_saturates_a_signed_field_downwards() {
        let write = field("i8", 0).set(b"", i64::MIN, Saturate).unwrap();
        assert_eq!(write.new, -128);
    }

    #[test]
    fn a_negative_value_saturates_an_unsigned_field_upwards() {
        assert_eq!(field("u8", 0).set(b"", -1, Saturate).unwrap().new, 255);
    }
}
