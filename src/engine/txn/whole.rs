//! What a transaction over every shard can do with a whole database.

use std::mem;

use super::Txn;
use crate::engine::effect::Effect;
use crate::engine::entry::Entry;
use crate::engine::key::{Address, Key};
use crate::engine::removal::{Removal, RemovalCause};
use crate::engine::shard::Database;
use crate::engine::slot::Class;

impl Txn<'_, '_> {
    /// The number of keys, including expired ones that are not freed yet, as in Redis.
    pub(crate) fn len(&self, db: u8) -> usize {
        self.databases(db).map(Database::len).sum()
    }

    /// Every live key's entry.
    pub(crate) fn entries(&mut self, db: u8) -> impl Iterator<Item = &Entry> {
        let now = self.now();
        let entries = self
            .databases(db)
            .flat_map(Database::slots)
            .map(|slot| slot.entry());
        entries.filter(move |entry| !entry.is_expired(now))
    }

    /// Empties a database. Unless a listener or a rollback needs them, no key is visited.
    pub(crate) fn flush(&mut self, db: u8) {
        if self.len(db) == 0 {
            return;
        }
        let books = &mut self.books;
        books.record(|| Effect::Flush { db });
        for (number, shard) in self.shards.iter_mut() {
            if shard
                .databases
                .get(db)
                .is_none_or(|database| database.len() == 0)
            {
                continue;
            }
            let database = mem::take(shard.databases.get_or_create(db));
            if let Some(old_values) = books.old_values() {
                for slot in database.slots() {
                    let address = Address {
                        shard: *number,
                        tag: slot.tag(),
                    };
                    old_values.keep(
                        &Key {
                            address,
                            db,
                            name: slot.entry().key(),
                        },
                        Some(slot),
                        database.extents(),
                    );
                }
            }
            if books.has_listener() {
                let entries = database.slots().map(|slot| slot.entry().clone());
                let cause = RemovalCause::Flushed;
                books
                    .journal()
                    .removals
                    .extend(entries.map(|entry| Removal { db, entry, cause }));
            }
            books.charge_tables(database.table_bytes(), 0);
            for class in Class::ALL {
                let usage = database.census[class.index()];
                books.charge(class, -usage);
                books.journal().garbage.bytes += usage.bytes as usize;
            }
            books.journal().garbage.databases.push(database);
        }
    }

    fn databases(&self, db: u8) -> impl Iterator<Item = &Database> {
        debug_assert_eq!(self.shards.len(), self.books.engine.shards.len());
        self.shards
            .iter()
            .filter_map(move |(_, shard)| shard.databases.get(db))
    }
}
