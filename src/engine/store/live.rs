//! Entries that hold a Rust value as it is. No such entry can be made yet.

use std::any::Any;

use super::{Entry, Key, Millis};

impl Entry {
    pub(crate) fn with_live<V: Any + Send + Sync>(
        _: &Key,
        _: V,
        _: usize,
        _: Option<Millis>,
    ) -> Self {
        unimplemented!("entries have no shape for live values")
    }

    pub(crate) fn live<V: Any>(&self) -> Option<&V> {
        None
    }

    pub(crate) fn is_live(&self) -> bool {
        false
    }

    pub(crate) fn extend_deadline(&self, _: Millis) {}
}

pub(crate) fn drop_live_values() {}
