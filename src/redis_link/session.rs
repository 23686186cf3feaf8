//! The connections to the primaries, from when they are made until any of them fails.

use std::collections::HashSet;
use std::time::Duration;

use redis::{ConnectionInfo, InfoDict, RedisError, ServerErrorKind, Value};

use super::LinkResult;
use super::connection::Connection;
use super::request::Request;
use super::shared::Shared;
use super::subscribers::Report;
use super::topology::Topology;
use crate::sync::{Arc, Instant};

/// Servers that disagree about a slot send a request back and forth.
const MAX_REDIRECTIONS: usize = 5;
/// How often a connection that needs polling is asked for its pushes.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long after a refusal tracking is asked for again.
const TRACKING_RETRY: Duration = Duration::from_secs(1);

/// A server takes a new replication ID when it restarts or is promoted. So while the ID is the
/// same, it has every write that it acknowledged. `None` stands for a server that did not tell.
pub(super) type ReplicationIds = HashSet<Option<String>>;

pub(super) struct Session<'a> {
    shared: &'a Arc<Shared>,
    topology: Arc<Topology>,
    primaries: Vec<Primary>,
    /// The servers whose connections have been closed since subscribers were last told `Back`.
    closed: &'a mut ReplicationIds,
    refused_at: Option<Instant>,
}

struct Primary {
    connection: Connection,
    /// Locks need no tracking, so it is turned on for the first subscriber.
    is_tracking: bool,
    replication_id: Option<String>,
}

/// A request on its way.
struct Hop {
    request: usize,
    primary: usize,
    /// The slot is moving there, and the server takes it only after `ASKING`.
    is_asking: bool,
}

impl<'a> Session<'a> {
    pub(super) fn open(
        shared: &'a Arc<Shared>,
        closed: &'a mut ReplicationIds,
    ) -> LinkResult<Self> {
        let mut session = Self {
            shared,
            topology: shared.topology()?,
            primaries: Vec::new(),
            closed,
            refused_at: None,
        };
        session.connect_to_all()?;
        Ok(session)
    }

    /// Takes in closed connections, a new topology and new subscribers.
    pub(super) fn catch_up(&mut self) -> LinkResult<()> {
        self.connections().try_for_each(Connection::check)?;
        let topology = self.shared.topology()?;
        if !Arc::ptr_eq(&topology, &self.topology) {
            // What was read from a key's old primary is not tracked by its new one.
            self.shared.subscribers.announce(false);
            let is_gone = |it: &mut Primary| !topology.primaries.iter().any(|server| it.is(server));
            let gone = self.primaries.extract_if(.., is_gone);
            self.closed.extend(gone.map(|it| it.replication_id));
            self.topology = topology;
            self.connect_to_all()?;
        }
        if self.track()? {
            let primaries = &self.primaries;
            let is_kept = |id: Option<String>| {
                id.is_some() && primaries.iter().any(|it| it.replication_id == id)
            };
            if !self.closed.drain().all(is_kept) {
                self.shared.subscribers.tell_all(Report::RolledBack);
            }
            self.shared.subscribers.announce(true);
        }
        Ok(())
    }

    /// Turns tracking on wherever it is needed, and returns whether it is on everywhere. A refusal
    /// concerns only the subscribers: the connection goes on serving locks and invalidations.
    fn track(&mut self) -> LinkResult<bool> {
        if self.primaries.iter().all(|it| it.is_tracking) {
            return Ok(true);
        }
        let is_too_soon = (self.refused_at).is_some_and(|at| at.elapsed() < TRACKING_RETRY);
        if !is_too_soon && !self.shared.subscribers.all().is_empty() {
            let mut outcome = Ok(());
            for primary in self.primaries.iter_mut().filter(|it| !it.is_tracking) {
                outcome = outcome.and(primary.start_tracking()?);
            }
            #[cfg(feature = "tracing")]
            if let (Err(error), None) = (&outcome, self.refused_at) {
                tracing::warn!(target: "larder::cache", %error, "caches cannot use Redis");
            }
            self.refused_at = outcome.is_err().then(Instant::now);
            *self.shared.tracking_refusal.lock() = outcome.err();
            if self.refused_at.is_none() {
                return Ok(true);
            }
        }
        self.shared.subscribers.announce(false);
        Ok(false)
    }

    pub(super) fn ping_interval(&self) -> Duration {
        let needs_polling = |it: &Primary| it.is_tracking && it.connection.needs_polling();
        match self.primaries.iter().any(needs_polling) {
            true => self.shared.settings.ping_interval.min(POLL_INTERVAL),
            false => self.shared.settings.ping_interval,
        }
    }

    /// A network can fall silent, and a primary is demoted without notice.
    pub(super) fn ping(&mut self) -> LinkResult<()> {
        self.connections().try_for_each(Connection::send_ping)?;
        self.connections().try_for_each(Connection::receive_ping)
    }

