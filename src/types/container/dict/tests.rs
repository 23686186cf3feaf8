use std::collections::HashMap;

use rand::{SeedableRng, rngs::SmallRng};

use super::*;

fn numbered(keys: Range<u32>) -> Dict {
    let mut dict = Dict::new(7);
    for key in keys {
        dict.insert(&key.to_le_bytes(), b"value");
    }
    dict
}

fn number(key: &[u8]) -> usize {
    u32::from_le_bytes(key.try_into().unwrap()) as usize
}

#[test]
fn behaves_like_a_hash_map_while_growing_and_shrinking() {
    let mut rng = SmallRng::seed_from_u64(1);
    let (mut dict, mut model) = (Dict::new(0), HashMap::new());
    for insert_share in [0.9, 0.5, 0.02, 0.9, 0.0] {
        for _ in 0..12_000 {
            let key = rng.random_range(0..3000).to_string().into_bytes();
            if rng.random_bool(insert_share) {
                let len = [0, 8, 124, 125, 400][rng.random_range(0..5)];
                let value = vec![rng.random_range(0..2); len];
                let expected = match model.insert(key.clone(), value.clone()) {
                    None => Written::Added,
                    Some(old) if old == value => Written::Unchanged,
                    Some(_) => Written::Replaced,
                };
                assert_eq!(dict.insert(&key, &value), expected);
            } else {
                assert_eq!(dict.remove_with(&key, <[u8]>::to_vec), model.remove(&key));
            }
        }
        dict.validate();
        assert_eq!(dict.len(), model.len());
        assert!(dict.iter().all(|(key, value)| model[key] == value));
    }
}

#[test]
fn a_write_to_a_clone_copies_one_chunk() {
    let original = numbered(0..5000);
    let mut clone = original.clone();
    clone.insert(&[0; 4], b"other");
    assert_eq!(original.get(&[0; 4]), Some(&b"value"[..]));
    let unshared = |bucket: &&Bucket| !bucket.chunk.is_shared();
    assert_eq!(clone.buckets.iter().filter(unshared).count(), 1);
    clone.validate();
}

#[test]
fn a_scan_yields_each_lasting_key_once_across_resizes() {
    let mut dict = numbered(0..1000);
    let (mut seen, mut cursor) = (vec![0; 4000], 0);
    for step in 0.. {
        cursor = dict.scan(cursor, 100, |key, _| seen[number(key)] += 1);
        if cursor == 0 {
            break;
        }
        for key in (1000..4000).map(u32::to_le_bytes) {
            if step % 2 == 0 {
                dict.insert(&key, b"");
            } else {
                dict.remove(&key);
            }
        }
    }
    assert_eq!(seen[..1000], [1; 1000]);
    assert!(seen.iter().all(|&times| times <= 1));
    assert_eq!(dict.scan(u64::MAX, usize::MAX, |_, _| panic!()), 0);
}

#[test]
fn removing_in_scan_order_gives_the_memory_back() {
    let mut dict = numbered(0..10_000);
    let mut keys = Vec::new();
    dict.scan(0, usize::MAX, |key, _| keys.push(key.to_vec()));
    assert!(keys.iter().all(|key| dict.remove(key)));
    dict.validate();
    assert_eq!(dict.heap_bytes(), Dict::new(7).heap_bytes());
}

#[test]
fn random_picks_do_not_favour_sparse_chunks() {
    let mut dict = numbered(0..1200);
    let chunk = dict.buckets[0].chunk.clone();
    for (key, _) in chunk.iter().skip(20) {
        dict.remove(key);
    }
    let mut rng = SmallRng::seed_from_u64(2);
    let mut picks = vec![0; 1200];
    for _ in 0..100 * dict.len() {
        picks[number(dict.random(&mut rng).unwrap().0)] += 1;
    }
    assert!(
        dict.iter()
            .all(|(key, _)| (55..150).contains(&picks[number(key)]))
    );
    assert_eq!(Dict::new(0).random(&mut rng), None);
}
