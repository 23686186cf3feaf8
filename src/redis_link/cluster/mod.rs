//! Finding a cluster's primaries and their slots.
//!
//! redis-rs's cluster connection drops pushes and reconnects unseen, so it cannot be tracked. Only
//! the client's settings are used.

mod settings;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::net::IpAddr;

use redis::cluster::ClusterClient;
use redis::cluster_routing::Slot;
use redis::{ConnectionInfo, InfoDict, Value, from_redis_value_ref};

use super::connection::Connection;
use super::discovery::{self, Discovery, endpoint};
use super::shared::{Shared, closed};
use super::topology::{Sharding, Topology};
use super::{LinkResult, RedisClient};
use crate::sync::Arc;
use settings::{initial_nodes, settings_for};

impl From<ClusterClient> for RedisClient {
    fn from(client: ClusterClient) -> Self {
        Self {
            kind: "ClusterClient",
            find_primaries: Box::new(|it| discovery::start(it, Cluster::new(client)).map(Some)),
        }
    }
}

struct Cluster {
    client: ClusterClient,
    /// The node that answered last.
    last_asked: Option<Connection>,
    /// Whom to try next: the client's nodes and those that the cluster has named, in turn.
    candidates: VecDeque<ConnectionInfo>,
    known: Option<(Vec<Range>, Arc<Topology>)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Range {
    first: u16,
    last: u16,
    primary: (String, u16),
}

impl Discovery for Cluster {
    const PERIOD: u32 = 5;

    fn look_up(&mut self, shared: &Arc<Shared>, _: bool) -> LinkResult<Arc<Topology>> {
        if let Some(last_asked) = self.last_asked.take()
            && let Ok(topology) = self.ask(last_asked)
        {
            return Ok(topology);
        }
        let mut outcome = Err(closed());
        for _ in 0..self.candidates.len() {
            if outcome.is_ok() || shared.is_stopped() {
                break;
            }
            let node = Connection::open(shared, &self.candidates[0]);
            self.candidates.rotate_left(1);
            outcome = node.and_then(|node| self.ask(node));
        }
        outcome
    }
}

impl Cluster {
    fn new(client: ClusterClient) -> Self {
        Self {
            candidates: initial_nodes(&client).into(),
            client,
            last_asked: None,
            known: None,
        }
    }

    fn ask(&mut self, mut node: Connection) -> LinkResult<Arc<Topology>> {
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

        let topology = match &self.known {
            Some((known, topology)) if *known == ranges => topology.clone(),
            _ => {
                let (origin, _) = endpoint(&node.server)?;
                let topology = Arc::new(self.topology_of(&ranges, origin)?);
                self.note_candidates(&rows, origin);
                self.known = Some((ranges, topology.clone()));
                topology
            }
        };
        self.last_asked = Some(node);
        Ok(topology)
    }

    fn topology_of(&self, ranges: &[Range], origin: &str) -> LinkResult<Topology> {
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
        Ok(Topology {
            primaries,
            sharding: Some(Box::new(Slots { client, owners })),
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

struct Slots {
    client: ClusterClient,
    /// Positions among the primaries.
    owners: HashMap<Slot, u16>,
}

impl Sharding for Slots {
    /// A slot without an owner goes to any primary, which will say what is wrong.
    fn owner(&self, key: &[u8]) -> usize {
        (self.owners.get(&Slot::for_key(key))).map_or(0, |&owner| owner.into())
    }

    fn node_at(&self, address: &str, origin: &ConnectionInfo) -> LinkResult<ConnectionInfo> {
        let (host, port) = split_address(address).ok_or("a redirection named no address")?;
        settings_for(&self.client, host, port, endpoint(origin)?.0)
    }

    fn unlisted(&self, answers: &str, origin: &ConnectionInfo) -> LinkResult<Vec<ConnectionInfo>> {
        let (origin, _) = endpoint(origin)?;
        let settings = |(host, port)| settings_for(&self.client, host, port, origin);
        unlisted(answers, origin)
            .into_iter()
            .map(settings)
            .collect()
    }
}

fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host, port.parse().ok()?))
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

/// The nodes that own a slot or are being sent one, apart from those who wrote these answers to
/// `CLUSTER NODES`. Each is named as `origin` is: by address or by host name.
fn unlisted<'a>(tables: &'a str, origin: &str) -> BTreeSet<(&'a str, u16)> {
    let rows = Vec::from_iter(tables.lines().map(|row| Vec::from_iter(row.split(' '))));
    let authors = rows
        .iter()
        .filter(|row| row.get(2).is_some_and(|flags| flags.contains("myself")));
    let authors: HashSet<_> = authors.map(|row| row[0]).collect();
    let words = rows.iter().flatten();
    let targets = words.filter_map(|word| word.split_once("->-")?.1.strip_suffix(']'));
    let targets: HashSet<_> = targets.collect();

    let unlisted = |row: &Vec<&'a str>| {
        let [id, address, _, _, _, _, _, _, slots @ ..] = &row[..] else {
            return None;
        };
        if authors.contains(id) || slots.is_empty() && !targets.contains(id) {
            return None;
        }
        let (ip, port) = split_address(address.split('@').next()?)?;
        let name = address.split(',').nth(1);
        let name = name.filter(|name| !name.is_empty() && origin.parse::<IpAddr>().is_err());
        Some((name.unwrap_or(ip), port))
    };
    rows.iter().filter_map(unlisted).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unlisted_nodes_are_those_with_keys_who_were_not_asked() {
        let tables = "\
a 10.0.0.1:1@11 myself,master - 0 0 1 connected 0-99 [7->-idle] [8->-b]
b 10.0.0.2:2@12 master - 0 0 2 connected 100-199
idle 10.0.0.3:3@13,idle.invalid master - 0 0 0 connected
spare 10.0.0.4:4@14 master - 0 0 0 connected
b 10.0.0.2:2@12 myself,master - 0 0 2 connected 100-199
owner ::1:5@15, master - 0 0 3 connected 200
";
        let named = |origin| Vec::from_iter(unlisted(tables, origin));
        assert_eq!(named("10.0.0.1"), [("10.0.0.3", 3), ("::1", 5)]);
        assert_eq!(named("a.invalid"), [("::1", 5), ("idle.invalid", 3)]);
    }
}
