//! Intercepting the commands of a script: the user's rights, the faults that apply there, and a
//! cluster's rules for its keys.

use super::cluster::{self, CrossSlot};
use super::rights;
use crate::command::fault::{Action, Call, Coverage};
use crate::command::refusal::{Outcome, Refusal};
use crate::command::script::Flags;
use crate::command::session::Session;
use crate::command::state::Hook;
use crate::command::table::Row;
use crate::command::table::flag::{self, DENYOOM, WRITE};

/// What interception has to know of one run of a script.
pub(in crate::command) struct ScriptRules {
    /// The flags for which a command may still be refused, as the script itself was not.
    refusable: flag::Flags,
    keeps_to_one_slot: bool,
    slot: Option<u16>,
}

impl ScriptRules {
    /// Admits a script with these flags and keys. There are no rules unless it was intercepted.
    #[inline]
    pub(in crate::command) fn new(
        session: &Session,
        flags: Option<Flags>,
        keys: &[&[u8]],
    ) -> Outcome<Option<Self>> {
        let rules = || Self::admit_script(session, flags, keys);
        session.intercepted.is_active.then(rules).transpose()
    }

    #[cold]
    fn admit_script(session: &Session, flags: Option<Flags>, keys: &[&[u8]]) -> Outcome<Self> {
        let declares = |flag| flags.is_some_and(|flags| flags.contains(flag));
        if session.server.hooks.has(Hook::ClusterRules) && declares(Flags::NO_CLUSTER) {
            return Err(Refusal::Err(
                "Can not run script on cluster, 'no-cluster' flag is set.",
            ));
        }
        if flags.is_some() && !declares(Flags::NO_WRITES) {
            let grows = !declares(Flags::ALLOW_OOM);
            let script = Call {
                // A fault that names the command has had its turn.
                name: "",
                flags: if grows { WRITE | DENYOOM } else { WRITE },
                keys: keys.into(),
            };
            check_faults(session, &script)?;
        }
        Ok(Self {
            refusable: flags.map_or(WRITE | DENYOOM, |_| 0),
            keeps_to_one_slot: flags.is_some() && !declares(Flags::ALLOW_CROSS_SLOT_KEYS),
            slot: session.intercepted.slot,
        })
    }

    /// Admits a command that the script calls.
    #[cold]
    pub(in crate::command) fn admit(
        &mut self,
        session: &Session,
        row: &Row,
        argv: &[&[u8]],
    ) -> Outcome<()> {
        rights::check(&session.client, row, argv)
            .map_err(|reason| Refusal::err(format!("ACL failure in script: {reason}")))?;
        let mut call = Call::new(row, argv);
        call.flags &= self.refusable;
        check_faults(session, &call)?;
        self.check_slot(session, &call)?;
        // Redis does not stop a script halfway for lack of memory.
        if row.has(WRITE) {
            self.refusable &= !DENYOOM;
        }
        Ok(())
    }

    fn check_slot(&mut self, session: &Session, call: &Call) -> Outcome<()> {
        if !session.server.hooks.has(Hook::ClusterRules) {
            return Ok(());
        }
        match cluster::common_slot(call.keys.iter().copied()) {
            Err(CrossSlot) => Err(Refusal::err(format!(
                "Command '{}' in script attempted to access keys that don't hash to the same slot",
                call.name
            ))),
            Ok(Some(slot)) if self.keeps_to_one_slot && slot != *self.slot.get_or_insert(slot) => {
                Err(Refusal::Err(
                    "Script attempted to access keys that do not hash to the same slot",
                ))
            }
            Ok(_) => Ok(()),
        }
    }
}

/// Only the faults that go by what a command does can hit inside a script.
fn check_faults(session: &Session, call: &Call) -> Outcome<()> {
    let server = &session.server;
    let hit = server.faults.trigger(&server.hooks, |active| {
        let is_covered = matches!(active.fault.coverage, Coverage::With(_)) && active.covers(call);
        is_covered.then(|| active.fault.action.on(call))
    });
    let Some((fault, Action::Refuse(line))) = hit else {
        return Ok(());
    };
    fault.count_firing();
    Err(Refusal::Line(line.into()))
}
