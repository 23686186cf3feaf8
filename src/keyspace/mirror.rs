//! A second keyspace that is fed only the effects of the first.

use crate::engine::{Effect, EffectSink, Engine, Ticket};
use crate::sync::{Arc, Mutex};
use crate::{Builder, Keyspace, ManualClock, Result};

pub(crate) struct Mirror {
    unapplied: Mutex<Vec<Vec<Effect>>>,
    copy: Keyspace,
}

impl Mirror {
    /// Its time is its own and may not matter. Its seed shows only in the order of large collections.
    pub(crate) fn new(copy: Builder) -> Arc<Self> {
        Arc::new(Self {
            unapplied: Mutex::default(),
            copy: copy.clock(ManualClock::new()).build().unwrap(),
        })
    }

    /// Takes the effects of the keyspace that `original` builds.
    pub(crate) fn follow(self: &Arc<Self>, original: &mut Builder) {
        original.parts.sink = Some(self.clone());
    }

    /// Applies the effects so far, and validates the outcome.
    pub(crate) fn catch_up(&self) -> &Engine {
        for effects in self.unapplied.lock().drain(..) {
            self.copy.engine.apply(&effects).unwrap();
        }
        self.copy.engine.validate();
        &self.copy.engine
    }
}

impl EffectSink for Mirror {
    fn append(&self, effects: &[Effect]) -> Ticket {
        self.unapplied.lock().push(effects.to_vec());
        Ticket(0)
    }

    fn wait(&self, _: Ticket) -> Result<()> {
        Ok(())
    }
}
