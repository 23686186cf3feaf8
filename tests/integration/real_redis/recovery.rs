//! A cache serves what it can while Redis is away, and old values do not return with Redis.

use larder::cache::{CacheBuilder, KeyType, Served};
use larder::prelude::*;

use super::deployments::Watched;
use super::server::{Server, eventually};
use super::traffic::cache;
use super::{MINUTE, fails, gives, must_not_load, patient_link, process};

fn kill<K: KeyType>(server: &mut Server, cache: &Cache<u64, K>) {
    server.kill();
    eventually("the loss is noticed", || cache.stats().parts_offline == 1);
}

fn revive<K: KeyType>(server: &mut Server, cache: &Cache<u64, K>) {
    server.revive();
    eventually("it is online", || cache.stats().parts_offline == 0);
}

fn by_tenant(builder: CacheBuilder<u64>) -> CacheBuilder<u64, (u32, u32)> {
    builder
        .key_type::<(u32, u32)>()
        .tags(|(tenant, _)| [tenant])
}

#[test]
#[ignore = "needs redis-server"]
fn writes_are_not_undone_by_a_restart_from_an_older_snapshot() {
    // With room for only two, all the cache's keys are invalidated.
    for (room, untouched) in [(10, Some(1)), (2, None)] {
        let mut server = Server::start();
        let (cache, _) = process(&server, |it| it.max_queued_invalidations(room));
        let keys = ["invalidated", "inserted", "computed", "untouched"];
        (keys.iter()).for_each(|key| _ = cache.get_or_load(key, gives(1)));
        server.run("SAVE");
        cache.invalidate(keys[0]).unwrap();
        assert_eq!(cache.get_or_load(keys[0], gives(2)), Ok(Some(2)));
        cache.insert(keys[1], &2).unwrap();
        cache.compute(keys[2], |_| Some(2)).unwrap();

        kill(&mut server, &cache);
        revive(&mut server, &cache);
        for reader in [cache, process(&server, |it| it).0] {
            let values = keys.map(|key| reader.get(key).unwrap());
            assert_eq!(values, [None, None, None, untouched]);
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn an_invalidated_tag_is_not_undone_by_a_restart() {
    let mut server = Server::start();
    let (cache, _) = process(&server, by_tenant);
    cache.get_or_load((1, 0), gives(1)).unwrap();
    server.run("SAVE");
    cache.invalidate_tag(1).unwrap();
    kill(&mut server, &cache);
    revive(&mut server, &cache);
    assert_eq!(cache.get((1, 0)), Ok(None));
    let (other, _) = process(&server, by_tenant);
    eventually("it is repeated", || other.get((1, 0)) == Ok(None));
}

#[test]
#[ignore = "needs redis-server"]
fn an_invalidation_that_the_replica_missed_is_repeated_after_a_failover() {
    let mut watched = Watched::start();
    let cache = cache(patient_link(watched.client()));
    (0..2).for_each(|key| _ = cache.get_or_load(key, gives(1)));
    assert_eq!(watched.primary.ask::<u32>("DBSIZE"), 2);
    eventually("the replica has both", || {
        (0..2).all(|key| {
            watched
                .replica
                .ask::<u32>(&format!("TTL cache:3:row:{key}"))
                > 100
        })
    });
    watched.cut_off_replica();
    cache.invalidate(0).unwrap();
    kill(&mut watched.primary, &cache);
    watched.order_failover();
    eventually("it is online", || cache.stats().parts_offline == 0);
    assert_eq!([cache.get(0), cache.get(1)], [Ok(None), Ok(Some(1))]);
}

#[test]
#[ignore = "needs redis-server"]
fn copies_are_served_as_stale_while_redis_and_the_source_are_down() {
    let mut server = Server::start();
    let (cache, _) = process(&server, |it| it);
    (0..2).for_each(|key| cache.insert(key, &1).unwrap());
    kill(&mut server, &cache);
    assert_eq!(cache.get(0), Ok(None));
    assert_eq!(cache.get_or_stale(0, fails), Ok(Served::Stale(1)));
    assert!(cache.get_or_load(0, fails).is_err());
    assert!(cache.invalidate(1).is_err());
    assert!(cache.get_or_stale(1, fails).is_err());

    revive(&mut server, &cache);
    assert!(cache.get_or_stale(0, fails).is_err());
}

#[test]
#[ignore = "needs redis-server"]
fn tagged_copies_stay_stale_for_the_whole_outage() {
    let mut server = Server::start();
    let (cache, clock) = process(&server, by_tenant);
    cache.insert((1, 0), &1).unwrap();
    kill(&mut server, &cache);
    for _ in 0..3 {
        assert_eq!(cache.get_or_stale((1, 0), fails), Ok(Served::Stale(1)));
        clock.advance(MINUTE);
    }
    assert!(cache.invalidate_tag(1).is_err());
    assert!(cache.get_or_stale((1, 0), fails).is_err());
}

#[test]
#[ignore = "needs redis-server"]
fn copies_are_trusted_for_the_stated_time_and_not_past_the_outage() {
    let mut server = Server::start();
    let (cache, clock) = process(&server, |it| it.offline_trust(2 * MINUTE));
    cache.insert("copied", &1).unwrap();
    kill(&mut server, &cache);
    cache.get_or_load("loaded", gives(1)).unwrap();
    clock.advance(MINUTE);
    for key in ["copied", "loaded"] {
        assert_eq!(cache.get_or_load(key, must_not_load), Ok(Some(1)));
    }
    clock.advance(MINUTE);
    assert_eq!(
        [cache.get("copied"), cache.get("loaded")],
        [Ok(None), Ok(None)]
    );
    assert_eq!(cache.get_or_stale("copied", fails), Ok(Served::Stale(1)));

    revive(&mut server, &cache);
    cache.insert("copied", &2).unwrap();
    kill(&mut server, &cache);
    assert_eq!(cache.get("copied"), Ok(Some(2)));
    revive(&mut server, &cache);
    assert_eq!(cache.get("copied"), Ok(None));
}
