//! The globals that a script sees: a fixed list, none of which it can change.
//!
//! Stock Lua has no read-only tables. Each shared table is therefore hidden behind an empty
//! stand-in that forwards reads, and the functions that write raw refuse stand-ins.

use mlua::{Function, Lua, LuaString, Table, Value};

use super::arguments::{Arguments, define, function};
use super::exception::{self, RUNTIME_CHUNK, Result};
use super::interpreter::Kind;
use super::modules;
use crate::command::args::until_nul;

const READ_ONLY: &str = "Attempt to modify a readonly table";

/// What is kept of Lua's own globals, before [`modules::install`] replaces some and adds its own.
const INHERITED: [&str; 24] = [
    "_VERSION",
    "assert",
    "collectgarbage",
    "coroutine",
    "error",
    "gcinfo",
    "getmetatable",
    "ipairs",
    "load",
    "loadstring",
    "math",
    "next",
    "pairs",
    "pcall",
    "rawequal",
    "rawget",
    "select",
    "string",
    "table",
    "tonumber",
    "tostring",
    "type",
    "unpack",
    "xpcall",
];

/// Makes stand-ins, and knows the table behind each.
#[derive(Clone)]
pub(super) struct ReadOnly {
    originals: Table,
    refuse_write: Function,
}

impl ReadOnly {
    fn new(lua: &Lua) -> Result<Self> {
        Ok(Self {
            originals: lua.create_table()?,
            refuse_write: function(lua, |call| Err::<(), _>(call.error(READ_ONLY)))?,
        })
    }

    /// A stand-in for `original`.
    pub(super) fn protect(&self, lua: &Lua, original: &Table) -> Result<Table> {
        let stand_in = lua.create_table()?;
        let metatable = lua.create_table()?;
        metatable.raw_set("__index", original)?;
        metatable.raw_set("__newindex", &self.refuse_write)?;
        metatable.raw_set("__metatable", false)?;
        stand_in.set_metatable(Some(metatable))?;
        self.originals.raw_set(&stand_in, original)?;
        Ok(stand_in)
    }

    /// The table behind a stand-in, which must never reach a script.
    pub(super) fn original(&self, table: &Table) -> Result<Option<Table>> {
        if table.has_metatable() {
            self.originals.raw_get(table)
        } else {
            Ok(None)
        }
    }

    /// The first argument, which must be a table that scripts may change.
    pub(super) fn writable<'a>(&self, call: &'a Arguments) -> Result<&'a Table> {
        let table = call.table(1)?;
        match self.original(table)? {
            Some(_) => Err(exception::raise_bare(call.lua, READ_ONLY)),
            None => Ok(table),
        }
    }
}

pub(super) struct Sandbox {
    /// Lua's own, which catches stops too, and passes on further arguments.
    pub(super) xpcall: Function,
    globals: Table,
    /// The few globals of a library's top level.
    loading_globals: Table,
    /// The metatable of `_G`, whose `__index` is one of the two above.
    switch: Table,
    keys_name: LuaString,
    arguments_name: LuaString,
}

impl Sandbox {
    pub(super) fn new(lua: &Lua, kind: Kind) -> Result<Self> {
        let native = lua.globals();
        let read_only = ReadOnly::new(lua)?;
        let globals = lua.create_table()?;
        for name in INHERITED {
            globals.raw_set(name, native.raw_get::<Value>(name)?)?;
        }
        let environment = read_only.protect(lua, &globals)?;
        modules::base::prepare(lua, &native, &environment)?;
        modules::install(lua, &globals, &read_only, kind)?;
        guard_catchers(lua, &globals)?;

        for (name, value) in globals.pairs().collect::<Result<Vec<(Value, Value)>>>()? {
            if let Value::Table(module) = value {
                globals.raw_set(name, read_only.protect(lua, &module)?)?;
            }
        }
        globals.raw_set("_G", &environment)?;

        let strict = lua.create_table()?;
        define(lua, &strict, "__index", missing_global)?;
        let loading_redis = modules::redis::for_loading(lua)?;
        let loading_globals =
            lua.create_table_from([("redis", read_only.protect(lua, &loading_redis)?)])?;
        for table in [&globals, &loading_globals, &loading_redis] {
            table.set_metatable(Some(strict.clone()))?;
        }
        let switch = environment.metatable().expect("a stand-in has a metatable");
        switch.raw_set("__metatable", read_only.protect(lua, &strict)?)?;

        if let Some(strings) = lua.type_metatable::<LuaString>() {
            let shown =
                lua.create_table_from([("__index", globals.raw_get::<Table>("string")?)])?;
            strings.raw_set("__metatable", read_only.protect(lua, &shown)?)?;
        }
        Ok(Self {
            xpcall: native.raw_get("xpcall")?,
            globals,
            loading_globals,
            switch,
            keys_name: lua.create_string("KEYS")?,
            arguments_name: lua.create_string("ARGV")?,
        })
    }

    pub(super) fn set_inputs(&self, keys: Table, arguments: Table) -> Result<()> {
        self.globals.raw_set(&self.keys_name, keys)?;
        self.globals.raw_set(&self.arguments_name, arguments)
    }

    /// Does `work` with the globals of a library's top level.
    pub(super) fn while_loading<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.switch.raw_set("__index", &self.loading_globals)?;
        let result = work();
        self.switch.raw_set("__index", &self.globals)?;
        result
    }
}

fn missing_global(call: &Arguments) -> Result<()> {
    let Ok(name) = call.string(2) else {
        return Err(
            call.error("Second argument to luaProtectedTableError must be a string or number")
        );
    };
    let opening = b"Script attempted to access nonexistent global variable '";
    Err(call.error([opening, until_nul(&name.as_bytes()), b"'"].concat()))
}

/// Replaces the functions that catch errors with those of `catchers.lua`.
fn guard_catchers(lua: &Lua, globals: &Table) -> Result<()> {
    let caught = lua.create_function(exception::caught)?;
    let check = lua.create_function(|_, ()| super::budget::check())?;
    let chunk = lua
        .load(include_str!("catchers.lua"))
        .set_name(RUNTIME_CHUNK);
    chunk.call((globals, caught, check))
}
