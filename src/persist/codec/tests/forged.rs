//! Bytes that no keyspace wrote.

use std::io::{self, BufReader, ErrorKind, Read};

use rand::prelude::*;

use super::{builder, golden, load, run, save, spell};
use crate::engine::{Change, Effect};
use crate::persist::codec::{decode_effects, read_effect};
use crate::{Error, Keyspace};

const HUGE: &str = "ff ff ff ff ff ff ff ff 7f";
const ONE: &str = "00 00 00 00 00 00 f0 3f";
/// What follows the blocks of a stream whose last ID is 9-0, up to its groups.
const TAIL: &str = "09 00 09 00 00  64 64 00 00 00";

#[test]
fn malformed_bytes_are_refused_with_their_cause() {
    let effects = [
        ("00", "no effect has the tag 0"),
        ("02 10", "no database 16"),
        ("01 10 'k 01 00 01 'v", "no database 16"),
        ("01 00 81 80 80 80 02", "too large for the length of a key"),
        (
            "01 00 'k 03 01 ff ff ff ff ff ff ff ff ff 02",
            "more than 64 bits",
        ),
        ("01 00 'k 04 02", "no flag"),
        ("01 00 'k 0c 01 'a 00 00 00 00 00 00 f8 7f", "not a number"),
        ("01 00 'k 0d 01 00 00", "no field"),
        ("01 00 'k 0e 07 01 00", "retention"),
    ];
    let long = format!("'{}", "x".repeat(65));
    let members = String::from_iter((0..129).map(|it| format!(" '{it}")));
    let values = [
        ("02 00".into(), "empty"),
        (format!("03 {HUGE}"), "too many"),
        ("03 02 'a '1 00 'a '2 00".into(), "twice"),
        (format!("03 01 'a {long} 00"), "too large"),
        ("03 01 'a '1 01 02".into(), "no room"),
        ("04 02 'a '1 00 'b '2 01 02".into(), "out of order"),
        ("05 02 'a '1 00 'a '2 00".into(), "twice"),
        ("06 01 '01".into(), "another member"),
        ("06 02 '2 '2".into(), "out of order"),
        ("07 02 'a 'a".into(), "twice"),
        (format!("07 81 01 {members}"), "too large"),
        ("08 02 'a 'a".into(), "twice"),
        (format!("09 01 {ONE} {long}"), "too large"),
        (format!("09 02 {ONE} 'a {ONE} 'a"), "twice"),
        (format!("09 02 {ONE} 'b {ONE} 'a"), "out of order"),
        (format!("0a 02 {ONE} 'a {ONE} 'a"), "twice"),
        (format!("0a 02 {ONE} 'b {ONE} 'a"), "out of order"),
        (
            "0b 01 02 00 03 00 02 00 01 'f 01 01 00 01 'f 'v".into(),
            "entries are out of order",
        ),
        (
            "0b 02 01 00 03 00 02 00 01 'f 00 02 00 04 00 02 00 01 'f 00".into(),
            "blocks are out of order",
        ),
        ("0b 01 02 00 01 00 02 00 01 'f 00".into(), "header"),
        (
            format!("0b 01 0a 00 0a 00 01 00 00 01 0a 00 01 'f 'v {TAIL}"),
            "below an entry's",
        ),
        (
            format!("0b 00 {TAIL} 01 'g 00 00 00 00 01 01 00 01 00 00 00"),
            "owner",
        ),
        (
            format!("0b 00 {TAIL} 01 'g 00 00 00 00 02 01 00 00 00 00 01 00 00 00 00"),
            "pending twice",
        ),
    ];
    let puts = values.map(|(value, cause)| (format!("01 00 'k 01 00 {value}"), cause));
    for (bytes, cause) in effects
        .map(|(bytes, cause)| (bytes.to_owned(), cause))
        .into_iter()
        .chain(puts)
    {
        let error = decode_effects(&spell(&bytes), 0).unwrap_err();
        assert!(error.to_string().contains(cause), "{bytes}: {error}");
        assert_eq!(error.kind(), ErrorKind::InvalidData);
    }
}

#[test]
fn a_count_reserves_nothing_for_items_that_never_come() {
    let group = format!("0b 00 {TAIL} 01 'g 00 00 00");
    for before in ["02", "05", "08", "0a", "0b", &group] {
        let error = decode_effects(&spell(&format!("01 00 'k 01 00 {before} {HUGE}")), 0);
        assert_eq!(error.unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }
}

#[test]
fn an_effect_that_is_cut_anywhere_ends_unexpectedly_or_with_the_readers_error() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::new(ErrorKind::TimedOut, "the disk"))
        }
    }
    let puts = golden::values().map(|(_, bytes)| bytes);
    for bytes in puts.chain(golden::effects().map(|(_, bytes)| bytes)) {
        for cut in (1..bytes.len()).map(|len| &bytes[..len]) {
            assert_eq!(
                decode_effects(cut, 0).unwrap_err().kind(),
                ErrorKind::UnexpectedEof
            );
            let error = read_effect(&mut BufReader::new(cut.chain(Broken)), 0).unwrap_err();
            assert_eq!(
                (error.kind(), &*error.to_string()),
                (ErrorKind::TimedOut, "the disk")
            );
        }
    }
}

