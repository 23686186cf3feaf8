//! The connections to the primaries, from when they are made until any of them fails.

use redis::{ConnectionInfo, RedisError, RedisResult, ServerErrorKind, Value};

use super::cluster_settings::settings_for;
use super::hub::Hub;
use super::layout::{Layout, Request, endpoint};
use super::listener::Listener;
use super::node::Node;
use crate::sync::Arc;

/// Servers that disagree about a slot send a request back and forth.
const MAX_REDIRECTIONS: usize = 5;

pub(super) struct Session<'h> {
    hub: &'h Arc<Hub>,
    layout: Arc<Layout>,
    primaries: Vec<Primary>,
    /// Locks need no tracking, so it waits for the first observer.
    is_tracking: bool,
}

struct Primary {
    node: Node,
    listener: Option<Listener>,
}

/// A request on its way.
struct Hop {
    request: usize,
    primary: usize,
    /// The slot is moving there, and the server takes it only after `ASKING`.
    is_asking: bool,
}

impl<'h> Session<'h> {
    pub(super) fn open(hub: &'h Arc<Hub>) -> RedisResult<Self> {
        let mut session = Self {
            hub,
            layout: hub.layout()?,
            primaries: Vec::new(),
            is_tracking: !hub.audience.is_empty(),
        };
        session.connect_to_all()?;
        Ok(session)
    }

    /// Takes in what the listeners, the scout and new observers have to say.
    pub(super) fn catch_up(&mut self) -> RedisResult<()> {
        self.listeners().try_for_each(Listener::check)?;
        let layout = self.hub.layout()?;
        if !Arc::ptr_eq(&layout, &self.layout) {
            // What was read from a key's old primary is not tracked by its new one.
            self.hub.audience.announce(false);
            let is_listed = |it: &Primary| layout.primaries.iter().any(|server| it.is(server));
            self.primaries.retain(is_listed);
            self.layout = layout;
            self.connect_to_all()?;
        }
        if !self.is_tracking && !self.hub.audience.is_empty() {
            self.is_tracking = true;
            for primary in &mut self.primaries {
                primary.listener = Some(Listener::start(self.hub, &mut primary.node)?);
            }
        }
        self.hub.audience.announce(self.is_tracking);
        Ok(())
    }

    /// Tracking ends silently with its connection, and a primary is demoted as silently.
    pub(super) fn ping(&mut self) -> RedisResult<()> {
        (self.primaries.iter_mut()).try_for_each(|primary| primary.node.check_role())
    }

    /// One reply for each request. Only a request that was redirected, and so not run, is repeated.
    pub(super) fn exchange(&mut self, requests: &[&Request]) -> RedisResult<Vec<Value>> {
        let layout = self.layout.clone();
        let mut hops = Vec::with_capacity(requests.len());
        for (index, request) in requests.iter().enumerate() {
            hops.push(Hop {
                request: index,
                primary: self.connect(layout.server_for(request))?,
                is_asking: false,
            });
        }
        let mut replies = vec![Value::Nil; requests.len()];
        for _ in 0..=MAX_REDIRECTIONS {
            self.send(requests, &hops)?;
            for hop in &hops {
                let node = &mut self.primaries[hop.primary].node;
                if hop.is_asking {
                    node.receive()?;
                }
                replies[hop.request] = node.receive()?;
            }
            let next = |hop: &Hop| self.redirect(hop, &replies[hop.request]).transpose();
            hops = hops.iter().filter_map(next).collect::<RedisResult<_>>()?;
            if hops.is_empty() {
                break;
            }
        }
        Ok(replies)
    }

    fn send(&mut self, requests: &[&Request], hops: &[Hop]) -> RedisResult<()> {
        let mut pipelines = vec![Vec::new(); self.primaries.len()];
        for hop in hops {
            let pipeline = &mut pipelines[hop.primary];
            if hop.is_asking {
                redis::cmd("ASKING").write_packed_command(pipeline);
            }
            requests[hop.request].command.write_packed_command(pipeline);
        }
        let pairs = self.primaries.iter_mut().zip(pipelines);
        pairs
            .filter(|(_, pipeline)| !pipeline.is_empty())
            .try_for_each(|(primary, pipeline)| primary.node.send(&pipeline))
    }

    /// Where a cluster has sent the request on to, if it has.
    fn redirect(&mut self, hop: &Hop, reply: &Value) -> RedisResult<Option<Hop>> {
        let (Value::ServerError(refusal), Some(sharding)) = (reply, &self.layout.sharding) else {
            return Ok(None);
        };
        let error = RedisError::from(refusal.clone());
        let target = error.redirect_node().and_then(|(to, _slot)| {
            let (host, port) = to.rsplit_once(':')?;
            Some((host, port.parse().ok()?))
        });
        let Some((host, port)) = target else {
            return Ok(None);
        };
        let is_asking = refusal.kind() == Some(ServerErrorKind::Ask);
        if !is_asking {
            self.hub.doubt_layout();
        }
        let (origin, _) = endpoint(&self.primaries[hop.primary].node.server)?;
        let server = settings_for(&sharding.client, host, port, origin)?;
        Ok(Some(Hop {
            request: hop.request,
            primary: self.connect(&server)?,
            is_asking,
        }))
    }

    fn connect_to_all(&mut self) -> RedisResult<()> {
        let layout = self.layout.clone();
        (layout.primaries.iter()).try_for_each(|server| self.connect(server).map(drop))
    }

    /// The position of the connection to `server`, which is made if there is none.
    fn connect(&mut self, server: &ConnectionInfo) -> RedisResult<usize> {
        if let Some(position) = self.primaries.iter().position(|it| it.is(server)) {
            return Ok(position);
        }
        let mut node = Node::connect(server, self.hub.timing.timeout)?;
        node.check_role()?;
        let listener = (self.is_tracking).then(|| Listener::start(self.hub, &mut node));
        let listener = listener.transpose()?;
        self.primaries.push(Primary { node, listener });
        Ok(self.primaries.len() - 1)
    }

    fn listeners(&self) -> impl Iterator<Item = &Listener> {
        self.primaries.iter().flat_map(|it| &it.listener)
    }
}

impl Primary {
    fn is(&self, server: &ConnectionInfo) -> bool {
        self.node.server.addr() == server.addr()
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // All at once, so that the waits for them overlap.
        self.listeners().for_each(Listener::dismiss);
    }
}
