use std::collections::BTreeSet;

use rand::{SeedableRng, rngs::SmallRng};

use super::*;

fn set_of(members: impl IntoIterator<Item = impl ToString>) -> Set {
    let mut set = Set::default();
    for member in members {
        set.insert(member.to_string().as_bytes(), 7);
    }
    set
}

fn listing(set: &Set) -> String {
    Vec::from_iter(set.iter().map(String::from_utf8_lossy)).join(" ")
}

#[test]
fn behaves_like_a_btree_set_and_leaves_its_clones_alone() {
    let mut rng = SmallRng::seed_from_u64(1);
    for (spread, text_share) in [(200, 0.0), (900, 0.0), (20, 0.1), (300, 0.01)] {
        let (mut set, mut model) = (Set::default(), BTreeSet::new());
        for insert_share in [0.9, 0.5, 0.1] {
            let (clone, model_of_clone) = (set.clone(), model.clone());
            for _ in 0..2000 {
                let prefix = if rng.random_bool(text_share) { "+" } else { "" };
                let member = format!("{prefix}{}", rng.random_range(-spread..spread)).into_bytes();
                assert_eq!(set.contains(&member), model.contains(&member));
                if rng.random_bool(insert_share) {
                    assert_eq!(set.insert(&member, 7), model.insert(member));
                } else {
                    assert_eq!(set.remove(&member), model.remove(&member));
                }
            }
            for (set, model) in [(&set, &model), (&clone, &model_of_clone)] {
                set.validate();
                let mut members = Vec::new();
                assert_eq!(set.scan(0, usize::MAX, |member| members.push(member)), 0);
                members.sort();
                assert!(members.into_iter().eq(model));
            }
        }
    }
}

#[test]
fn integers_are_sorted_until_a_string_comes() {
    let extremes = set_of([0, i64::MAX, -1, i64::MIN]);
    assert_eq!(
        listing(&extremes),
        format!("{} -1 0 {}", i64::MIN, i64::MAX)
    );
    let mut set = set_of(["3", "1", "a", "2"]);
    assert_eq!(listing(&set), "1 3 a 2");
    set.remove(b"a");
    assert_eq!((&*listing(&set), set.encoding()), ("1 3 2", "listpack"));
}

#[test]
fn conversions_happen_where_redis_makes_them() {
    let encoding = |integers: i32, extra: &[&str]| {
        let integers = (0..integers).map(|value| value.to_string());
        set_of(integers.chain(extra.iter().map(ToString::to_string))).encoding()
    };
    assert_eq!(encoding(512, &[]), "intset");
    assert_eq!(encoding(513, &[]), "hashtable");
    assert_eq!(encoding(127, &["a", "a"]), "listpack");
    assert_eq!(encoding(127, &["a", "b"]), "hashtable");
    assert_eq!(encoding(128, &["a"]), "hashtable");
    assert_eq!(encoding(1, &[&"x".repeat(64)]), "listpack");
    assert_eq!(encoding(1, &[&"x".repeat(65)]), "hashtable");
    assert!(!set_of(["a"]).is_too_small_for(&[&b"a"[..]; 128]));
    assert!(set_of(["a"]).is_too_small_for(&[&b"a"[..]; 129]));
}

#[test]
fn random_members_belong_to_the_set_and_samples_are_distinct() {
    let mut rng = SmallRng::seed_from_u64(2);
    assert_eq!(Set::default().random(&mut rng), None);
    for set in [set_of(0..50), set_of('a'..='z'), set_of(0..1000)] {
        assert!(set.contains(set.random(&mut rng).unwrap()));
        for count in [0, 1, 20, 120, 500, usize::MAX] {
            let sample = BTreeSet::from_iter(set.sample(count, &mut rng));
            assert_eq!(sample.len(), count.min(set.len()));
            assert!(sample.iter().all(|member| set.contains(member)));
        }
    }
}

#[test]
fn a_set_built_at_once_is_the_one_that_insertions_give() {
    let long = "x".repeat(MAX_PACKED_MEMBER + 1);
    for integers in [0, 3, 126, 127, 128, 512, 513, 3000] {
        for rest in [&[][..], &["a"], &["a", "-9"], &[&long]] {
            let numbers = (0..integers).rev().map(|it: i32| it.to_string());
            let members = Vec::from_iter(numbers.chain(rest.iter().map(|it| it.to_string())));
            let mut slices = Vec::from_iter(members.iter().map(String::as_bytes));
            Set::sort_leading_integers(&mut slices);
            let (built, expected) = (Set::from_distinct(&slices, 7), set_of(&members));
            built.validate();
            assert_eq!(built.encoding(), expected.encoding());
            assert_eq!(built.len(), members.len());
            assert!(slices.iter().all(|member| built.contains(member)));
            if built.encoding() != "hashtable" {
                assert_eq!(listing(&built), listing(&expected));
                assert!(built.iter().eq(slices));
            }
        }
    }
}
