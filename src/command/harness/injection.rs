//! The faults that are in force, and choosing the one that strikes a command.

use std::fmt;

use super::Harness;
use super::fault::{Action, Call, Fault, Reach};
use crate::command::dispatch;
use crate::command::state::ServerState;
use crate::sync::{
    Arc, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use crate::types::glob::Glob;
use crate::{Error, Keyspace, Result};

impl Keyspace {
    /// Puts a [`Fault`] in force for all connections, open or not yet opened. If several would
    /// strike a command, the oldest does.
    ///
    /// # Errors
    ///
    /// If the fault names a command that larder does not have, its error is not one line, or a
    /// pattern is too complex.
    ///
    /// ```
    /// # use larder::testing::Fault;
    /// # use larder::prelude::*;
    /// let db = Keyspace::new();
    /// let restart = db.inject(Fault::loading())?;
    /// assert!(db.connect().execute(["PING"]).is_error());
    /// restart.remove();
    /// assert_eq!(db.connect().execute(["PING"]).as_str(), Some("PONG"));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn inject(&self, fault: Fault) -> Result<InjectedFault> {
        if let Action::Refuse(text) | Action::Redirect(text) = &fault.action
            && (text.is_empty() || text.contains(['\r', '\n']))
        {
            let problem = "a fault's error or address must be one line of text";
            return Err(Error::InvalidArgument(problem));
        }
        let names = fault.commands.iter().map(|name| name_in_table(name));
        let globs = fault.patterns.iter().map(|pattern| Glob::new(pattern));
        let (names, globs) = (names.collect::<Result<_>>()?, globs.collect::<Result<_>>()?);
        let server = ServerState::of(self.instance());
        let armed = server.harness.refit(|fittings| {
            let armed = Arc::new(Armed {
                number: fittings.injected,
                fault,
                names,
                globs,
                met: 0.into(),
                fired: 0.into(),
            });
            fittings.injected += 1;
            if armed.fault.times > 0 {
                fittings.faults.push(armed.clone());
            }
            armed
        });
        Ok(InjectedFault { server, armed })
    }
}

fn name_in_table(name: &str) -> Result<&'static str> {
    let words: Vec<_> = name.split([' ', '|']).map(str::as_bytes).collect();
    let row = dispatch::resolve(&words).ok();
    row.filter(|row| row.name_words == words.len())
        .map(|row| row.name)
        .ok_or_else(|| Error::InvalidSetting(format!("there is no command {name:?}").into()))
}

/// A [`Fault`] that [`Keyspace::inject`] has put in force. Dropping this leaves it in force.
#[derive(Clone)]
pub struct InjectedFault {
    server: Arc<ServerState>,
    armed: Arc<Armed>,
}

impl InjectedFault {
    /// How many commands it has struck. A delay counts from its start.
    pub fn fired(&self) -> u64 {
        self.armed.fired.load(Acquire)
    }

    /// Ends the fault. A delay that has begun runs its course.
    pub fn remove(&self) {
        let is_other = |armed: &Arc<Armed>| armed.number != self.armed.number;
        (self.server.harness).refit(|fittings| fittings.faults.retain(is_other));
    }
}

impl fmt::Debug for InjectedFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InjectedFault")
            .field("fault", &self.armed.fault)
            .field("fired", &self.fired())
            .finish()
    }
}

pub(super) struct Armed {
    /// Rises in the order of injection.
    pub(super) number: u64,
    pub(super) fault: Fault,
    names: Vec<&'static str>,
    globs: Vec<Glob>,
    /// The commands that it has spared or struck.
    met: AtomicU64,
    fired: AtomicU64,
}

impl Armed {
    pub(super) fn covers(&self, call: &Call) -> bool {
        let parent = call.name.split('|').next();
        let is_named = |name: &&str| *name == call.name || Some(*name) == parent;
        let covers_command = match self.fault.reach {
            _ if !self.names.is_empty() => self.names.iter().any(is_named),
            Reach::All => true,
            Reach::With(flag) => call.flags & flag != 0,
            Reach::Without(flag) => call.flags & flag == 0,
            Reach::WithKeys => !call.keys.is_empty(),
        };
        let has_key = |glob: &Glob| call.keys.iter().any(|key| glob.matches(key));
        covers_command && (self.globs.is_empty() || self.globs.iter().any(has_key))
    }

    pub(super) fn note_fired(&self) {
        self.fired.fetch_add(1, Release);
    }
}

impl Harness {
    /// The oldest fault for which `action` has one and that has none left to spare.
    pub(super) fn strike(
        &self,
        action: impl Fn(&Armed) -> Option<Action>,
    ) -> Option<(Arc<Armed>, Action)> {
        self.refit(|fittings| {
            let mut faults = fittings.faults.iter().enumerate();
            let (at, action, earlier) = faults.find_map(|(at, armed)| {
                let action = action(armed)?;
                let met = armed.met.fetch_add(1, Relaxed);
                Some((at, action, met.checked_sub(armed.fault.skip)?))
            })?;
            let armed = fittings.faults[at].clone();
            if earlier + 1 == armed.fault.times {
                fittings.faults.remove(at);
            }
            Some((armed, action))
        })
    }
}
