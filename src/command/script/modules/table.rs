//! The `table` functions that write raw, or whose loops no hook would interrupt.
//!
//! A table with a few dozen entries can have a length in the billions, so no loop trusts it.

use mlua::{Function, Lua, Table, Value, Variadic};

use super::base::{call_back, try_call_back};
use crate::command::script::arguments::{Arguments, define};
use crate::command::script::exception::{RUNTIME_CHUNK, Result, raise_bare, throw};
use crate::command::script::sandbox::ReadOnly;
use crate::command::script::{budget, heap};

/// The most elements that Lua's own functions are left to move, between two checks.
const MAX_NATIVE_MOVES: i64 = 1 << 20;

/// Sorts with a comparison written in Lua, so that the hook sees each step.
const SORT: &str = "local sort = ... \
    local function less(a, b) return a < b end \
    return function(list, before) \
        sort(list, before and function(a, b) return (before(a, b)) end or less) \
    end";

pub(super) fn install(lua: &Lua, module: &Table, read_only: &ReadOnly) -> Result<()> {
    let (tables, native) = (read_only.clone(), module.raw_get("insert")?);
    define(lua, module, "insert", move |call| {
        insert(call, tables.writable(call)?, &native)
    })?;
    let (tables, native) = (read_only.clone(), module.raw_get("remove")?);
    define(lua, module, "remove", move |call| {
        remove(call, tables.writable(call)?, &native)
    })?;
    let native: Function = module.raw_get("sort")?;
    let hooked = lua.load(SORT).set_name(RUNTIME_CHUNK).call(native)?;
    define(lua, module, "sort", move |call| sort(call, &hooked))?;
    define(lua, module, "foreach", |call| {
        visit(call, call.table(1)?.pairs())
    })?;
    define(lua, module, "foreachi", |call| {
        let table = call.table(1)?;
        let entry = |index| Ok((Value::Number(index as f64), table.raw_get(index)?));
        visit(call, (1..=table.raw_len()).map(entry))
    })
}

fn insert(call: &Arguments, table: &Table, native: &Function) -> Result<()> {
    match call.len() {
        2 => {
            // A table that grows may double its slots, and swap those of 16 bytes for those of 40.
            let size = call.lua.used_memory().saturating_mul(5);
            let push = || table.raw_set(table.raw_len() as f64 + 1.0, call.get(2));
            return heap::allocating(call.lua, size, push);
        }
        3 => {}
        _ => return Err(call.error("wrong number of arguments to 'insert'")),
    }
    let (position, len) = (i64::from(call.int(2)?), table.raw_len() as i64);
    if len.max(len - position) <= MAX_NATIVE_MOVES {
        budget::spend(len.abs_diff(position) as usize)?;
        return native.call((table, position, call.get(3)));
    }
    (position..=len)
        .rev()
        .try_for_each(|from| shift(table, from, from + 1))?;
    table.raw_set(position, call.get(3))
}

fn remove(call: &Arguments, table: &Table, native: &Function) -> Result<Variadic<Value>> {
    let len = table.raw_len() as i64;
    let position = call.integer_or(2, len)?;
    if !(1..=len).contains(&position) {
        return Ok(Variadic::new());
    }
    if len <= MAX_NATIVE_MOVES {
        budget::spend((len - position) as usize)?;
        return native.call((table, position));
    }
    let removed = table.raw_get(position)?;
    (position..len).try_for_each(|to| shift(table, to + 1, to))?;
    table.raw_set(len, Value::Nil)?;
    Ok(Variadic::from(vec![removed]))
}

fn shift(table: &Table, from: i64, to: i64) -> Result<()> {
    budget::spend(16)?;
    table.raw_set(to, table.raw_get::<Value>(from)?)
}

fn sort(call: &Arguments, hooked: &Function) -> Result<()> {
    let table = call.table(1)?;
    let before = (!call.get(2).is_nil())
        .then(|| call.function(2))
        .transpose()?;
    let Err(error) = try_call_back(call.lua, (hooked, table, before.cloned()))? else {
        return Ok(());
    };
    // An error that points into `SORT` is given the position that Lua's own would have.
    let text = error.as_string().map(|text| text.as_bytes());
    Err(
        match text
            .as_ref()
            .and_then(|text| text.strip_prefix(b"runtime:1: "))
        {
            Some(message) if message.starts_with(b"invalid order") => call.error(message),
            Some(message) => raise_bare(call.lua, message),
            None => throw(call.lua, &error),
        },
    )
}

/// Calls the second argument with each entry, until it returns something.
fn visit(
    call: &Arguments,
    entries: impl Iterator<Item = Result<(Value, Value)>>,
) -> Result<Variadic<Value>> {
    let visitor = call.function(2)?;
    for entry in entries {
        let (key, value) = entry?;
        let result = call_back(call.lua, (visitor, key, value))?;
        if !result.is_nil() {
            return Ok(Variadic::from(vec![result]));
        }
    }
    Ok(Variadic::new())
}
