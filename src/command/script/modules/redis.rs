//! The `redis` module, through which a script reaches its [`Host`].
//!
//! Its functions are made once. They find the host of the current run in a scoped thread-local,
//! which lets the host borrow and costs a run no allocation.

use std::cell::Cell;

use mlua::{BorrowedBytes, IntoLua, Lua, Table, Value};
use scoped_tls_hkt::scoped_thread_local;

use crate::Reply;
use crate::command::args::until_nul;
use crate::command::resp::{Protocol, REDIS_VERSION};
use crate::command::script::arguments::{
    Arguments, as_number, define, to_number, to_text, truncate,
};
use crate::command::script::budget::{self, Reservation};
use crate::command::script::exception::{Result, error_table, refuse, throw};
use crate::command::script::interpreter::Kind;
use crate::command::script::{Digest, Host, convert, registration};
use crate::keyspace::Few;
use crate::types::double;

const VERSION_NUMBER: i32 = 0x08_08_00;

const LOG_LEVELS: [&str; 4] = ["LOG_DEBUG", "LOG_VERBOSE", "LOG_NOTICE", "LOG_WARNING"];
const REPLICATION_MODES: [(&str, i32); 5] = [
    ("REPL_NONE", 0),
    ("REPL_AOF", 1),
    ("REPL_SLAVE", 2),
    ("REPL_REPLICA", 2),
    ("REPL_ALL", 3),
];

scoped_thread_local!(static mut HOST: for<'a> &'a mut (dyn Host + 'a));
scoped_thread_local!(static PROTOCOL: Cell<Protocol>);

/// Does `work` with `host` behind `redis.call`. Also returns the version left by `redis.setresp`.
pub(in crate::command::script) fn with_host<T>(
    host: &mut dyn Host,
    work: impl FnOnce() -> T,
) -> (T, Protocol) {
    let protocol = Cell::new(Protocol::Resp2);
    let result = PROTOCOL.set(&protocol, || HOST.set(host, work));
    (result, protocol.get())
}

pub(super) fn module(lua: &Lua, kind: Kind) -> Result<Table> {
    let module = basics(lua)?;
    define(lua, &module, "call", |call| {
        match send(call, |host, argv| host.call(argv))? {
            (value, true) => Err(throw(call.lua, value)),
            (value, false) => Ok(value),
        }
    })?;
    define(lua, &module, "pcall", |call| {
        Ok(send(call, |host, argv| host.call(argv))?.0)
    })?;
    define(lua, &module, "acl_check_cmd", acl_check_cmd)?;
    define(lua, &module, "error_reply", error_reply)?;
    define(lua, &module, "status_reply", status_reply)?;
    define(lua, &module, "sha1hex", sha1hex)?;
    define(lua, &module, "setresp", setresp)?;
    define(lua, &module, "set_repl", set_repl)?;
    for (name, mode) in REPLICATION_MODES {
        module.raw_set(name, mode)?;
    }
    if kind == Kind::Script {
        // What Redis answers now that effects are always replicated, and outside its debugger.
        define(lua, &module, "replicate_commands", |_| Ok(true))?;
        define(lua, &module, "breakpoint", |_| Ok(false))?;
        define(lua, &module, "debug", |_| Ok(()))?;
    }
    Ok(module)
}

/// The module as the top level of a library sees it.
pub(in crate::command::script) fn for_loading(lua: &Lua) -> Result<Table> {
    let module = basics(lua)?;
    define(
        lua,
        &module,
        "register_function",
        registration::register_function,
    )?;
    Ok(module)
}

fn basics(lua: &Lua) -> Result<Table> {
    let module = lua.create_table_from(LOG_LEVELS.into_iter().zip(0..))?;
    module.raw_set("REDIS_VERSION", REDIS_VERSION)?;
    module.raw_set("REDIS_VERSION_NUM", VERSION_NUMBER)?;
    define(lua, &module, "log", log)?;
    Ok(module)
}

/// A command's argument.
enum Word {
    Text(BorrowedBytes),
    Number(crate::Bytes),
}

impl Word {
    fn new(value: &Value) -> Option<Self> {
        if let Value::String(text) = value {
            return Some(Self::Text(text.as_bytes()));
        }
        // Not Lua's 14 digits, and no exponent where a command may want an integer.
        let number = as_number(value)?;
        Some(Self::Number(
            if number.fract() == 0.0 && number.abs() <= (i64::MAX / 2) as f64 {
                itoa::Buffer::new().format(number as i64).into()
            } else {
                (*double::print(number)).into()
            },
        ))
    }

    fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text,
            Self::Number(digits) => digits,
        }
    }
}

type Request = fn(&mut dyn Host, &[&[u8]]) -> Reply;

