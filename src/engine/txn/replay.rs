//! Applying a primary's transactions while the keyspace is being read.

use std::hint;

use smallvec::SmallVec;

use super::Txn;
use crate::Result;
use crate::engine::changes::{Effect, apply_all};
use crate::engine::pubsub::Event;
use crate::engine::store::Key;
use crate::engine::time::Millis;

/// So many keys wait for memory together.
const OVERLAP: usize = 32;

/// Consecutive effects. Most put a string, and those need no allocation to be applied.
pub(crate) enum Run<'a> {
    Strings(Vec<StringPut<'a>>),
    Effects(Vec<Effect>),
}

pub(crate) struct StringPut<'a> {
    pub(crate) db: u8,
    pub(crate) key: &'a [u8],
    pub(crate) text: &'a [u8],
    pub(crate) deadline: Option<Millis>,
}

impl Txn<'_, '_> {
    /// Runs `changes` as a replay. The waiters that it serves see the present, as readers do.
    pub(in crate::engine) fn replay<R>(&mut self, changes: impl FnOnce(&mut Self) -> R) -> R {
        self.books.begin_replay();
        let outcome = changes(self);
        self.books.end_replay();
        outcome
    }

    pub(in crate::engine) fn apply_runs(&mut self, runs: &[Run]) -> Result<()> {
        runs.iter().try_for_each(|run| match run {
            Run::Strings(puts) => puts.chunks(OVERLAP).try_for_each(|it| self.put_strings(it)),
            Run::Effects(effects) => apply_all(self, effects),
        })
    }

    fn put_strings(&mut self, puts: &[StringPut]) -> Result<()> {
        let keys = puts.iter().map(|put| self.key(put.db, put.key));
        let keys: SmallVec<[Key; OVERLAP]> = keys.collect();
        self.prefetch(&keys);
        // The entries, too, are fetched side by side.
        for key in &keys {
            let database = self.shard(key.address.shard).databases.get(key.db);
            hint::black_box(database.and_then(|it| it.find(key)).is_some());
        }
        for (key, put) in keys.iter().zip(puts) {
            (self.open(key)?).set_text(put.text, put.deadline, Event::string("set"))?;
        }
        Ok(())
    }
}