#[test]
fn a_change_that_does_not_fit_its_key_is_an_error() {
    let empty = Error::InvalidArgument("a collection is left empty");
    let cases = [
        ("SET o v", "03 01 02", Error::NoSuchKey),
        ("SET k v", "08 01 02 'ab", Error::IndexOutOfRange),
        ("SET k v", "08 01 00 'ab", Error::IndexOutOfRange),
        ("SET k v", "07 80 80 80 80 02 'a", Error::TooLong),
        ("SET k v", "09 01 00 'a", Error::WrongType),
        ("RPUSH k a", "09 02 00 02", Error::IndexOutOfRange),
        ("RPUSH k a", "09 03 01 'b", Error::IndexOutOfRange),
        ("RPUSH k a", "09 04 02 'b", Error::IndexOutOfRange),
        ("RPUSH k a", "09 05 'b 00 01", Error::NoSuchMember),
        ("RPUSH k a", "09 02 00 01", empty.clone()),
        ("SADD k a", "0b 02 'a  01 00 'o 06 00 'k", empty.clone()),
        ("SADD k a", "0b 02 'a  03 00 01", empty),
        ("HSET k a 1", "0a 03 'b 01 02", Error::NoSuchMember),
        ("ZADD k 1 a", "0c 03 00 02", Error::IndexOutOfRange),
        (
            "XADD k 5-0 f v",
            "0d 05 00 01 'f 'v",
            Error::IdNotIncreasing,
        ),
        (
            "XADD k 5-0 f v",
            "0e 06 'g 05 05 00",
            Error::InvalidArgument("the stream has no such group"),
        ),
    ];
    for (commands, change, error) in cases {
        let db = super::keyspace_after(commands);
        let effects = decode_effects(&spell(&format!("01 00 'k {change}")), 0).unwrap();
        assert_eq!(db.engine().apply(&effects), Err(error), "{change}");
        db.engine().validate();
    }
}

#[test]
fn a_collection_may_be_empty_on_its_way_to_being_refilled() {
    let db = load(&spell(
        "01 00 'k 01 00 02 01 'a  01 00 'k 09 02 00 01  01 00 'k 09 01 01 'b",
    ));
    assert_eq!(save(&db), spell("01 00 'k 01 00 02 01 'b"));
}

#[test]
fn mutated_bytes_never_panic_or_break_an_invariant() {
    let accepted = mutate_and_apply(6000);
    assert!(accepted > 300, "only {accepted} mutants got through");
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn many_more_mutants_break_nothing() {
    mutate_and_apply(200_000);
}

/// Returns how many mutants were applied whole.
fn mutate_and_apply(rounds: usize) -> usize {
    let mut rng = SmallRng::seed_from_u64(5);
    let histories = histories();
    let db = builder().build().unwrap();
    let seed = db.engine().collection_seed();
    let is_accepted = |_: &usize| {
        let (put, changes) = histories.choose(&mut rng).unwrap();
        let mut bytes = put.clone();
        for _ in 0..rng.random_range(0..4) {
            bytes.extend(changes.choose(&mut rng).unwrap());
        }
        for _ in 0..rng.random_range(1..3) {
            mutate(&mut bytes, &histories.choose(&mut rng).unwrap().0, &mut rng);
        }
        let effects = decode_effects(&bytes, seed).ok();
        effects
            .filter(|all| !all.iter().any(pads_far))
            .is_some_and(|effects| {
                let outcome = db.engine().apply(&effects);
                exercise(&db);
                outcome.is_ok()
            })
    };
    (0..rounds).filter(is_accepted).count()
}

/// Each form of value, with the changes that fit it.
fn histories() -> Vec<(Vec<u8>, Vec<Vec<u8>>)> {
    let with_changes = |(_, put): (_, Vec<u8>)| {
        let fits = |(effect, _): &(Effect, _)| {
            load(&put)
                .engine()
                .apply(std::slice::from_ref(effect))
                .is_ok()
        };
        let changes = golden::effects()
            .filter(fits)
            .map(|(_, bytes)| bytes)
            .collect();
        (put, changes)
    };
    golden::values().map(with_changes).collect()
}

fn mutate(bytes: &mut Vec<u8>, donor: &[u8], rng: &mut SmallRng) {
    let at = rng.random_range(0..bytes.len());
    let run = at..bytes.len().min(at + rng.random_range(1..8));
    match rng.random_range(0..8) {
        0 => bytes[at] ^= 1 << rng.random_range(0..8),
        1 => bytes[at] = bytes[at].wrapping_add(1),
        2 => bytes[at] = bytes[at].wrapping_sub(1),
        3 => bytes[at] = rng.random_range(0..16),
        4 => _ = bytes.splice(at..=at, spell(HUGE)),
        5 => _ = bytes.splice(at..=at, spell("ff ff ff ff ff ff ff ff ff 01")),
        6 if at > 0 => _ = bytes.drain(run),
        _ => _ = bytes.splice(run, donor[rng.random_range(0..donor.len())..].to_vec()),
    }
}

/// As `SETRANGE` may, which only makes the test slow.
fn pads_far(effect: &Effect) -> bool {
    matches!(
        effect,
        Effect::Key {
            change: Change::Written {
                offset: 100_000..=0x2000_0000,
                ..
            },
            ..
        }
    )
}

/// Whatever got in is valid, stays so under commands, and can be saved and loaded. Then it goes.
fn exercise(db: &Keyspace) {
    const COMMANDS: &str = "PTTL k; APPEND k x; LPUSH k x; HPTTL k FIELDS 1 a; HSET k x 1; SADD k 5; \
        ZADD k 0 x; XINFO STREAM k FULL; XADD k IDMP p x * f v; XREADGROUP GROUP g me STREAMS k >; \
        XAUTOCLAIM k g you 0 0; XINFO GROUPS k; XTRIM k MAXLEN ~ 1; XREVRANGE k + -";
    let mut connection = db.connect();
    db.engine().validate();
    for command in COMMANDS.split(';') {
        connection.execute(command.split_whitespace());
    }
    db.engine().validate();
    decode_effects(&save(db), 0).unwrap();
    run(db, "FLUSHALL");
}
