use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::*;

type Model = BTreeMap<StreamId, Vec<Vec<u8>>>;

fn listed<'a>(
    entries: impl Iterator<Item = (StreamId, Fields<'a>)>,
) -> Vec<(StreamId, Vec<Vec<u8>>)> {
    let flat = |fields: Fields| {
        fields
            .flat_map(|(name, value)| [name.into(), value.into()])
            .collect()
    };
    entries.map(|(id, fields)| (id, flat(fields))).collect()
}

#[test]
fn entries_come_and_go_like_a_btree_map_and_leave_clones_alone() {
    let mut rng = SmallRng::seed_from_u64(1);
    let (mut stream, mut model) = (Stream::default(), Model::new());
    for round in 0..20 {
        let (clone, cloned_model) = (stream.clone(), model.clone());
        for millis in round * 200 + 1..=(round + 1) * 200 {
            let len = if rng.random_ratio(1, 40) {
                5000
            } else {
                rng.random_range(0..60)
            };
            let (name, value) = ([rng.random_range(0..2)], vec![rng.random(); len]);
            let fields = [&name[..], &value].repeat(rng.random_range(1..3));
            stream.append(StreamId::new(millis, 0), &fields, BlockLimits::DEFAULT);
            model.insert(
                StreamId::new(millis, 0),
                fields.into_iter().map(Vec::from).collect(),
            );

            let start = StreamId::new(rng.random_range(0..=millis), 0);
            let ids = start..=StreamId::new(start.millis + rng.random_range(0..40), 0);
            let mut expected: Vec<_> = model
                .range(ids.clone())
                .map(|(id, it)| (*id, it.clone()))
                .collect();
            assert_eq!(listed(stream.entries.range(ids.clone())), expected);
            expected.reverse();
            assert_eq!(listed(stream.entries.range_rev(ids.clone())), expected);
            if rng.random_ratio(1, 3) {
                assert_eq!(
                    stream.apply(&StreamChange::Delete(start)),
                    model.remove(&start).is_some()
                );
            } else if rng.random_ratio(1, 30) {
                model.retain(|id, _| !ids.contains(id));
                stream.apply(&StreamChange::Trim(ids));
            }
        }
        stream.validate();
        assert_eq!(
            listed(clone.entries.range(StreamId::ALL)),
            Vec::from_iter(cloned_model)
        );
    }
    stream.apply(&StreamChange::Trim(StreamId::ALL));
    assert_eq!(stream.heap_bytes(), Arc::<Contents>::BLOCK_SIZE);
}

#[test]
fn a_block_ends_at_100_entries_or_near_4096_bytes() {
    let first_block = |value: &[u8]| {
        let mut stream = Stream::default();
        (1..=200).for_each(|millis| {
            stream.append(
                StreamId::new(millis, 0),
                &[b"f", value],
                BlockLimits::DEFAULT,
            )
        });
        stream.entries.blocks(StreamId::ALL).next().unwrap().len()
    };
    assert_eq!(
        [1, 100, 5000].map(|len| first_block(&vec![b'v'; len])),
        [100, 36, 1]
    );
}
