//! The invalidations that one part of a second level has not received.

use std::collections::HashSet;

use crate::Bytes;

/// It stays within a bound and forgets nothing: too many keys become the whole cache.
pub(crate) enum Backlog {
    Keys(HashSet<Bytes>),
    Everything,
}

impl Backlog {
    pub(crate) fn of(key: &[u8]) -> Self {
        Self::Keys([key.into()].into())
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Keys(keys) => keys.len(),
            Self::Everything => 1,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn add(&mut self, more: Self, bound: usize) {
        if let (Self::Keys(keys), Self::Keys(more)) = (&mut *self, more) {
            keys.extend(more);
            if keys.len() <= bound {
                return;
            }
        }
        *self = Self::Everything;
    }
}

impl Default for Backlog {
    fn default() -> Self {
        Self::Keys(HashSet::new())
    }
}
