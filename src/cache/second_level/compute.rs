//! Changing a key of the second level by compare-and-set.

use std::slice;
use std::time::Duration;

use super::exchange::{Fetched, Reply};
use super::link::Linked;
use crate::cache::envelope::{Envelope, Header};
use crate::cache::store::millis;
use crate::cache::{Change, Record};
use crate::engine::{Millis, random_id};
use crate::{Bytes, Error, Result};

impl Linked<'_> {
    /// Stores what `change` makes of the key's entry, if the key still holds that. `None` deletes.
    /// Returns false if another write came first.
    pub(crate) fn replace(
        self,
        key: &Bytes,
        lease_ttl: Duration,
        change: impl FnOnce(Option<(Header, &[u8], Millis)>) -> Result<Option<Envelope>>,
    ) -> Result<bool> {
        let Some(Fetched {
            reply: Reply::Holds(held),
            ..
        }) = self.fetch(slice::from_ref(key), Some(lease_ttl)).pop()
        else {
            return Err(Error::SecondLevel("it is offline".into()));
        };
        let left = held.ttl.map_or(Millis::MAX, millis);
        let envelope = change(Header::split(&held.bytes).map(|(it, rest)| (it, rest, left)))?;
        let record = envelope.filter(Envelope::is_to_be_stored).map(|it| Record {
            bytes: it.marked(random_id() as u64).into(),
            ttl: it.ttl.filter(|_| !self.shared.is_pinned(key)),
        });
        let applied = self.apply(&[Change {
            key: &self.shared.full_key(key),
            expected: Some(&held.bytes),
            record,
        }]);
        self.shared.remove(key).and(applied).map(|it| it[0])
    }

    pub(crate) fn invalidate_many(self, keys: &[Bytes]) -> Result<()> {
        (keys.iter().map(|key| self.invalidate(key))).fold(Ok(()), Result::and)
    }
}
