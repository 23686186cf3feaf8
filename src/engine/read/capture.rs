//! Every key as it was at one instant, read while writes go on.

use std::vec;

use rand::prelude::*;

use crate::Result;
use crate::engine::Engine;
use crate::engine::store::{Batch, Bytes, DATABASES, Database, Part};
use crate::engine::time::Millis;
use crate::engine::txn::Scope;
use crate::sync::Arc;

/// Yields the keys in batches, including those that had expired and were not freed yet. It locks
/// shards to do so, so the thread must hold none.
pub(crate) struct Capture {
    pub(crate) time: Millis,
    /// The names and sources of the function libraries.
    pub(crate) libraries: Vec<(Bytes, Bytes)>,
    engine: Arc<Engine>,
    parts: vec::IntoIter<Arc<Part>>,
}

impl Engine {
    /// Captures the present instant. `at_the_instant` runs while no transaction does.
    pub(crate) fn capture<R>(&self, at_the_instant: impl FnOnce() -> R) -> Result<(Capture, R)> {
        self.transact_unswept(Scope::Everything, |txn| {
            let mut parts = Vec::new();
            for (number, shard) in txn.shards_mut() {
                for db in shard.databases.numbers().take(DATABASES.into()) {
                    if shard.databases.get(db).is_none_or(|it| it.len() == 0) {
                        continue;
                    }
                    parts.push(
                        shard
                            .databases
                            .get_or_create(db)
                            .mark_for_capture(number, db),
                    );
                }
            }
            parts.sort_by_key(|part| part.db);
            let capture = Capture {
                time: txn.now(),
                libraries: self.libraries().sources.clone().into_iter().collect(),
                engine: self.me.upgrade().expect("it is in use"),
                parts: parts.into_iter(),
            };
            Ok((capture, at_the_instant()))
        })
    }
}

/// The databases come in ascending order.
impl Iterator for Capture {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        let part = self.parts.next()?;
        let mut batch = part.take().unwrap_or_else(|| {
            let databases = &mut self.engine.shards.get(part.shard).write().databases;
            databases.iter_mut().for_each(Database::copy_for_captures);
            part.take()
                .expect("a part is marked until it has been handed over")
        });
        // In hash order, the keys would pile up at one end of a table with the same seed.
        batch.entries.shuffle(&mut SmallRng::seed_from_u64(0));
        Some(batch)
    }
}
