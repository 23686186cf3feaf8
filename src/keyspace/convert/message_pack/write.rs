//! Writing a value, unless it nests too deeply to be read back.

use std::cell::Cell;
use std::io;

use rmp_serde::encode::Error;
use serde::ser::{self, Error as _, Serialize, Serializer};
use smallvec::SmallVec;

use super::{HUMAN_READABLE, NIL, Name, SOME_NULL};
use crate::keyspace::Depth;

/// Most keys, and small values, need no allocation.
pub(crate) type Buffer = SmallVec<[u8; 64]>;

type Written<T = ()> = Result<T, Error>;

/// `prefix`, and then `value`.
#[inline]
pub(crate) fn encode(prefix: &[u8], value: &(impl Serialize + ?Sized)) -> Written<Buffer> {
    let mut output = Output {
        bytes: Buffer::from_slice(prefix),
        is_human_readable: Cell::new(false),
    };
    output.value(Depth::default(), 0, value)?;
    if output.is_human_readable.get() {
        output.bytes.insert_from_slice(prefix.len(), HUMAN_READABLE);
    }
    Ok(output.bytes)
}

struct Output {
    bytes: Buffer,
    /// Some type has asked which of its forms to write.
    is_human_readable: Cell<bool>,
}

impl Output {
    #[inline]
    fn value(&mut self, depth: Depth, somes: u8, value: &(impl Serialize + ?Sized)) -> Written {
        value.serialize(Writer {
            output: self,
            depth,
            somes,
        })
    }
}

impl io::Write for Output {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match bytes {
            [byte] => self.bytes.push(*byte),
            _ => self.bytes.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes one value.
struct Writer<'a> {
    output: &'a mut Output,
    depth: Depth,
    /// How many `Some`s are around it, inside the nearest container.
    somes: u8,
}

#[derive(Clone, Copy)]
enum Container {
    Array,
    Map,
}

impl Container {
    #[inline]
    fn write_head(self, output: &mut Output, len: usize) -> Written {
        let mut scalar = rmp_serde::Serializer::new(output);
        match self {
            Self::Array => scalar.serialize_seq(Some(len)).map(drop),
            Self::Map => scalar.serialize_map(Some(len)).map(drop),
        }
    }
}

/// Writes the elements of an array, or the pairs of a map.
struct Items<'a> {
    output: &'a mut Output,
    depth: Depth,
    container: Container,
    head: std::ops::Range<usize>,
    /// The length in the head. A type need not know its length, or be right about it.
    announced: usize,
    len: usize,
}

impl<'a> Writer<'a> {
    #[inline]
    fn scalar(self) -> rmp_serde::Serializer<&'a mut Output> {
        rmp_serde::Serializer::new(self.output)
    }

    #[inline]
    fn open(self, container: Container, announced: usize) -> Written<Items<'a>> {
        let depth = self.depth.contained().map_err(Error::custom)?;
        let start = self.output.bytes.len();
        container.write_head(self.output, announced)?;
        Ok(Items {
            head: start..self.output.bytes.len(),
            output: self.output,
            depth,
            container,
            announced,
            len: 0,
        })
    }

    /// Begins the map from a variant's name to its data, and gives the writer of the data.
    #[inline]
    fn variant(self, name: Name) -> Written<Self> {
        let Items { output, depth, .. } = self.open(Container::Map, 1)?;
        output.value(depth, 0, name)?;
        Ok(Self {
            output,
            depth,
            somes: 0,
        })
    }

    #[inline]
    fn wrapped(self, somes: u8, value: &(impl Serialize + ?Sized)) -> Written {
        let depth = self.depth.wrapped().map_err(Error::custom)?;
        self.output.value(depth, self.somes + somes, value)
    }
}

impl Items<'_> {
    #[inline]
    fn key(&mut self, key: &(impl Serialize + ?Sized)) -> Written {
        self.output.value(self.depth, 0, key)
    }

    #[inline]
    fn value(&mut self, value: &(impl Serialize + ?Sized)) -> Written {
        self.len += 1;
        self.output.value(self.depth, 0, value)
    }

    #[inline]
    fn close(self) -> Written {
        match self.len == self.announced {
            true => Ok(()),
            false => self.correct_head(),
        }
    }

    fn correct_head(self) -> Written {
        let end = self.output.bytes.len();
        self.container.write_head(self.output, self.len)?;
        let bytes = &mut self.output.bytes;
        let head: Buffer = bytes.drain(end..).collect();
        bytes.drain(self.head.clone());
        bytes.insert_from_slice(self.head.start, &head);
        Ok(())
    }
}

