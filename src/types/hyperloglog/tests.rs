//! Bytes and counts here are recorded from Redis 8.8.0.

use std::ops::Range;

use super::*;

fn view(bytes: &[u8]) -> HyperLogLog<'_> {
    HyperLogLog::parse(bytes).unwrap()
}

fn patched(bytes: &[u8], patches: impl IntoIterator<Item = Patch>) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    patches.into_iter().for_each(|it| it.apply(&mut bytes));
    bytes
}

fn with_numbers(bytes: &[u8], numbers: Range<u32>) -> Vec<u8> {
    let elements = numbers.map(|number| number.to_string());
    patched(bytes, view(bytes).add(elements).unwrap())
}

fn count(bytes: &[u8]) -> u64 {
    view(bytes).count().unwrap().0
}

#[test]
fn a_few_elements_give_the_bytes_of_redis() {
    let bytes = with_numbers(EMPTY, 0..3);
    assert_eq!(
        bytes,
        b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80\x5d\x66\x80\x56\x40\x8c\x48\x60\x8c\x43\xf3"
    );
    assert_eq!(
        view(&bytes).describe_runs().unwrap(),
        "Z:7527 v:1,1 Z:5697 v:4,1 Z:2145 v:4,1 Z:1012"
    );
}

#[test]
fn counts_are_those_of_redis() {
    for (len, expected) in [
        (0, 0),
        (100, 100),
        (1_000, 1_001),
        (10_000, 9_987),
        (200_000, 200_305),
    ] {
        assert_eq!(count(&with_numbers(EMPTY, 0..len)), expected);
    }
}

#[test]
fn a_string_turns_dense_at_the_same_element_as_in_redis() {
    let bytes = with_numbers(EMPTY, 0..1648);
    assert_eq!(bytes.len(), 3000);
    assert!(view(&with_numbers(&bytes, 1648..1649)).is_dense());
}

#[test]
fn the_cached_count_holds_until_a_register_rises() {
    let bytes = with_numbers(EMPTY, 0..3);
    let cached = patched(&bytes, view(&bytes).count().unwrap().1);
    assert_eq!(view(&cached).count(), Ok((3, None)));
    assert_eq!(with_numbers(&cached, 0..3), cached);
    assert_eq!(count(&with_numbers(&cached, 3..4)), 4);
}

#[test]
fn adding_to_a_dense_string_patches_a_few_bytes() {
    let dense = patched(EMPTY, view(EMPTY).to_dense().unwrap());
    let patches = view(&dense).add(["a"]).unwrap();
    assert!(matches!(&patches[..], [patch] if patch.bytes.len() == 3));

    let in_batches = (0..50).fold(dense.clone(), |bytes, batch| {
        with_numbers(&bytes, batch * 200..(batch + 1) * 200)
    });
    assert!(in_batches == with_numbers(&dense, 0..10_000));
}

#[test]
fn merging_equals_adding_everything() {
    for len in [300, 1200, 5000] {
        let (a, b) = (
            with_numbers(EMPTY, 0..len),
            with_numbers(EMPTY, len..2 * len),
        );
        let mut union = Union::new();
        union.include(view(&a)).unwrap();
        union.include(view(&b)).unwrap();
        let merged = patched(&a, view(&a).merge(&union).unwrap());
        let all = with_numbers(EMPTY, 0..2 * len);
        assert!(view(&merged).registers() == view(&all).registers());
        assert_eq!(view(&merged).is_dense(), len > 300);
        assert_eq!(union.count(), count(&all));
    }
}

#[test]
fn damaged_strings_are_errors() {
    let with_encoding = |encoding| patched(EMPTY, [Patch::overwrite(ENCODING_AT, &[encoding])]);
    for bytes in [
        &b"HYLL"[..],
        &[1; 20],
        &with_encoding(DENSE),
        &with_encoding(2),
    ] {
        assert_eq!(
            HyperLogLog::parse(bytes).err(),
            Some(Invalid::NotHyperLogLog)
        );
    }
    let header = &EMPTY[..HEADER_LEN];
    for body in [&b""[..], b"\x7f", b"\x7f\xff\x80", b"\x7f\xfe\x83"] {
        let bytes = [header, body].concat();
        assert_eq!(view(&bytes).count(), Err(Invalid::Corrupted));
        assert_eq!(Union::new().include(view(&bytes)), Err(Invalid::Corrupted));
    }
    assert_eq!(view(header).add(["a"]), Err(Invalid::Corrupted));
}

#[test]
fn the_self_test_passes() {
    assert!(self_test());
}
