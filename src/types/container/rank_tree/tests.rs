use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

type Owned = (u64, Vec<u8>);

fn lend((key, bytes): &Owned) -> Item<'_> {
    (*key, bytes)
}

fn random_item(rng: &mut SmallRng, keys: u64) -> Owned {
    let mut bytes = rng.random_range(0..3000).to_string().into_bytes();
    match rng.random_range(0..20) {
        0 => bytes.clear(),
        1 => bytes.resize(rng.random_range(127..131), b'x'),
        _ => {}
    }
    (rng.random_range(0..keys), bytes)
}

fn assert_holds(tree: &RankTree, model: &[Owned]) {
    tree.validate();
    assert_eq!(tree.first(), model.first().map(lend));
    assert!(tree.range(0..usize::MAX).eq(model.iter().map(lend)));
    assert!(
        tree.range(0..usize::MAX)
            .rev()
            .eq(model.iter().rev().map(lend))
    );
}

fn numbered(len: u64) -> Vec<Owned> {
    (0..len)
        .map(|n| (n, format!("{n:016}").into_bytes()))
        .collect()
}

#[test]
fn agrees_with_a_sorted_vector_while_growing_and_shrinking() {
    for keys in [3, u64::MAX] {
        let mut rng = SmallRng::seed_from_u64(keys);
        let (mut tree, mut model) = (RankTree::default(), Vec::<Owned>::new());
        for step in 0..12_000 {
            let (key, bytes) = random_item(&mut rng, keys);
            let place = model.binary_search(&(key, bytes.clone()));
            let (Ok(rank) | Err(rank)) = place;
            assert_eq!(tree.rank(key, &bytes), rank);
            assert_eq!(tree.partition_point(|item| item < (key, &bytes)), rank);
            assert_eq!(tree.get(rank), model.get(rank).map(lend));
            if step % 8 > 0 {
                assert_eq!(tree.insert(key, &bytes), place.is_err());
                if place.is_err() {
                    model.insert(rank, (key, bytes));
                }
            } else {
                assert_eq!(
                    tree.remove(key, &bytes),
                    place.map(|at| model.remove(at)).is_ok()
                );
            }
            if step % 1000 == 0 {
                assert_holds(&tree, &model);
            }
        }
        while !model.is_empty() {
            let (key, bytes) = model.remove(rng.random_range(0..model.len()));
            assert!(tree.remove(key, &bytes));
            let start = rng.random_range(0..=model.len());
            let end = start + rng.random_range(0..150);
            let mut expected = model.drain(start..end.min(model.len()));
            tree.remove_range(start..end, |item| {
                assert_eq!(item, lend(&expected.next().unwrap()))
            });
            assert_eq!(expected.count(), 0);
            tree.validate();
        }
        assert_eq!((tree.len(), tree.heap_bytes()), (0, 0));
    }
}

#[test]
fn a_new_key_puts_an_item_in_its_place_whether_near_or_far() {
    let mut rng = SmallRng::seed_from_u64(1);
    let mut model = numbered(300);
    model
        .iter_mut()
        .for_each(|(key, _)| *key = 10_000 + *key * 4);
    let mut tree = RankTree::from_sorted(model.iter().map(lend));
    for step in 0..3000 {
        let (key, bytes) = &mut model[rng.random_range(0..300)];
        let reach = if step % 4 == 0 { 200 } else { 5 };
        let new = *key + rng.random_range(0..=2 * reach) - reach;
        tree.rekey(*key, new, bytes);
        *key = new;
        model.sort();
        assert!(tree.range(0..300).eq(model.iter().map(lend)));
    }
    assert_holds(&tree, &model);
}

#[test]
fn builds_from_sorted_items_of_any_number() {
    for len in [0, 1, 56, 57, 113, 3136, 3137, 10_000] {
        let model = numbered(len);
        assert_holds(&RankTree::from_sorted(model.iter().map(lend)), &model);
    }
}

#[test]
fn a_clone_is_unaffected_by_writes() {
    let model = numbered(5000);
    let mut tree = RankTree::default();
    for (key, bytes) in &model {
        tree.insert(*key, bytes);
    }
    let clone = tree.clone();
    tree.insert(7, b"new");
    tree.remove_range(100..4900, |_| {});
    tree.validate();
    assert_holds(&clone, &model);
}

#[test]
fn writes_never_copy_a_long_neighbour() {
    let mut tree = RankTree::default();
    tree.insert(500, &[1; 10_000]);
    let clone = tree.clone();
    for key in 0..1000 {
        tree.insert(key, b"");
    }
    assert!(std::ptr::eq(
        tree.get(501).unwrap().1,
        clone.first().unwrap().1
    ));
}
