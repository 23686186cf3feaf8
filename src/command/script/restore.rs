//! Loading several libraries at once: all of them, or none.

use super::{Functions, Runtime, error_reply};
use crate::engine::Engine;
use crate::{Bytes, Reply};

/// What [`function_restore`](crate::Keyspace::function_restore) does with the libraries that are there.
///
/// Needs the feature `lua`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum RestorePolicy {
    /// They stay, and one with the name of a new one is an error.
    #[default]
    Append,
    /// They stay, unless a new one has their name.
    Replace,
    /// They are deleted.
    Flush,
}

impl RestorePolicy {
    pub(crate) const NAMED: [(&str, Self); 3] = [
        ("append", Self::Append),
        ("replace", Self::Replace),
        ("flush", Self::Flush),
    ];
}

impl Runtime {
    /// Tries the libraries in an interpreter of their own, and returns their names and sources.
    pub(crate) fn check_libraries(
        &mut self,
        engine: &Engine,
        sources: &[Vec<u8>],
        policy: RestorePolicy,
    ) -> Result<Vec<(Bytes, Bytes)>, Reply> {
        let (mut trial, mut libraries) = (Functions::default(), Vec::new());
        for source in sources {
            libraries.push((trial.load(source, false, self.limits)?, source[..].into()));
        }
        if policy == RestorePolicy::Flush {
            return Ok(libraries);
        }
        let is_taken = |name: &&Bytes| engine.libraries().sources.contains_key(*name);
        if policy == RestorePolicy::Append
            && let Some(name) = libraries.iter().map(|(name, _)| name).find(is_taken)
        {
            return Err(error_reply(&[b"ERR Library ", name, b" already exists"]));
        }
        let present = self.functions(engine);
        for function in trial.libraries().flat_map(|library| &library.functions) {
            let name = &function.name;
            if (present.library_of(name)).is_some_and(|owner| !trial.has_library(owner)) {
                return Err(error_reply(&[b"ERR Function ", name, b" already exists"]));
            }
        }
        Ok(libraries)
    }
}
