//! How values become bytes.

mod bincode_format;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::keyspace::{Checked, SomeNull};
use crate::{Error, FromBytes, Result, Serde};

/// Turns a cache's values into bytes and back. It runs with no lock held.
///
/// ```
/// use larder::{cache::Codec, prelude::*};
///
/// struct Text;
///
/// impl Codec<String> for Text {
///     fn format(&self) -> String {
///         "text".into()
///     }
///
///     fn encode(&self, value: &String) -> larder::Result<Vec<u8>> {
///         Ok(value.clone().into_bytes())
///     }
///
///     fn decode(&self, bytes: &[u8]) -> larder::Result<String> {
///         larder::FromBytes::from_bytes(bytes)
///     }
/// }
///
/// let pages = Cache::builder_with(&Keyspace::new(), "page", Text).build()?;
/// pages.insert("/", &"<h1>Home</h1>".into())?;
/// # Ok::<(), larder::Error>(())
/// ```
pub trait Codec<T>: Send + Sync + 'static {
    /// Names the format. What was stored under another name is never given to `decode`.
    fn format(&self) -> String;

    /// The bytes to store. An error, usually [`Error::Encoding`], reaches the caller.
    fn encode(&self, value: &T) -> Result<Vec<u8>>;

    /// The value. The bytes may be anything, and an error is a counted miss.
    fn decode(&self, bytes: &[u8]) -> Result<T>;
}

/// The default codec: MessagePack with field names, as [`Serde`] writes it.
///
/// Fields are found by name and checked by type, so a changed struct reads an old value as what it
/// meant, or misses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MessagePack;

impl<T: Serialize + DeserializeOwned> Codec<T> for MessagePack {
    fn format(&self) -> String {
        "msgpack".into()
    }

    fn encode(&self, value: &T) -> Result<Vec<u8>> {
        Serde(value).encode().map(Vec::from)
    }

    #[inline]
    fn decode(&self, bytes: &[u8]) -> Result<T> {
        Serde::from_bytes(bytes).map(|Serde(value)| value)
    }
}

/// JSON. What it has no form for is an [`Error::Encoding`]: NaN, infinity, `Some(None)`, `Some(())`,
/// and a map whose keys are not text or numbers. A value may nest 127 deep.
///
/// Use another codec for a type that holds itself through options and newtypes alone, such as
/// `struct A(Option<Box<A>>)`. Decoding anything but `null` as that overflows the stack.
///
/// Needs the feature `json`.
#[cfg(feature = "json")]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Json;

#[cfg(feature = "json")]
impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn format(&self) -> String {
        "json".into()
    }

    fn encode(&self, value: &T) -> Result<Vec<u8>> {
        serde_json::to_vec(&Checked::new(value, SomeNull::Refused)).map_err(Error::unencodable)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T> {
        serde_json::from_slice(bytes).map_err(Error::undecodable::<T>)
    }
}

/// The smallest and fastest codec. Its bytes do not say what they are, so it needs a version,
/// **which has to change whenever the type does**.
///
/// It cannot read `flatten`, `untagged` or `skip_serializing_if`.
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
        bincode_format::encode(&Checked::new(value, SomeNull::Distinct)).map_err(Error::unencodable)
    }

    #[inline]
    fn decode(&self, bytes: &[u8]) -> Result<T> {
        bincode_format::decode(bytes).map_err(Error::undecodable::<T>)
    }
}