macro_rules! as_rmp_serde_does {
    ($($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Written {
            self.scalar().$method(value)
        }
    )*};
}

impl<'a> Serializer for Writer<'a> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Items<'a>;
    type SerializeTuple = Items<'a>;
    type SerializeTupleStruct = Items<'a>;
    type SerializeTupleVariant = Items<'a>;
    type SerializeMap = Items<'a>;
    type SerializeStruct = Items<'a>;
    type SerializeStructVariant = Items<'a>;

    as_rmp_serde_does! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_f32(f32) serialize_f64(f64) serialize_bool(bool) serialize_char(char)
        serialize_str(&str) serialize_bytes(&[u8])
    }

    /// What fits 64 bits is a number, which a narrower type can read. The rest is 16 bytes.
    fn serialize_i128(self, value: i128) -> Written {
        match i64::try_from(value) {
            Ok(value) => self.serialize_i64(value),
            Err(_) => self.serialize_u128(value.cast_unsigned()),
        }
    }

    fn serialize_u128(self, value: u128) -> Written {
        match u64::try_from(value) {
            Ok(value) => self.serialize_u64(value),
            Err(_) => self.scalar().serialize_u128(value),
        }
    }

    #[inline]
    fn serialize_unit(self) -> Written {
        let bytes = &mut self.output.bytes;
        match self.somes {
            0 => bytes.push(NIL),
            somes => bytes.extend(SOME_NULL.iter().copied().chain([somes])),
        }
        Ok(())
    }

    #[inline]
    fn serialize_none(self) -> Written {
        self.serialize_unit()
    }

    fn serialize_unit_struct(self, _: Name) -> Written {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        self.wrapped(1, value)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Written {
        match name == rmp_serde::MSGPACK_EXT_STRUCT_NAME {
            true => self.scalar().serialize_newtype_struct(name, value),
            false => self.wrapped(0, value),
        }
    }

    #[inline]
    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Written {
        self.serialize_str(variant)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Written {
        value.serialize(self.variant(variant)?)
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Written<Items<'a>> {
        self.open(Container::Array, len.unwrap_or(0))
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Written<Items<'a>> {
        self.open(Container::Array, len)
    }

    #[inline]
    fn serialize_tuple_struct(self, _: Name, len: usize) -> Written<Items<'a>> {
        self.open(Container::Array, len)
    }

    fn serialize_tuple_variant(
        self,
        _: Name,
        _: u32,
        name: Name,
        len: usize,
    ) -> Written<Items<'a>> {
        self.variant(name)?.open(Container::Array, len)
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Written<Items<'a>> {
        self.open(Container::Map, len.unwrap_or(0))
    }

    #[inline]
    fn serialize_struct(self, _: Name, len: usize) -> Written<Items<'a>> {
        self.open(Container::Map, len)
    }

    fn serialize_struct_variant(
        self,
        _: Name,
        _: u32,
        name: Name,
        len: usize,
    ) -> Written<Items<'a>> {
        self.variant(name)?.open(Container::Map, len)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.output.is_human_readable.set(true);
        true
    }
}

macro_rules! compounds {
    ($($compound:ident: $($method:ident($($name:ident)?) => $part:ident),+;)*) => {$(
        impl ser::$compound for Items<'_> {
            type Ok = ();
            type Error = Error;

            $(
                #[inline]
                fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Written {
                    $(self.key($name)?;)?
                    self.$part(value)
                }
            )+

            #[inline]
            fn end(self) -> Written {
                self.close()
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element() => value;
    SerializeTuple: serialize_element() => value;
    SerializeTupleStruct: serialize_field() => value;
    SerializeTupleVariant: serialize_field() => value;
    SerializeMap: serialize_key() => key, serialize_value() => value;
    SerializeStruct: serialize_field(name) => value;
    SerializeStructVariant: serialize_field(name) => value;
}
