//! Lua's global functions: compiling text but never bytecode, and raw access that respects
//! read-only tables.

use mlua::{Function, IntoLuaMulti, Lua, LuaString, MultiValue, Table, Value};

use crate::command::script::arguments::{Arguments, MAX_VALUES, define, function, to_text};
use crate::command::script::budget::{self, Buffer};
use crate::command::script::exception::{Result, caught, raise_bare, throw};
use crate::command::script::sandbox::ReadOnly;

/// The parser is quadratic for some code, so it is fed in pieces, with a check before each.
const PIECE_LEN: usize = 1024;

const NATIVE_LOAD: &str = "load";
const ENVIRONMENT: &str = "environment";

/// Lua's own `pcall`. It is not kept in the registry, where a look-up costs more than the call.
struct NativePcall(Function);

/// Puts aside what [`compile`] and [`call_back`] need.
pub(in crate::command::script) fn prepare(
    lua: &Lua,
    native: &Table,
    environment: &Table,
) -> Result<()> {
    lua.set_app_data(NativePcall(native.raw_get("pcall")?));
    lua.set_named_registry_value(NATIVE_LOAD, native.raw_get::<Function>("load")?)?;
    lua.set_named_registry_value(ENVIRONMENT, environment)
}

/// The sandboxed function for `code`, or its syntax error.
pub(in crate::command::script) fn compile(
    lua: &Lua,
    code: &[u8],
    name: &LuaString,
) -> Result<Result<Function, LuaString>> {
    // Lua knows bytecode by its first byte, so after a space everything is text.
    let mut pieces = [&b" "[..]].into_iter().chain(code.chunks(PIECE_LEN));
    let load: Function = lua.named_registry_value(NATIVE_LOAD)?;
    let (function, problem) = lua.scope(|scope| {
        let reader = scope.create_function_mut(|lua, ()| {
            budget::check()?;
            pieces
                .next()
                .map(|piece| lua.create_string(piece))
                .transpose()
        })?;
        budget::with_stack(|| load.call::<(Option<Function>, Value)>((reader, name)))
    })?;
    let Some(function) = function else {
        return lua.unpack(caught(lua, problem)?).map(Err);
    };
    function.set_environment(lua.named_registry_value(ENVIRONMENT)?)?;
    Ok(Ok(function))
}

/// Calls a script's function, given with its arguments, and returns its first result or its error.
pub(super) fn try_call_back(lua: &Lua, call: impl IntoLuaMulti) -> Result<Result<Value, Value>> {
    budget::check()?;
    let pcall = (lua.app_data_ref::<NativePcall>()).expect("every interpreter has one");
    let (succeeded, value) = budget::with_stack(|| pcall.0.call::<(bool, Value)>(call))?;
    Ok(if succeeded {
        Ok(value)
    } else {
        Err(caught(lua, value)?)
    })
}

/// Like [`try_call_back`], but lets the error go on unchanged.
pub(super) fn call_back(lua: &Lua, call: impl IntoLuaMulti) -> Result<Value> {
    try_call_back(lua, call)?.map_err(|error| throw(lua, error))
}

pub(super) fn install(lua: &Lua, globals: &Table, read_only: &ReadOnly) -> Result<()> {
    define(lua, globals, "load", load)?;
    define(lua, globals, "loadstring", loadstring)?;
    define(lua, globals, "unpack", unpack)?;
    install_iteration(lua, globals, read_only)?;

    let tables = read_only.clone();
    define(lua, globals, "rawget", move |call| {
        let (table, key) = (call.table(1)?, call.any(2)?);
        tables
            .original(table)?
            .as_ref()
            .unwrap_or(table)
            .raw_get::<Value>(key)
    })?;
    let tables = read_only.clone();
    define(lua, globals, "rawset", move |call| rawset(call, &tables))?;
    let tables = read_only.clone();
    define(lua, globals, "setmetatable", move |call| {
        setmetatable(call, &tables)
    })
}

