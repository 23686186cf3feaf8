//! The write guard's mutators for streams.

use crate::engine::effect::Change;
use crate::engine::store::Bytes;
use crate::engine::txn::Writer;
use crate::types::stream::{BlockLimits, GroupChange, Name, Stream, StreamChange, StreamId};
use crate::{Error, Result};

impl Writer<'_, '_, Stream> {
    #[inline]
    pub(crate) fn block_limits(&self) -> BlockLimits {
        self.key.state.engine.block_limits()
    }

    /// Adds an entry whose ID is above the last. `fields` alternates names and values.
    #[inline]
    pub(crate) fn append(&mut self, id: StreamId, fields: &[&[u8]]) {
        let limits = self.block_limits();
        self.unshared().append(id, fields, limits);
        self.record(|| Change::Appended(id, fields.iter().map(|&it| it.into()).collect()));
    }

    /// Returns whether anything changed. As in Redis, only a change to the entries trips `WATCH`.
    pub(crate) fn change(&mut self, change: StreamChange) -> bool {
        let changed = self.unshared().apply(&change);
        match change {
            _ if !changed || !self.key.exists() => {}
            StreamChange::Delete(_) | StreamChange::Trim(_) => {
                self.record(|| Change::Stream(change))
            }
            _ => self.key.record_unwatched(|| Change::Stream(change)),
        }
        changed
    }

    pub(crate) fn change_group(&mut self, group: &Name, change: GroupChange) -> bool {
        self.change(StreamChange::Group(group.clone(), change))
    }

    pub(in crate::engine) fn append_again(&mut self, id: StreamId, fields: &[Bytes]) -> Result<()> {
        if id <= self.metadata.last_id {
            return Err(Error::IdNotIncreasing);
        }
        self.append(id, &fields.iter().map(|it| &**it).collect::<Vec<_>>());
        Ok(())
    }

    pub(in crate::engine) fn apply(&mut self, change: &StreamChange) -> Result<()> {
        self.check(change).map_err(Error::InvalidArgument)?;
        self.change(change.clone());
        Ok(())
    }
}