    /// One reply for each request. Only a request that was redirected, and so not run, is repeated.
    pub(super) fn exchange(&mut self, requests: &[&Request]) -> LinkResult<Vec<LinkResult<Value>>> {
        let topology = self.topology.clone();
        let mut hops = Vec::with_capacity(requests.len());
        for (index, request) in requests.iter().enumerate() {
            hops.push(Hop {
                request: index,
                primary: self.connect(topology.server_for(request))?,
                is_asking: false,
            });
        }
        let mut replies = vec![None; requests.len()];
        for _ in 0..=MAX_REDIRECTIONS {
            if hops.is_empty() {
                break;
            }
            self.round_trip(requests, &hops, &mut replies)?;
            let next = |hop: &Hop| {
                self.redirect(hop, replies[hop.request].as_ref()?)
                    .transpose()
            };
            hops = hops.iter().filter_map(next).collect::<LinkResult<_>>()?;
        }
        let check = |(request, reply): (&&Request, Option<Value>)| {
            request.check(reply.ok_or("a signal interrupted the reply")?)
        };
        Ok(requests.iter().zip(replies).map(check).collect())
    }

    /// Sends each primary its requests as one pipeline, and then reads all the replies.
    fn round_trip(
        &mut self,
        requests: &[&Request],
        hops: &[Hop],
        replies: &mut [Option<Value>],
    ) -> LinkResult<()> {
        let mut pipelines = vec![Vec::new(); self.primaries.len()];
        // Redis reports a connection's own write after the reply, and before that to a `PING`.
        let mut ends_with_ping = vec![false; self.primaries.len()];
        for hop in hops {
            let (request, pipeline) = (requests[hop.request], &mut pipelines[hop.primary]);
            if hop.is_asking {
                redis::cmd("ASKING").write_packed_command(pipeline);
            }
            request.command.write_packed_command(pipeline);
            ends_with_ping[hop.primary] |= request.awaits_report;
        }
        for ((connection, mut pipeline), &pings) in
            self.connections().zip(pipelines).zip(&ends_with_ping)
        {
            if pings {
                redis::cmd("PING").write_packed_command(&mut pipeline);
            }
            if !pipeline.is_empty() {
                connection.send(&pipeline)?;
            }
        }
        for hop in hops {
            let connection = &mut self.primaries[hop.primary].connection;
            if hop.is_asking {
                connection.receive()?;
            }
            replies[hop.request] = connection.receive()?;
        }
        let mut pinged = self.connections().zip(ends_with_ping).filter(|it| it.1);
        pinged.try_for_each(|(connection, _)| connection.receive().map(drop))
    }

    /// Where a cluster has sent the request on to, if it has.
    fn redirect(&mut self, hop: &Hop, reply: &Value) -> LinkResult<Option<Hop>> {
        let (Value::ServerError(refusal), Some(sharding)) = (reply, &self.topology.sharding) else {
            return Ok(None);
        };
        let error = RedisError::from(refusal.clone());
        let Some((address, _slot)) = error.redirect_node() else {
            return Ok(None);
        };
        let is_asking = refusal.kind() == Some(ServerErrorKind::Ask);
        if !is_asking {
            self.shared.doubt_topology();
        }
        let server = sharding.node_at(address, &self.primaries[hop.primary].connection.server)?;
        Ok(Some(Hop {
            request: hop.request,
            primary: self.connect(&server)?,
            is_asking,
        }))
    }

    fn connect_to_all(&mut self) -> LinkResult<()> {
        let topology = self.topology.clone();
        (topology.primaries.iter()).try_for_each(|server| self.connect(server).map(drop))
    }

    /// The position of the connection to `server`, which is made if there is none.
    fn connect(&mut self, server: &ConnectionInfo) -> LinkResult<usize> {
        if let Some(position) = self.primaries.iter().position(|it| it.is(server)) {
            return Ok(position);
        }
        let mut connection = Connection::open(self.shared, server)?;
        connection.send_ping()?;
        connection.receive_ping()?;
        self.primaries.push(Primary {
            connection,
            is_tracking: false,
            replication_id: None,
        });
        self.track()?;
        Ok(self.primaries.len() - 1)
    }

    fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.primaries.iter_mut().map(|it| &mut it.connection)
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let ids = self.primaries.drain(..).map(|it| it.replication_id);
        self.closed.extend(ids);
    }
}

impl Primary {
    fn is(&self, server: &ConnectionInfo) -> bool {
        self.connection.server.addr() == server.addr()
    }

    /// The inner error is the server's refusal.
    fn start_tracking(&mut self) -> LinkResult<LinkResult<()>> {
        // NOLOOP would also hide the evictions that this link's commands cause. Those keys would
        // then be untracked, with their copies alive.
        let outcome = (self.connection).try_ask(redis::cmd("CLIENT").arg("TRACKING").arg("ON"))?;
        if outcome.is_ok() {
            self.is_tracking = true;
            let info =
                (self.connection).try_ask::<InfoDict>(redis::cmd("INFO").arg("replication"))?;
            self.replication_id = info.ok().and_then(|info| info.get("master_replid"));
        }
        Ok(outcome)
    }
}
