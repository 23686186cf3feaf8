//! What is in Redis, which processes on version 0.1 read and write during a rolling deploy.

use std::convert::Infallible;
use std::time::Duration;

use larder::cache::Cache;
use larder::prelude::*;
use redis::Commands;

use super::patient_link;
use super::server::{PATIENCE, Server, eventually};
use super::traffic::cache;

const KEY: &str = "cache:3:row:k";
/// How version 0.1 names the default codec at `version(0)`.
const FORMAT: &[u8; 8] = &0x334d_a159_1eed_f051_u64.to_le_bytes();

/// What kind it is, the format, a grace of four bytes, a mark of eight, and the payload.
fn entry(kind: &[u8], format: &[u8; 8], payload: &[u8]) -> Vec<u8> {
    [kind, format, &[0; 4], b"its mark", payload].concat()
}

fn held(server: &Server) -> Vec<u8> {
    server.ask(&format!("GET {KEY}"))
}

#[track_caller]
fn check_held(server: &Server, kind: &[u8], payload: &[u8]) {
    let held = held(server);
    assert_eq!(
        (&held[..1], &held[1..9], &held[21..]),
        (kind, &FORMAT[..], payload)
    );
}

#[test]
#[ignore = "needs redis-server"]
fn what_the_first_version_writes_is_read_and_its_invalidations_are_heard() {
    let server = Server::start();
    let set = |bytes: Vec<u8>| server.connect().unwrap().set_ex::<_, _, ()>(KEY, bytes, 60);
    let builder = Cache::<u64>::builder(&Keyspace::new(), "row").lease_wait(PATIENCE);
    let cache = builder
        .second_level(patient_link(server.client()))
        .build()
        .unwrap();
    set(entry(b"V", FORMAT, &[7])).unwrap();
    assert_eq!(cache.get("k"), Ok(Some(7)));
    server.run(&format!("UNLINK {KEY}"));
    eventually("the copy is gone", || cache.get("k") == Ok(None));

    set(entry(b"A", FORMAT, &[])).unwrap();
    let load = || Ok::<_, Infallible>(Some(8));
    assert_eq!(cache.get_or_load("k", load).unwrap(), None);
    set(entry(b"L", &[0; 8], &[])).unwrap();
    eventually("its lease is shared", || {
        cache.get_or_load("k", load).unwrap() == Some(8)
    });
    assert_eq!(cache.stats().joined, 0);
    check_held(&server, b"V", &[8]);
}

#[test]
#[ignore = "needs redis-server"]
fn what_is_written_is_what_the_first_version_reads() {
    let server = Server::start();
    let plain = cache(patient_link(server.client()));
    let absent = || {
        check_held(&server, b"L", &[]);
        Ok::<_, Infallible>(None)
    };
    plain.get_or_load("k", absent).unwrap();
    check_held(&server, b"A", &[]);
    plain.insert_for("k", &7, Duration::from_secs(20)).unwrap();
    check_held(&server, b"V", &[7]);
    assert_eq!(held(&server)[9..13], [0; 4]);

    // During a refresh the key lives longer, and its grace makes up for that.
    let builder =
        Cache::<u64>::builder(&Keyspace::new(), "row").refresh_ahead(Duration::from_secs(30));
    let eager = builder
        .second_level(patient_link(server.client()))
        .build()
        .unwrap();
    let refresh = || {
        check_held(&server, b"V", &[7]);
        let grace = u32::from_le_bytes(held(&server)[9..13].try_into().unwrap());
        assert!((40_000..60_000).contains(&grace), "{grace}");
        Ok::<_, Infallible>(Some(8))
    };
    eager.get("k").unwrap();
    assert_eq!(eager.get_or_load("k", refresh).unwrap(), Some(8));
    eager.invalidate("k").unwrap();
    assert_eq!(server.ask::<u32>("DBSIZE"), 0);
}
