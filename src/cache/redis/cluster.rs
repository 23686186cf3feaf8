//! Finding a cluster's primaries and their slots.
//!
//! redis-rs's cluster connection drops pushes and reconnects unseen, so it cannot be tracked. Only
//! the client's settings are used.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use redis::cluster::{ClusterClient, Connect};
use redis::cluster_routing::{RoutingInfo, SingleNodeRoutingInfo, Slot};
use redis::{
    ConnectionInfo, ConnectionLike, ErrorKind, InfoDict, IntoConnectionInfo, RedisError,
    RedisResult, Value, from_redis_value_ref,
};

use super::hub::{self, Hub};
use super::layout::{Layout, Sharding, endpoint};
use super::node::Node;
use super::scout::Directory;
use crate::sync::{Arc, thread_local};

pub(super) struct Cluster {
    client: ClusterClient,
    /// The node that answered last.
    informant: Option<Node>,
    /// Whom to try next: the client's nodes and those that the cluster has named, in turn.
    candidates: VecDeque<ConnectionInfo>,
    known: Option<(Vec<Range>, Arc<Layout>)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Range {
    first: u16,
    last: u16,
    primary: (String, u16),
}

impl Directory for Cluster {
    const PERIOD: u32 = 5;

    fn look_up(&mut self, hub: &Arc<Hub>, _: bool) -> RedisResult<Arc<Layout>> {
        if let Some(informant) = self.informant.take()
            && let Ok(layout) = self.consult(informant)
        {
            return Ok(layout);
        }
        let mut outcome = Err(hub::closed());
        for _ in 0..self.candidates.len() {
            if outcome.is_ok() || hub.is_stopped() {
                break;
            }
            let node = Node::connect(&self.candidates[0], hub.timing.timeout);
            self.candidates.rotate_left(1);
            outcome = node.and_then(|node| self.consult(node));
        }
        outcome
    }
}

impl Cluster {
    pub(super) fn new(client: ClusterClient) -> Self {
        Self {
            candidates: initial_nodes(&client).into(),
            client,
            informant: None,
            known: None,
        }
    }

    fn consult(&mut self, mut node: Node) -> RedisResult<Arc<Layout>> {
        // A node that is cut off from the majority would go on naming the old primaries.
        let info: InfoDict = node.ask(redis::cmd("CLUSTER").arg("INFO"))?;
        if info.get::<String>("cluster_state").as_deref() != Some("ok") {
            return Err(node.fault("the cluster is down"));
        }
        let rows: Vec<Vec<Value>> = node.ask(redis::cmd("CLUSTER").arg("SLOTS"))?;
        let ranges: Option<Vec<_>> = rows.iter().map(|row| Range::parse(row)).collect();
        let ranges = ranges.filter(|ranges| !ranges.is_empty());
        let mut ranges = ranges.ok_or_else(|| node.fault("it has no list of slots"))?;
        ranges.sort_unstable();

        let layout = match &self.known {
            Some((known, layout)) if *known == ranges => layout.clone(),
            _ => {
                let (origin, _) = endpoint(&node.server)?;
                let layout = Arc::new(self.lay_out(&ranges, origin)?);
                self.note_candidates(&rows, origin);
                self.known = Some((ranges, layout.clone()));
                layout
            }
        };
        self.informant = Some(node);
        Ok(layout)
    }

    fn lay_out(&self, ranges: &[Range], origin: &str) -> RedisResult<Layout> {
        let (mut primaries, mut positions) = (Vec::new(), HashMap::new());
        let mut owners = HashMap::new();
        for range in ranges {
            let position = *(positions.entry(&range.primary)).or_insert(primaries.len());
            if position == primaries.len() {
                let (host, port) = &range.primary;
                primaries.push(settings_for(&self.client, host, *port, origin)?);
            }
            let slots = (range.first..=range.last).filter_map(Slot::new);
            owners.extend(slots.map(|slot| (slot, position as u16)));
        }
        let client = self.client.clone();
        Ok(Layout {
            primaries,
            sharding: Some(Sharding { client, owners }),
        })
    }

    fn note_candidates(&mut self, rows: &[Vec<Value>], origin: &str) {
        let nodes = rows.iter().flat_map(|row| row.iter().skip(2));
        let mut named: Vec<_> = nodes.filter_map(parse_endpoint).collect();
        named.sort_unstable();
        named.dedup();
        let settings = |(host, port): (String, _)| settings_for(&self.client, &host, port, origin);
        let named = named.into_iter().flat_map(settings);
        self.candidates = named.chain(initial_nodes(&self.client)).collect();
    }
}

impl Range {
    fn parse(row: &[Value]) -> Option<Self> {
        let [first, last, primary, ..] = row else {
            return None;
        };
        Some(Self {
            first: from_redis_value_ref(first).ok()?,
            last: from_redis_value_ref(last).ok()?,
            primary: parse_endpoint(primary)?,
        })
    }
}

fn parse_endpoint(node: &Value) -> Option<(String, u16)> {
    let [host, port, ..] = node.as_sequence()? else {
        return None;
    };
    let host: Option<String> = from_redis_value_ref(host).ok()?;
    Some((host.unwrap_or_default(), from_redis_value_ref(port).ok()?))
}

/// How `client` would connect to a node that `origin` has named. No host means `origin`'s own.
pub(super) fn settings_for(
    client: &ClusterClient,
    host: &str,
    port: u16,
    origin: &str,
) -> RedisResult<ConnectionInfo> {
    let host = if host.is_empty() { origin } else { host }.into();
    let route = RoutingInfo::SingleNode(SingleNodeRoutingInfo::ByAddress { host, port });
    let connection = client.get_generic_connection::<DryRun<true>>();
    let outcome = connection.and_then(|mut it| it.route_command(&redis::cmd("PING"), route));
    let last = DIALLED.with(RefCell::take).pop();
    outcome.and(last.ok_or_else(not_connected))
}

fn initial_nodes(client: &ClusterClient) -> Vec<ConnectionInfo> {
    let _none_answers = client.get_generic_connection::<DryRun<false>>();
    DIALLED.with(RefCell::take)
}

thread_local! {
    static DIALLED: RefCell<Vec<ConnectionInfo>> = const { RefCell::new(Vec::new()) };
}

/// A connection that only notes where it was to go. A `ClusterClient` has no other way to tell
/// its addresses, credentials and TLS settings.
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
