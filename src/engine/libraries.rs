//! The sources of function libraries, which belong to the data as keys do.
//!
//! To the engine they are named bytes. They change only inside a transaction, as an effect.

use std::collections::BTreeMap;

use super::effect::Effect;
use super::store::Bytes;
use super::txn::Txn;
use crate::Result;

#[derive(Default)]
pub(crate) struct Libraries {
    /// By name.
    pub(crate) sources: BTreeMap<Bytes, Bytes>,
    /// Counts changes, so that what was compiled from the sources can tell that it is stale.
    pub(crate) version: u64,
}

impl Txn<'_, '_> {
    /// Stores or deletes a library. The transaction is over everything, and is not undone.
    pub(crate) fn set_library(&mut self, name: Bytes, source: Option<Bytes>) -> Result<()> {
        self.begin_write()?;
        let mut libraries = self.engine().libraries();
        libraries.version += 1;
        match &source {
            Some(source) => libraries.sources.insert(name.clone(), source.clone()),
            None => libraries.sources.remove(&name),
        };
        self.record(|| Effect::Library { name, source });
        Ok(())
    }

    pub(crate) fn flush_libraries(&mut self) -> Result<()> {
        self.begin_write()?;
        let names: Vec<_> = self.engine().libraries().sources.keys().cloned().collect();
        (names.into_iter()).try_for_each(|name| self.set_library(name, None))
    }
}
