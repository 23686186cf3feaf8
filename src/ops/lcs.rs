//! The longest common subsequence of two keys' strings. A missing key reads as empty.

use crate::engine::{Bytes, Key, Txn};
use crate::types::lcs::{self, LcsMatch, TooLong};
use crate::{Error, Result};

impl From<TooLong> for Error {
    fn from(_: TooLong) -> Self {
        Self::InvalidArgument("the product of the strings' lengths must be under 2^27")
    }
}

/// Two strings to compare. They are shared, so comparing them needs no lock.
pub(crate) struct Pair(Bytes, Bytes);

impl Pair {
    pub(crate) fn read(txn: &mut Txn, first: &Key, second: &Key) -> Result<Self> {
        let mut text = |key| txn.view(key)?.shared_text().map(Option::unwrap_or_default);
        Ok(Self(text(first)?, text(second)?))
    }

    pub(crate) fn subsequence(&self) -> Result<Bytes> {
        Ok(lcs::subsequence(&self.0, &self.1)?.into())
    }

    pub(crate) fn subsequence_len(&self) -> Result<usize> {
        Ok(lcs::len(&self.0, &self.1)?)
    }

    /// The subsequence's stretches of at least `min_len` bytes, last first, and its whole length.
    pub(crate) fn matches(&self, min_len: usize) -> Result<(Vec<LcsMatch>, usize)> {
        let mut matches = lcs::matches(&self.0, &self.1)?;
        let len = matches.iter().map(|found| found.first.len()).sum();
        matches.retain(|found| found.first.len() >= min_len);
        Ok((matches, len))
    }
}
