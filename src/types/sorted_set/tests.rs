use std::collections::BTreeMap;
use std::ops::RangeBounds;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::*;

const SEED: u64 = 7;

/// Scores and members, in rank order.
type Model = Vec<(f64, Vec<u8>)>;

fn lend((score, member): &(f64, Vec<u8>)) -> Scored<'_> {
    (member, *score)
}

fn name(n: usize) -> Vec<u8> {
    format!("{n:04}").into_bytes()
}

fn numbered(len: usize, score: impl Fn(usize) -> f64) -> SortedSet {
    let mut set = SortedSet::default();
    for n in 0..len {
        set.insert(&name(n), score(n), SEED);
    }
    set
}

fn random_score(rng: &mut SmallRng) -> f64 {
    const EDGES: [f64; 8] = [
        0.0,
        -0.0,
        5e-324,
        -5e-324,
        f64::MAX,
        f64::MIN,
        f64::INFINITY,
        f64::NEG_INFINITY,
    ];
    match rng.random_range(0..3) {
        0 => EDGES[rng.random_range(0..EDGES.len())],
        1 => rng.random_range(-5..5).into(),
        _ => rng.random_range(-5.0..5.0),
    }
}

fn random_bound(rng: &mut SmallRng) -> Bound<f64> {
    let score = random_score(rng);
    [
        Bound::Included(score),
        Bound::Excluded(score),
        Bound::Unbounded,
    ][rng.random_range(0..3)]
}

fn write_to_both(set: &mut SortedSet, model: &mut Model, names: usize, rng: &mut SmallRng) {
    let member = name(rng.random_range(0..names));
    let rank = model.iter().position(|(_, other)| *other == member);
    assert_eq!(set.rank(&member), rank.map(|rank| (rank, model[rank].0)));
    assert_eq!(set.score(&member), rank.map(|rank| model[rank].0));
    let count = rng.random_range(0..4).min(model.len());
    match rng.random_range(0..20) {
        0 => assert_eq!(
            set.remove(&member),
            rank.map(|rank| model.remove(rank)).is_some()
        ),
        1..=3 => {
            let start = rng.random_range(0..=model.len() - count);
            assert_eq!(
                set.remove_range(start..start + count),
                model.drain(start..start + count).len()
            );
        }
        _ => {
            let row = (random_score(rng), member);
            let expected = match rank.map(|rank| model.remove(rank)) {
                None => Written::Added,
                Some(old) if old == row => Written::Unchanged,
                Some(_) => Written::Replaced,
            };
            assert_eq!(set.insert(&row.1, row.0, SEED), expected);
            model.insert(model.partition_point(|other| *other < row), row);
        }
    }
}

#[test]
fn agrees_with_a_sorted_vector_in_both_forms() {
    for (names, encoding) in [(3, "listpack"), (128, "listpack"), (1000, "skiplist")] {
        let mut rng = SmallRng::seed_from_u64(SEED);
        let (mut set, mut model) = (SortedSet::default(), Model::new());
        for _ in 0..200 {
            for _ in 0..20 {
                write_to_both(&mut set, &mut model, names, &mut rng);
            }
            set.validate();
            assert!(set.iter().rev().eq(model.iter().rev().map(lend)));
            let bounds = (random_bound(&mut rng), random_bound(&mut rng));
            let inside = model.iter().filter(|(score, _)| bounds.contains(score));
            assert!(
                set.range(set.ranks_by_score(bounds.0, bounds.1))
                    .eq(inside.map(lend))
            );
        }
        assert_eq!(set.encoding(), encoding);
        assert_eq!(set.remove_range(0..usize::MAX), model.len());
        assert_eq!(
            (set.heap_bytes(), set.get(usize::MAX), set.random(&mut rng)),
            (0, None, None)
        );
    }
}

#[test]
fn becomes_large_past_128_members_or_64_bytes() {
    let mut set = numbered(128, |_| 1.0);
    assert_eq!(
        (set.insert(&name(5), 2.0, SEED), set.encoding()),
        (Written::Replaced, "listpack")
    );
    assert_eq!(
        (set.insert(b"", 2.0, SEED), set.encoding()),
        (Written::Added, "skiplist")
    );
    for (len, encoding) in [(64, "listpack"), (65, "skiplist")] {
        let mut set = SortedSet::default();
        set.insert(&vec![b'x'; len], 1.0, SEED);
        assert_eq!(set.encoding(), encoding);
    }
}

