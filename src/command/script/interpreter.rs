//! A sandboxed Lua state: compiling for it, running in it, and replacing it after a stop.
//!
//! All Lua code runs inside [`InterpreterSlot::enter`], and so under a budget.

use mlua::{
    Error, Function, IntoLuaMulti, Lua, LuaOptions, LuaString, RegistryKey, StdLib, Table, Value,
};

use super::arguments::to_text;
use super::budget::{self, ScriptLimits, Stopped};
use super::exception::Result;
use super::heap::{self, Heap};
use super::modules::{base, redis};
use super::sandbox::Sandbox;
use super::{Invocation, Outcome, convert, error_reply, exception};
use crate::Reply;
use crate::command::args::until_nul;
use crate::sync::Arc;

/// Scripts and functions live in separate states, with slightly different globals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Script,
    Function,
}

/// Compiled code, good only for the interpreter that made it.
pub(super) struct Program {
    generation: u64,
    key: RegistryKey,
}

/// The place of an interpreter that comes and goes.
#[derive(Default)]
pub(super) struct InterpreterSlot {
    interpreter: Option<Box<Interpreter>>,
    generations: u64,
}

impl InterpreterSlot {
    /// Whether `program` can still be run.
    pub(super) fn holds(&self, program: &Program) -> bool {
        self.interpreter.is_some() && program.generation == self.generations
    }

    pub(super) fn used_memory(&self) -> usize {
        (self.interpreter.as_ref()).map_or(0, |it| it.lua.used_memory())
    }

    /// Does `work` within `limits`. The interpreter survives only if the work ends by itself.
    pub(super) fn enter<T>(
        &mut self,
        kind: Kind,
        limits: ScriptLimits,
        work: impl FnOnce(&Interpreter) -> Result<Result<T, Reply>>,
    ) -> Result<Result<T, Reply>, Stopped> {
        let existing = self.interpreter.take();
        self.generations += u64::from(existing.is_none());
        let generation = self.generations;
        let ended = budget::enforce(limits, || {
            let create = || Interpreter::new(kind, generation).map(Box::new);
            let interpreter = existing.map_or_else(create, Ok)?;
            interpreter.heap.limit_to(&interpreter.lua, limits.memory)?;
            // A scope holds the state's lock, so that each operation inside need not take it.
            let result = interpreter.lua.scope(|_| work(&interpreter))?;
            Ok((result, interpreter))
        })?;
        match ended {
            Ok((result, interpreter)) => {
                self.interpreter = Some(interpreter);
                Ok(result)
            }
            Err(error) => match exception::root_cause(&error) {
                Error::MemoryError(_) => Err(Stopped::Memory),
                cause => Ok(Err(error_reply(&[
                    b"ERR ",
                    exception::describe(cause).as_bytes(),
                ]))),
            },
        }
    }

    /// Runs a program that this slot [holds](Self::holds). Errors mention it as `name`.
    pub(super) fn run(
        &mut self,
        kind: Kind,
        program: &Program,
        name: &[u8],
        invocation: Invocation,
    ) -> Outcome {
        let reply = self.enter(kind, invocation.limits, |interpreter| {
            interpreter.run(program, name, invocation).map(Ok)
        })?;
        Ok(reply.unwrap_or_else(|refusal| refusal))
    }
}

pub(super) struct Interpreter {
    lua: Lua,
    kind: Kind,
    generation: u64,
    heap: Arc<Heap>,
    sandbox: Sandbox,
    /// Turns an uncaught error into a table of its line and position, while the stack is whole.
    report: Function,
}

