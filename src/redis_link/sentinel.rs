//! Finding the primary through Sentinels.
//!
//! After a failover the old primary goes on serving for seconds, so only the Sentinels can tell.
//! A `SentinelClient` waits for them without a timeout and hides its settings. It is therefore
//! asked only for an introduction, on a thread that nobody waits for.

use std::collections::HashMap;
use std::time::Duration;

use redis::sentinel::SentinelClient;
use redis::{ConnectionInfo, ErrorKind, RedisResult};

use super::hub::{self, Hub};
use super::layout::{Layout, endpoint, relocated};
use super::node::Node;
use super::scout::Directory;
use crate::sync::mpsc::{self, Receiver, RecvTimeoutError};
use crate::sync::{Arc, Mutex};

type Fields = HashMap<String, String>;

pub(super) struct Sentinels {
    client: Arc<Mutex<SentinelClient>>,
    introduction: Option<Receiver<RedisResult<Service>>>,
    service: Option<Service>,
}

/// A primary with its replicas, under the name that the Sentinels know it by.
struct Service {
    name: String,
    sentinels: Vec<Sentinel>,
    layout: Arc<Layout>,
    /// Rises with each failover, so that a Sentinel that lags is not believed.
    epoch: u64,
}

struct Sentinel {
    server: ConnectionInfo,
    node: Option<Node>,
}

impl Directory for Sentinels {
    const PERIOD: u32 = 1;

    fn look_up(&mut self, hub: &Arc<Hub>, is_in_doubt: bool) -> RedisResult<Arc<Layout>> {
        if let Some(service) = &mut self.service {
            if is_in_doubt {
                // Sentinels that were set up anew count from zero again.
                service.epoch = 0;
            }
            if let Ok(layout) = service.poll(hub) {
                self.introduction = None;
                return Ok(layout);
            }
            hub.publish(Err((ErrorKind::Io, "no Sentinel answers").into()));
        }
        let service = self.await_introduction(hub)?;
        self.service.insert(service).poll(hub)
    }
}

impl Sentinels {
    pub(super) fn new(client: SentinelClient) -> Self {
        Self {
            client: Arc::new(Mutex::new(client)),
            introduction: None,
            service: None,
        }
    }

    fn await_introduction(&mut self, hub: &Arc<Hub>) -> RedisResult<Service> {
        let late = || Err((ErrorKind::Io, "no Sentinel has answered in time").into());
        let receiver = match self.introduction.take() {
            Some(receiver) => receiver,
            None if hub.is_stopped() || self.client.is_locked() => return late(),
            None => {
                let (client, (sender, receiver)) = (self.client.clone(), mpsc::channel());
                let timeout = hub.timing.timeout;
                hub.spawn(move |_| _ = sender.send(Service::meet(&mut client.lock(), timeout)))?;
                receiver
            }
        };
        match receiver.recv_timeout(hub.timing.timeout) {
            Ok(service) => service,
            Err(RecvTimeoutError::Disconnected) => Err(hub::closed()),
            Err(RecvTimeoutError::Timeout) => {
                self.introduction = Some(receiver);
                late()
            }
        }
    }
}

impl Service {
    /// Learns the service's name from its primary's address, and the other Sentinels from one.
    fn meet(client: &mut SentinelClient, timeout: Duration) -> RedisResult<Self> {
        let primary = client.get_client()?.get_connection_info().clone();
        let first = client.get_sentinel_client()?.get_connection_info().clone();
        let mut node = Node::connect(&first, timeout)?;

        let services: Vec<Fields> = node.ask(redis::cmd("SENTINEL").arg("MASTERS"))?;
        let wanted = endpoint(&primary)?;
        let service = services.iter().find(|it| address(it) == Some(wanted));
        let name = service.and_then(|service| service.get("name").cloned());
        let name =
            name.ok_or_else(|| node.fault("the client's server is not among its primaries"))?;
        Ok(Self {
            name,
            sentinels: vec![Sentinel {
                server: first,
                node: Some(node),
            }],
            layout: Arc::new(Layout::single(primary)),
            epoch: 0,
        })
    }

    /// Asks every Sentinel, and believes the one that knows of the latest failover.
    fn poll(&mut self, hub: &Hub) -> RedisResult<Arc<Layout>> {
        let mut outcome = Err(hub::closed());
        let mut position = 0;
        while position < self.sentinels.len() && !hub.is_stopped() {
            let sentinel = &mut self.sentinels[position];
            match sentinel.ask(&self.name, hub.timing.timeout) {
                Ok(view) => {
                    self.adopt(view);
                    outcome = Ok(self.layout.clone());
                }
                Err(error) => outcome = outcome.or(Err(error)),
            }
            position += 1;
        }
        if outcome.is_ok() {
            // One that is gone must not hold up each round. The others will name it if it is back.
            self.sentinels.retain(|sentinel| sentinel.node.is_some());
        }
        outcome
    }

    fn adopt(&mut self, view: View) {
        let (primary, (host, port)) = (&self.layout.primaries[0], &view.primary);
        if view.epoch > self.epoch && endpoint(primary).ok() != Some((host, *port)) {
            self.layout = Arc::new(Layout::single(relocated(primary, host, *port)));
        }
        self.epoch = self.epoch.max(view.epoch);

        let is_up = |peer: &&Fields| peer.get("flags").is_none_or(|it| !it.contains("s_down"));
        for (host, port) in view.peers.iter().filter(is_up).filter_map(address) {
            let server = relocated(&self.sentinels[0].server, host, port);
            if (self.sentinels.iter()).all(|it| it.server.addr() != server.addr()) {
                self.sentinels.push(Sentinel { server, node: None });
            }
        }
    }
}

/// What one Sentinel knows.
struct View {
    epoch: u64,
    primary: (String, u16),
    peers: Vec<Fields>,
}

impl Sentinel {
    fn ask(&mut self, name: &str, timeout: Duration) -> RedisResult<View> {
        let kept = self.node.take().map(|node| self.ask_over(node, name));
        match kept {
            Some(Ok(view)) => Ok(view),
            _ => self.ask_over(Node::connect(&self.server, timeout)?, name),
        }
    }

    fn ask_over(&mut self, mut node: Node, name: &str) -> RedisResult<View> {
        let question = |about| redis::cmd("SENTINEL").arg(about).arg(name).take();
        // The address in this reply lags behind its epoch during a failover. The next does not.
        let service: Fields = node.ask(&question("MASTER"))?;
        let epoch = service.get("config-epoch").and_then(|it| it.parse().ok());
        let view = View {
            // Counted from one, so that any answer beats none.
            epoch: epoch.unwrap_or(0_u64).saturating_add(1),
            primary: node.ask(&question("GET-MASTER-ADDR-BY-NAME"))?,
            peers: node.ask(&question("SENTINELS"))?,
        };
        self.node = Some(node);
        Ok(view)
    }
}

fn address(fields: &Fields) -> Option<(&str, u16)> {
    Some((fields.get("ip")?, fields.get("port")?.parse().ok()?))
}
