//! Second levels and locks against real servers, which the tests start, break and kill.

mod deployments;
mod faults;
mod link;
mod locks;
mod managed;
mod processes;
mod recovery;
mod rolling_deploy;
mod server;
mod sharing;
mod timeouts;
mod traffic;
mod wire;

use std::convert::Infallible;
use std::time::Duration;

use larder::cache::{CacheBuilder, RedisClient, RedisLink};
use larder::prelude::*;

use server::{PATIENCE, Server, eventually};

const MINUTE: Duration = Duration::from_secs(60);

/// A link that is up, and that a busy machine does not make time out.
fn patient_link(client: impl Into<RedisClient>) -> RedisLink {
    let link = RedisLink::builder(client).timeout(PATIENCE).build();
    let link = link.unwrap();
    eventually("the link is up", || link.ping().is_ok());
    link
}

/// A cache as a process of its own would have it, and the clock of its copies.
fn process<K: larder::cache::KeyType>(
    server: &Server,
    configure: impl FnOnce(CacheBuilder<u64>) -> CacheBuilder<u64, K>,
) -> (Cache<u64, K>, ManualClock) {
    let (db, clock) = crate::fixtures::with_clock().unwrap();
    let builder = Cache::builder(&db, "row").ttl(60 * MINUTE).jitter(0.0);
    let builder = builder.second_level(patient_link(server.client()));
    (configure(builder).build().unwrap(), clock)
}

fn gives(value: u64) -> impl Fn() -> Result<Option<u64>, Infallible> {
    move || Ok(Some(value))
}

fn fails() -> Result<Option<u64>, &'static str> {
    Err("the source is down")
}

fn must_not_load() -> Result<Option<u64>, Infallible> {
    panic!("the loader ran")
}
