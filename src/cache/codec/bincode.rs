//! Serde values in bincode's standard format.
//!
//! bincode's own deserializer believes any length, has no limit on depth, and zeroes each string
//! before it fills it. This one lends strings from the input, and leaves the scalars to bincode.

use bincode::config::{Configuration, standard};
use bincode::de::read::{Reader, SliceReader};
use bincode::de::{BorrowDecode, Decoder, DecoderImpl};
use bincode::error::DecodeError;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};
use serde::{Deserialize, Serialize};

use super::Codec;
use super::checked::Checked;
use crate::keyspace::Depth;
use crate::{Error, Result};

type Decoded<T> = Result<T, DecodeError>;

/// The smallest and fastest codec. Its bytes do not say what they are, so it needs a version,
/// **which has to change whenever the type does**.
///
/// It cannot read `flatten`, `untagged` or `skip_serializing_if`.
///
/// Needs the feature `bincode`. The `bincode` crate is no longer maintained (RUSTSEC-2025-0141).
///
/// ```
/// use larder::{cache::Bincode, prelude::*};
///
/// let points: Cache<(f32, f32)> =
///     Cache::builder(&Keyspace::new(), "point").codec(Bincode::version(1)).build()?;
/// points.insert("origin", &(0.0, 0.0))?;
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bincode {
    version: u32,
}

impl Bincode {
    /// The codec for this version of a type. Values of any other are misses.
    pub fn version(version: u32) -> Self {
        Self { version }
    }
}

impl<T: Serialize + DeserializeOwned> Codec<T> for Bincode {
    fn format(&self) -> String {
        format!("bincode {}", self.version)
    }

    fn encode(&self, value: &T) -> Result<Vec<u8>> {
        bincode::serde::encode_to_vec(Checked::for_bincode(value), standard())
            .map_err(Error::unencodable)
    }

    #[inline]
    fn decode(&self, bytes: &[u8]) -> Result<T> {
        decode(bytes).map_err(Error::undecodable::<T>)
    }
}

#[inline]
fn decode<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Decoded<T> {
    let mut input = Input {
        decoder: DecoderImpl::new(SliceReader::new(bytes), standard(), ()),
        depth: Depth::default(),
    };
    let value = T::deserialize(&mut input)?;
    match input.has(1) {
        false => Ok(value),
        true => Err(DecodeError::Other("bytes follow the value")),
    }
}

struct Input<'de> {
    decoder: DecoderImpl<SliceReader<'de>, Configuration, ()>,
    depth: Depth,
}

/// The elements of a sequence, or the pairs of a map.
struct Items<'a, 'de> {
    input: &'a mut Input<'de>,
    left: usize,
    /// The input has a byte for each, so their number is safe to allocate by.
    is_len_checked: bool,
}

impl<'de> Input<'de> {
    #[inline(always)]
    fn read<T: BorrowDecode<'de, ()>>(&mut self) -> Decoded<T> {
        T::borrow_decode(&mut self.decoder)
    }

    #[inline(always)]
    fn has(&mut self, bytes: usize) -> bool {
        self.decoder.reader().peek_read(bytes).is_some()
    }

    /// Every value that is inside another is read through this.
    #[inline(always)]
    fn at<R>(
        &mut self,
        depth: Result<Depth, &'static str>,
        read: impl FnOnce(&mut Self) -> Decoded<R>,
    ) -> Decoded<R> {
        let outer = std::mem::replace(&mut self.depth, depth.map_err(DecodeError::Other)?);
        let value = read(self);
        self.depth = outer;
        value
    }

    #[inline(always)]
    fn items<R>(
        &mut self,
        left: usize,
        visit: impl FnOnce(Items<'_, 'de>) -> Decoded<R>,
    ) -> Decoded<R> {
        let is_len_checked = self.has(left);
        self.at(self.depth.contained(), |input| {
            visit(Items {
                input,
                left,
                is_len_checked,
            })
        })
    }
}

macro_rules! scalars {
    ($($method:ident => $visit:ident,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
            visitor.$visit(self.read()?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Input<'de> {
    type Error = DecodeError;

    scalars! {
        deserialize_bool => visit_bool,
        deserialize_i8 => visit_i8,
        deserialize_i16 => visit_i16,
        deserialize_i32 => visit_i32,
        deserialize_i64 => visit_i64,
        deserialize_i128 => visit_i128,
        deserialize_u8 => visit_u8,
        deserialize_u16 => visit_u16,
        deserialize_u32 => visit_u32,
        deserialize_u64 => visit_u64,
        deserialize_u128 => visit_u128,
        deserialize_f32 => visit_f32,
        deserialize_f64 => visit_f64,
        deserialize_char => visit_char,
        deserialize_str => visit_borrowed_str,
        deserialize_string => visit_borrowed_str,
        deserialize_bytes => visit_borrowed_bytes,
        deserialize_byte_buf => visit_borrowed_bytes,
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Decoded<V::Value> {
        Err(DecodeError::Other(
            "the type needs a self-describing format",
        ))
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        match self.read()? {
            true => self.at(self.depth.wrapped(), |it| visitor.visit_some(it)),
            false => visitor.visit_none(),
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Decoded<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Decoded<V::Value> {
        self.at(self.depth.wrapped(), |it| visitor.visit_newtype_struct(it))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        let len = self.read()?;
        self.items(len, |items| visitor.visit_seq(items))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        let len = self.read()?;
        self.items(len, |items| visitor.visit_map(items))
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Decoded<V::Value> {
        self.items(len, |items| visitor.visit_seq(items))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Decoded<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Decoded<V::Value> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Decoded<V::Value> {
        visitor.visit_enum(self)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = DecodeError;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<Option<S::Value>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        seed.deserialize(&mut *self.input).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        self.is_len_checked.then_some(self.left)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = DecodeError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<S::Value> {
        seed.deserialize(&mut *self.input)
    }

    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(self)
    }
}

impl<'de> de::EnumAccess<'de> for &mut Input<'de> {
    type Error = DecodeError;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Decoded<(S::Value, Self)> {
        let index = self.read::<u32>()?.into_deserializer();
        seed.deserialize(index).map(|variant| (variant, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Input<'de> {
    type Error = DecodeError;

    fn unit_variant(self) -> Decoded<()> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Decoded<S::Value> {
        self.at(self.depth.contained(), |it| seed.deserialize(it))
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Decoded<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &[&str], visitor: V) -> Decoded<V::Value> {
        self.deserialize_tuple(fields.len(), visitor)
    }
}
