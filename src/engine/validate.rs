//! Every invariant of the engine, checked by the tests while no other thread uses it.

use std::collections::BTreeMap;

use crate::engine::Engine;
use crate::engine::budget::Usage;
use crate::engine::store::{Address, Class, Entry, Lane, Tag};
use crate::types::object::{Collection, Object};

impl Engine {
    pub(crate) fn validate(&self) {
        let mut total = Usage::of_bytes(self.evictions.policy().memory());
        let (mut fixed, mut volatile) = (
            Usage::of_bytes(self.evictions.fixed_bytes()),
            Usage::default(),
        );
        let mut tables = 0;
        for number in self.shard_numbers() {
            let shard = self.shard(number).read();
            for db in shard.databases.numbers() {
                let Some(database) = shard.databases.get(db) else {
                    continue;
                };
                let mut census = [Usage::default(); 4];
                for lane in Lane::BOTH
                    .into_iter()
                    .filter(|&it| database.table(it).heap_bytes() > 0)
                {
                    database.table(lane).validate();
                    for slot in database.table(lane).iter_from(Tag::default()) {
                        let (entry, class) = (slot.entry(), slot.class());
                        let key = self.key(db, entry.key());
                        assert_eq!(
                            key.address,
                            Address {
                                shard: number,
                                tag: slot.tag()
                            }
                        );
                        assert!(
                            std::ptr::eq(database.find(&key).unwrap().1, slot),
                            "{entry:?} twice"
                        );
                        assert_eq!(lane, Lane::of(entry));
                        assert_eq!(class.has_deadline(), entry.deadline().is_some());
                        assert!(self.populated_shards.contains(number));
                        if let Some(due) = entry.next_due() {
                            assert!(
                                self.timed_shards.contains(number) && database.schedule.covers(due)
                            );
                        }
                        entry.object().into_iter().for_each(validate_object);
                        census[class.index()] += Usage::of_key(entry.size());
                    }
                }
                assert_eq!(census, database.census);
                tables += database.table_bytes() as i64;
                total += Usage::of_bytes(database.table_bytes()) + census.into_iter().sum();
                fixed += census[Class::new(false, true).index()]
                    + census[Class::new(true, true).index()];
                volatile += census[Class::new(true, false).index()];
            }
        }
        assert_eq!(self.ledger.used(), total);
        assert_eq!(self.ledger.table_bytes(), tables);
        assert_eq!(
            (self.ledger.fixed(), self.ledger.volatile()),
            (fixed, volatile)
        );
    }

    /// Every stored key, expired or not, with its entry and its pin.
    pub(crate) fn contents(&self) -> BTreeMap<(u8, Vec<u8>), (Entry, bool)> {
        let mut contents = BTreeMap::new();
        for shard in self.shards.iter().map(|shard| shard.read()) {
            for db in shard.databases.numbers() {
                for slot in shard
                    .databases
                    .get(db)
                    .iter()
                    .flat_map(|database| database.slots())
                {
                    let (entry, pinned) = (slot.entry().clone(), slot.class().is_pinned());
                    contents.insert((db, entry.key().to_vec()), (entry, pinned));
                }
            }
        }
        contents
    }
}

fn validate_object(object: &Object) {
    fn check<T: Collection>(collection: &T, validate: fn(&T)) {
        assert!(!collection.is_spent(), "an emptied collection kept its key");
        validate(collection);
    }
    match object {
        Object::Text(_) => {}
        Object::List(list) => check(list, |it| it.validate()),
        Object::Hash(hash) => check(hash, |it| it.validate()),
        Object::Set(set) => check(set, |it| it.validate()),
        Object::SortedSet(set) => check(set, |it| it.validate()),
        Object::Stream(stream) => stream.validate(),
    }
}
