//! What two caches with real Redis between them promise each other.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use larder::cache::Cache;
use larder::prelude::*;

use super::deployments::Cluster;
use super::patient_link;
use super::server::{Server, eventually};
use super::traffic::cache;

fn found(value: u64) -> Result<Option<u64>, Infallible> {
    Ok(Some(value))
}

fn two_caches(server: &Server) -> [Cache<u64>; 2] {
    [(); 2].map(|()| cache(patient_link(server.client())))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_thousand_callers_of_a_cold_key_cause_one_load() {
    let server = Server::start();
    let [first, second] = two_caches(&server);
    // A key that has been read is tracked, so taking its lease is reported too.
    assert_eq!(first.get("cold"), Ok(None));
    let loads = Arc::new(AtomicUsize::new(0));
    let mut callers = tokio::task::JoinSet::new();
    for _ in 0..1000 {
        let (cache, loads) = (first.clone(), loads.clone());
        callers.spawn(async move {
            let load = || async {
                loads.fetch_add(1, SeqCst);
                while cache.stats().misses <= 1000 {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                found(7)
            };
            cache.get_or_load_async("cold", load).await.unwrap()
        });
    }
    assert_eq!(callers.join_all().await, [Some(7); 1000]);
    assert_eq!(loads.load(SeqCst), 1);
    assert_eq!(second.get("cold"), Ok(Some(7)));
}

#[test]
#[ignore = "needs redis-server"]
fn a_load_never_overwrites_what_another_process_did_meanwhile() {
    let server = Server::start();
    let [slow, other] = two_caches(&server);
    let races: [(&dyn Fn() -> larder::Result<()>, _); 3] = [
        (&|| other.invalidate(0), None),
        (&|| other.invalidate_all(), None),
        (&|| other.insert(2, &2), Some(2)),
    ];
    for (key, (interfere, expected)) in races.into_iter().enumerate() {
        let load = || interfere().map(|()| Some(1));
        slow.get_or_load(key, load).unwrap();
        assert_eq!(
            [slow.get(key), other.get(key)],
            [Ok(expected), Ok(expected)]
        );
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_copy_ends_with_the_time_that_redis_gave_it() {
    let server = Server::start();
    cache(patient_link(server.client())).insert(1, &1).unwrap();
    let key: String = server.ask("RANDOMKEY");
    server.run(&format!("EXPIRE {key} 100"));

    let clock = ManualClock::new();
    let db = Keyspace::builder().clock(clock.clone()).build().unwrap();
    let builder = Cache::<u64>::builder(&db, "row").second_level(patient_link(server.client()));
    let reader = builder.build().unwrap();
    assert_eq!((reader.get(1), reader.get(1)), (Ok(Some(1)), Ok(Some(1))));
    assert_eq!(reader.stats().hits, 1);
    clock.advance(Duration::from_secs(101));
    reader.get(1).unwrap();
    assert_eq!(reader.stats().hits, 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_batch_and_invalidating_all_span_a_cluster() {
    let cluster = Cluster::start();
    let [first, second] = [(); 2].map(|()| cache(patient_link(cluster.client())));
    let squares = |keys: Vec<u64>| Ok::<_, Infallible>(keys.into_iter().map(|n| (n, n * n)));
    let expected: Vec<_> = (0..600).map(|n| Some(n * n)).collect();
    for cache in [&first, &second] {
        assert_eq!(cache.get_or_load_many(0..600, squares).unwrap(), expected);
    }
    assert_eq!((first.stats().loads, second.stats().loads), (1, 0));

    first.invalidate_all().unwrap();
    for key in 0..600 {
        eventually("the copy is gone", || second.get(key) == Ok(None));
    }
}
