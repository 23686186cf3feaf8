//! Reading a value with bounded stack, and without believing a length before it has been checked.

use std::any::type_name;
use std::str;

use rmp_serde::decode::{Error, ReadRefReader};
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, Visitor};

use super::{HUMAN_READABLE, NIL, Name, SOME_NULL};
use crate::keyspace::Depth;

/// How larder 0.1 wrote a unit struct.
const EMPTY_ARRAY: u8 = 0x90;

type Decoded<T> = Result<T, Error>;
type Scalar<'de> = rmp_serde::Deserializer<ReadRefReader<'de, [u8]>>;

#[inline]
pub(crate) fn decode<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Decoded<T> {
    let marked = bytes.strip_prefix(HUMAN_READABLE);
    let mut buffering = Buffering::Unambiguous;
    loop {
        let mut input = Input {
            bytes: marked.unwrap_or(bytes),
            depth: Depth::default(),
            somes: 0,
            is_human_readable: marked.is_some(),
            buffering,
            has_buffered_bytes: false,
        };
        buffering = match (T::deserialize(&mut input), buffering) {
            (Ok(value), _) if input.bytes.is_empty() => return Ok(value),
            (Ok(_), _) => return Err(Error::custom("bytes follow the MessagePack value")),
            (Err(_), Buffering::Unambiguous) if input.has_buffered_bytes => Buffering::Bytes,
            (Err(_), Buffering::Bytes) => Buffering::Numbers,
            (Err(error), _) => return Err(error),
        };
    }
}

/// How a byte string enters serde's buffer, before it is known what type will read it. A `String`
/// takes bytes that are UTF-8, even if a later variant wrote them. A `Vec<u8>` takes only numbers,
/// as JSON has them, and some other types only bytes. So these are tried in turn.
#[derive(Clone, Copy)]
enum Buffering {
    /// As numbers if it could pass for text, and otherwise as bytes.
    Unambiguous,
    Bytes,
    Numbers,
}

struct Input<'de> {
    bytes: &'de [u8],
    depth: Depth,
    /// How many `Some`s of the [`SOME_NULL`] that comes next have been visited.
    somes: u8,
    is_human_readable: bool,
    buffering: Buffering,
    has_buffered_bytes: bool,
}

/// What follows a marker and its length.
enum Body {
    Bytes(u64),
    Values(u64),
    Pairs(u64),
}

/// The elements of an array, or the keys and values of a map.
struct Items<'a, 'de> {
    input: &'a mut Input<'de>,
    left: usize,
}

impl<'de> Input<'de> {
    /// Visits the next value if it is an array or a map, and otherwise hands it to `scalar`.
    #[inline]
    fn value<V: Visitor<'de>>(
        &mut self,
        visitor: V,
        scalar: impl FnOnce(&mut Scalar<'de>, V) -> Decoded<V::Value>,
    ) -> Decoded<V::Value> {
        let whole = self.bytes;
        match read_head(&mut self.bytes).ok_or_else(cut_short)? {
            Body::Values(count) => self.items(count, |items| visitor.visit_seq(items)),
            Body::Pairs(count) => self.items(2 * count, |items| visitor.visit_map(items)),
            Body::Bytes(len) => {
                (self.bytes, self.somes) = (&self.bytes[self.checked_len(len)?..], 0);
                let bytes = &whole[..whole.len() - self.bytes.len()];
                scalar(&mut Scalar::from_read_ref(bytes), visitor)
            }
        }
    }

    #[inline]
    fn items<R>(
        &mut self,
        count: u64,
        visit: impl FnOnce(&mut Items<'_, 'de>) -> Decoded<R>,
    ) -> Decoded<R> {
        let left = self.checked_len(count)?;
        self.at(self.depth.contained(), |input| {
            let mut items = Items { input, left };
            let value = visit(&mut items)?;
            match items.left {
                0 => Ok(value),
                _ => Err(Error::custom("there are more elements than the type has")),
            }
        })
    }

    /// Every value that is inside another is read through this.
    #[inline]
    fn at<R>(
        &mut self,
        depth: Result<Depth, &str>,
        read: impl FnOnce(&mut Self) -> Decoded<R>,
    ) -> Decoded<R> {
        let outer = std::mem::replace(&mut self.depth, depth.map_err(Error::custom)?);
        let value = read(self);
        self.depth = outer;
        value
    }

    /// A length, if the input has a byte for each.
    #[inline]
    fn checked_len(&self, len: u64) -> Decoded<usize> {
        let len = usize::try_from(len).ok();
        len.filter(|&len| len <= self.bytes.len())
            .ok_or_else(cut_short)
    }

    /// Takes a nil, or one layer of a [`SOME_NULL`], and says whether that was a `Some`.
    #[inline]
    fn null(&mut self) -> Option<bool> {
        match (self.bytes, self.bytes.strip_prefix(SOME_NULL)) {
            (_, Some([somes, ..])) if self.somes < *somes => self.somes += 1,
            ([NIL, rest @ ..], _) | (_, Some([_, rest @ ..])) => {
                (self.bytes, self.somes) = (rest, 0);
                return Some(false);
            }
            _ => return None,
        }
        Some(true)
    }

