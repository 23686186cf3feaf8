//! A script that has run past `busy-reply-threshold`, as other clients see it.

use std::time::Duration;

use super::hooks::{Hook, Hooks};
use crate::command::refusal::{Outcome, Refusal};
use crate::command::reply::Reply;
use crate::sync::Mutex;

const UNKILLABLE: &str = "UNKILLABLE Sorry the script already executed write commands against the \
    dataset. You can either wait the script termination or kill the server in a hard way using the \
    SHUTDOWN NOSAVE command.";

#[derive(Clone)]
pub(in crate::command) struct RunningScript {
    /// `None` for a script of `EVAL`.
    pub(in crate::command) function: Option<RunningFunction>,
    pub(in crate::command) elapsed: Duration,
    pub(in crate::command) has_written: bool,
    is_killed: bool,
}

/// What `FUNCTION STATS` shows, since it cannot ask the interpreter meanwhile.
#[derive(Clone)]
pub(in crate::command) struct RunningFunction {
    pub(in crate::command) name: Reply,
    pub(in crate::command) command: Reply,
    /// How many libraries there are, and how many functions.
    pub(in crate::command) counts: (usize, usize),
}

impl RunningScript {
    /// What other commands are told meanwhile.
    pub(in crate::command) fn refusal(&self) -> Refusal {
        let kind = self.function.as_ref().map_or("SCRIPT", |_| "FUNCTION");
        let advice = format!("You can only call {kind} KILL or SHUTDOWN NOSAVE.");
        Refusal::Line(format!("BUSY Redis is busy running a script. {advice}").into())
    }
}

#[derive(Default)]
pub(in crate::command) struct BusyScript(Mutex<Option<RunningScript>>);

impl BusyScript {
    pub(in crate::command) fn get(&self) -> Option<RunningScript> {
        self.0.lock().clone()
    }

    /// Called by the script again and again. Returns whether it has been killed.
    pub(in crate::command) fn report(
        &self,
        hooks: &Hooks,
        function: impl FnOnce() -> Option<RunningFunction>,
        elapsed: Duration,
        has_written: bool,
    ) -> bool {
        let mut running = self.0.lock();
        let script = running.get_or_insert_with(|| RunningScript {
            function: function(),
            elapsed,
            has_written,
            is_killed: false,
        });
        (script.elapsed, script.has_written) = (elapsed, has_written);
        hooks.set(Hook::BusyScript, true);
        script.is_killed
    }

    pub(in crate::command) fn clear(&self, hooks: &Hooks) {
        *self.0.lock() = None;
        hooks.set(Hook::BusyScript, false);
    }

    /// The answer to `FUNCTION KILL` or `SCRIPT KILL`, if a script is busy.
    pub(in crate::command) fn kill(&self, is_for_function: bool) -> Option<Outcome> {
        let mut running = self.0.lock();
        let script = running.as_mut()?;
        Some(if script.has_written {
            Err(Refusal::Line(UNKILLABLE.into()))
        } else if script.function.is_some() != is_for_function {
            Err(script.refusal())
        } else {
            script.is_killed = true;
            Ok(Reply::ok())
        })
    }
}
