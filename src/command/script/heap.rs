//! The limit on an interpreter's Lua heap, and the hook that watches it and the clock.
//!
//! Lua 5.1 does not collect garbage when an allocation fails, so it is collected here beforehand.
//! One instruction may copy or compare a string as large as the heap, so the larger the heap, the
//! sooner the hook comes back.

use mlua::{Either, HookTriggers, IntoLua, Lua, LuaString, Result, VmState};

use super::budget;
use crate::sync::{Arc, AtomicUsize, Ordering::Relaxed};

/// The instructions between two calls of the hook, with a huge heap and with a small one.
const SHORTEST_STRIDE: usize = 8;
const LONGEST_STRIDE: usize = 200;

/// The bytes that one stride may go over, if each of its instructions goes over the whole heap.
const BYTES_PER_STRIDE: usize = 400 << 20;

/// What `mlua` takes for no limit.
const UNLIMITED: usize = 0;

/// More than a string or a small table takes, beside its text.
pub(super) const OBJECT_SIZE: usize = 256;

#[derive(Default)]
pub(super) struct Heap {
    limit: AtomicUsize,
    collect_at: AtomicUsize,
    /// The stride that was set last.
    stride: AtomicUsize,
}

impl Heap {
    pub(super) fn of(lua: &Lua) -> Arc<Self> {
        let heap = lua.app_data_ref::<Arc<Self>>();
        Arc::clone(&heap.expect("every interpreter has one"))
    }

    /// Gets ready for a run that may use `limit` bytes.
    pub(super) fn limit_to(&self, lua: &Lua, limit: usize) -> Result<()> {
        if self.limit.load(Relaxed) != limit {
            self.limit.store(limit, Relaxed);
            self.collect_at.store(limit / 4, Relaxed);
        }
        self.collect_if_due(lua).map(drop)
    }

    /// Runs Lua code with the limit in force. It is lifted otherwise, because under a limit `mlua`
    /// wraps each allocation in a protected call.
    pub(super) fn metered<T>(
        self: &Arc<Self>,
        lua: &Lua,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.set_stride(lua, lua.used_memory())?;
        lua.set_memory_limit(self.limit.load(Relaxed).max(1))?;
        let result = work();
        lua.set_memory_limit(UNLIMITED)?;
        result
    }

    /// Fails if the run must end, and otherwise prepares it for its next stride.
    pub(super) fn inspect(self: &Arc<Self>, lua: &Lua) -> Result<()> {
        budget::check()?;
        self.set_stride(lua, self.collect_if_due(lua)?)
    }

    /// Sets the stride of the coroutine that is running. Each has its own.
    fn set_stride(self: &Arc<Self>, lua: &Lua, used: usize) -> Result<()> {
        let stride = (BYTES_PER_STRIDE / used.max(1)).clamp(SHORTEST_STRIDE, LONGEST_STRIDE);
        if stride == LONGEST_STRIDE && stride == self.stride.load(Relaxed) {
            return Ok(());
        }
        self.stride.store(stride, Relaxed);
        let (heap, triggers) = (
            self.clone(),
            HookTriggers::new().every_nth_instruction(stride as u32),
        );
        lua.set_global_hook(triggers, move |lua, _| {
            heap.inspect(lua).map(|()| VmState::Continue)
        })
    }

    /// Collects garbage if the heap has come much closer to the limit since the last time, and
    /// returns its size.
    fn collect_if_due(&self, lua: &Lua) -> Result<usize> {
        let used = lua.used_memory();
        if used <= self.collect_at.load(Relaxed) {
            return Ok(used);
        }
        lua.gc_collect()?;
        let (live, limit) = (lua.used_memory(), self.limit.load(Relaxed));
        // The floor spares a script that is filling the heap many useless collections.
        let step = (limit.saturating_sub(live) / 4).max(limit / 8);
        self.collect_at.store(live.saturating_add(step), Relaxed);
        Ok(live)
    }
}

/// Does `work`, which runs no Lua code and allocates at most `bytes`. If those fit, the limit is
/// lifted meanwhile, which spares each allocation its protected call.
pub(super) fn allocating<T>(
    lua: &Lua,
    bytes: usize,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let limit = lua.set_memory_limit(UNLIMITED)?;
    if bytes > limit.saturating_sub(lua.used_memory()) {
        lua.set_memory_limit(limit)?;
    }
    let result = work();
    lua.set_memory_limit(limit)?;
    result
}

/// A Lua string of `bytes`.
pub(super) fn string(lua: &Lua, bytes: &[u8]) -> Result<LuaString> {
    allocating(lua, bytes.len() + OBJECT_SIZE, || lua.create_string(bytes))
}

/// `bytes` as a string to put into a table. `mlua` pushes a `&str` without making a handle for it,
/// which is several times faster.
pub(super) fn text(bytes: &[u8]) -> impl IntoLua {
    match str::from_utf8(bytes) {
        Ok(text) => Either::Left(text),
        Err(_) => Either::Right(LuaString::wrap(bytes)),
    }
}
