//! The limit on reading the same data again and again.
//!
//! A short call that names one large key or field many times would cost their product. Where a
//! repeat cannot change the result, its operation skips it. The others are charged here.

use smallvec::SmallVec;

use crate::{Error, Result};

const MAX_REPEATED_BYTES: usize = 512 << 20;

/// How many more bytes a call may read.
pub(super) struct ReadBudget(usize);

impl ReadBudget {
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

/// Refuses a request whose repeated items would add too much to its result.
pub(super) fn limit_repeats<T: Ord>(
    items: impl IntoIterator<Item = T>,
    mut size: impl FnMut(&T) -> Result<usize>,
) -> Result<()> {
    let mut items: SmallVec<[T; 8]> = items.into_iter().collect();
    items.sort_unstable();
    let mut budget = ReadBudget::beyond(0);
    for same in items.chunk_by(T::eq).filter(|same| same.len() > 1) {
        let added = size(&same[0])?.saturating_mul(same.len() - 1);
        budget.spend(added)?;
    }
    Ok(())
}
