//! The arguments of a Rust function called from Lua, with Lua 5.1's coercions and complaints.

use mlua::{
    BorrowedBytes, Error, Function, IntoLuaMulti, Lua, LuaString, MultiValue, Table, Value,
};

use super::exception::Result;
use super::heap::Heap;
use super::{budget, exception};

/// The most values that Lua lets a C function hold, arguments and results together.
pub(super) const MAX_VALUES: usize = 8000;

/// Arguments are numbered from 1, as in Lua's messages.
pub(super) struct Arguments<'a> {
    pub(super) lua: &'a Lua,
    pub(super) values: MultiValue,
}

/// Makes `body` callable from Lua.
pub(super) fn function<R: IntoLuaMulti>(
    lua: &Lua,
    body: impl Fn(&Arguments) -> Result<R> + Send + 'static,
) -> Result<Function> {
    lua.create_function(move |lua, values| {
        let result = body(&Arguments { lua, values })?;
        if budget::did_heavy_work() {
            Heap::of(lua).inspect(lua)?;
        }
        Ok(result)
    })
}

/// Adds `body` to `module` as `name`.
pub(super) fn define<R: IntoLuaMulti>(
    lua: &Lua,
    module: &Table,
    name: &str,
    body: impl Fn(&Arguments) -> Result<R> + Send + 'static,
) -> Result<()> {
    module.raw_set(name, function(lua, body)?)
}

impl Arguments<'_> {
    pub(super) fn len(&self) -> usize {
        self.values.len()
    }

    /// The argument, or nil if there is none.
    pub(super) fn get(&self, position: usize) -> &Value {
        self.values.get(position - 1).unwrap_or(&Value::Nil)
    }

    /// An argument that may be nil, but not missing.
    pub(super) fn any(&self, position: usize) -> Result<&Value> {
        let value = self.values.get(position - 1);
        value.ok_or_else(|| self.bad(position, "value expected"))
    }

    pub(super) fn string(&self, position: usize) -> Result<LuaString> {
        to_text(self.lua, self.get(position))?.ok_or_else(|| self.expected(position, "string"))
    }

    /// The bytes of a [`string`](Self::string).
    pub(super) fn bytes(&self, position: usize) -> Result<BorrowedBytes> {
        match self.get(position) {
            Value::String(text) => Ok(text.as_bytes()),
            _ => Ok(self.string(position)?.as_bytes()),
        }
    }

    pub(super) fn number(&self, position: usize) -> Result<f64> {
        to_number(self.lua, self.get(position))?.ok_or_else(|| self.expected(position, "number"))
    }

    pub(super) fn integer(&self, position: usize) -> Result<i64> {
        self.number(position).map(truncate)
    }

    pub(super) fn integer_or(&self, position: usize, default: i64) -> Result<i64> {
        match self.get(position) {
            Value::Nil => Ok(default),
            _ => self.integer(position),
        }
    }

    /// An argument that Lua's libraries read as a C `int`, which wraps.
    pub(super) fn int(&self, position: usize) -> Result<i32> {
        Ok(self.integer(position)? as i32)
    }

    pub(super) fn table(&self, position: usize) -> Result<&Table> {
        let table = self.get(position).as_table();
        table.ok_or_else(|| self.expected(position, "table"))
    }

    pub(super) fn function(&self, position: usize) -> Result<&Function> {
        let function = self.get(position).as_function();
        function.ok_or_else(|| self.expected(position, "function"))
    }

    /// The error for `message`, at the caller's position.
    pub(super) fn error(&self, message: impl AsRef<[u8]>) -> Error {
        exception::raise(self.lua, message)
    }

    /// The error for an argument of the wrong type.
    pub(super) fn expected(&self, position: usize, wanted: &str) -> Error {
        let found = self.values.get(position - 1).map_or("no value", type_name);
        self.bad(position, &format!("{wanted} expected, got {found}"))
    }

    /// The error for an argument with `problem`.
    pub(super) fn bad(&self, position: usize, problem: &str) -> Error {
        let message = self.lua.inspect_stack(0, |frame| {
            let names = frame.names();
            let name = names.name.as_deref().unwrap_or("?");
            match (names.name_what == Some("method"), position) {
                (true, 1) => format!("calling '{name}' on bad self ({problem})"),
                (is_method, _) => {
                    let position = position.saturating_sub(is_method.into());
                    format!("bad argument #{position} to '{name}' ({problem})")
                }
            }
        });
        self.error(message.as_deref().unwrap_or(problem))
    }
}

/// The value of a number, which `mlua` hands over in either of two forms.
pub(super) fn as_number(value: &Value) -> Option<f64> {
    match *value {
        Value::Integer(number) => Some(number as f64),
        Value::Number(number) => Some(number),
        _ => None,
    }
}

/// The value of a number, or of a string that spells one.
pub(super) fn to_number(lua: &Lua, value: &Value) -> Result<Option<f64>> {
    match value {
        Value::String(_) => lua.coerce_number(value.clone()),
        _ => Ok(as_number(value)),
    }
}

/// A string, or a number as Lua prints it.
pub(super) fn to_text(lua: &Lua, value: &Value) -> Result<Option<LuaString>> {
    lua.coerce_string(value.clone())
}

pub(super) fn is_truthy(value: &Value) -> bool {
    !matches!(value, Value::Nil | Value::Boolean(false))
}

/// Drops the fraction as C does on x86-64, where whatever does not fit becomes the least integer.
pub(super) fn truncate(number: f64) -> i64 {
    if number < -(i64::MIN as f64) {
        number as i64
    } else {
        i64::MIN
    }
}

/// What Lua's `type` calls `value`.
pub(super) fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Integer(_) => "number",
        Value::LightUserData(_) => "userdata",
        other => other.type_name(),
    }
}
