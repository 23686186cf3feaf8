//! A cache's keys, as the bytes that it looks up, stores and shares.
//!
//! Text, bytes and integers have the bytes that [`ToBytes`] gives them. Any other key is
//! [`STRUCTURED`] and then its MessagePack, which can be read back, so no two are alike.

use std::any::{Any, type_name};
use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::keyspace::message_pack;
use crate::types::Decimal;
use crate::{Bytes, Error, FromBytes, Result, Serde, ToBytes};

/// No text and no number begins with this byte.
const STRUCTURED: u8 = 0xff;

/// The key type of a [`Cache`](crate::Cache) that has not been given one. [`ToKey`] lists the keys
/// that it takes, and it hands them back as [`Bytes`].
#[derive(Debug)]
pub enum AnyKey {}

/// The type of a cache's keys: [`AnyKey`], or any type with `Serialize`, `Deserialize` and `Hash`.
///
/// Two keys are the same if they serialize alike, so a field that serde skips does not count. `Hash`
/// is never called. It keeps out floats, `HashMap` and `HashSet`, whose equal values may serialize
/// differently.
///
/// Integers, `String`, `Box<str>`, `Arc<str>`, `Vec<u8>` and [`Bytes`] are stored as [`ToBytes`]
/// stores them, so a cache that is given one of these types keeps its entries.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the key type of a cache",
    note = "a key type needs `#[derive(Hash, Serialize, Deserialize)]`, and cannot borrow"
)]
pub trait KeyType: Sized + 'static {
    /// What listeners, refreshers and iteration are given: the type itself, or [`Bytes`].
    type Owned;

    /// Reads the bytes that [`ToKey::to_key`] made, or gives [`Error::Conversion`].
    fn decode(bytes: &[u8]) -> Result<Self::Owned>;
}

/// Something that names an entry in a cache whose key type is `K`.
///
/// | `K` | takes |
/// |---|---|
/// | [`AnyKey`] | text, bytes, numbers and all else with [`ToBytes`]; `bool`, `char`, IP and socket addresses; tuples; and `Serde(&key)` for any other type |
/// | `String`, `Box<str>`, `Arc<str>` | `K`, `&K` and `&str` |
/// | `Vec<u8>`, [`Bytes`] | `K`, `&K` and `&[u8]` |
/// | any other [`KeyType`] | `K` and `&K` |
///
/// With [`AnyKey`], as in a keyspace, `42`, `"42"` and `b"42"` are one key. No other two kinds of
/// key meet, except that a byte string can spell anything.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key of this cache, whose key type is `{K}`",
    label = "not a key of this cache",
    note = "a `Cache<T>` takes text, bytes, numbers, `bool`, `char`, addresses and tuples",
    note = "for a struct, an enum or a `Uuid`, name it as the key type: `Cache<T, MyKey>` comes from \
            `Cache::keyed(capacity)`, or from a builder's `.key_type::<MyKey>()`"
)]
pub trait ToKey<K> {
    /// The key's bytes. It gives [`Error::Encoding`] only if the key refuses to be serialized.
    fn to_key(&self) -> Result<impl AsRef<[u8]>>;

    /// The number that those bytes spell, if it is known without them.
    #[doc(hidden)]
    #[inline(always)]
    fn key_number(&self) -> Option<u64> {
        None
    }
}

#[inline]
fn structured(key: &(impl Serialize + ?Sized)) -> Result<message_pack::Buffer> {
    message_pack::encode(&[STRUCTURED], key).map_err(Error::unencodable)
}

impl KeyType for AnyKey {
    type Owned = Bytes;

    fn decode(bytes: &[u8]) -> Result<Bytes> {
        Ok(bytes.into())
    }
}

#[diagnostic::do_not_recommend]
impl<Q: ToBytes> ToKey<AnyKey> for Q {
    #[inline(always)]
    fn to_key(&self) -> Result<impl AsRef<[u8]>> {
        Ok(self.to_bytes())
    }

    #[inline(always)]
    fn key_number(&self) -> Option<u64> {
        self.spelled_number()
    }
}

/// It has no [`ToBytes`], and is the same key as any other integer of its value.
impl ToKey<AnyKey> for u8 {
    #[inline]
    fn to_key(&self) -> Result<impl AsRef<[u8]>> {
        Ok(Decimal::unsigned(u64::from(*self)))
    }
}

impl ToKey<AnyKey> for &u8 {
    #[inline]
    fn to_key(&self) -> Result<impl AsRef<[u8]>> {
        Ok(Decimal::unsigned(u64::from(**self)))
    }
}

macro_rules! structured_keys {
    ($($(<$($part:ident),+>)? [$type:ty])*) => {$(
        structured_keys!(@one $($($part)+)?; $type);
        structured_keys!(@one $($($part)+)?; &$type);
    )*};
    (@one $($part:ident)*; $type:ty) => {
        impl<$($part: Serialize + Hash),*> ToKey<AnyKey> for $type {
            #[inline]
            fn to_key(&self) -> Result<impl AsRef<[u8]>> {
                structured(self)
            }
        }
    };
}

