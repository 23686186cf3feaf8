//! The limit on reading the same data again and again.
//!
//! A short call that names one large key or field many times would cost their product. Where a
//! repeat cannot change the result, its operation skips it. The others are charged here.

use crate::{Error, Result};

const MAX_REPEATED_BYTES: usize = 512 << 20;

/// How many more bytes a call may read.
pub(super) struct Allowance(usize);

impl Allowance {
    /// For a call that would read at most `bytes` if nothing came twice.
    pub(super) fn beyond(bytes: usize) -> Self {
        Self(bytes.saturating_add(MAX_REPEATED_BYTES))
    }

    pub(super) fn covers(&self, bytes: usize) -> bool {
        bytes <= self.0
    }

    pub(super) fn spend(&mut self, bytes: usize) -> Result<()> {
        self.0 = self.0.checked_sub(bytes).ok_or(Error::TooManyRepeats)?;
        Ok(())
    }
}
