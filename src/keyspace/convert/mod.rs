//! Turning Rust values into keys and values, and back.

mod arguments;
mod message_pack;
mod nesting;
mod serde_value;

use std::any::type_name;
use std::borrow::Cow;
use std::rc::Rc;
use std::str;

pub(crate) use arguments::{Few, with_members, with_pairs, with_slices};
pub(crate) use nesting::{Checked, Depth, SomeNull};
pub use serde_value::Serde;

use crate::sync::Arc;
use crate::{Bytes, Error, Result};

/// Something that can be a key, a value or an element: text, bytes or a number.
///
/// Numbers are stored in decimal, as Redis clients store them. `u8` is left out, so that a byte
/// string is never taken for a list of numbers. For other types see [`Serde`](crate::Serde).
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
pub trait ToBytes {
    /// The bytes to store.
    fn to_bytes(&self) -> impl AsRef<[u8]>;
}

/// Something that stored bytes can be read as: text, bytes, a number or a [`Serde`](crate::Serde).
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
            #[inline]
            fn to_bytes(&self) -> impl AsRef<[u8]> {
                (**self).to_bytes()
            }
        }
    )*};
}

macro_rules! stored_in_decimal {
    ($print:ident: $($type:ty),*) => {$(
        impl ToBytes for $type {
            #[inline]
            fn to_bytes(&self) -> impl AsRef<[u8]> {
                $print(*self)
            }
        }

        impl FromBytes for $type {
            fn from_bytes(bytes: &[u8]) -> Result<Self> {
                str::from_utf8(bytes).ok().and_then(|text| text.parse().ok()).ok_or_else(not_a::<Self>)
            }
        }
    )*};
}

stored_as_they_are!(str, String, [u8], Vec<u8>, Bytes);
stored_as_their_target!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);
stored_in_decimal!(print_integer: i8, i16, i32, i64, i128, isize, u16, u32, u64, u128, usize);
stored_in_decimal!(print_float: f32, f64);

#[inline]
fn print_integer(number: impl itoa::Integer) -> Bytes {
    itoa::Buffer::new().format(number).into()
}

fn print_float(number: impl ToString) -> String {
    number.to_string()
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

fn not_a<T>() -> Error {
    Error::Conversion(type_name::<T>().into())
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