    /// Whether the next value is a byte string that `V` is to be given as a sequence of numbers.
    #[inline]
    fn gives_bytes_as_numbers<V: Visitor<'de>>(&mut self) -> bool {
        let mut rest @ [0xc4..=0xc6, ..] = self.bytes else {
            return false;
        };
        let Some(Body::Bytes(len)) = read_head(&mut rest) else {
            return false;
        };
        // The buffer's type is private, so only its name can tell it from a type of the user's.
        let name = type_name::<V::Value>();
        if !(name.starts_with("serde") && name.contains("::Content")) {
            return false;
        }
        self.has_buffered_bytes = true;
        match self.buffering {
            Buffering::Unambiguous => rest
                .get(..len as usize)
                .is_some_and(|it| str::from_utf8(it).is_ok()),
            Buffering::Bytes => false,
            Buffering::Numbers => true,
        }
    }

    fn some<V: Visitor<'de>>(&mut self, visitor: V) -> Decoded<V::Value> {
        self.at(self.depth.wrapped(), |input| visitor.visit_some(input))
    }
}

#[inline(always)]
fn read_head(bytes: &mut &[u8]) -> Option<Body> {
    const EXTENSION_TYPE: u64 = 1;
    let marker = *bytes.split_off_first()?;
    let mut length = |width: usize| {
        let digits = bytes.split_off(..width)?.iter();
        Some(digits.fold(0, |length, &digit| length << 8 | u64::from(digit)))
    };
    Some(match marker {
        0xa0..=0xbf => Body::Bytes((marker & 0x1f).into()),
        0x00..=0x7f | 0xc0..=0xc3 | 0xe0..=0xff => Body::Bytes(0),
        0x80..=0x8f => Body::Pairs((marker & 0x0f).into()),
        0x90..=0x9f => Body::Values((marker & 0x0f).into()),
        0xc4..=0xc6 => Body::Bytes(length(1 << (marker - 0xc4))?),
        0xc7..=0xc9 => Body::Bytes(length(1 << (marker - 0xc7))? + EXTENSION_TYPE),
        0xca..=0xcb => Body::Bytes(4 << (marker - 0xca)),
        0xcc..=0xd3 => Body::Bytes(1 << (marker & 3)),
        0xd4..=0xd8 => Body::Bytes((1 << (marker - 0xd4)) + EXTENSION_TYPE),
        0xd9..=0xdb => Body::Bytes(length(1 << (marker - 0xd9))?),
        0xdc..=0xdd => Body::Values(length(2 << (marker - 0xdc))?),
        0xde..=0xdf => Body::Pairs(length(2 << (marker - 0xde))?),
    })
}

#[cold]
fn cut_short() -> Error {
    Error::custom("the MessagePack value is cut short")
}

macro_rules! as_rmp_serde_does {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Decoded<V::Value> {
            self.value(visitor, |scalar, visitor| scalar.$method($($argument,)* visitor))
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Input<'de> {
    type Error = Error;

    as_rmp_serde_does! {
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_bool() deserialize_char()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_seq() deserialize_map() deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: Name, len: usize)
        deserialize_struct(name: Name, fields: &'static [Name])
    }

    serde::forward_to_deserialize_any!(unit identifier ignored_any);

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        match self.null() {
            Some(false) => visitor.visit_unit(),
            Some(true) => self.some(visitor),
            None if self.gives_bytes_as_numbers::<V>() => self.deserialize_seq(visitor),
            None => self.value(visitor, |scalar, visitor| scalar.deserialize_any(visitor)),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        match self.null() {
            Some(false) => visitor.visit_none(),
            _ => self.some(visitor),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: Name, visitor: V) -> Decoded<V::Value> {
        let [EMPTY_ARRAY, rest @ ..] = self.bytes else {
            return self.deserialize_any(visitor);
        };
        self.bytes = rest;
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: Name,
        visitor: V,
    ) -> Decoded<V::Value> {
        match name {
            rmp_serde::MSGPACK_EXT_STRUCT_NAME => self.deserialize_bytes(visitor),
            // It asks for a newtype, but writes a struct and reads only that.
            "$serde_json::private::RawValue" => self.deserialize_map(visitor),
            _ => self.at(self.depth.wrapped(), |it| visitor.visit_newtype_struct(it)),
        }
    }

    /// A variant is its name, or a map from its name to its data.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: Name,
        variants: &'static [Name],
        visitor: V,
    ) -> Decoded<V::Value> {
        let mut rest = self.bytes;
        let Some(Body::Pairs(1)) = read_head(&mut rest) else {
            return self.value(visitor, |scalar, it| {
                scalar.deserialize_enum(name, variants, it)
            });
        };
        self.bytes = rest;
        self.items(2, |it| visitor.visit_enum(MapAccessDeserializer::new(it)))
    }

    fn is_human_readable(&self) -> bool {
        self.is_human_readable
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<Option<S::Value>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        seed.deserialize(&mut *self.input).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<S::Value> {
        self.next_key_seed(seed)?.ok_or_else(cut_short)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left / 2)
    }
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;

    #[test]
    fn each_marker_spans_what_rmp_serde_takes_it_to() {
        const RESERVED: u8 = 0xc1;
        for marker in (0..=u8::MAX).filter(|&marker| marker != RESERVED) {
            // Whatever the width of its length, one of these makes that 2.
            for zeros in [0, 1, 3] {
                let bytes = [vec![marker], vec![0; zeros], vec![2], vec![0; 40]].concat();
                let mut rest = &bytes[..];
                let skipped = IgnoredAny::deserialize(&mut rmp_serde::Deserializer::new(&mut rest));
                let whole = skipped.ok().map(|_| bytes.len() - rest.len());
                for len in 0..=bytes.len() {
                    assert_eq!(
                        decode::<IgnoredAny>(&bytes[..len]).is_ok(),
                        whole == Some(len),
                        "{marker:#x}"
                    );
                }
            }
        }
    }
}
