//! Serde values in JSON.

mod depth_limited;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::depth_limited::DepthLimited;
use super::Codec;
use super::checked::Checked;
use crate::{Error, Result};

/// JSON. What it has no form for is an [`Error::Encoding`]: NaN, infinity, `Some(None)`, `Some(())`,
/// and a map whose keys are not text or numbers. A value may nest 127 deep.
///
/// Needs the feature `json`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn format(&self) -> String {
        "json".into()
    }

    fn encode(&self, value: &T) -> Result<Vec<u8>> {
        serde_json::to_vec(&Checked::for_json(value)).map_err(Error::unencodable)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T> {
        let mut input = serde_json::Deserializer::from_slice(bytes);
        let value = T::deserialize(DepthLimited::new(&mut input));
        let whole = value.and_then(|value| input.end().map(|()| value));
        whole.map_err(Error::undecodable::<T>)
    }
}
