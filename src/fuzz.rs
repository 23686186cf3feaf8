//! What the targets in `tests/fuzz` need and the public API does not give.

use std::collections::BTreeMap;

use crate::Keyspace;
use crate::engine::{Change, Effect};
use crate::persist::codec;
use crate::types::object::Object;

/// Panics unless every invariant of the engine holds.
pub fn validate(db: &Keyspace) {
    db.engine().validate();
}

/// Each database's keys, expired or not, with their pins and what a snapshot holds of them.
pub fn contents(db: &Keyspace) -> BTreeMap<(u8, Vec<u8>), (bool, Vec<u8>)> {
    let mut contents = BTreeMap::new();
    for ((db, key), (entry, is_pinned)) in db.engine().contents() {
        let mut bytes = Vec::new();
        (codec::ENCODING.put)(db, &entry, &mut bytes);
        let encoding = match entry.object() {
            Some(Object::Hash(hash)) => hash.encoding(),
            Some(Object::Set(set)) => set.encoding(),
            _ => "",
        };
        // The order of a table's rows means nothing.
        if encoding == "hashtable" {
            bytes.sort_unstable();
        }
        contents.insert((db, key), (is_pinned, bytes));
    }
    contents
}

/// The greatest offset that these effects write at. As with `SETRANGE`, a string is padded up to it.
pub fn farthest_write(mut effects: &[u8]) -> usize {
    let mut farthest = 0;
    while let Ok(Some(effect)) = codec::read_effect(&mut effects, 0) {
        if let Effect::Key { change, .. } = effect
            && let Change::Written { offset, .. } = change
        {
            farthest = farthest.max(offset);
        }
    }
    farthest
}
