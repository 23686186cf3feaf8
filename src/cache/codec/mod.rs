//! How values become bytes.

#[cfg(feature = "bincode")]
mod bincode;
#[cfg(any(feature = "bincode", feature = "json"))]
mod checked;
#[cfg(feature = "json")]
mod json;

use serde::Serialize;
use serde::de::DeserializeOwned;

#[cfg(feature = "bincode")]
pub use self::bincode::Bincode;
#[cfg(feature = "json")]
pub use self::json::Json;
use crate::{FromBytes, Result, Serde};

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

    /// The bytes to store. An error, usually [`Encoding`](crate::Error::Encoding), reaches the caller.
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
