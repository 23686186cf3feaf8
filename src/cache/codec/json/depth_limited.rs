//! Deserializing with bounded stack, in a format that has no full limit of its own.
//!
//! `serde_json` counts arrays and objects. It does not count options and newtypes, which take no
//! bytes, so a type that holds itself through those alone would recurse for ever.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, Error, Visitor};

use crate::keyspace::Depth;

/// One of serde's parts, with the depth at which it works. It wraps each part that it hands on.
pub(super) struct DepthLimited<T>(T, Depth);

impl<T> DepthLimited<T> {
    pub(super) fn new(deserializer: T) -> Self {
        Self(deserializer, Depth::default())
    }
}

fn at<T, E: Error>(part: T, depth: Result<Depth, &str>) -> Result<DepthLimited<T>, E> {
    Ok(DepthLimited(part, depth.map_err(E::custom)?))
}

/// Methods that pass their arguments on, and wrap the visitor that comes last.
macro_rules! with_limited_visitor {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.0.$method($($argument,)* DepthLimited(visitor, self.1))
        }
    )*};
}

type Name = &'static str;

impl<'de, D: Deserializer<'de>> Deserializer<'de> for DepthLimited<D> {
    type Error = D::Error;

    with_limited_visitor! {
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_bool() deserialize_char()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_option()
        deserialize_unit() deserialize_unit_struct(name: Name) deserialize_newtype_struct(name: Name)
        deserialize_seq() deserialize_map() deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: Name, len: usize)
        deserialize_struct(name: Name, fields: &'static [Name])
        deserialize_enum(name: Name, variants: &'static [Name])
    }
}

macro_rules! scalars {
    ($($method:ident($($value:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method<E: Error>(self, $($value: $type)?) -> Result<V::Value, E> {
            self.0.$method($($value)?)
        }
    )*};
}

macro_rules! one_level_deeper {
    ($($method:ident($part:path) => $deeper:ident;)*) => {$(
        #[inline]
        fn $method<P: $part>(self, part: P) -> Result<V::Value, P::Error> {
            self.0.$method(at(part, self.1.$deeper())?)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for DepthLimited<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    scalars! {
        visit_i8(it: i8) visit_i16(it: i16) visit_i32(it: i32) visit_i64(it: i64) visit_i128(it: i128)
        visit_u8(it: u8) visit_u16(it: u16) visit_u32(it: u32) visit_u64(it: u64) visit_u128(it: u128)
        visit_f32(it: f32) visit_f64(it: f64) visit_bool(it: bool) visit_char(it: char)
        visit_str(it: &str) visit_borrowed_str(it: &'de str) visit_string(it: String)
        visit_bytes(it: &[u8]) visit_borrowed_bytes(it: &'de [u8]) visit_byte_buf(it: Vec<u8>)
        visit_none() visit_unit()
    }

    one_level_deeper! {
        visit_some(Deserializer<'de>) => wrapped;
        visit_newtype_struct(Deserializer<'de>) => wrapped;
        visit_seq(de::SeqAccess<'de>) => contained;
        visit_map(de::MapAccess<'de>) => contained;
        visit_enum(de::EnumAccess<'de>) => contained;
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for DepthLimited<S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(DepthLimited(deserializer, self.1))
    }
}

/// Methods that wrap their seed.
macro_rules! with_limited_seed {
    ($($method:ident -> $value:ty;)*) => {$(
        #[inline]
        fn $method<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<$value, Self::Error> {
            self.0.$method(DepthLimited(seed, self.1))
        }
    )*};
}

impl<'de, A: de::SeqAccess<'de>> de::SeqAccess<'de> for DepthLimited<A> {
    type Error = A::Error;

    with_limited_seed! {
        next_element_seed -> Option<S::Value>;
    }
}

impl<'de, A: de::MapAccess<'de>> de::MapAccess<'de> for DepthLimited<A> {
    type Error = A::Error;

    with_limited_seed! {
        next_key_seed -> Option<S::Value>;
        next_value_seed -> S::Value;
    }
}

impl<'de, A: de::EnumAccess<'de>> de::EnumAccess<'de> for DepthLimited<A> {
    type Error = A::Error;
    type Variant = DepthLimited<A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let (name, variant) = self.0.variant_seed(DepthLimited(seed, self.1))?;
        Ok((name, DepthLimited(variant, self.1)))
    }
}

impl<'de, A: de::VariantAccess<'de>> de::VariantAccess<'de> for DepthLimited<A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(DepthLimited(seed, self.1))
    }

    with_limited_visitor! {
        tuple_variant(len: usize) struct_variant(fields: &'static [Name])
    }
}
