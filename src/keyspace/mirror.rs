//! A second keyspace that is fed only the effects of the first, by way of their bytes.

use std::io::BufReader;

use crate::engine::{EffectSink, Encoding, Engine, Record, Ticket};
use crate::persist::codec;
use crate::sync::{Arc, Mutex};
use crate::{Builder, Keyspace, ManualClock, Result};

pub(crate) struct Mirror {
    unapplied: Mutex<Vec<Vec<u8>>>,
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

    /// Takes the effects of `original`, which is new.
    pub(crate) fn follow(self: &Arc<Self>, original: &Keyspace) {
        original.engine.set_sink(self.clone());
    }

    /// Applies the effects so far, saves and loads every key, and validates the outcome.
    pub(crate) fn catch_up(&self) -> &Engine {
        let engine = &*self.copy.engine;
        let seed = engine.collection_seed();
        for record in self.unapplied.lock().drain(..) {
            engine
                .apply(&codec::decode_effects(&record, seed).unwrap())
                .unwrap();
        }
        engine.validate();

        let mut saved = Vec::new();
        for ((db, _), (entry, _)) in engine.contents() {
            codec::write_and_release(db, entry.clone(), &mut saved).unwrap();
        }
        // So small a buffer ends inside every kind of item.
        let mut input = BufReader::with_capacity(23, &saved[..]);
        let puts = std::iter::from_fn(|| codec::read_effect(&mut input, seed).unwrap());
        engine.apply(&Vec::from_iter(puts)).unwrap();
        engine.validate();
        engine
    }
}

impl EffectSink for Mirror {
    fn encoding(&self) -> Option<&'static Encoding> {
        Some(&codec::ENCODING)
    }

    fn append(&self, record: &mut Record) -> Ticket {
        self.unapplied.lock().push(record.bytes.clone());
        Ticket(0)
    }

    fn wait(&self, _: &Engine, _: Ticket) -> Result<()> {
        Ok(())
    }
}
