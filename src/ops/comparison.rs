//! Comparing a key's string with a value or a digest, for writes that must not lose an update.

use twox_hash::XxHash3_64;

use crate::engine::{Bytes, View};
use crate::{Error, Result};

const DIGEST_DIGITS: usize = 16;

/// What a key's string must be, or not be, for a write to happen.
///
/// A missing key differs from everything. A key of another type gives [`Error::WrongType`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Comparison {
    pub(crate) kind: Compare,
    /// A value, or a digest in hexadecimal.
    pub(crate) operand: Bytes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Compare {
    Equals,
    Differs,
    HasDigest,
    LacksDigest,
}

impl Comparison {
    pub(crate) fn holds(&self, key: View) -> Result<bool> {
        let same = match (key.text()?, self.kind) {
            (None, _) => false,
            (Some(text), Compare::Equals | Compare::Differs) => self.operand == text,
            _ if self.operand.len() != DIGEST_DIGITS => {
                return Err(Error::InvalidArgument("a digest has 16 hexadecimal digits"));
            }
            (Some(text), _) => self
                .operand
                .eq_ignore_ascii_case(&spell(XxHash3_64::oneshot(text))),
        };
        Ok(same == matches!(self.kind, Compare::Equals | Compare::HasDigest))
    }
}

pub(crate) fn digest(key: View) -> Result<Option<u64>> {
    Ok(key.text()?.map(XxHash3_64::oneshot))
}

/// A digest as commands write it.
pub(crate) fn spell(digest: u64) -> Bytes {
    format!("{digest:0DIGEST_DIGITS$x}").into()
}
