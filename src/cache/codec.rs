//! How values become bytes.

use std::any::type_name;
use std::fmt::Display;
use std::ptr;

use bincode::de::read::{Reader, SliceReader};
use bincode::de::{Decode, Decoder, DecoderImpl};
use bincode::error::DecodeError;
use bincode::serde::Compat;
use serde::Serialize;
use serde::de::DeserializeOwned;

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

/// JSON. It has no form for NaN, for infinity, or for a map whose keys are not text or numbers.
#[cfg(feature = "json")]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Json;

#[cfg(feature = "json")]
impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn format(&self) -> String {
        "json".into()
    }

    fn encode(&self, value: &T) -> Result<Vec<u8>> {
        serde_json::to_vec(value).map_err(unencodable)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T> {
        serde_json::from_slice(bytes).map_err(undecodable::<T>)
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
        bincode::serde::encode_to_vec(value, bincode::config::standard()).map_err(unencodable)
    }

    #[inline]
    fn decode(&self, bytes: &[u8]) -> Result<T> {
        decode_bincode(bytes).map_err(undecodable::<T>)
    }
}

#[inline]
fn decode_bincode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    const LIMIT: usize = isize::MAX as usize;
    let reader = ShallowReader {
        bytes: SliceReader::new(bytes),
        stack_start: stack_position(),
    };
    let config = bincode::config::standard().with_limit::<LIMIT>();
    let mut decoder = DecoderImpl::new(reader, config, ());
    // The limit is a constant, so use up all but what these bytes can stand for: at most a `u128`
    // each. Then a forged length cannot allocate more than that.
    decoder
        .claim_bytes_read(LIMIT.saturating_sub(bytes.len().saturating_mul(size_of::<u128>())))?;
    let Compat(value) = Decode::decode(&mut decoder)?;
    match decoder.reader().peek_read(1) {
        None => Ok(value),
        Some(_) => Err(DecodeError::Other("bytes follow the value")),
    }
}

/// bincode has no limit on depth, but it reads something at each level.
struct ShallowReader<'a> {
    bytes: SliceReader<'a>,
    stack_start: usize,
}

impl ShallowReader<'_> {
    #[inline(always)]
    fn is_too_deep(&self) -> bool {
        const MAX_STACK: usize = 256 << 10;
        stack_position().abs_diff(self.stack_start) > MAX_STACK
    }
}

impl Reader for ShallowReader<'_> {
    #[inline(always)]
    fn read(&mut self, into: &mut [u8]) -> Result<(), DecodeError> {
        match self.is_too_deep() {
            true => Err(DecodeError::Other("the value nests too deeply")),
            false => self.bytes.read(into),
        }
    }

    #[inline(always)]
    fn peek_read(&mut self, len: usize) -> Option<&[u8]> {
        match self.is_too_deep() {
            true => None,
            false => self.bytes.peek_read(len),
        }
    }

    #[inline(always)]
    fn consume(&mut self, len: usize) {
        self.bytes.consume(len);
    }
}

#[inline(always)]
fn stack_position() -> usize {
    let on_the_stack = 0_u8;
    ptr::from_ref(&on_the_stack).addr()
}

fn unencodable(reason: impl Display) -> Error {
    Error::Encoding(reason.to_string().into())
}

#[cold]
fn undecodable<T>(reason: impl Display) -> Error {
    Error::Conversion(format!("{}: {reason}", type_name::<T>()).into())
}
