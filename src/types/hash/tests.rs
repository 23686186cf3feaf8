use std::collections::{BTreeMap, BTreeSet};

use rand::{SeedableRng, rngs::SmallRng};

use super::*;

type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<i64>)>;

fn hash_of(fields: impl IntoIterator<Item = impl ToString>) -> Hash {
    let mut hash = Hash::default();
    for field in fields {
        hash.insert(field.to_string().as_bytes(), b"value", 7);
    }
    hash
}

fn listing(hash: &Hash) -> String {
    hash.iter()
        .map(|(field, _)| String::from_utf8_lossy(field))
        .collect()
}

fn change_both(hash: &mut Hash, model: &mut Model, field: Vec<u8>, rng: &mut SmallRng) {
    let value = vec![b'v'; rng.random_range(0..3)];
    let time = rng.random_range(-50..50);
    let old = model.get(&field).cloned();
    let old_deadline = old.as_ref().and_then(|(_, deadline)| *deadline);
    match rng.random_range(0..20) {
        choice @ 0..10 => {
            let (written, deadline) = match choice {
                0..5 => (hash.insert(&field, &value, 7), None),
                _ => (
                    hash.insert_keeping_deadline(&field, &value, 7),
                    old_deadline,
                ),
            };
            let new = (value, deadline);
            assert_eq!(written == Written::Added, old.is_none());
            assert_eq!(written == Written::Unchanged, old.as_ref() == Some(&new));
            model.insert(field, new);
        }
        10..16 => {
            let changed = hash.set_deadline(&field, time);
            assert!(changed == old.is_some() || old_deadline == Some(time));
            model.entry(field).and_modify(|entry| entry.1 = Some(time));
        }
        16 => {
            assert_eq!(hash.clear_deadline(&field), old_deadline.is_some());
            model.entry(field).and_modify(|entry| entry.1 = None);
        }
        17 => {
            let earliest = model.values().filter_map(|entry| entry.1).min();
            assert_eq!(hash.next_deadline(), earliest);
            let is_due = |entry: &(_, Option<i64>)| entry.1.is_some_and(|deadline| deadline < time);
            assert_eq!(
                hash.is_all_due(time),
                !model.is_empty() && model.values().all(is_due)
            );
            let popped = hash
                .pop_due(time)
                .map(|field| model.remove(&field).unwrap().1.unwrap());
            assert_eq!(popped, earliest.filter(|&deadline| deadline < time));
        }
        _ => {
            let expected = model.remove(&field).is_some();
            assert_eq!(hash.remove(&field), expected);
        }
    }
}

#[test]
fn behaves_like_a_btree_map_and_leaves_its_clones_alone() {
    let mut rng = SmallRng::seed_from_u64(1);
    for (spread, encoding) in [(20, "listpackex"), (1500, "hashtable")] {
        let (mut hash, mut model) = (Hash::default(), Model::new());
        for _ in 0..12 {
            let (clone, model_of_clone) = (hash.clone(), model.clone());
            for _ in 0..500 {
                let field = rng.random_range(0..spread).to_string().into_bytes();
                change_both(&mut hash, &mut model, field, &mut rng);
            }
            for (hash, model) in [(&hash, &model), (&clone, &model_of_clone)] {
                hash.validate();
                let mut found = Model::new();
                hash.scan(0, usize::MAX, |(field, value)| {
                    assert_eq!(hash.get(field), Some(value));
                    found.insert(field.to_vec(), (value.to_vec(), hash.deadline(field)));
                });
                assert_eq!((hash.len(), &found), (model.len(), model));
            }
        }
        assert_eq!(hash.encoding(), encoding);
    }
}

#[test]
fn a_small_hash_lists_its_fields_as_redis_does() {
    let mut hash = hash_of('a'..='f');
    for (field, deadline, expected) in [
        (b"d", 90, "dabcef"),
        (b"b", 90, "bdacef"),
        (b"d", 90, "dbacef"),
        (b"f", 95, "dbface"),
        (b"e", 80, "edbfac"),
    ] {
        assert!(hash.set_deadline(field, deadline));
        assert_eq!(listing(&hash), expected);
    }
    assert!(!hash.set_deadline(b"d", 90));
    hash.insert(b"g", b"1", 7);
    hash.clear_deadline(b"d");
    assert_eq!(listing(&hash), "ebfacgd");
    hash.insert(b"b", b"9", 7);
    hash.insert(b"a", b"7", 7);
    hash.insert_keeping_deadline(b"e", b"6", 7);
    assert_eq!(listing(&hash), "efacgdb");
}

#[test]
fn conversions_happen_where_redis_makes_them() {
    assert!(!hash_of([1]).is_too_small_for(512) && hash_of([1]).is_too_small_for(513));
    assert_eq!(hash_of(0..512).encoding(), "listpack");
    assert_eq!(hash_of(0..513).encoding(), "hashtable");
    assert_eq!(hash_of(["x".repeat(64)]).encoding(), "listpack");
    assert_eq!(hash_of(["x".repeat(65)]).encoding(), "hashtable");
}

#[test]
fn a_table_pays_for_deadlines_only_while_it_has_some() {
    let mut hash = hash_of(0..600);
    let without = hash.heap_bytes();
    hash.set_deadline(b"1", i64::MAX);
    assert!(hash.heap_bytes() > without);
    hash.clear_deadline(b"1");
    assert_eq!(hash.heap_bytes(), without);
}

#[test]
fn random_fields_belong_to_the_hash_and_samples_are_distinct() {
    let mut rng = SmallRng::seed_from_u64(2);
    assert_eq!(Hash::default().random(&mut rng), None);
    for hash in [hash_of(0..50), hash_of(0..600)] {
        let (field, value) = hash.random(&mut rng).unwrap();
        assert_eq!(hash.get(field), Some(value));
        for count in [0, 30, usize::MAX] {
            let sample = BTreeSet::from_iter(hash.sample(count, &mut rng));
            assert_eq!(sample.len(), count.min(hash.len()));
        }
    }
}