#[test]
fn negative_zero_ties_with_zero_and_keeps_its_sign_only_when_large() {
    for (len, keeps_sign) in [(3, false), (200, true)] {
        let mut set = numbered(len, |n| if n == 1 { 1.0 } else { 0.0 });
        assert_eq!(set.insert(&name(1), -0.0, SEED), Written::Replaced);
        assert_eq!(set.insert(&name(1), 0.0, SEED), Written::Unchanged);
        let (member, score) = set.get(1).unwrap();
        assert_eq!(
            (member, score.is_sign_negative()),
            (&name(1)[..], keeps_sign)
        );
        assert_eq!(set.score(member).unwrap().is_sign_negative(), keeps_sign);
    }
}

#[test]
fn lexical_bounds_become_ranks() {
    use LexBound::{Excluded, Highest, Included, Lowest};
    for len in [100, 5000] {
        let set = numbered(len, |_| 0.0);
        assert_eq!(set.ranks_by_lex(Lowest, Highest), 0..len);
        assert_eq!(
            set.ranks_by_lex(Included(b"0010"), Excluded(b"0090")),
            10..90
        );
        assert_eq!(
            set.ranks_by_lex(Excluded(b"0010"), Included(b"0090")),
            11..91
        );
        assert_eq!(set.ranks_by_lex(Excluded(b"005"), Included(b"z")), 50..len);
        assert_eq!(
            set.ranks_by_lex(Included(b"0090"), Included(b"0010")),
            90..90
        );
        assert_eq!(set.ranks_by_lex(Highest, Lowest), len..len);
    }
}

#[test]
fn building_in_bulk_equals_inserting_one_by_one() {
    let mut rng = SmallRng::seed_from_u64(SEED);
    for len in [0, 128, 3000] {
        let rows: Model = (0..len)
            .map(|_| (random_score(&mut rng), name(rng.random_range(0..len))))
            .collect();
        let mut expected = SortedSet::default();
        for (score, member) in &rows {
            expected.insert(member, *score, SEED);
        }
        let set = SortedSet::from_members(rows.iter().map(lend).collect(), SEED);
        set.validate();
        assert!(set.iter().eq(expected.iter()));
        assert_eq!(set.encoding(), expected.encoding());
    }
}

#[test]
fn a_scan_visits_each_member_once() {
    for len in [100, 2000] {
        let set = numbered(len, |n| n as f64);
        let (mut seen, mut cursor) = (Vec::new(), 0);
        loop {
            cursor = set.scan(cursor, 10, |scored| seen.push(scored));
            if cursor == 0 {
                break;
            }
        }
        seen.sort_by_key(|&(member, _)| member);
        assert!(set.iter().eq(seen));
    }
}

#[test]
fn random_picks_are_even_and_samples_distinct() {
    let mut rng = SmallRng::seed_from_u64(SEED);
    let set = numbered(200, |n| n as f64);
    let mut picks = BTreeMap::<_, usize>::new();
    for _ in 0..20_000 {
        *picks.entry(set.random(&mut rng).unwrap().0).or_default() += 1;
    }
    assert!(picks.len() == 200 && picks.values().all(|count| (55..150).contains(count)));
    for count in [0, 150, usize::MAX] {
        assert_eq!(
            BTreeMap::from_iter(set.sample(count, &mut rng)).len(),
            count.min(200)
        );
    }
}

#[test]
fn a_clone_is_unaffected_by_writes() {
    for len in [50, 2000] {
        let mut set = numbered(len, |n| n as f64);
        let clone = set.clone();
        set.insert(&name(3), -1.0, SEED);
        set.remove(&name(4));
        set.remove_range(10..len - 10);
        set.validate();
        clone.validate();
        assert!(clone.iter().eq(numbered(len, |n| n as f64).iter()));
    }
}
