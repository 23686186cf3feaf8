//! The faults that are in force, and choosing the one that hits a command.

use super::hooks::{Hook, Hooks};
use crate::command::fault::{Action, Call, Coverage, Fault};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{Arc, AtomicU64, Mutex};
use crate::types::glob::Glob;

pub(in crate::command) struct ActiveFault {
    /// Rises in the order of injection.
    pub(in crate::command) number: u64,
    pub(in crate::command) fault: Fault,
    names: Vec<&'static str>,
    globs: Vec<Glob>,
    /// The commands that it has skipped or hit.
    met: AtomicU64,
    fired: AtomicU64,
}

impl ActiveFault {
    pub(in crate::command) fn covers(&self, call: &Call) -> bool {
        let parent = call.name.split('|').next();
        let is_named = |name: &&str| *name == call.name || Some(*name) == parent;
        let covers_command = match self.fault.coverage {
            _ if !self.names.is_empty() => self.names.iter().any(is_named),
            Coverage::All => true,
            Coverage::With(flag) => call.flags & flag != 0,
            Coverage::Without(flag) => call.flags & flag == 0,
            Coverage::WithKeys => !call.keys.is_empty(),
        };
        let has_key = |glob: &Glob| call.keys.iter().any(|key| glob.matches(key));
        covers_command && (self.globs.is_empty() || self.globs.iter().any(has_key))
    }

    pub(in crate::command) fn count_firing(&self) {
        self.fired.fetch_add(1, Release);
    }

    pub(in crate::command) fn fired(&self) -> u64 {
        self.fired.load(Acquire)
    }
}

#[derive(Default)]
pub(in crate::command) struct Faults {
    /// Oldest first.
    active: Mutex<Vec<Arc<ActiveFault>>>,
    next_number: AtomicU64,
}

impl Faults {
    /// `names` and `globs` are the fault's commands and patterns, checked.
    pub(in crate::command) fn add(
        &self,
        fault: Fault,
        names: Vec<&'static str>,
        globs: Vec<Glob>,
        hooks: &Hooks,
    ) -> Arc<ActiveFault> {
        self.edit(hooks, |faults| {
            let added = Arc::new(ActiveFault {
                number: self.next_number.fetch_add(1, Relaxed),
                fault,
                names,
                globs,
                met: 0.into(),
                fired: 0.into(),
            });
            if added.fault.times > 0 {
                faults.push(added.clone());
            }
            added
        })
    }

    pub(in crate::command) fn remove(&self, fault: &ActiveFault, hooks: &Hooks) {
        self.edit(hooks, |all| all.retain(|it| it.number != fault.number));
    }

    pub(in crate::command) fn next_number(&self) -> u64 {
        self.next_number.load(Relaxed)
    }

    /// The oldest fault for which `action` has one, and that has no more commands to skip.
    pub(in crate::command) fn trigger(
        &self,
        hooks: &Hooks,
        action: impl Fn(&ActiveFault) -> Option<Action>,
    ) -> Option<(Arc<ActiveFault>, Action)> {
        if !hooks.has(Hook::Faults) {
            return None;
        }
        self.edit(hooks, |faults| {
            let (at, action, earlier) = faults.iter().enumerate().find_map(|(at, active)| {
                let action = action(active)?;
                let met = active.met.fetch_add(1, Relaxed);
                Some((at, action, met.checked_sub(active.fault.skip)?))
            })?;
            let active = faults[at].clone();
            if earlier + 1 == active.fault.times {
                faults.remove(at);
            }
            Some((active, action))
        })
    }

    fn edit<R>(&self, hooks: &Hooks, edit: impl FnOnce(&mut Vec<Arc<ActiveFault>>) -> R) -> R {
        let mut faults = self.active.lock();
        let result = edit(&mut faults);
        hooks.set(Hook::Faults, !faults.is_empty());
        result
    }
}
