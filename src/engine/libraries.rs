//! The sources of function libraries, which belong to the data as keys do.
//!
//! To the engine they are named bytes. They change only inside a transaction, as an effect, and
//! count toward the memory limit as pinned keys do.

use std::collections::BTreeMap;

use super::effect::Effect;
use super::eviction::Evictable;
use super::store::{Bytes, Usage};
use super::txn::Txn;
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Libraries {
    /// By name.
    pub(crate) sources: BTreeMap<Bytes, Bytes>,
    /// Counts changes, so that what was compiled from the sources can tell that it is stale.
    pub(crate) version: u64,
}

impl Libraries {
    /// The bytes that the library of this name counts for, or 0 if there is none.
    pub(crate) fn size_of(&self, name: &[u8]) -> usize {
        (self.sources.get(name)).map_or(0, |source| name.len() + source.len())
    }

    #[cfg_attr(not(feature = "lua"), allow(dead_code))]
    pub(crate) fn size(&self) -> usize {
        self.sources.keys().map(|name| self.size_of(name)).sum()
    }
}

impl Txn<'_, '_> {
    /// Fails unless libraries of `added` bytes fit in place of those of `removed` bytes, or would
    /// after evicting. The transaction is over everything.
    #[cfg_attr(not(feature = "lua"), allow(dead_code))]
    pub(crate) fn admit_libraries(&mut self, added: usize, removed: usize) -> Result<()> {
        let (budget, evictable) = (&self.engine().budget, self.engine().evictor.evictable());
        let staying = match evictable {
            Evictable::AllKeys => budget.unevictable(),
            Evictable::Volatile => budget.used() - budget.volatile(),
            _ => budget.used(),
        };
        let growth = added.saturating_sub(removed) as i64;
        let fits = growth == 0 || staying.bytes + growth <= budget.limits().bytes;
        fits.then_some(()).ok_or(Error::OutOfMemory)
    }

    /// Stores or deletes a library. The transaction is over everything, and is not undone.
    pub(crate) fn set_library(&mut self, name: Bytes, source: Option<Bytes>) -> Result<()> {
        self.begin_write()?;
        if source.is_some() {
            self.check_has_room()?;
        }
        let mut libraries = self.engine().libraries();
        libraries.version += 1;
        let before = Usage::of_bytes(libraries.size_of(&name));
        match &source {
            Some(source) => libraries.sources.insert(name.clone(), source.clone()),
            None => libraries.sources.remove(&name),
        };
        self.charge_unevictable(Usage::of_bytes(libraries.size_of(&name)) - before);
        self.record(|| Effect::Library { name, source });
        Ok(())
    }

    pub(crate) fn flush_libraries(&mut self) -> Result<()> {
        self.begin_write()?;
        let names: Vec<_> = self.engine().libraries().sources.keys().cloned().collect();
        (names.into_iter()).try_for_each(|name| self.set_library(name, None))
    }
}
