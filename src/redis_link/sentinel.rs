//! Finding the primary through Sentinels.
//!
//! After a failover the old primary goes on serving for seconds, so only the Sentinels can tell.
//! A `SentinelClient` hides its settings, and waits for servers without a timeout. It is therefore
//! asked only to bootstrap: for one Sentinel, and once for the primary, on a thread of its own.

use std::collections::HashMap;
use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use redis::sentinel::SentinelClient;
use redis::{ConnectionAddr, ConnectionInfo};

use super::connection::Connection;
use super::discovery::{self, Discovery, endpoint};
use super::shared::{Shared, closed};
use super::socket::connect_tcp;
use super::topology::Topology;
use super::{LinkResult, RedisClient};
use crate::Cause;
use crate::sync::{Arc, Mutex, Oneshot, block_until};

/// By then, every Sentinel has noticed that a primary is down.
const LONG_DOWN_MILLIS: u64 = 5000;

type Fields = HashMap<String, String>;

impl From<SentinelClient> for RedisClient {
    fn from(client: SentinelClient) -> Self {
        let bootstrap = Arc::new(Mutex::new(Bootstrap {
            client,
            sentinel: None,
            service: None,
        }));
        let start = |shared: &_| {
            let sentinels = Sentinels {
                bootstrap,
                running: None,
                service: None,
            };
            discovery::start(shared, sentinels).map(Some)
        };
        Self {
            kind: "SentinelClient",
            find_primaries: Box::new(start),
        }
    }
}

struct Sentinels {
    bootstrap: Arc<Mutex<Bootstrap>>,
    /// The outcome of a bootstrap that took longer than the timeout.
    running: Option<Arc<Oneshot<LinkResult<Service>>>>,
    service: Option<Service>,
}

/// The client, and what it has given away.
struct Bootstrap {
    client: SentinelClient,
    /// While its connection to this one lasts, the client names its first Sentinel, even a dead one.
    sentinel: Option<ConnectionInfo>,
    /// The name, and the settings for its primary.
    service: Option<(String, ConnectionInfo)>,
}

/// A primary with its replicas, under the name that the Sentinels know it by.
struct Service {
    name: String,
    sentinels: Vec<Sentinel>,
    topology: Arc<Topology>,
    /// Rises with each failover, so that a Sentinel that lags is not believed.
    epoch: u64,
}

struct Sentinel {
    server: ConnectionInfo,
    connection: Option<Connection>,
}

impl Discovery for Sentinels {
    const PERIOD: u32 = 1;

    fn look_up(&mut self, shared: &Arc<Shared>, is_in_doubt: bool) -> LinkResult<Arc<Topology>> {
        if let Some(service) = &mut self.service {
            if is_in_doubt {
                // Sentinels that were set up anew count from zero again.
                service.epoch = 0;
            }
            if let Ok(topology) = service.poll(shared) {
                self.running.take_if(|outcome| outcome.is_set());
                return Ok(topology);
            }
            shared.set_topology(Err("no Sentinel answers".into()));
        }
        let service = self.bootstrap(shared)?;
        self.service.insert(service).poll(shared)
    }
}

impl Sentinels {
    fn bootstrap(&mut self, shared: &Arc<Shared>) -> LinkResult<Service> {
        let outcome = match self.running.take() {
            Some(outcome) => outcome,
            None if shared.is_stopped() => return Err(closed()),
            None => {
                let outcome = Arc::new(Oneshot::default());
                let (bootstrap, sender) = (self.bootstrap.clone(), outcome.clone());
                shared.spawn(move |shared| _ = sender.set(bootstrap.lock().run(shared)))?;
                outcome
            }
        };
        block_until(Some(shared.deadline()), outcome.wait());
        outcome.take().unwrap_or_else(|| {
            self.running = Some(outcome);
            Err("the Sentinels have not named a primary that answers".into())
        })
    }
}

impl Bootstrap {
    fn run(&mut self, shared: &Arc<Shared>) -> LinkResult<Service> {
        let mut connection = match self
            .sentinel
            .as_ref()
            .map(|it| Connection::open(shared, it))
        {
            Some(Ok(connection)) => connection,
            _ => {
                let client = self.client.get_sentinel_client().map_err(Cause::new)?;
                Connection::open(
                    shared,
                    self.sentinel.insert(client.get_connection_info().clone()),
                )?
            }
        };
        let (name, primary) = match self.service.clone() {
            Some(service) => service,
            None => self.find_service(&mut connection, shared.settings.timeout)?,
        };
        self.service = Some((name.clone(), primary.clone()));
        Ok(Service {
            name,
            sentinels: vec![Sentinel {
                server: connection.server.clone(),
                connection: Some(connection),
            }],
            topology: Arc::new(Topology::single(primary)),
            epoch: 0,
        })
    }

