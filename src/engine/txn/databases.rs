//! What a transaction over every shard can do with a whole database.

use std::cell::LazyCell;
use std::mem;

use rand::seq::{IndexedRandom, IteratorRandom};

use super::{KeyGuard, Txn};
use crate::Result;
use crate::engine::effect::{Effect, Removal, RemovalCause};
use crate::engine::store::{Class, DATABASES, Database, Entry, Key, Lane, Tag, Usage};
use crate::engine::time::Millis;

/// After drawing this many expired keys in a row, a random pick goes through all keys instead.
const DRAWS: usize = 100;

impl Txn<'_, '_> {
    /// The number of keys, including expired ones that are not freed yet, as in Redis.
    pub(crate) fn len(&self, db: u8) -> usize {
        self.databases(db).map(Database::len).sum()
    }

    /// How many changes there have been to the keys of all databases, including those undone.
    pub(crate) fn count_changes(&self) -> u64 {
        let databases = (0..DATABASES).flat_map(|db| self.databases(db));
        databases.map(|database| database.changes).sum()
    }

    /// How many of the keys have a deadline.
    pub(crate) fn count_deadlines(&self, db: u8) -> usize {
        self.databases(db)
            .map(|it| it.count(Class::has_deadline))
            .sum()
    }

    /// The mean time left to a few keys with deadlines from each shard, or 0 if none is alive.
    pub(crate) fn sample_mean_ttl(&mut self, db: u8) -> Millis {
        let now = self.now();
        let (sum, count) = self
            .databases(db)
            .flat_map(|it| it.table(Lane::Timed).iter_from(Tag::default()).take(4))
            .filter_map(|slot| slot.entry().deadline()?.checked_sub(now))
            .filter(|&left| left > 0)
            .fold((0, 0), |(sum, count), left| {
                (sum + i128::from(left), count + 1)
            });
        (sum / count.max(1)) as Millis
    }

    /// Every live key's entry.
    pub(crate) fn entries(&mut self, db: u8) -> impl Iterator<Item = &Entry> {
        let now = self.now();
        self.entries_at(db, now)
    }

    /// Any live key's entry, each as likely as another.
    pub(crate) fn random_entry(&mut self, db: u8) -> Option<&Entry> {
        let (now, mut rng) = (self.now(), self.rng());
        let tables = self
            .databases(db)
            .flat_map(|it| Lane::BOTH.map(|lane| it.table(lane)));
        let tables: Vec<_> = tables.filter(|table| !table.is_empty()).collect();
        for _ in 0..DRAWS {
            let table = tables.choose_weighted(&mut rng, |table| table.len()).ok()?;
            let entry = table.pick(&mut rng)?.entry();
            if !entry.is_gone(now) {
                return Some(entry);
            }
        }
        self.entries_at(db, now).choose(&mut rng)
    }

    fn entries_at(&self, db: u8, now: Millis) -> impl Iterator<Item = &Entry> {
        let entries = self
            .databases(db)
            .flat_map(Database::slots)
            .map(|slot| slot.entry());
        entries.filter(move |entry| !entry.is_gone(now))
    }

    /// Empties a database. Unless a listener or a rollback needs them, no key is visited.
    pub(crate) fn flush(&mut self, db: u8) -> Result<()> {
        self.begin_write()?;
        if self.len(db) == 0 {
            return Ok(());
        }
        self.note_all_changed(&[db]);
        self.state.record(|| Effect::Flush { db });
        self.empty(db, self.state.has_listener());
        Ok(())
    }

    /// The same with no record. The listeners hear of the keys if `is_heard`.
    pub(in crate::engine) fn empty(&mut self, db: u8, is_heard: bool) {
        let state = &mut self.state;
        // A replay has no time of its own.
        let (engine, known) = (state.engine, state.time_read().filter(|_| !state.replaying));
        let now = LazyCell::new(|| known.unwrap_or_else(|| engine.now()));
        for (number, shard) in self.shards.iter_mut() {
            if shard
                .databases
                .get(db)
                .is_none_or(|database| database.len() == 0)
            {
                continue;
            }
            let emptied = shard.databases.get_or_create(db);
            let (prefixes, database) = (emptied.take_prefixes(), mem::take(emptied));
            prefixes.into_iter().for_each(|it| emptied.add_prefix(it));
            emptied.changes = database.changes + database.len() as u64;
            if let Some(old_values) = state.old_values() {
                for slot in database.slots() {
                    let key = Key::of_slot(*number, db, slot);
                    old_values.keep(&key, Some(slot), database.extents());
                }
            }
            if is_heard {
                for entry in database.slots().map(|slot| slot.entry().clone()) {
                    let cause = match entry.next_due().is_some() && entry.is_gone(*now) {
                        true => RemovalCause::Expired,
                        false => RemovalCause::Flushed,
                    };
                    state.journal().removals.push(Removal { db, entry, cause });
                }
            }
            state.charge_tables(database.table_bytes(), 0);
            for class in Class::ALL {
                let usage = database.usage[class.index()];
                state.charge(class, -usage);
            }
            // Live values are dropped by this thread, once it has unlocked.
            if db < DATABASES && !state.engine.is_private() {
                let garbage = &mut state.journal().garbage;
                garbage.bytes += database.usage.into_iter().sum::<Usage>().bytes as usize;
                garbage.databases.extend(database.leave_to_captures());
            }
        }
        for (_, shard) in self.shards.iter_mut() {
            let shard = &mut **shard;
            state.shrink_policy(&*shard.policy, &mut shard.adaptive, false);
        }
    }

