//! Printing and serializing [`Bytes`].

use std::{fmt, str};

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Bytes;

/// Prints the bytes as text, with `�` for what is not UTF-8. `{:?}` shows every byte.
///
/// ```
/// assert_eq!(format!("Hello, {}!", larder::Bytes::from("Åse")), "Hello, Åse!");
/// ```
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(self))
    }
}

/// A human-readable format gets a string if the bytes are UTF-8. All else is a byte string, which
/// JSON writes as an array of numbers.
impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable().then(|| str::from_utf8(self)) {
            Some(Ok(text)) => serializer.serialize_str(text),
            _ => serializer.serialize_bytes(self),
        }
    }
}

/// Reads a string, a byte string or a sequence of bytes.
impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => deserializer.deserialize_any(BytesVisitor),
            false => deserializer.deserialize_byte_buf(BytesVisitor),
        }
    }
}

struct BytesVisitor;

impl<'de> Visitor<'de> for BytesVisitor {
    type Value = Bytes;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text or bytes")
    }

    fn visit_str<E>(self, text: &str) -> Result<Bytes, E> {
        Ok(text.into())
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Bytes, E> {
        Ok(bytes.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut bytes: A) -> Result<Bytes, A::Error> {
        let bytes = std::iter::from_fn(|| bytes.next_element::<u8>().transpose());
        bytes.collect::<Result<Vec<_>, _>>().map(Bytes::from)
    }
}
