//! Serializing only what reads back as it was, and with bounded stack.

use serde::ser::{self, Error as _, Serialize, Serializer};

use crate::keyspace::Depth;

const NOT_JSON: &str = "JSON has no form for NaN, for infinity, or for a `Some` that holds a null";

/// A value, or a serializer or one of its compounds, with its place in the whole.
pub(super) struct Checked<T> {
    inner: T,
    place: Place,
}

#[derive(Clone, Copy, Default)]
struct Place {
    depth: Depth,
    /// One of the wrappers since the last container is `Some`.
    is_in_some: bool,
    /// What JSON would write as its one null is an error.
    is_json: bool,
}

impl<'a, T: Serialize> Checked<&'a T> {
    #[cfg(feature = "bincode")]
    pub(super) fn for_bincode(value: &'a T) -> Self {
        Place::default().of(value)
    }

    #[cfg(feature = "json")]
    pub(super) fn for_json(value: &'a T) -> Self {
        let place = Place {
            // `serde_json` reads one level less.
            depth: Depth::default().contained().unwrap_or_default(),
            is_in_some: false,
            is_json: true,
        };
        place.of(value)
    }
}

impl Place {
    fn of<T>(self, inner: T) -> Checked<T> {
        Checked { inner, place: self }
    }

    fn contained<E: ser::Error>(self) -> Result<Self, E> {
        let depth = self.depth.contained().map_err(E::custom)?;
        Ok(Self {
            depth,
            is_in_some: false,
            ..self
        })
    }

    fn wrapped<E: ser::Error>(self, is_some: bool) -> Result<Self, E> {
        Ok(Self {
            depth: self.depth.wrapped().map_err(E::custom)?,
            is_in_some: self.is_in_some || is_some,
            ..self
        })
    }
}

impl<T: Serialize + ?Sized> Serialize for Checked<&T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.inner.serialize(self.place.of(serializer))
    }
}

type Written<S> = Result<<S as Serializer>::Ok, <S as Serializer>::Error>;

impl<S: Serializer> Checked<S> {
    /// The serializer, unless the format is JSON and would lose the value.
    fn unless(self, json_loses_it: bool) -> Result<S, S::Error> {
        match self.place.is_json && json_loses_it {
            true => Err(S::Error::custom(NOT_JSON)),
            false => Ok(self.inner),
        }
    }

    fn null(self, write: impl FnOnce(S) -> Written<S>) -> Written<S> {
        let is_in_some = self.place.is_in_some;
        write(self.unless(is_in_some)?)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {$(
        fn $method(self, value: $type) -> Written<S> {
            self.inner.$method(value)
        }
    )*};
}

/// Each `[contained]` is one level. A variant's fields are inside two.
macro_rules! containers {
    ($($method:ident($($argument:ident: $type:ty),*) -> $compound:ident $([$deeper:ident])+)*) => {$(
        type $compound = Checked<S::$compound>;

        fn $method(self, $($argument: $type),*) -> Result<Self::$compound, S::Error> {
            let place = self.place$(.$deeper::<S::Error>()?)+;
            Ok(place.of(self.inner.$method($($argument),*)?))
        }
    )*};
}

type Name = &'static str;

impl<S: Serializer> Serializer for Checked<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    scalars! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
    }

    containers! {
        serialize_seq(len: Option<usize>) -> SerializeSeq [contained]
        serialize_map(len: Option<usize>) -> SerializeMap [contained]
        serialize_tuple(len: usize) -> SerializeTuple [contained]
        serialize_struct(name: Name, len: usize) -> SerializeStruct [contained]
        serialize_tuple_struct(name: Name, len: usize) -> SerializeTupleStruct [contained]
        serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeTupleVariant [contained] [contained]
        serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeStructVariant [contained] [contained]
    }

    fn serialize_f32(self, value: f32) -> Written<S> {
        self.unless(!value.is_finite())?.serialize_f32(value)
    }

    fn serialize_f64(self, value: f64) -> Written<S> {
        self.unless(!value.is_finite())?.serialize_f64(value)
    }

    fn serialize_none(self) -> Written<S> {
        self.null(S::serialize_none)
    }

    fn serialize_unit(self) -> Written<S> {
        self.null(S::serialize_unit)
    }

    fn serialize_unit_struct(self, name: Name) -> Written<S> {
        self.null(|it| it.serialize_unit_struct(name))
    }

    fn serialize_unit_variant(self, name: Name, index: u32, variant: Name) -> Written<S> {
        self.inner.serialize_unit_variant(name, index, variant)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written<S> {
        let value = self.place.wrapped(true)?.of(value);
        self.inner.serialize_some(&value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Written<S> {
        let value = self.place.wrapped(false)?.of(value);
        self.inner.serialize_newtype_struct(name, &value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Written<S> {
        let value = self.place.contained()?.of(value);
        (self.inner).serialize_newtype_variant(name, index, variant, &value)
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

macro_rules! compounds {
    ($($compound:ident: $($method:ident($($name:ident)?))+;)*) => {$(
        impl<C: ser::$compound> ser::$compound for Checked<C> {
            type Ok = C::Ok;
            type Error = C::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Result<(), C::Error> {
                self.inner.$method($($name,)? &self.place.of(value))
            })+

            fn end(self) -> Result<C::Ok, C::Error> {
                self.inner.end()
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(name);
    SerializeStructVariant: serialize_field(name);
}
