//! Learning a `ClusterClient`'s addresses, credentials and TLS settings.
//!
//! It has no getters. It tells only a connection that it makes, so it is given one that goes
//! nowhere. The call for that is hidden from redis-rs's documentation, and the test below pins it.

use std::cell::RefCell;
use std::time::Duration;

use redis::cluster::{ClusterClient, Connect};
use redis::cluster_routing::{RoutingInfo, SingleNodeRoutingInfo};
use redis::{
    ConnectionInfo, ConnectionLike, ErrorKind, IntoConnectionInfo, RedisError, RedisResult, Value,
};

use crate::Cause;
use crate::redis_link::LinkResult;
use crate::sync::thread_local;

/// How `client` would connect to a node that `origin` has named. No host means `origin`'s own.
pub(super) fn settings_for(
    client: &ClusterClient,
    host: &str,
    port: u16,
    origin: &str,
) -> LinkResult<ConnectionInfo> {
    let host = if host.is_empty() { origin } else { host }.into();
    let route = RoutingInfo::SingleNode(SingleNodeRoutingInfo::ByAddress { host, port });
    let connection = client.get_generic_connection::<DryRun<true>>();
    let outcome = connection.and_then(|mut it| it.route_command(&redis::cmd("PING"), route));
    let last = DIALLED.with(RefCell::take).pop();
    (outcome.and(last.ok_or_else(not_connected))).map_err(Cause::new)
}

pub(super) fn initial_nodes(client: &ClusterClient) -> Vec<ConnectionInfo> {
    let _none_answers = client.get_generic_connection::<DryRun<false>>();
    DIALLED.with(RefCell::take)
}

thread_local! {
    static DIALLED: RefCell<Vec<ConnectionInfo>> = const { RefCell::new(Vec::new()) };
}

/// A connection that only notes where it was to go.
struct DryRun<const ANSWERS: bool>;

impl<const ANSWERS: bool> Connect for DryRun<ANSWERS> {
    fn connect<T: IntoConnectionInfo>(server: T, _: Option<Duration>) -> RedisResult<Self> {
        let server = server.into_connection_info()?;
        DIALLED.with(|dialled| dialled.borrow_mut().push(server));
        Ok(Self)
    }

    fn send_packed_command(&mut self, _: &[u8]) -> RedisResult<()> {
        Err(not_connected())
    }

    fn recv_response(&mut self) -> RedisResult<Value> {
        Err(not_connected())
    }

    fn set_write_timeout(&self, _: Option<Duration>) -> RedisResult<()> {
        Ok(())
    }

    fn set_read_timeout(&self, _: Option<Duration>) -> RedisResult<()> {
        Ok(())
    }
}

impl<const ANSWERS: bool> ConnectionLike for DryRun<ANSWERS> {
    /// This passes for an answer to `PING`, and for a list of no slots.
    fn req_packed_command(&mut self, _: &[u8]) -> RedisResult<Value> {
        Ok(Value::Array(Vec::new()))
    }

    fn req_packed_commands(&mut self, _: &[u8], _: usize, _: usize) -> RedisResult<Vec<Value>> {
        Err(not_connected())
    }

    fn get_db(&self) -> i64 {
        0
    }

    fn check_connection(&mut self) -> bool {
        ANSWERS
    }

    fn is_open(&self) -> bool {
        true
    }
}

fn not_connected() -> RedisError {
    (ErrorKind::Client, "the cluster client kept its settings").into()
}

#[cfg(test)]
mod tests {
    use redis::cluster::NodeAddress;

    use super::*;

    #[test]
    fn a_clients_settings_are_learned_without_connecting() {
        let map = [(
            NodeAddress::new("inner.invalid", 7),
            NodeAddress::new("outer.invalid", 8),
        )];
        let client = ClusterClient::builder(["redis://a.invalid:1", "redis://b.invalid:2"])
            .password("secret")
            .node_address_map(map.into())
            .build()
            .unwrap();
        let address = |server: &ConnectionInfo| server.addr().to_string();
        let initial: Vec<_> = initial_nodes(&client).iter().map(address).collect();
        assert_eq!(initial, ["a.invalid:1", "b.invalid:2"]);

        for (host, port, expected) in [
            ("a.invalid", 1, "a.invalid:1"),
            ("c.invalid", 3, "c.invalid:3"),
            ("", 4, "origin.invalid:4"),
            ("inner.invalid", 7, "outer.invalid:8"),
        ] {
            let server = settings_for(&client, host, port, "origin.invalid").unwrap();
            assert_eq!(address(&server), expected);
            assert_eq!(server.redis_settings().password(), Some("secret"));
        }
    }
}
