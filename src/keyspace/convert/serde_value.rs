//! Users' serde types as values. Whatever bytes are stored, decoding takes bounded stack, and no
//! length in them is believed before it has been checked.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{FromBytes, message_pack};
use crate::{Bytes, Error, Result};

/// Any serde type, as a string or as an element of any collection.
///
/// [`encode`](Self::encode) makes the bytes to write. It is a step of its own because it can fail,
/// which [`ToBytes`](crate::ToBytes) cannot. Any `_as` method, and [`Bytes::parse`], reads them back
/// or gives [`Error::Conversion`] with the reason.
///
/// ```
/// use larder::prelude::*;
///
/// #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
/// struct User {
///     name: String,
/// }
///
/// let db = Keyspace::new();
/// let ann = User { name: "Ann".into() };
/// db.set("user:1", Serde(&ann).encode()?)?;
/// db.hset("users", [(1, Serde(&ann).encode()?)])?;
///
/// let Serde(user): Serde<User> = db.get_as("user:1")?.unwrap();
/// assert_eq!(user, ann);
/// assert_eq!(db.hget_as("users", 1)?, Some(Serde(ann)));
/// # Ok::<(), larder::Error>(())
/// ```
///
/// The format is MessagePack with field names, so old values stay readable when a struct's fields
/// are reordered or an optional one is added. Sequences, maps, structs and enum variants with data
/// may nest 128 deep, and so may the options and newtypes between two of those. What comes back
/// through `serde_json` comes back here, also under `flatten`, `tag` and `untagged`.
///
/// A reader in another language may meet an extension of type 108 in two places:
///
/// | bytes | meaning |
/// |---|---|
/// | `SomeNil` and a count | `Some(None)` or `Some(())`, which MessagePack cannot tell from `None` |
/// | `H`, first in an outermost array of two | The second element is the value. A type in it with two forms, such as `IpAddr` or `Uuid`, has the human-readable one |
///
/// Members and fields are compared as bytes, and equal `HashMap`s may encode differently. Use a
/// `BTreeMap` in a value that is looked up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serde<T>(pub T);

impl<T: Serialize> Serde<T> {
    /// The bytes to store, or [`Error::Encoding`]. O(size).
    pub fn encode(&self) -> Result<Bytes> {
        let bytes = message_pack::encode(&[], &self.0).map_err(Error::unencodable)?;
        Ok(match bytes.spilled() {
            true => bytes.into_vec().into(),
            false => bytes[..].into(),
        })
    }
}

impl<T: DeserializeOwned> FromBytes for Serde<T> {
    #[inline]
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let value = message_pack::decode(bytes);
        value.map(Self).map_err(Error::undecodable::<T>)
    }
}
