//! `math.random` and `math.randomseed`, with Redis's generator (POSIX `lrand48`), so that a seed
//! gives the same numbers everywhere and the host's `rand` is left alone.

use mlua::{Lua, Table};

use crate::command::script::arguments::{Arguments, define};
use crate::command::script::exception::Result;
use crate::sync::{Arc, AtomicU64, Ordering::Relaxed};

const MULTIPLIER: u64 = 0x5_deec_e66d;
const INCREMENT: u64 = 0xb;
const STATE_MASK: u64 = (1 << 48) - 1;
const DEFAULT_SEED: u32 = 0x1234_abcd;

pub(super) fn install(lua: &Lua, module: &Table) -> Result<()> {
    let state = Arc::new(AtomicU64::new(seeded(DEFAULT_SEED)));
    let shared = Arc::clone(&state);
    define(lua, module, "random", move |call| random(call, &shared))?;
    define(lua, module, "randomseed", move |call| {
        state.store(seeded(call.int(1)? as u32), Relaxed);
        Ok(())
    })
}

fn seeded(seed: u32) -> u64 {
    (u64::from(seed) << 16) | 0x330e
}

fn random(call: &Arguments, state: &AtomicU64) -> Result<f64> {
    let next = state
        .load(Relaxed)
        .wrapping_mul(MULTIPLIER)
        .wrapping_add(INCREMENT)
        & STATE_MASK;
    state.store(next, Relaxed);
    let fraction = f64::from((next >> 17) as i32 % i32::MAX) / f64::from(i32::MAX);
    let (low, high) = match call.len() {
        0 => return Ok(fraction),
        1 => (1, call.int(1)?),
        2 => (call.int(1)?, call.int(2)?),
        _ => return Err(call.error("wrong number of arguments")),
    };
    if low > high {
        return Err(call.bad(call.len(), "interval is empty"));
    }
    let (low, high) = (f64::from(low), f64::from(high));
    Ok((fraction * (high - low + 1.0)).floor() + low)
}