    /// Gives two databases each other's keys. Unless a rollback needs them, no key is visited.
    pub(crate) fn swap(&mut self, first: u8, second: u8) -> Result<()> {
        self.begin_write()?;
        if first == second || self.len(first) + self.len(second) == 0 {
            return Ok(());
        }
        self.note_all_changed(&[first, second]);
        let empty = Database::default();
        self.state.record(|| Effect::Swap { first, second });
        for (number, shard) in self.shards.iter_mut() {
            let databases = &mut shard.databases;
            let slots = || {
                [first, second]
                    .into_iter()
                    .filter_map(|db| databases.get(db))
                    .flat_map(Database::slots)
            };
            if slots().next().is_none() {
                continue;
            }
            if let Some(old_values) = self.state.old_values() {
                for (slot, db) in slots().flat_map(|slot| [(slot, first), (slot, second)]) {
                    let key = Key::of_slot(*number, db, slot);
                    let database = databases.get(db).unwrap_or(&empty);
                    let found = database.find(&key).map(|(_, slot)| slot);
                    old_values.keep(&key, found, database.extents());
                }
            }
            let moved = mem::take(databases.get_or_create(first));
            *databases.get_or_create(first) = mem::replace(databases.get_or_create(second), moved);
            // A prefix belongs to a number, and not to the keys.
            let taken = [second, first].map(|db| databases.get_or_create(db).take_prefixes());
            for (db, prefixes) in [first, second].into_iter().zip(taken) {
                let database = databases.get_or_create(db);
                prefixes.into_iter().for_each(|it| database.add_prefix(it));
            }
        }
        Ok(())
    }

    /// Notes a change to each registered key of `databases` that is alive in any of them. They are
    /// about to be emptied or swapped.
    fn note_all_changed(&mut self, databases: &[u8]) {
        for (_, shard) in self.shards.iter_mut() {
            let registered = shard.interests.iter().map(|interest| &interest.key);
            let affected = registered.filter(|key| databases.contains(&key.as_key().db));
            for owned in affected.cloned().collect::<Vec<_>>() {
                let mut is_alive = false;
                for &db in databases {
                    let key = owned.as_key().in_database(db);
                    is_alive |= KeyGuard::open(shard, &mut self.state, key).exists();
                }
                if is_alive {
                    self.state.journal().changed_keys.push(owned);
                }
            }
        }
    }

    fn databases(&self, db: u8) -> impl Iterator<Item = &Database> {
        debug_assert_eq!(self.shards.len(), self.state.engine.shards.len());
        self.shards
            .iter()
            .filter_map(move |(_, shard)| shard.databases.get(db))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;
    use crate::engine::{Engine, EngineOptions, Event, Scope};

    #[test]
    fn a_failed_transaction_undoes_a_swap_and_the_writes_around_it() -> Result<()> {
        let engine = Engine::new(EngineOptions::default());
        let keys = [
            (0, "both", None),
            (0, "zero", None),
            (3, "both", None),
            (3, "three", Some(Millis::MAX)),
        ];
        for (db, name, deadline) in keys {
            let key = engine.key(db, name.as_bytes());
            engine.write(&key, |txn| {
                txn.open(&key)?
                    .set_text(&[db], deadline, Event::string("set"))
            })?;
        }

        let outcome = engine.transact(Scope::Everything, |txn| {
            txn.all_or_nothing(|txn| {
                txn.open(&txn.key(0, b"zero"))?.remove();
                txn.swap(0, 3)?;
                assert!(txn.open(&txn.key(0, b"three"))?.remove());
                Err::<(), _>(Error::NoSuchKey)
            })
        });

        assert_eq!(outcome, Err(Error::NoSuchKey));
        engine.validate();
        let contents = engine.contents();
        assert_eq!(contents.len(), keys.len());
        for (db, name, deadline) in keys {
            let (entry, _) = &contents[&(db, name.into())];
            assert_eq!(
                (entry.text(), entry.deadline()),
                (Some(&[db][..]), deadline)
            );
        }
        Ok(())
    }
}
