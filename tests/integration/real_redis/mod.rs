//! Second levels and locks against real servers, which the tests start, break and kill.

mod deployments;
mod faults;
mod link;
mod locks;
mod managed;
mod server;
mod sharing;
mod timeouts;
mod traffic;

use larder::cache::{RedisClient, RedisLink};

use server::{PATIENCE, eventually};

/// A link that is up, and that a busy machine does not make time out.
fn patient_link(client: impl Into<RedisClient>) -> RedisLink {
    let link = RedisLink::builder(client).timeout(PATIENCE).build();
    let link = link.unwrap();
    eventually("the link is up", || link.ping().is_ok());
    link
}
