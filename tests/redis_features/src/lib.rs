//! A `RedisLink` over TLS. Run `cargo test --features native-tls`, and again with `rustls`.
#![cfg(all(test, any(feature = "native-tls", feature = "rustls")))]

#[allow(dead_code)]
#[path = "../../integration/real_redis/server.rs"]
mod server;

use std::process::{self, Command};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use larder::cache::{Cache, Locks, RedisLink};
use larder::prelude::*;
use server::{PASSWORD, Server, eventually, free_port};

const TIMEOUT: Duration = Duration::from_secs(2);

/// One test stops the whole process, which would use up the other's time.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// A server with a certificate that it has signed itself, and the URL of its port for TLS.
fn tls_server() -> (Server, String) {
    #[cfg(feature = "rustls")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let folder = tempfile::tempdir().unwrap();
    let made = Command::new("openssl")
        .args("req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out cert".split(' '))
        .current_dir(&folder)
        .output();
    assert!(made.unwrap().status.success());
    let (port, path) = (free_port(), folder.path().display());
    let server = Server::with(&format!(
        "tls-port {port}\ntls-cert-file {path}/cert\ntls-key-file {path}/key\ntls-auth-clients no\n"
    ));
    (
        server,
        format!("rediss://:{PASSWORD}@127.0.0.1:{port}/1#insecure"),
    )
}

fn link(url: &str, timeout: Duration) -> RedisLink {
    let builder = RedisLink::builder(redis::Client::open(url).unwrap()).timeout(timeout);
    builder
        .ping_interval(Duration::from_secs(3600))
        .build()
        .unwrap()
}

fn cache(link: &RedisLink) -> Cache<u64> {
    let builder = Cache::builder(&Keyspace::new(), "row");
    builder.second_level(link.clone()).build().unwrap()
}

#[track_caller]
fn in_time<T>(call: impl FnOnce() -> T) -> T {
    let (start, output) = (Instant::now(), call());
    assert!(start.elapsed() < TIMEOUT * 3 / 2, "{:?}", start.elapsed());
    output
}

#[test]
fn no_call_outlasts_its_timeout_on_a_frozen_server() {
    let _alone = ONE_AT_A_TIME.lock();
    let (server, url) = tls_server();
    let early = link(&url, TIMEOUT);
    let rows = cache(&early);
    server.signal("STOP");
    eventually("the server is frozen", || in_time(|| early.ping()).is_err());
    assert!(in_time(|| rows.invalidate(1)).is_err());

    let late = link(&url, TIMEOUT);
    assert!(in_time(|| Locks::new(&late).lock("job", None)).is_err());
    let more_rows = in_time(|| cache(&late));
    server.signal("CONT");
    for cache in [rows, more_rows] {
        eventually("the cache is online", || cache.stats().parts_offline == 0);
    }
}

#[test]
fn an_idle_link_hears_of_changes_even_after_a_signal_interrupted_its_read() {
    let _alone = ONE_AT_A_TIME.lock();
    let (server, url) = tls_server();
    let [here, there] = [(); 2].map(|()| cache(&link(&url, server::PATIENCE)));
    here.insert(1, &1).unwrap();
    assert_eq!(there.get(1), Ok(Some(1)));

    // The links are waiting for the answers to their polls when the process is stopped.
    server.signal("STOP");
    let id = process::id();
    let script = format!("sleep 0.2; kill -STOP {id}; sleep 0.1; kill -CONT {id}; sleep 0.1");
    assert!(
        Command::new("sh")
            .args(["-c", &script])
            .status()
            .unwrap()
            .success()
    );
    server.signal("CONT");

    here.insert(1, &2).unwrap();
    eventually("the change is reported", || there.get(1) == Ok(Some(2)));
    assert_eq!(
        (here.stats().link_losses, there.stats().link_losses),
        (0, 0)
    );
}