impl Interpreter {
    fn new(kind: Kind, generation: u64) -> Result<Self> {
        let libraries = StdLib::TABLE | StdLib::STRING | StdLib::MATH;
        let lua = Lua::new_with(libraries, LuaOptions::new().catch_rust_panics(false))?;
        let tostring: Function = lua.globals().raw_get("tostring")?;
        let report = lua.create_function(move |lua, error| {
            // Lua would answer a failure by calling this again, until the C stack is too deep
            // for finalizers, which then leak. `call` finds the stop again.
            let Ok(error) = exception::caught(lua, error) else {
                budget::note_position(|| exception::script_position(lua));
                return Ok(None);
            };
            let line = error_line(lua, &tostring, error)?;
            let position = exception::script_position(lua).map(|text| lua.create_string(text));
            lua.create_sequence_from([Some(line), position.transpose()?])
                .map(Some)
        })?;
        let sandbox = Sandbox::new(&lua, kind)?;

        let heap = Arc::new(Heap::default());
        lua.set_app_data(Arc::clone(&heap));
        Ok(Self {
            lua,
            kind,
            generation,
            heap,
            sandbox,
            report,
        })
    }

    /// The function for `code`, or its syntax error.
    pub(super) fn compile(&self, code: &[u8], name: &str) -> Result<Result<Function, LuaString>> {
        self.lua.expire_registry_values();
        let name = self.lua.create_string(name)?;
        self.heap
            .metered(&self.lua, || base::compile(&self.lua, code, &name))
    }

    pub(super) fn keep(&self, function: Function) -> Result<Program> {
        Ok(self.program(self.lua.create_registry_value(function)?))
    }

    pub(super) fn program(&self, key: RegistryKey) -> Program {
        let generation = self.generation;
        Program { generation, key }
    }

    /// Runs the top level of a library, and returns the line of its error if it has one.
    pub(super) fn initialize(&self, top_level: Function) -> Result<Result<(), Vec<u8>>> {
        let ended = self
            .sandbox
            .while_loading(|| self.call((top_level, &self.report)))?;
        Ok(ended.map(drop).map_err(|failure| failure.line))
    }

    fn run(&self, program: &Program, name: &[u8], invocation: Invocation) -> Result<Reply> {
        let keys = self.strings(invocation.keys)?;
        let arguments = self.strings(invocation.arguments)?;
        let (ended, protocol) = redis::with_host(invocation.host, || match self.kind {
            Kind::Function => self.call((&program.key, &self.report, keys, arguments)),
            Kind::Script => {
                self.sandbox.set_inputs(keys, arguments)?;
                self.call((&program.key, &self.report))
            }
        });
        match ended? {
            Ok(value) => convert::to_reply(&value, protocol),
            Err(Failure {
                line,
                position: None,
            }) => Ok(error_reply(&[&line])),
            Err(Failure {
                line,
                position: Some(position),
            }) => Ok(error_reply(&[
                &line,
                b" script: ",
                name,
                b", on ",
                &position.as_bytes(),
                b".",
            ])),
        }
    }

    fn strings(&self, items: &[&[u8]]) -> Result<Table> {
        (self.lua).create_sequence_from(items.iter().map(|bytes| heap::text(bytes)))
    }

    /// Calls a function, given with the error handler and its arguments.
    fn call(&self, call: impl IntoLuaMulti) -> Result<Result<Value, Failure>> {
        let (succeeded, value): (bool, Value) = self
            .heap
            .metered(&self.lua, || self.sandbox.xpcall.call(call))?;
        if succeeded {
            return Ok(Ok(value));
        }
        // Lua skips the handler when it is out of memory, and gives up on one that overflows.
        let (line, position) = match exception::caught(&self.lua, value)? {
            Value::Table(report) => (report.raw_get::<LuaString>(1)?, report.raw_get(2)?),
            other => (
                self.lua
                    .create_string(format!("ERR {}", other.to_string()?))?,
                None,
            ),
        };
        let line = until_nul(&line.as_bytes()).to_vec();
        Ok(Err(Failure { line, position }))
    }
}

/// An error that a script did not catch.
struct Failure {
    line: Vec<u8>,
    position: Option<LuaString>,
}

fn error_line(lua: &Lua, tostring: &Function, error: Value) -> Result<LuaString> {
    if let Value::Table(table) = error {
        let line = to_text(lua, &table.raw_get("err")?)?;
        return line.map_or_else(|| lua.create_string("ERR unknown error"), Ok);
    }
    let text: LuaString = tostring.call(error)?;
    lua.create_string([b"ERR ", &*text.as_bytes()].concat())
}
