//! Injecting a fault into a keyspace, and removing it.

use std::fmt;

use crate::command::fault::{Action, Fault};
use crate::command::groups::server_state;
use crate::command::state::{ActiveFault, ServerState};
use crate::command::table::Table;
use crate::sync::Arc;
use crate::types::glob::Glob;
use crate::{Error, Keyspace, Result};

impl Keyspace {
    /// Puts a [`Fault`] in force for all connections, open or not yet opened. If several would
    /// hit a command, the oldest does.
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
        let server = server_state(self);
        let names = (fault.commands.iter()).map(|name| name_in_table(server.table, name));
        let globs = fault.patterns.iter().map(|pattern| Glob::new(pattern));
        let (names, globs) = (names.collect::<Result<_>>()?, globs.collect::<Result<_>>()?);
        let active = server.faults.add(fault, names, globs, &server.hooks);
        Ok(InjectedFault { server, active })
    }
}

fn name_in_table(table: &Table, name: &str) -> Result<&'static str> {
    let words: Vec<_> = name.split([' ', '|']).map(str::as_bytes).collect();
    let row = table.resolve(&words).ok();
    row.filter(|row| row.name_words == words.len())
        .map(|row| row.name)
        .ok_or_else(|| Error::InvalidSetting(format!("there is no command {name:?}").into()))
}

/// A [`Fault`] that [`Keyspace::inject`] has put in force. Dropping this leaves it in force.
#[derive(Clone)]
pub struct InjectedFault {
    server: Arc<ServerState>,
    active: Arc<ActiveFault>,
}

impl InjectedFault {
    /// How many commands it has hit. A delay counts from its start.
    pub fn fired(&self) -> u64 {
        self.active.fired()
    }

    /// Ends the fault. A delay that has begun runs its course.
    pub fn remove(&self) {
        (self.server.faults).remove(&self.active, &self.server.hooks);
    }
}

impl fmt::Debug for InjectedFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InjectedFault")
            .field("fault", &self.active.fault)
            .field("fired", &self.fired())
            .finish()
    }
}
