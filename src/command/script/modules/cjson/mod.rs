//! The `cjson` module and its settings, which last as long as the interpreter, as in Redis.

mod decode;
mod encode;

use std::ops::RangeInclusive;

use mlua::{IntoLuaMulti, Lua, MultiValue, Table, Value};

use crate::command::script::arguments::{Arguments, define};
use crate::command::script::exception::Result;
use crate::sync::{Arc, Mutex};

/// The deepest nesting, whatever the settings say.
const MAX_DEPTH: i32 = 2000;

/// What an element of a table counts as against the time limit.
const STEPS_PER_ELEMENT: usize = 16;

/// The metatable field that makes a table an array even when it is empty.
const ARRAY_MARK: &str = "__is_cjson_array";

/// The letters that may follow a backslash, with the bytes that they stand for.
const ESCAPES: [(u8, u8); 8] = [
    (b'"', b'"'),
    (b'\\', b'\\'),
    (b'/', b'/'),
    (b'b', 0x08),
    (b'f', 0x0c),
    (b'n', b'\n'),
    (b'r', b'\r'),
    (b't', b'\t'),
];

#[derive(Clone, Copy)]
struct Settings {
    sparse_as_object: Switch,
    sparse_ratio: i32,
    sparse_safe_len: i32,
    encode_max_depth: i32,
    decode_max_depth: i32,
    precision: i32,
    keep_buffer: Switch,
    encode_invalid_numbers: Switch,
    decode_invalid_numbers: Switch,
    mark_arrays: Switch,
}

const DEFAULTS: Settings = Settings {
    sparse_as_object: Switch::Off,
    sparse_ratio: 2,
    sparse_safe_len: 10,
    encode_max_depth: 1000,
    decode_max_depth: 1000,
    precision: 14,
    keep_buffer: Switch::On,
    encode_invalid_numbers: Switch::Off,
    decode_invalid_numbers: Switch::On,
    mark_arrays: Switch::Off,
};

#[derive(Clone, Copy, PartialEq)]
enum Switch {
    Off,
    On,
    /// Only for `encode_invalid_numbers`: write them as `null`.
    Null,
}

/// Changes settings where it has arguments for them, and returns their values.
type Accessor = fn(&Arguments, &mut Settings) -> Result<MultiValue>;

/// Each with its name and the most arguments that it takes.
const ACCESSORS: [(&str, usize, Accessor); 8] = [
    ("encode_sparse_array", 3, |call, settings| {
        let convert = switch(call, &mut settings.sparse_as_object, false)?;
        let ratio = integer(call, 2, &mut settings.sparse_ratio, 0..=i32::MAX)?;
        let safe_len = integer(call, 3, &mut settings.sparse_safe_len, 0..=i32::MAX)?;
        Ok(convert.into_iter().chain(ratio).chain(safe_len).collect())
    }),
    ("encode_max_depth", 1, |call, settings| {
        integer(call, 1, &mut settings.encode_max_depth, 1..=i32::MAX)
    }),
    ("decode_max_depth", 1, |call, settings| {
        integer(call, 1, &mut settings.decode_max_depth, 1..=i32::MAX)
    }),
    ("encode_number_precision", 1, |call, settings| {
        integer(call, 1, &mut settings.precision, 1..=14)
    }),
    ("encode_keep_buffer", 1, |call, settings| {
        switch(call, &mut settings.keep_buffer, false)
    }),
    ("encode_invalid_numbers", 1, |call, settings| {
        switch(call, &mut settings.encode_invalid_numbers, true)
    }),
    ("decode_invalid_numbers", 1, |call, settings| {
        switch(call, &mut settings.decode_invalid_numbers, false)
    }),
    ("decode_array_with_array_mt", 1, |call, settings| {
        switch(call, &mut settings.mark_arrays, false)
    }),
];

pub(super) fn module(lua: &Lua) -> Result<Table> {
    let module = lua.create_table_from([("_NAME", "cjson"), ("_VERSION", "2.1.0")])?;
    module.raw_set("null", Value::NULL)?;
    let shared = Arc::new(Mutex::new(DEFAULTS));
    for (name, most, access) in ACCESSORS {
        let settings = Arc::clone(&shared);
        define(lua, &module, name, move |call| {
            if call.len() > most {
                return Err(call.bad(most + 1, "found too many arguments"));
            }
            access(call, &mut settings.lock())
        })?;
    }
    let settings = Arc::clone(&shared);
    define(lua, &module, "encode", move |call| {
        expect_one(call)?;
        encode::encode(call, *settings.lock())
    })?;
    define(lua, &module, "decode", move |call| {
        expect_one(call)?;
        decode::decode(call, *shared.lock())
    })?;
    define(lua, &module, "new", |call| self::module(call.lua))?;
    Ok(module)
}

fn expect_one(call: &Arguments) -> Result<()> {
    if call.len() == 1 {
        Ok(())
    } else {
        Err(call.bad(1, "expected 1 argument"))
    }
}

fn integer(
    call: &Arguments,
    position: usize,
    setting: &mut i32,
    allowed: RangeInclusive<i32>,
) -> Result<MultiValue> {
    if !call.get(position).is_nil() {
        let value = call.int(position)?;
        if !allowed.contains(&value) {
            let (least, most) = allowed.into_inner();
            return Err(call.bad(1, &format!("expected integer between {least} and {most}")));
        }
        *setting = value;
    }
    setting.into_lua_multi(call.lua)
}

fn switch(call: &Arguments, setting: &mut Switch, allows_null: bool) -> Result<MultiValue> {
    *setting = match call.get(1) {
        Value::Nil => *setting,
        Value::Boolean(true) => Switch::On,
        Value::Boolean(false) => Switch::Off,
        _ => match &*call.string(1)?.to_string_lossy() {
            "on" => Switch::On,
            "off" => Switch::Off,
            "null" if allows_null => Switch::Null,
            other => return Err(call.bad(1, &format!("invalid option '{other}'"))),
        },
    };
    match *setting {
        Switch::Null => "null".into_lua_multi(call.lua),
        state => (state == Switch::On).into_lua_multi(call.lua),
    }
}
