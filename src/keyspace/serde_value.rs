//! Users' serde types as values. Whatever bytes are stored, decoding takes bounded stack, and no
//! length in them is believed before it has been checked.

use std::any::type_name;

use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::FromBytes;
use crate::{Bytes, Error, Result};

const MAX_DEPTH: usize = 128;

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
/// may nest 128 deep. A type that contains itself with none of these in between, such as
/// `struct A(Option<Box<A>>)`, has no MessagePack form: decoding it overflows the stack.
///
/// Members and fields are compared as bytes, and equal `HashMap`s may encode differently. Use a
/// `BTreeMap` in a value that is looked up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serde<T>(pub T);

impl<T: Serialize> Serde<T> {
    /// The bytes to store, or [`Error::Encoding`]. O(size).
    pub fn encode(&self) -> Result<Bytes> {
        let failed = |reason: &dyn ToString| Error::Encoding(reason.to_string().into());
        let bytes = rmp_serde::to_vec_named(&self.0).map_err(|error| failed(&error))?;
        check_shape(&bytes).map_err(|error| failed(&error))?;
        Ok(bytes.into())
    }
}

impl<T: DeserializeOwned> FromBytes for Serde<T> {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let value = check_shape(bytes).and_then(|()| rmp_serde::from_slice(bytes));
        value
            .map(Self)
            .map_err(|error| Error::Conversion(format!("{}: {error}", type_name::<T>()).into()))
    }
}

/// Checks that `bytes` are one whole value within the depth limit.
///
/// The limit alone would not do: `rmp_serde` does not count enum variants toward it, and passes a
/// claimed length on as a size hint. Skipping the value counts the one and verifies the other.
fn check_shape(mut bytes: &[u8]) -> Result<(), rmp_serde::decode::Error> {
    let mut reader = rmp_serde::Deserializer::new(&mut bytes);
    reader.set_max_depth(MAX_DEPTH + 1);
    IgnoredAny::deserialize(&mut reader)?;
    if bytes.is_empty() {
        Ok(())
    } else {
        Err(rmp_serde::decode::Error::custom(
            "bytes follow the MessagePack value",
        ))
    }
}
