//! The limit on an interpreter's Lua heap.
//!
//! Lua 5.1 does not collect garbage when an allocation fails, so it is collected here beforehand.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mlua::{Lua, Result};

#[derive(Default)]
pub(super) struct Heap {
    limit: AtomicUsize,
    collect_at: AtomicUsize,
}

impl Heap {
    /// Gets ready for a run that may use `limit` bytes.
    pub(super) fn limit_to(&self, lua: &Lua, limit: usize) -> Result<()> {
        if self.limit.load(Relaxed) != limit {
            self.limit.store(limit, Relaxed);
            self.collect_at.store(limit / 4, Relaxed);
        }
        self.relieve(lua)
    }

    /// Runs Lua code with the limit in force. It is lifted otherwise, because under a limit `mlua`
    /// wraps each allocation in a protected call.
    pub(super) fn metered<T>(&self, lua: &Lua, work: impl FnOnce() -> Result<T>) -> Result<T> {
        const UNLIMITED: usize = 0;
        lua.set_memory_limit(self.limit.load(Relaxed).max(1))?;
        let result = work();
        lua.set_memory_limit(UNLIMITED)?;
        result
    }

    /// Collects garbage if the heap has come much closer to the limit since the last time.
    pub(super) fn relieve(&self, lua: &Lua) -> Result<()> {
        if lua.used_memory() > self.collect_at.load(Relaxed) {
            lua.gc_collect()?;
            let (live, limit) = (lua.used_memory(), self.limit.load(Relaxed));
            // The floor spares a script that is filling the heap many useless collections.
            let step = (limit.saturating_sub(live) / 4).max(limit / 8);
            self.collect_at.store(live.saturating_add(step), Relaxed);
        }
        Ok(())
    }
}
