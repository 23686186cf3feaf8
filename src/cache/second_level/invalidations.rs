//! The invalidations that one part of a second level has not received, and those that it may lose.

use std::collections::{HashMap, HashSet};

use crate::Bytes;
use crate::engine::Millis;

/// It stays within a bound and forgets nothing: too many keys become the whole cache.
pub(crate) enum Invalidations {
    Keys(HashSet<Bytes>),
    Everything,
}

impl Invalidations {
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

impl Default for Invalidations {
    fn default() -> Self {
        Self::Keys(HashSet::new())
    }
}

/// The keys that this process has written or invalidated. After a restart or a failover, their old
/// values may be back. Times are the keyspace's uptime, and values from before `horizon` have expired.
#[derive(Default)]
pub(super) struct RecentWrites {
    keys: HashMap<Bytes, Millis>,
    /// The time of the latest write that is not among them.
    forgotten: Option<Millis>,
}

impl RecentWrites {
    pub(super) fn add(
        &mut self,
        writes: &Invalidations,
        now: Millis,
        horizon: Millis,
        bound: usize,
    ) {
        if let Invalidations::Keys(keys) = writes {
            self.keys.extend(keys.iter().map(|key| (key.clone(), now)));
            if self.keys.len() <= bound {
                return;
            }
            self.keys.retain(|_, time| *time > horizon);
            self.forgotten = self.forgotten.max(Some(horizon));
            // With less room than this, each write would soon walk all the keys.
            if self.keys.len() <= bound - bound / 16 {
                return;
            }
        }
        (self.keys, self.forgotten) = (HashMap::new(), Some(now));
    }

    /// The invalidations that remove every old value which may be back.
    pub(super) fn to_repeat(&self, horizon: Millis) -> Invalidations {
        match self.forgotten > Some(horizon) {
            true => Invalidations::Everything,
            false => Invalidations::Keys(self.keys.keys().cloned().collect()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_are_forgotten_for_free_only_once_their_old_values_have_expired() {
        let mut recent = RecentWrites::default();
        let mut write = |time: Millis, lifetime| {
            recent.add(
                &Invalidations::of(&time.to_le_bytes()),
                time,
                time - lifetime,
                100,
            );
            matches!(recent.to_repeat(time - lifetime), Invalidations::Everything)
        };
        assert!((0..1000).all(|time| !write(time, 50)));
        assert!((1000..1200).fold(false, |_, time| write(time, 150)));
        assert!(!write(2000, 150));
    }
}
