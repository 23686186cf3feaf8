//! Turning Rust values into keys and values, and back.

mod arguments;
mod bytes;
mod depth;
pub(crate) mod message_pack;
mod serde_value;

use std::any::type_name;
use std::borrow::Cow;
use std::rc::Rc;
use std::str::{self, FromStr};

pub(crate) use arguments::{Few, with_members, with_pairs, with_slices};
pub(crate) use depth::Depth;
pub use serde_value::Serde;

use crate::sync::Arc;
use crate::types::{Decimal, integer};
use crate::{Bytes, Error, Result};

/// Something that can be a key, a value or an element: text, bytes or a number.
///
/// Numbers are stored in decimal, as Redis clients store them. `u8` is left out, so that a byte
/// string is never taken for a list of numbers. The features `uuid` and `bytes` add `Uuid` and
/// `bytes::Bytes`. For other types see [`Serde`](crate::Serde).
///
/// ```
/// use larder::ToBytes;
/// use larder::prelude::*;
///
/// struct UserId(u64);
///
/// impl ToBytes for UserId {
///     fn to_bytes(&self) -> impl AsRef<[u8]> {
///         format!("user:{}", self.0)
///     }
/// }
///
/// let db = Keyspace::new();
/// db.set(UserId(7), 1.5)?;
/// assert_eq!(db.get("user:7")?.unwrap(), "1.5");
/// # Ok::<(), larder::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not text, bytes or a number",
    label = "this must be one key, value or element",
    note = "a serde value is encoded first: `Serde(&value).encode()?`",
    note = "for several keys, there is a method that ends in `_many`, such as `del_many([\"a\", \"b\"])`"
)]
pub trait ToBytes {
    /// The bytes to store.
    fn to_bytes(&self) -> impl AsRef<[u8]>;

    /// The number that those bytes spell, if it is known without them.
    #[doc(hidden)]
    #[inline(always)]
    fn spelled_number(&self) -> Option<u64> {
        None
    }
}

/// Something that stored bytes can be read as: text, bytes, a number or a [`Serde`](crate::Serde).
#[diagnostic::on_unimplemented(
    message = "stored bytes cannot be read as `{Self}`",
    label = "this must be `String`, `Bytes`, `Vec<u8>`, a number or a `Serde`",
    note = "a serde value is read as `Serde<{Self}>`"
)]
pub trait FromBytes: Sized {
    /// Reads `bytes`, or gives [`Error::Conversion`].
    fn from_bytes(bytes: &[u8]) -> Result<Self>;
}

macro_rules! stored_as_they_are {
    ($($type:ty),*) => {$(
        impl ToBytes for $type {
            #[inline]
            fn to_bytes(&self) -> impl AsRef<[u8]> {
                AsRef::<[u8]>::as_ref(self)
            }
        }
    )*};
}

macro_rules! stored_as_their_target {
    ($($type:ty),*) => {$(
        impl<T: ToBytes + ?Sized> ToBytes for $type {
            #[inline(always)]
            fn to_bytes(&self) -> impl AsRef<[u8]> {
                (**self).to_bytes()
            }

            #[inline(always)]
            fn spelled_number(&self) -> Option<u64> {
                (**self).spelled_number()
            }
        }
    )*};
}

macro_rules! stored_in_decimal {
    ($($($type:ty),+: |$number:ident| $print:expr, $parse:ident, $spelled:expr;)*) => {$($(
        impl ToBytes for $type {
            #[inline(always)]
            fn to_bytes(&self) -> impl AsRef<[u8]> {
                let $number = *self;
                $print
            }

            #[inline(always)]
            fn spelled_number(&self) -> Option<u64> {
                $spelled(*self)
            }
        }

        impl FromBytes for $type {
            #[inline]
            fn from_bytes(bytes: &[u8]) -> Result<Self> {
                $parse(bytes)
            }
        }
    )+)*};
}

stored_as_they_are!(str, String, [u8], Vec<u8>, Bytes);
stored_as_their_target!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);
stored_in_decimal! {
    u16, u32, u64, usize: |number| Decimal::unsigned(number as _), parse_integer, as_unsigned;
    i8, i16, i32, i64, isize: |number| Decimal::signed(number as _), parse_integer, as_unsigned;
    i128, u128: |number| Bytes::from(itoa::Buffer::new().format(number)), parse_integer, as_unsigned;
    f32, f64: |number| number.to_string(), parse, |_| None;
}

#[inline(always)]
fn as_unsigned(number: impl TryInto<u64>) -> Option<u64> {
    number.try_into().ok()
}

/// Redis's spelling of an `i64` is the usual one, and is read without a check for UTF-8.
#[inline]
fn parse_integer<T: TryFrom<i64> + FromStr>(bytes: &[u8]) -> Result<T> {
    match integer::parse(bytes).map(T::try_from) {
        Some(Ok(number)) => Ok(number),
        _ => parse(bytes),
    }
}

fn parse<T: FromStr>(bytes: &[u8]) -> Result<T> {
    let parsed = str::from_utf8(bytes).ok().and_then(|it| it.parse().ok());
    parsed.ok_or_else(|| Error::Conversion(type_name::<T>().into()))
}

#[cfg(feature = "bytes")]
stored_as_they_are!(::bytes::Bytes);

#[cfg(feature = "bytes")]
impl FromBytes for ::bytes::Bytes {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(Self::copy_from_slice(bytes))
    }
}

/// A UUID is stored as it prints, in lower case with hyphens.
#[cfg(feature = "uuid")]
impl ToBytes for uuid::Uuid {
    #[inline]
    fn to_bytes(&self) -> impl AsRef<[u8]> {
        let mut text = [0; uuid::fmt::Hyphenated::LENGTH];
        self.hyphenated().encode_lower(&mut text);
        text
    }
}

#[cfg(feature = "uuid")]
impl FromBytes for uuid::Uuid {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        parse(bytes)
    }
}

impl<const N: usize> ToBytes for [u8; N] {
    #[inline]
    fn to_bytes(&self) -> impl AsRef<[u8]> {
        self
    }
}

impl<T: ToBytes + ToOwned + ?Sized> ToBytes for Cow<'_, T> {
    #[inline]
    fn to_bytes(&self) -> impl AsRef<[u8]> {
        (**self).to_bytes()
    }
}

impl FromBytes for Bytes {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(bytes.into())
    }
}

impl FromBytes for Vec<u8> {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(bytes.into())
    }
}

impl FromBytes for String {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        str::from_utf8(bytes)
            .map(Into::into)
            .map_err(|_| Error::Conversion("UTF-8 text".into()))
    }
}

impl Bytes {
    /// Reads these bytes as text or a number.
    ///
    /// ```
    /// assert_eq!(larder::Bytes::from("42").parse(), Ok(42));
    /// ```
    pub fn parse<T: FromBytes>(&self) -> Result<T> {
        T::from_bytes(self)
    }
}
