//! Lua scripts and function libraries, run as Redis runs them.
//!
//! A script reaches the outside only through its [`Host`], and ends within its [`ScriptLimits`]. Sources
//! are the truth and an interpreter only a cache of them: it is made on first use, and thrown away
//! after a stop or a panic, so that nothing of a runaway is left for the next script.

mod arguments;
mod budget;
mod cache;
mod convert;
mod exception;
mod functions;
mod heap;
mod interpreter;
mod modules;
mod registration;
mod restore;
mod runtime;
mod sandbox;
mod shebang;
#[cfg(test)]
mod tests;

pub use budget::ScriptLimits;
pub(crate) use budget::{Stopped, Watchdog};
pub(crate) use cache::{Digest, NO_SCRIPT, Retention, Scripts};
use functions::Functions;
pub use restore::RestorePolicy;
pub(crate) use runtime::Runtime;
pub(crate) use shebang::Flags;

use super::args::Words;
use crate::Reply;

/// What a script runs its commands on.
pub(crate) trait Host {
    /// Runs a command, or refuses it with an error reply. `argv` is never empty.
    fn call(&mut self, argv: &[&[u8]]) -> Reply;

    /// Answers `redis.acl_check_cmd` without running the command: a [`Reply::Boolean`], or an
    /// error for an unknown command or a wrong number of arguments. `argv` is never empty.
    fn permits(&mut self, argv: &[&[u8]]) -> Reply;

    /// The bytes that the commands of this run have added to the keyspace.
    fn stored(&self) -> usize;
}

/// What one run of a script or function is given.
pub(crate) struct Invocation<'a> {
    pub(crate) keys: Words<'a>,
    pub(crate) arguments: Words<'a>,
    pub(crate) host: &'a mut dyn Host,
    pub(crate) limits: ScriptLimits,
}

impl<'a> Invocation<'a> {
    pub(crate) fn new(
        (keys, arguments): (Words<'a>, Words<'a>),
        host: &'a mut dyn Host,
        limits: ScriptLimits,
    ) -> Self {
        Self {
            keys,
            arguments,
            host,
            limits,
        }
    }
}

/// How a run ended. A script's own error is a [`Reply::Error`], and its writes stay; those of a
/// [`Stopped`] one are to be undone.
pub(crate) type Outcome = Result<Reply, Stopped>;

/// An error reply made of `parts`, which may hold users' text.
fn error_reply(parts: &[&[u8]]) -> Reply {
    Reply::Error(convert::one_line(&parts.concat()))
}