/// Makes `request` of the host with the arguments as a command, unless they cannot be one.
fn ask(call: &Arguments, request: Request) -> Result<Result<Reply, &'static str>> {
    if call.len() == 0 {
        return Ok(Err(
            "Please specify at least one argument for this redis lib call",
        ));
    }
    let mut words = Few::new();
    for value in &call.values {
        let Some(word) = Word::new(value) else {
            return Ok(Err(
                "Lua redis lib command arguments must be strings or integers",
            ));
        };
        words.push(word);
    }
    let argv: Few<_> = words.iter().map(Word::as_bytes).collect();
    // The host may copy each argument, though all of them be one Lua string.
    let mut reservation = Reservation::default();
    reservation.grow(
        argv.iter()
            .fold(0, |sum, word| word.len().saturating_add(sum)),
    )?;
    budget::check()?;
    let (reply, stored) = HOST.with(|host| (request(host, &argv), host.stored()));
    drop(reservation);
    budget::check_room(stored)?;
    Ok(Ok(reply))
}

/// The answer to `request` as a Lua value, and whether it is an error.
fn send(call: &Arguments, request: Request) -> Result<(Value, bool)> {
    Ok(match ask(call, request)? {
        Ok(reply) => {
            let value = convert::to_lua(call.lua, &reply, PROTOCOL.with(Cell::get))?;
            (value, reply.is_error())
        }
        Err(problem) => {
            let table = error_table(call.lua, format!("ERR {problem}").as_bytes())?;
            (Value::Table(table), true)
        }
    })
}

fn acl_check_cmd(call: &Arguments) -> Result<bool> {
    match ask(call, |host, argv| host.permits(argv))? {
        Ok(Reply::Error(line)) => Err(throw(call.lua, error_table(call.lua, &line)?)),
        Ok(verdict) => Ok(verdict == Reply::Boolean(true)),
        Err(problem) => Err(refuse(call.lua, problem)),
    }
}

const NOT_ONE_STRING: &[u8] = b"ERR wrong number or type of arguments";

/// The first word is the code, and a single word is a message with the code `ERR`.
fn error_reply(call: &Arguments) -> Result<Table> {
    let (1, Value::String(text)) = (call.len(), call.get(1)) else {
        return error_table(call.lua, NOT_ONE_STRING);
    };
    let text = text.as_bytes();
    let text = until_nul(&text);
    let text = text.strip_prefix(b"-").unwrap_or(text);
    let (code, mut message) = match memchr::memchr(b' ', text) {
        Some(space) => (&text[..space], &text[space + 1..]),
        None => (&b"ERR"[..], text),
    };
    while let [b'\r' | b'\n', rest @ ..] | [rest @ .., b'\r' | b'\n'] = message {
        message = rest;
    }
    error_table(call.lua, &[code, b" ", message].concat())
}

fn status_reply(call: &Arguments) -> Result<Table> {
    match (call.len(), call.get(1)) {
        (1, line @ Value::String(_)) => call.lua.create_table_from([("ok", line)]),
        _ => error_table(call.lua, NOT_ONE_STRING),
    }
}

fn sha1hex(call: &Arguments) -> Result<Value> {
    if call.len() != 1 {
        return Err(refuse(call.lua, "wrong number of arguments"));
    }
    let text = to_text(call.lua, call.get(1))?.map(|text| text.as_bytes());
    let text = text.as_deref().unwrap_or_default();
    budget::spend(text.len())?;
    call.lua
        .create_string(Digest::of(text).as_bytes())?
        .into_lua(call.lua)
}

/// The only argument as a whole number, where anything else counts as zero.
fn only_setting(call: &Arguments, usage: &str) -> Result<i64> {
    if call.len() != 1 {
        return Err(refuse(call.lua, usage));
    }
    Ok(to_number(call.lua, call.get(1))?.map_or(0, truncate))
}

fn setresp(call: &Arguments) -> Result<()> {
    let chosen = match only_setting(call, "redis.setresp() requires one argument.")? {
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => return Err(refuse(call.lua, "RESP version must be 2 or 3.")),
    };
    PROTOCOL.with(|protocol| protocol.set(chosen));
    Ok(())
}

/// Checks the mode and no more: the log and replicas always get every write.
fn set_repl(call: &Arguments) -> Result<()> {
    const INVALID: &str =
        "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.";
    match only_setting(call, "redis.set_repl() requires one argument.")? {
        0..=3 => Ok(()),
        _ => Err(refuse(call.lua, INVALID)),
    }
}

/// Checks the level and no more: a library has no server log.
fn log(call: &Arguments) -> Result<()> {
    let lua = call.lua;
    if call.len() < 2 {
        return Err(refuse(lua, "redis.log() requires two arguments or more."));
    }
    match to_number(lua, call.get(1))?.map(truncate) {
        Some(0..=3) => Ok(()),
        Some(_) => Err(refuse(lua, "Invalid log level.")),
        None => Err(refuse(lua, "First argument must be a number (log level).")),
    }
}