/// Lets `pairs` see through stand-ins. Other tables keep Lua's own `next`, and its speed.
fn install_iteration(lua: &Lua, globals: &Table, read_only: &ReadOnly) -> Result<()> {
    let next: Function = globals.raw_get("next")?;
    let (tables, native) = (read_only.clone(), next.clone());
    let next_behind = function(lua, move |call| {
        native.call::<MultiValue>((tables.original(call.table(1)?)?, call.get(2)))
    })?;
    let tables = read_only.clone();
    define(lua, globals, "pairs", move |call| {
        let table = call.table(1)?;
        let step = if tables.original(table)?.is_some() {
            &next_behind
        } else {
            &next
        };
        Ok((step.clone(), table.clone(), Value::Nil))
    })
}

fn loadstring(call: &Arguments) -> Result<MultiValue> {
    let code = call.string(1)?;
    let name = if call.get(2).is_nil() {
        code.clone()
    } else {
        call.string(2)?
    };
    load_result(call.lua, &code.as_bytes(), &name)
}

fn load(call: &Arguments) -> Result<MultiValue> {
    let lua = call.lua;
    let name = if call.get(2).is_nil() {
        lua.create_string("=(load)")?
    } else {
        call.string(2)?
    };
    let reader = call.function(1)?;
    let mut code = Buffer::default();
    loop {
        let piece = match try_call_back(lua, reader)? {
            Ok(Value::Nil) => break,
            Ok(piece) => to_text(lua, &piece)?,
            Err(error) => return (Value::Nil, error).into_lua_multi(lua),
        };
        match piece.map(|piece| piece.as_bytes()) {
            Some(piece) if piece.is_empty() => break,
            Some(piece) => code.push(&piece)?,
            None => {
                return (Value::Nil, "reader function must return a string").into_lua_multi(lua);
            }
        }
    }
    load_result(lua, &code, &name)
}

fn load_result(lua: &Lua, code: &[u8], name: &LuaString) -> Result<MultiValue> {
    match compile(lua, code, name)? {
        Ok(function) => function.into_lua_multi(lua),
        Err(problem) => (Value::Nil, problem).into_lua_multi(lua),
    }
}

/// Lua's own overflows when it counts a range wider than an `int`.
fn unpack(call: &Arguments) -> Result<MultiValue> {
    let table = call.table(1)?;
    let first = call.integer_or(2, 1)? as i32;
    let last = call.integer_or(3, table.raw_len() as i64)? as i32;
    if i64::from(last) - i64::from(first) + call.len() as i64 >= MAX_VALUES as i64 {
        return Err(call.error("too many results to unpack"));
    }
    (first..=last).map(|index| table.raw_get(index)).collect()
}

fn rawset(call: &Arguments, tables: &ReadOnly) -> Result<Table> {
    call.table(1)?;
    let (key, value) = (call.any(2)?, call.any(3)?);
    let table = tables.writable(call)?;
    match key {
        Value::Nil => return Err(raise_bare(call.lua, "table index is nil")),
        Value::Number(key) if key.is_nan() => {
            return Err(raise_bare(call.lua, "table index is NaN"));
        }
        _ => table.raw_set(key, value)?,
    }
    Ok(table.clone())
}

fn setmetatable(call: &Arguments, tables: &ReadOnly) -> Result<Table> {
    call.table(1)?;
    let metatable = match call.values.get(1) {
        Some(Value::Nil) => None,
        Some(Value::Table(metatable)) => Some(metatable.clone()),
        _ => return Err(call.bad(2, "nil or table expected")),
    };
    let table = tables.writable(call)?;
    if let Some(current) = table.metatable()
        && !current.raw_get::<Value>("__metatable")?.is_nil()
    {
        return Err(call.error("cannot change a protected metatable"));
    }
    table.set_metatable(metatable)?;
    Ok(table.clone())
}