structured_keys! {
    [bool] [char] [IpAddr] [Ipv4Addr] [Ipv6Addr] [SocketAddr]
    <A, B> [(A, B)]
    <A, B, C> [(A, B, C)]
    <A, B, C, D> [(A, B, C, D)]
    <A, B, C, D, E> [(A, B, C, D, E)]
    <A, B, C, D, E, F> [(A, B, C, D, E, F)]
}

impl<Q: Serialize + Hash> ToKey<AnyKey> for Serde<Q> {
    #[inline]
    fn to_key(&self) -> Result<impl AsRef<[u8]>> {
        structured(&self.0)
    }
}

/// The bytes of a key of a cache with a key type.
enum Typed<'a> {
    Lent(&'a [u8]),
    Decimal(Decimal),
    Written(message_pack::Buffer),
}

impl AsRef<[u8]> for Typed<'_> {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Lent(bytes) => bytes,
            Self::Decimal(text) => text.as_ref(),
            Self::Written(bytes) => bytes,
        }
    }
}

/// The key types that are not structured: how each is written, and what it is read as. They are told
/// by their type and not by how they serialize, or an untagged enum's `42` would be its `"42"`.
/// The compiler settles each test of a type, and leaves only the arm that applies.
macro_rules! plain_keys {
    ($($($type:ty $(as $read:ty)?),+: |$key:ident| $write:expr;)*) => {
        #[inline(always)]
        fn write_plain(key: &dyn Any) -> Option<Typed<'_>> {
            $($(if let Some($key) = key.downcast_ref::<$type>() {
                return Some($write);
            })+)*
            None
        }

        #[inline(always)]
        fn plain_number(key: &dyn Any) -> Option<u64> {
            $($(if let Some(key) = key.downcast_ref::<$type>() {
                return key.spelled_number();
            })+)*
            None
        }

        /// Fills `key`, which is an `Option`, if it is one of a plain type.
        fn read_plain(key: &mut dyn Any, bytes: &[u8]) -> Result<()> {
            $($(if let Some(key) = key.downcast_mut::<Option<$type>>() {
                *key = Some(plain_keys!(@read bytes, $type $(, $read)?));
            })+)*
            Ok(())
        }
    };
    (@read $bytes:ident, $type:ty) => { <$type>::from_bytes($bytes)? };
    (@read $bytes:ident, $type:ty, $read:ty) => { <$read>::from_bytes($bytes)?.into() };
}

plain_keys! {
    u16, u32, u64, usize: |key| Typed::Decimal(Decimal::unsigned(*key as _));
    i8, i16, i32, i64, isize: |key| Typed::Decimal(Decimal::signed(*key as _));
    i128, u128: |key| Typed::Written(key.to_bytes().as_ref().into());
    String, Box<str> as String, Arc<str> as String: |key| Typed::Lent(key.as_bytes());
    Vec<u8>, Bytes: |key| Typed::Lent(key);
}

impl<K: Serialize + DeserializeOwned + Hash + 'static> KeyType for K {
    type Owned = K;

    fn decode(bytes: &[u8]) -> Result<K> {
        let mut plain = None;
        read_plain(&mut plain, bytes)?;
        match (plain, bytes) {
            (Some(key), _) => Ok(key),
            (None, [STRUCTURED, rest @ ..]) => Serde::from_bytes(rest).map(|Serde(key)| key),
            (None, _) => Err(Error::Conversion(type_name::<K>().into())),
        }
    }
}

#[inline(always)]
fn typed(key: &(impl Serialize + Any)) -> Result<Typed<'_>> {
    write_plain(key).map_or_else(|| structured(key).map(Typed::Written), Ok)
}

#[diagnostic::do_not_recommend]
impl<K: Serialize + DeserializeOwned + Hash + 'static> ToKey<K> for K {
    #[inline(always)]
    fn to_key(&self) -> Result<impl AsRef<[u8]>> {
        typed(self)
    }

    #[inline(always)]
    fn key_number(&self) -> Option<u64> {
        plain_number(self)
    }
}

#[diagnostic::do_not_recommend]
impl<K: Serialize + DeserializeOwned + Hash + 'static> ToKey<K> for &K {
    #[inline(always)]
    fn to_key(&self) -> Result<impl AsRef<[u8]>> {
        typed(*self)
    }

    #[inline(always)]
    fn key_number(&self) -> Option<u64> {
        plain_number(*self)
    }
}

macro_rules! borrowed_keys {
    ($($borrowed:ty => $($owned:ty),+;)*) => {$($(
        impl ToKey<$owned> for &$borrowed {
            #[inline(always)]
            fn to_key(&self) -> Result<impl AsRef<[u8]>> {
                Ok(*self)
            }
        }
    )+)*};
}

borrowed_keys! {
    str => String, Box<str>, Arc<str>;
    [u8] => Vec<u8>, Bytes;
}