    /// Has the client find its primary, and learns the service's name from that address.
    ///
    /// The client would wait for a frozen primary for ever, and miss the failover. So it is not
    /// asked while any primary that could be its own is frozen.
    fn find_service(
        &mut self,
        sentinel: &mut Connection,
        timeout: Duration,
    ) -> LinkResult<(String, ConnectionInfo)> {
        let services: Vec<Fields> = sentinel.ask(redis::cmd("SENTINEL").arg("MASTERS"))?;
        let is_skipped = |service: &&Fields| {
            let down_for = service.get("s-down-time").and_then(|it| it.parse().ok());
            services.len() > 1 && down_for > Some(LONG_DOWN_MILLIS)
        };
        for (host, port) in services
            .iter()
            .filter(|it| !is_skipped(it))
            .filter_map(address)
        {
            if is_frozen(host, port, timeout) {
                return Err(format!("the primary {host}:{port} does not answer").into());
            }
        }
        let client = self.client.get_client().map_err(Cause::new)?;
        let primary = client.get_connection_info().clone();
        let wanted = endpoint(&primary)?;
        let service = services.iter().find(|it| address(it) == Some(wanted));
        let name = service.and_then(|service| service.get("name").cloned());
        let unknown = || sentinel.fault("the client's server is not among its primaries");
        Ok((name.ok_or_else(unknown)?, primary))
    }
}

/// Any reaction will do: a server that wants a password or TLS refuses the `PING` or hangs up.
fn is_frozen(host: &str, port: u16, timeout: Duration) -> bool {
    let reaction = connect_tcp(host, port, timeout).and_then(|mut stream| {
        stream.set_read_timeout(Some(timeout))?;
        stream.write_all(b"PING\r\n")?;
        stream.read_exact(&mut [0])
    });
    reaction.is_err_and(|it| matches!(it.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock))
}

impl Service {
    /// Asks every Sentinel, and believes the one that knows of the latest failover.
    fn poll(&mut self, shared: &Arc<Shared>) -> LinkResult<Arc<Topology>> {
        let mut outcome = Err(closed());
        let mut position = 0;
        while position < self.sentinels.len() && !shared.is_stopped() {
            let sentinel = &mut self.sentinels[position];
            match sentinel.ask(shared, &self.name) {
                Ok(view) => {
                    self.adopt(view);
                    outcome = Ok(self.topology.clone());
                }
                Err(error) => outcome = outcome.or(Err(error)),
            }
            position += 1;
        }
        if outcome.is_ok() {
            // One that is gone must not hold up each round. The others will name it if it is back.
            self.sentinels
                .retain(|sentinel| sentinel.connection.is_some());
        }
        outcome
    }

    fn adopt(&mut self, view: View) {
        let (primary, (host, port)) = (&self.topology.primaries[0], &view.primary);
        if view.epoch > self.epoch && endpoint(primary).ok() != Some((host, *port)) {
            self.topology = Arc::new(Topology::single(relocated(primary, host, *port)));
        }
        self.epoch = self.epoch.max(view.epoch);

        let is_up = |peer: &&Fields| peer.get("flags").is_none_or(|it| !it.contains("s_down"));
        for (host, port) in view.peers.iter().filter(is_up).filter_map(address) {
            let server = relocated(&self.sentinels[0].server, host, port);
            if (self.sentinels.iter()).all(|it| it.server.addr() != server.addr()) {
                self.sentinels.push(Sentinel {
                    server,
                    connection: None,
                });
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
    fn ask(&mut self, shared: &Arc<Shared>, name: &str) -> LinkResult<View> {
        let kept = self
            .connection
            .take()
            .map(|connection| self.ask_over(connection, name));
        match kept {
            Some(Ok(view)) => Ok(view),
            _ => self.ask_over(Connection::open(shared, &self.server)?, name),
        }
    }

    fn ask_over(&mut self, mut connection: Connection, name: &str) -> LinkResult<View> {
        let question = |about| redis::cmd("SENTINEL").arg(about).arg(name).take();
        // The address in this reply lags behind its epoch during a failover. The next does not.
        let service: Fields = connection.ask(&question("MASTER"))?;
        let epoch = service.get("config-epoch").and_then(|it| it.parse().ok());
        let view = View {
            // Counted from one, so that any answer beats none.
            epoch: epoch.unwrap_or(0_u64).saturating_add(1),
            primary: connection.ask(&question("GET-MASTER-ADDR-BY-NAME"))?,
            peers: connection.ask(&question("SENTINELS"))?,
        };
        self.connection = Some(connection);
        Ok(view)
    }
}

fn address(fields: &Fields) -> Option<(&str, u16)> {
    Some((fields.get("ip")?, fields.get("port")?.parse().ok()?))
}

/// The settings of `model`, for another server.
fn relocated(model: &ConnectionInfo, new_host: &str, new_port: u16) -> ConnectionInfo {
    let mut address = model.addr().clone();
    match &mut address {
        ConnectionAddr::TcpTls { host, port, .. } => (*host, *port) = (new_host.into(), new_port),
        other => *other = ConnectionAddr::Tcp(new_host.into(), new_port),
    }
    model.clone().set_addr(address)
}
