//! Whatever a damaged file gets past the reader keeps every invariant.

use rand::prelude::*;

use super::listpack::Listpack;
use super::output::Output;
use crate::{Error, Keyspace, RdbFault};

const FILE: &[u8] = include_bytes!("../../../tests/integration/rdb/fixtures/redis.rdb");

#[test]
fn damage_that_no_checksum_catches_is_refused_or_harmless() {
    let (mut rng, mut accepted) = (SmallRng::seed_from_u64(1), 0);
    // An export has no compressed strings, so that damage reaches into the packings.
    let (original, mut uncompressed) = (Keyspace::new(), Vec::new());
    original.import_rdb(FILE).unwrap();
    original.export_rdb(&mut uncompressed).unwrap();
    for round in 0..3000 {
        let mut file = [FILE, &uncompressed][round % 2].to_vec();
        let end = file.len() - 8;
        file[end..].fill(0);
        for _ in 0..rng.random_range(1..3) {
            let byte = &mut file[rng.random_range(9..end)];
            *byte = [rng.random(), byte.wrapping_add(1), byte.wrapping_sub(1), 0][round / 2 % 4];
        }
        let db = Keyspace::builder().max_keys(100).build().unwrap();
        let Ok(imported) = db.import_rdb(&file[..]) else {
            assert_eq!(db.stats().keys, 0);
            continue;
        };
        accepted += 1;
        db.engine().validate();
        db.connect().execute(["XINFO", "STREAM", "stream", "FULL"]);
        file.clear();
        db.export_rdb(&mut file).unwrap();
        assert_eq!(
            db.import_rdb(&file[..]).map(|it| it.keys),
            Ok(imported.keys)
        );
    }
    assert!((300..2700).contains(&accepted), "{accepted}");
}

#[test]
fn a_node_cannot_multiply_a_long_name_without_bound() -> std::io::Result<()> {
    const ENTRIES: i64 = 10_000;
    let mut node = Listpack::new();
    for count in [ENTRIES, 0, 1] {
        node.push_integer(count);
    }
    node.push(&vec![b'n'; 100_000]);
    node.push_integer(0);
    let entries = (1..=ENTRIES).flat_map(|millis| [2, millis, 0, 7, 4]);
    entries.for_each(|number| node.push_integer(number));
    let mut file = Output(b"REDIS0009\x0f\x01k\x01".to_vec());
    file.string(&[0; 16])?;
    file.string(&node.finish())?;
    let damaged = RdbFault::Malformed("a stream's node is damaged");
    let outcome = Keyspace::new().import_rdb(&file.0[..]);
    assert!(matches!(outcome, Err(Error::Rdb(error)) if error.fault == damaged));
    Ok(())
}
