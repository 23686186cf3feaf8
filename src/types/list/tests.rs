use std::collections::VecDeque;

use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::*;

type Model = VecDeque<Vec<u8>>;

fn repeated(element: &[u8], len: usize) -> List {
    let mut list = List::default();
    (0..len).for_each(|_| list.push(End::Back, element));
    list
}

fn change_both(list: &mut List, model: &mut Model, grow: bool, rng: &mut SmallRng) {
    let end = [End::Front, End::Back][rng.random_range(0..2)];
    let lengths = [0, 1, 1, 3, 3, 16, 16, 16, 16, 16, 16, 16, 254, 255];
    let element = vec![rng.random_range(0..8); lengths[rng.random_range(0..lengths.len())]];
    let index = rng.random_range(0..=model.len());
    match (grow, rng.random_range(0..20)) {
        (_, 0..4) => {
            let old = model
                .get_mut(index)
                .map(|old| std::mem::replace(old, element.clone()));
            assert_eq!(list.set(index, &element), old.map(|old| old != element));
        }
        (true, 4..10) => {
            list.insert(index, &element);
            model.insert(index, element);
        }
        (true, _) => {
            list.push(end, &element);
            model.insert(end.edge(model.len()), element);
        }
        (false, 4) => {
            let count = rng.random_range(0..30);
            let gone = model.drain(end.run(count.min(model.len()), model.len()));
            assert_eq!(list.discard(end, count), gone.count());
        }
        (false, 5..12) => {
            let limit = [1, 3, usize::MAX][rng.random_range(0..3)];
            let find = |model: &Model| match end {
                End::Front => model.iter().position(|other| *other == element),
                End::Back => model.iter().rposition(|other| *other == element),
            };
            let removed = (0..limit).map_while(|_| model.remove(find(model)?)).count();
            assert_eq!(list.remove_matching(&element, end, limit), removed);
        }
        (false, _) => {
            let expected = model.remove(end.edge(model.len().saturating_sub(1)));
            assert_eq!(list.peek(end), expected.as_deref());
            list.discard(end, 1);
        }
    }
}

#[test]
fn behaves_like_a_deque_and_leaves_its_clones_alone() {
    let mut rng = SmallRng::seed_from_u64(1);
    let (mut list, mut model) = (List::default(), Model::new());
    for target in [20, 2, 40, 0, 10, 0, 2000, 300, 1200, 0] {
        let (clone, model_of_clone) = (list.clone(), model.clone());
        let grow = target > model.len();
        while model.len() != target && grow == (target > model.len()) {
            change_both(&mut list, &mut model, grow, &mut rng);
            let start = rng.random_range(0..model.len() + 2);
            assert_eq!(list.get(start), model.get(start).map(Vec::as_slice));
            if model.len() < 50 || rng.random_ratio(1, 20) {
                list.validate();
                assert!(list.iter().eq(&model));
                let end = rng.random_range(0..model.len() + 2);
                let expected = model.iter().take(end).skip(start);
                assert!(list.range(start..end).rev().eq(expected.rev()));
            }
        }
        clone.validate();
        assert!(clone.iter().eq(&model_of_clone));
    }
    assert_eq!(list.heap_bytes(), 0);
}

#[test]
fn the_encoding_changes_at_eight_kibibytes() {
    assert_eq!(repeated(&[b'x'; 16], 454).encoding(), "listpack");
    assert_eq!(repeated(&[b'x'; 16], 455).encoding(), "quicklist");
}

#[test]
fn an_element_costs_under_two_bytes_more_than_its_own() {
    assert!(repeated(&[0; 16], 20_000).heap_bytes() < 18 * 20_000);
}

#[test]
fn thinning_a_list_gives_the_memory_back() {
    let mut list = List::default();
    for index in 0..20_000 {
        list.push(End::Front, &[u8::from(index % 100 == 0); 16]);
    }
    assert_eq!(
        list.remove_matching(&[0; 16], End::Back, usize::MAX),
        19_800
    );
    list.validate();
    assert!(list.heap_bytes() < 200 * 40);
}

#[test]
fn a_write_beside_a_long_element_does_not_copy_it() {
    let original = repeated(&[0; 1000], 1);
    let mut clone = original.clone();
    clone.push(End::Front, b"neighbour");
    assert!(std::ptr::eq(
        original.get(0).unwrap(),
        clone.get(1).unwrap()
    ));
}
