//! The libraries of `FUNCTION LOAD`, and the functions that `FCALL` finds in them.
//!
//! Function names are unique across libraries, whatever their case. A load that fails changes
//! nothing.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::interpreter::{InterpreterSlot, Kind, Program};
use super::registration::{self, Declaration, Registered};
use super::{Flags, Invocation, Outcome, ScriptLimits, Stopped, error_reply, shebang};
use crate::{Bytes, Reply};

/// How long a library's top level may run.
const LOAD_TIME: Duration = Duration::from_millis(500);

/// A loaded library.
pub(crate) struct Library {
    pub(crate) name: Bytes,
    pub(crate) source: Bytes,
    pub(crate) functions: Vec<Declaration>,
}

struct Callable {
    library: Bytes,
    declaration: Declaration,
    program: Program,
}

/// The libraries with their interpreter. A new one costs nothing; replace it to flush.
#[derive(Default)]
pub(crate) struct Functions {
    slot: InterpreterSlot,
    libraries: BTreeMap<Vec<u8>, Library>,
    by_lowercase_name: HashMap<Vec<u8>, Callable>,
}

impl Functions {
    /// Loads a library and returns its name.
    pub(crate) fn load(
        &mut self,
        source: &[u8],
        replace: bool,
        limits: ScriptLimits,
    ) -> Result<Bytes, Reply> {
        let name = shebang::library_name(source)?;
        if !replace && self.libraries.contains_key(&*name) {
            return Err(error_reply(&[b"ERR Library '", &name, b"' already exists"]));
        }
        let time = limits.time.min(LOAD_TIME);
        match self.install(&name, source, ScriptLimits { time, ..limits }) {
            Ok(installed) => installed.map(|()| name),
            Err(Stopped::Time) => Err(Reply::error(
                "ERR Error registering functions: ERR FUNCTION LOAD timeout",
            )),
            Err(stopped) => Err(stopped.into()),
        }
    }

    fn install(
        &mut self,
        name: &Bytes,
        source: &[u8],
        limits: ScriptLimits,
    ) -> Result<Result<(), Reply>, Stopped> {
        let registered = self.slot.enter(Kind::Function, limits, |interpreter| {
            registration::run_library(interpreter, shebang::code(source))
        })?;
        Ok(registered.and_then(|registered| self.adopt(name, source, registered)))
    }

    fn adopt(&mut self, name: &Bytes, source: &[u8], registered: Registered) -> Result<(), Reply> {
        for (function, _) in &registered {
            if self
                .find(&function.name)
                .is_some_and(|taken| taken.library != *name)
            {
                return Err(error_reply(&[
                    b"ERR Function ",
                    &function.name,
                    b" already exists",
                ]));
            }
        }
        self.delete(name);
        let mut library = Library {
            name: name.clone(),
            source: source.into(),
            functions: Vec::new(),
        };
        for (declaration, program) in registered {
            library.functions.push(declaration.clone());
            let key = declaration.name.to_ascii_lowercase();
            let library = name.clone();
            self.by_lowercase_name.insert(
                key,
                Callable {
                    library,
                    declaration,
                    program,
                },
            );
        }
        self.libraries.insert(name.to_vec(), library);
        Ok(())
    }

    /// Removes a library, and returns whether it was there.
    pub(crate) fn delete(&mut self, name: &[u8]) -> bool {
        let Some(library) = self.libraries.remove(name) else {
            return false;
        };
        for function in library.functions {
            self.by_lowercase_name
                .remove(&function.name.to_ascii_lowercase());
        }
        true
    }

    /// The libraries, by name.
    pub(crate) fn libraries(&self) -> impl Iterator<Item = &Library> {
        self.libraries.values()
    }

    /// How many libraries there are, and how many functions.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.libraries.len(), self.by_lowercase_name.len())
    }

    /// The bytes of the Lua heap, and those of the libraries' sources.
    pub(crate) fn memory(&self) -> (usize, usize) {
        let sources = self.libraries().map(|it| it.name.len() + it.source.len());
        (self.slot.used_memory(), sources.sum())
    }

    /// The flags of `function`, if it exists.
    pub(crate) fn flags(&self, function: &[u8]) -> Option<Flags> {
        Some(self.find(function)?.declaration.flags)
    }

    pub(super) fn has_library(&self, name: &[u8]) -> bool {
        self.libraries.contains_key(name)
    }

    /// The name of the library that has `function`.
    pub(super) fn library_of(&self, function: &[u8]) -> Option<&Bytes> {
        Some(&self.find(function)?.library)
    }

    fn find(&self, function: &[u8]) -> Option<&Callable> {
        self.by_lowercase_name.get(&function.to_ascii_lowercase())
    }

    /// Calls `function`, or answers that there is none. Its flags are for the host to enforce.
    pub(crate) fn call(&mut self, function: &[u8], invocation: Invocation) -> Outcome {
        let key = function.to_ascii_lowercase();
        if let Some(callable) = self.by_lowercase_name.get(&key)
            && !self.slot.holds(&callable.program)
        {
            let library = &self.libraries[&*callable.library];
            let (name, source) = (library.name.clone(), library.source.clone());
            if let Err(refusal) = self.install(&name, &source, invocation.limits)? {
                return Ok(refusal);
            }
        }
        let Some(callable) = self.by_lowercase_name.get(&key) else {
            return Ok(Reply::error("ERR Function not found"));
        };
        let name = &callable.declaration.name;
        self.slot
            .run(Kind::Function, &callable.program, name, invocation)
    }
}

impl Library {
    /// This library's entry in `FUNCTION LIST`.
    pub(crate) fn describe(&self, with_code: bool) -> Reply {
        let functions = self.functions.iter().map(|function| {
            Reply::map([
                ("name", Reply::Bulk(function.name.clone())),
                ("description", function.description.clone().into()),
                (
                    "flags",
                    Reply::set(function.flags.names().map(Reply::status)),
                ),
            ])
        });
        let fields = [
            ("library_name", Reply::Bulk(self.name.clone())),
            ("engine", Reply::bulk("LUA")),
            ("functions", Reply::array(functions)),
        ];
        let code = with_code.then(|| ("library_code", Reply::Bulk(self.source.clone())));
        Reply::map(fields.into_iter().chain(code))
    }
}
