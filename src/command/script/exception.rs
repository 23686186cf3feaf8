//! Lua errors raised and caught from Rust.
//!
//! An error from an `mlua` callback reaches Lua as opaque userdata, where scripts expect a string
//! or a table. So the value waits in the registry, and every place that catches an error passes it
//! through [`caught`], which swaps the value back in and lets no stop be swallowed.

use mlua::debug::Debug;
use mlua::{Error, IntoLua, Lua, Table, Value};

use super::budget::{self, Stopped};

/// By default, the result of something that can raise a Lua error.
pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// The chunk name of the runtime's own Lua code, which errors never point at.
pub(super) const RUNTIME_CHUNK: &str = "=runtime";

const THROWN: &str = "thrown";
const OUT_OF_MEMORY: &str = "not enough memory";

/// How far down the stack to look for the script's own code.
const MAX_FRAMES: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("a Lua value was thrown")]
struct Thrown;

/// Raises `value` as it is.
pub(super) fn throw(lua: &Lua, value: impl IntoLua) -> Error {
    match lua.set_named_registry_value(THROWN, value) {
        Ok(()) => Error::external(Thrown),
        Err(error) => error,
    }
}

/// Raises `message` without a position, as the virtual machine does inside a C function.
pub(super) fn raise_bare(lua: &Lua, message: impl AsRef<[u8]>) -> Error {
    lua.create_string(message)
        .map_or_else(|error| error, |text| throw(lua, text))
}

/// Raises `message` after the caller's position, as Lua's libraries do.
pub(super) fn raise(lua: &Lua, message: impl AsRef<[u8]>) -> Error {
    let is_runtime = |frame: &Debug| frame.source().source.as_deref() == Some(RUNTIME_CHUNK);
    let level = 1 + usize::from(lua.inspect_stack(1, is_runtime) == Some(true));
    let position = lua.inspect_stack(level, |caller| {
        let line = caller.current_line()?;
        Some(format!("{}:{line}: ", caller.source().short_src?))
    });
    let position = position.flatten().unwrap_or_default();
    raise_bare(lua, [position.as_bytes(), message.as_ref()].concat())
}

/// Raises the table of an error reply with the code `ERR`, as the `redis` module does.
pub(super) fn refuse(lua: &Lua, message: &str) -> Error {
    error_table(lua, format!("ERR {message}").as_bytes())
        .map_or_else(|error| error, |table| throw(lua, table))
}

/// The Lua form of an error reply.
pub(super) fn error_table(lua: &Lua, line: &[u8]) -> Result<Table> {
    lua.create_table_from([("err", lua.create_string(line)?)])
}

/// What a script sees of the caught `error`. Fails if the run must end instead.
pub(super) fn caught(lua: &Lua, error: Value) -> Result<Value> {
    budget::check()?;
    match error {
        Value::String(text) if text == OUT_OF_MEMORY => Err(budget::stop(Stopped::Memory)),
        Value::Error(error) => match root_cause(&error) {
            Error::MemoryError(_) => Err(budget::stop(Stopped::Memory)),
            cause if cause.downcast_ref::<Thrown>().is_some() => lua.named_registry_value(THROWN),
            cause => describe(cause).into_lua(lua),
        },
        other => Ok(other),
    }
}

pub(super) fn root_cause(mut error: &Error) -> &Error {
    while let Error::CallbackError { cause, .. } = error {
        error = cause;
    }
    error
}

/// One of `mlua`'s own errors, without its traceback.
pub(super) fn describe(error: &Error) -> String {
    let text = match root_cause(error) {
        Error::RuntimeError(message) => message.clone(),
        other => other.to_string(),
    };
    text.lines().next().unwrap_or_default().to_owned()
}

/// The innermost line of the script that is running, such as `@user_script:3`.
pub(super) fn script_position(lua: &Lua) -> Option<String> {
    (1..MAX_FRAMES).find_map(|level| {
        lua.inspect_stack(level, |frame| {
            let line = frame.current_line()?;
            let source = frame.source().source?;
            (source != RUNTIME_CHUNK).then(|| format!("{source}:{line}"))
        })?
    })
}
