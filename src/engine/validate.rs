//! Every invariant of the engine, checked by the tests while no other thread uses it.

use std::collections::BTreeMap;

use super::Engine;
use super::store::DATABASES;
use super::store::{Address, Class, Entry, Lane, Tag, Usage};
use super::time::Millis;
use crate::sync::Ordering::Relaxed;
use crate::types::object::{Collection, Object};

impl Engine {
    pub(crate) fn validate(&self) {
        let overhead = |bytes| if self.is_private() { 0 } else { bytes };
        let mut total = Usage::of_bytes(overhead(self.evictor.policy().memory()));
        let (mut unevictable, mut volatile) = (
            Usage::of_bytes(self.evictor.initial_bytes.load(Relaxed)),
            Usage::default(),
        );
        let mut tables = 0;
        for number in self.shards.numbers() {
            let shard = self.shards.get(number).read();
            for db in shard.databases.numbers() {
                let Some(database) = shard.databases.get(db) else {
                    continue;
                };
                let mut usage = [Usage::default(); 4];
                for lane in Lane::BOTH
                    .into_iter()
                    .filter(|&it| database.table(it).heap_bytes() > 0)
                {
                    database.table(lane).validate();
                    for slot in database.table(lane).iter_from(Tag::default()) {
                        let (entry, class) = (slot.entry(), slot.class());
                        let key = match entry.is_live() {
                            true => self.live_key(db, entry.key()),
                            false => self.key(db, entry.key()),
                        };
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
                        assert!(self.shards.populated.contains(number));
                        if let Some(due) = entry.next_due() {
                            assert!(
                                self.shards.timed.contains(number)
                                    && database.covers(slot.tag(), due)
                            );
                            assert!(due == Millis::MAX || self.shards.due.has_due(number, due + 1));
                        }
                        entry.object().into_iter().for_each(validate_object);
                        usage[class.index()] += Usage::of_key(entry.size());
                    }
                }
                assert_eq!(usage, database.usage);
                tables += overhead(database.table_bytes()) as i64;
                total +=
                    Usage::of_bytes(overhead(database.table_bytes())) + usage.into_iter().sum();
                unevictable +=
                    usage[Class::new(false, true).index()] + usage[Class::new(true, true).index()];
                volatile += usage[Class::new(true, false).index()];
            }
        }
        let libraries = Usage::of_bytes(self.libraries().size());
        (total, unevictable) = (total + libraries, unevictable + libraries);
        assert_eq!(self.budget.used(), total);
        assert_eq!(self.budget.table_bytes(), tables);
        assert_eq!(
            (self.budget.unevictable(), self.budget.volatile()),
            (unevictable, volatile)
        );
    }

    /// Every stored key, expired or not, with its entry and its pin.
    pub(crate) fn contents(&self) -> BTreeMap<(u8, Vec<u8>), (Entry, bool)> {
        let mut contents = BTreeMap::new();
        for shard in self.shards.numbers().map(|it| self.shards.get(it).read()) {
            for db in 0..DATABASES {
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
