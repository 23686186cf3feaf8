//! Everything that one keyspace has of Lua.
//!
//! It is locked by a dynamic transaction, by one over everything, or by a thread that has no shard.

use super::{Digest, Flags, Functions, ScriptLimits, Scripts, shebang};
use crate::command::refusal::Outcome;
use crate::engine::{Engine, Txn};
use crate::{Bytes, Result};

#[derive(Default)]
pub(crate) struct Runtime {
    pub(crate) scripts: Scripts,
    pub(crate) limits: ScriptLimits,
    functions: Functions,
    /// The version of the engine's libraries that `functions` holds.
    version: u64,
}

impl Runtime {
    /// The functions of the engine's libraries, compiled anew if those were changed from elsewhere.
    pub(crate) fn functions(&mut self, engine: &Engine) -> &mut Functions {
        let libraries = engine.libraries();
        if self.version != libraries.version {
            (self.functions, self.version) = (Functions::default(), libraries.version);
            for source in libraries.sources.values() {
                // One that fails here keeps its source, and has no functions.
                let _ = self.functions.load(source, false, self.limits);
            }
        }
        &mut self.functions
    }

    /// Whether the script that is the first argument of `EVAL`, `EVALSHA` or `FCALL` may write.
    pub(crate) fn may_write(&mut self, engine: &Engine, command: &str, script: &[u8]) -> bool {
        let flags = match command {
            "eval" => shebang::script_flags(script).ok().flatten(),
            "evalsha" => Digest::parse(script).and_then(|it| self.scripts.flags(&it)),
            _ => self.functions(engine).flags(script),
        };
        !flags.is_some_and(|flags| flags.contains(Flags::NO_WRITES))
    }

    /// Loads a library, and returns its name.
    pub(in crate::command) fn load_library(
        &mut self,
        engine: &Engine,
        txn: &mut Txn,
        source: &[u8],
        replace: bool,
    ) -> Outcome<Bytes> {
        txn.begin_write()?;
        let (name, limits) = (shebang::library_name(source)?, self.limits);
        let replaced = engine.libraries().size_of(&name);
        txn.admit_libraries(name.len() + source.len(), replaced)?;
        self.functions(engine).load(source, replace, limits)?;
        txn.set_library(name.clone(), Some(source.into()))?;
        self.version = engine.libraries().version;
        Ok(name)
    }

    /// Stores libraries that have been checked. The others keep their state.
    pub(crate) fn store_libraries(
        &mut self,
        engine: &Engine,
        txn: &mut Txn,
        libraries: &[(Bytes, Bytes)],
    ) -> Result<()> {
        self.functions(engine);
        for (name, source) in libraries {
            txn.set_library(name.clone(), Some(source.clone()))?;
            self.functions.delete(name);
        }
        let mut sources = libraries.iter().map(|(_, source)| source);
        // Otherwise they are all compiled anew.
        if sources.all(|source| self.functions.load(source, false, self.limits).is_ok()) {
            self.version = engine.libraries().version;
        }
        Ok(())
    }

    /// Deletes a library, and returns whether it was there.
    pub(crate) fn delete_library(
        &mut self,
        engine: &Engine,
        txn: &mut Txn,
        name: &[u8],
    ) -> Result<bool> {
        txn.begin_write()?;
        if !engine.libraries().sources.contains_key(name) {
            return Ok(false);
        }
        self.functions(engine).delete(name);
        txn.set_library(name.into(), None)?;
        self.version = engine.libraries().version;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use crate::engine::Effect;
    use crate::{Keyspace, Reply};

    #[test]
    fn a_library_that_arrives_as_an_effect_can_be_called() -> crate::Result<()> {
        let db = Keyspace::new();
        let source = "#!lua name=a\nredis.register_function('f', function() return 1 end)";
        for source in [Some(source.into()), None] {
            let (name, expected) = ("a".into(), source.is_some().then_some(Reply::Integer(1)));
            db.engine().apply(&[Effect::Library { name, source }])?;
            assert_eq!(db.fcall("f", [""; 0], [""; 0]).ok(), expected);
        }
        Ok(())
    }
}
