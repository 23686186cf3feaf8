//! Large values, and what only later commands can tell of a value.

use std::io::BufReader;

use rand::prelude::*;

use super::{builder, keyspace_after, load, run, save};
use crate::engine::{Change, Effect, Entry};
use crate::persist::codec::{read_effect, write_put};
use crate::prelude::*;

#[test]
fn a_large_collection_comes_back_equal_and_no_larger() {
    let fillers = [
        ("RPUSH k #", "LRANGE k 0 -1"),
        ("SADD k #", "SORT k"),
        ("HSET k # v", "HLEN k; HGET k 77"),
        (
            "HSETEX k PX 9# FIELDS 1 # v",
            "HLEN k; HPTTL k FIELDS 2 1 77",
        ),
        ("ZADD k -# #", "ZRANGE k 0 -1 WITHSCORES"),
        ("XADD k * f #", "XINFO STREAM k FULL COUNT 0"),
    ];
    for ((write, read), len) in fillers.into_iter().flat_map(|it| [(it, 561), (it, 9000)]) {
        let writes = Vec::from_iter((0..len).map(|n| write.replace('#', &n.to_string())));
        let db = keyspace_after(&writes.join(";"));
        let loaded = load(&save(&db));
        assert_eq!(run(&loaded, read), run(&db, read));
        let (before, after) = (db.stats().used_memory, loaded.stats().used_memory);
        assert!(after <= before, "{write}: {before} became {after}");
    }
}

#[test]
fn keys_and_strings_of_any_length_pass_through_any_buffer() {
    for (len, capacity) in [0, 22, 23, 8191, 8192, 70_000]
        .into_iter()
        .flat_map(|it| [(it, 1), (it, 1 << 18)])
    {
        let (entry, mut bytes) = (
            Entry::with_text(&vec![1; len], &vec![2; len], Some(9)),
            Vec::new(),
        );
        write_put(3, &entry, &mut bytes).unwrap();
        let mut input = BufReader::with_capacity(capacity, &bytes[..]);
        let Some(Effect::Key {
            db: 3,
            key,
            change: Change::Put(read),
        }) = read_effect(&mut input, 0).unwrap()
        else {
            panic!("it is another effect");
        };
        assert_eq!(
            (&*key, read.key(), read.text()),
            (entry.key(), entry.key(), entry.text())
        );
        assert_eq!((read.deadline(), read.size()), (Some(9), entry.size()));
        assert!(read_effect(&mut input, 0).unwrap().is_none());
    }
}

#[test]
fn a_list_keeps_its_encoding_whatever_its_past() {
    let push = format!("RPUSH k {}", "x".repeat(254));
    let db = keyspace_after(&format!("{}; RPOP k", [&*push; 33].join(";")));
    let ask = "OBJECT ENCODING k";
    assert_eq!(run(&load(&save(&db)), ask), run(&db, ask));
}

#[test]
fn a_stream_that_is_loaded_again_and_again_keeps_the_same_blocks() {
    let mut rng = SmallRng::seed_from_u64(1);
    let (db, mut copy) = (builder().build().unwrap(), builder().build().unwrap());
    for id in 1..1500 {
        let name = ["f", "another"][usize::from(rng.random_ratio(1, 4))];
        let value = "v".repeat([1, 1, 30, 700][rng.random_range(0..4)]);
        let then = match rng.random_range(0..20) {
            0..8 => format!("XDEL k {}", rng.random_range(id.max(4) - 3..=id.max(4))),
            8 => "XTRIM k MAXLEN ~ 40".into(),
            9 => "XTRIM k MAXLEN 60".into(),
            _ => "XINFO STREAM k".into(),
        };
        let commands = format!("XADD k {id} {name} {value}; {then}");
        assert_eq!(run(&copy, &commands), run(&db, &commands), "at {id}");
        if id % 7 == 0 {
            copy = load(&save(&copy));
        }
    }
}

#[test]
fn a_stream_that_uses_the_ids_of_removed_entries_again_can_be_loaded() {
    let (huge, rewind) = ("v".repeat(5000), "XSETID k 9 MAXDELETEDID 1; XSETID k 5");
    let pasts = [
        "XADD k 7 f v; XADD k 9 f v; XDEL k 9; XTRIM k MINID 8".to_owned(),
        format!("XADD k 4 f v; XADD k 9 f {}; XDEL k 9", &huge[..4040]),
    ];
    for past in pasts {
        let db = keyspace_after(&format!(
            "{past}; {rewind}; XADD k 6 f {huge}; XADD k 8 f v"
        ));
        let read = "XRANGE k - +; XREVRANGE k + 6; XDEL k 6 8";
        let loaded = load(&save(&db));
        assert_eq!(run(&loaded, read), run(&db, read));
        assert_eq!(
            db.xrange("k", StreamId::new(6, 0).., usize::MAX),
            Ok(vec![])
        );
    }
}
