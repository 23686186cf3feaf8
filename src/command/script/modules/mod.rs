//! The Lua modules that scripts see: Redis's additions, and replacements for those of Lua's own
//! functions that could run on without meeting a limit, or write to a read-only table.

pub(super) mod base;
mod bit;
mod cjson;
mod cmsgpack;
mod math;
mod pattern;
pub(super) mod redis;
mod string;
mod r#struct;
mod table;

use mlua::{Lua, Table};

use super::arguments::define;
use super::interpreter::Kind;
use super::sandbox::ReadOnly;
use crate::command::script::exception::Result;
use crate::sync::Instant;

pub(super) fn install(lua: &Lua, globals: &Table, read_only: &ReadOnly, kind: Kind) -> Result<()> {
    base::install(lua, globals, read_only)?;
    math::install(lua, &globals.raw_get("math")?)?;
    string::install(lua, &globals.raw_get("string")?)?;
    table::install(lua, &globals.raw_get("table")?, read_only)?;
    globals.raw_set("bit", bit::module(lua)?)?;
    globals.raw_set("cjson", cjson::module(lua)?)?;
    globals.raw_set("cmsgpack", cmsgpack::module(lua)?)?;
    globals.raw_set("os", os(lua)?)?;
    globals.raw_set("redis", redis::module(lua, kind)?)?;
    globals.raw_set("struct", r#struct::module(lua)?)
}

/// `os.clock` serves to time things, so seconds since the interpreter began stand in for CPU time.
fn os(lua: &Lua) -> Result<Table> {
    let (os, start) = (lua.create_table()?, Instant::now());
    define(lua, &os, "clock", move |_| {
        Ok(start.elapsed().as_secs_f64())
    })?;
    Ok(os)
}
