//! A second keyspace that is fed only the effects of the first.

use super::model::Model;
use crate::engine::{Effect, EffectSink, Millis, Ticket};
use crate::sync::Mutex;
use crate::{Keyspace, ManualClock, Result};

pub(super) struct Mirror {
    unapplied: Mutex<Vec<Vec<Effect>>>,
    copy: Keyspace,
}

impl Mirror {
    /// Its seed and its time are its own, and neither may matter.
    pub(super) fn new() -> Self {
        Self {
            unapplied: Mutex::default(),
            copy: Keyspace::builder()
                .clock(ManualClock::new())
                .build()
                .unwrap(),
        }
    }

    /// Applies the effects so far, and returns the keys that are then alive at `now`.
    pub(super) fn catch_up(&self, now: Millis) -> Model {
        for effects in self.unapplied.lock().drain(..) {
            self.copy.engine.apply(&effects).unwrap();
        }
        self.copy.engine.validate();
        Model::of(&self.copy.engine, now)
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
