//! Running a library's top level, where `redis.register_function` declares its functions.

use std::collections::HashSet;

use mlua::{Lua, RegistryKey, Table, Value};

use super::arguments::{Arguments, to_text};
use super::budget::{self, Reservation};
use super::error_reply;
use super::exception::{Result, refuse};
use super::interpreter::{Interpreter, Program};
use super::shebang::Flags;
use crate::types::shebang;
use crate::{Bytes, Reply};

/// What a library says about one of its functions.
#[derive(Clone, Debug)]
pub(crate) struct Declaration {
    pub(crate) name: Bytes,
    pub(crate) description: Option<Bytes>,
    pub(crate) flags: Flags,
}

pub(super) type Registered = Vec<(Declaration, Program)>;

#[derive(Default)]
struct Registrations {
    functions: Vec<(Declaration, RegistryKey)>,
    lowercase_names: HashSet<Vec<u8>>,
    reservation: Reservation,
}

scoped_tls_hkt::scoped_thread_local!(static mut LOADING: Registrations);

/// Compiles and runs a library's `code`, and returns the functions that it registered.
pub(super) fn run_library(
    interpreter: &Interpreter,
    code: &[u8],
) -> Result<Result<Registered, Reply>> {
    let top_level = match interpreter.compile(code, "@user_function")? {
        Ok(function) => function,
        Err(problem) => {
            return Ok(Err(error_reply(&[
                b"ERR Error compiling function: ",
                &problem.as_bytes(),
            ])));
        }
    };
    let mut registrations = Registrations::default();
    if let Err(line) = LOADING.set(&mut registrations, || interpreter.initialize(top_level))? {
        return Ok(Err(error_reply(&[
            b"ERR Error registering functions: ",
            &line,
        ])));
    }
    if registrations.functions.is_empty() {
        return Ok(Err(Reply::error("ERR No functions registered")));
    }
    let functions = registrations.functions.into_iter();
    Ok(Ok(functions
        .map(|(function, key)| (function, interpreter.program(key)))
        .collect()))
}

/// `redis.register_function(name, callback)`, or the same with a table of named arguments.
pub(super) fn register_function(arguments: &Arguments) -> Result<()> {
    let lua = arguments.lua;
    if !LOADING.is_set() {
        let misplaced = "redis.register_function can only be called on FUNCTION LOAD command";
        return Err(refuse(lua, misplaced));
    }
    let (function, callback) = match (arguments.len(), arguments.get(1)) {
        (1, Value::Table(fields)) => read_named(lua, fields)?,
        (1, _) => {
            let problem = "calling redis.register_function with a single argument is only \
                applicable to Lua table (representing named arguments).";
            return Err(refuse(lua, problem));
        }
        (2, name) => {
            let name = text(
                lua,
                name,
                "first argument to redis.register_function must be a string",
            )?;
            let problem = "second argument to redis.register_function must be a function";
            let callback = keep_callback(lua, arguments.get(2), problem)?;
            let flags = Flags::default();
            (
                Declaration {
                    name,
                    description: None,
                    flags,
                },
                callback,
            )
        }
        _ => {
            return Err(refuse(
                lua,
                "wrong number of arguments to redis.register_function",
            ));
        }
    };
    if !shebang::is_valid_name(&function.name) {
        return Err(refuse(lua, shebang::NAME_RULE));
    }
    LOADING.with(|loading| {
        if !loading
            .lowercase_names
            .insert(function.name.to_ascii_lowercase())
        {
            return Err(refuse(lua, "Function already exists in the library"));
        }
        let description = function.description.as_deref().unwrap_or_default();
        loading
            .reservation
            .grow(size_of::<Declaration>() + function.name.len() + description.len())?;
        loading.functions.push((function, callback));
        Ok(())
    })
}

fn read_named(lua: &Lua, fields: &Table) -> Result<(Declaration, RegistryKey)> {
    let (mut name, mut description, mut callback) = (None, None, None);
    let mut flags = Flags::default();
    for field in fields.pairs::<Value, Value>() {
        let (key, value) = field?;
        let problem = "named argument key given to redis.register_function is not a string";
        match &*text(lua, &key, problem)?.to_ascii_lowercase() {
            b"function_name" => {
                let problem =
                    "function_name argument given to redis.register_function must be a string";
                name = Some(text(lua, &value, problem)?);
            }
            b"description" => {
                let problem =
                    "description argument given to redis.register_function must be a string";
                description = Some(text(lua, &value, problem)?);
            }
            b"callback" => {
                let problem =
                    "callback argument given to redis.register_function must be a function";
                callback = Some(keep_callback(lua, &value, problem)?);
            }
            b"flags" => flags = read_flags(lua, &value)?,
            _ => {
                return Err(refuse(
                    lua,
                    "unknown argument given to redis.register_function",
                ));
            }
        }
    }
    let missing = |what| {
        refuse(
            lua,
            &format!("redis.register_function must get a {what} argument"),
        )
    };
    let name = name.ok_or_else(|| missing("function name"))?;
    let callback = callback.ok_or_else(|| missing("callback"))?;
    Ok((
        Declaration {
            name,
            description,
            flags,
        },
        callback,
    ))
}

fn read_flags(lua: &Lua, names: &Value) -> Result<Flags> {
    const NOT_A_TABLE: &str =
        "flags argument to redis.register_function must be a table representing function flags";
    const UNKNOWN: &str = "unknown flag given";
    let names = names.as_table().ok_or_else(|| refuse(lua, NOT_A_TABLE))?;
    names
        .sequence_values()
        .try_fold(Flags::default(), |flags, name| {
            budget::spend(1)?;
            let name = text(lua, &name?, UNKNOWN)?.to_ascii_lowercase();
            flags.with(&name).ok_or_else(|| refuse(lua, UNKNOWN))
        })
}

fn text(lua: &Lua, value: &Value, problem: &str) -> Result<Bytes> {
    let text = to_text(lua, value)?.ok_or_else(|| refuse(lua, problem))?;
    Ok(Bytes::from(&*text.as_bytes()))
}

fn keep_callback(lua: &Lua, value: &Value, problem: &str) -> Result<RegistryKey> {
    lua.create_registry_value(value.as_function().ok_or_else(|| refuse(lua, problem))?)
}
