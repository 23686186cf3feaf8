//! Amounts of the two things that a keyspace can limit.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Neg, Sub};

/// Bytes and keys, or a change in them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) bytes: i64,
    pub(crate) keys: i64,
}

impl Usage {
    #[inline]
    pub(crate) fn of_bytes(bytes: usize) -> Self {
        Self {
            bytes: bytes as i64,
            keys: 0,
        }
    }

    #[inline]
    pub(crate) fn of_key(bytes: usize) -> Self {
        Self {
            bytes: bytes as i64,
            keys: 1,
        }
    }

    #[inline]
    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.max(other.bytes),
            keys: self.keys.max(other.keys),
        }
    }

    #[inline]
    pub(crate) fn fits_in(self, room: Self) -> bool {
        self.bytes <= room.bytes && self.keys <= room.keys
    }
}

impl Add for Usage {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            keys: self.keys + other.keys,
        }
    }
}

impl AddAssign for Usage {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Neg for Usage {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        Self {
            bytes: -self.bytes,
            keys: -self.keys,
        }
    }
}

impl Sub for Usage {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}
