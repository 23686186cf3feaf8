//! Whatever a damaged file gets past the reader keeps every invariant.

use rand::prelude::*;

use super::format::{prefix, tag};
use super::input::OUT_OF_PROPORTION;
use super::listpack::Listpack;
use super::output::Output;
use crate::error::RdbFault;
use crate::{Error, Keyspace};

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

#[track_caller]
fn assert_is_out_of_proportion(file: &[u8]) {
    let outcome = Keyspace::new().import_rdb(file);
    let expected = RdbFault::Malformed(OUT_OF_PROPORTION);
    assert!(
        matches!(&outcome, Err(Error::Rdb(error)) if error.fault == expected),
        "{outcome:?}"
    );
}

fn write_compressed(file: &mut Output<Vec<u8>>, text: &[u8]) -> std::io::Result<()> {
    let compressed = lzf::compress(text).unwrap();
    file.byte(prefix::COMPRESSED)?;
    file.count(compressed.len())?;
    file.count(text.len())?;
    file.raw(&compressed)
}

#[test]
fn a_compressed_packing_cannot_have_elements_without_bound() -> std::io::Result<()> {
    let mut zeros = Listpack::new();
    (0..300_000).for_each(|_| zeros.push_integer(0));
    let mut file = Output([b"REDIS0011", &[tag::SET_LISTPACK][..], b"\x01k"].concat());
    write_compressed(&mut file, &zeros.finish())?;
    assert_is_out_of_proportion(&file.0);
    Ok(())
}

#[test]
fn consumers_cannot_multiply_the_long_name_of_a_group() -> std::io::Result<()> {
    let mut file = Output(b"REDIS0009\x0f\x01k\0\0\0\0\x01".to_vec());
    write_compressed(&mut file, &vec![b'g'; 100_000])?;
    file.raw(&[0; 3])?;
    file.count(1000)?;
    for consumer in 0..1000 {
        file.string(consumer.to_string().as_bytes())?;
        file.raw(&[0; 9])?;
    }
    assert_is_out_of_proportion(&file.0);
    Ok(())
}

#[test]
fn a_node_cannot_multiply_a_long_name_without_bound() -> std::io::Result<()> {
    const ENTRIES: i64 = 100;
    let mut node = Listpack::new();
    for count in [ENTRIES, 0, 1] {
        node.push_integer(count);
    }
    node.push(&vec![b'n'; 200_000]);
    node.push_integer(0);
    let entries = (1..=ENTRIES).flat_map(|millis| [2, millis, 0, 7, 4]);
    entries.for_each(|number| node.push_integer(number));
    let mut file = Output(b"REDIS0009\x0f\x01k\x01".to_vec());
    file.string(&[0; 16])?;
    write_compressed(&mut file, &node.finish())?;
    assert_is_out_of_proportion(&file.0);
    Ok(())
}
