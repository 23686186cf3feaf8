//! Which primaries there are, and which of them a request goes to.

use std::collections::HashMap;

use redis::cluster::ClusterClient;
use redis::cluster_routing::Slot;
use redis::{Cmd, ConnectionInfo, ErrorKind, RedisResult};

/// A command with one reply, and where it goes.
pub(crate) struct Request {
    route: Route,
    pub(super) command: Cmd,
}

enum Route {
    Slot(Slot),
    Server(Box<ConnectionInfo>),
}

impl Request {
    pub(crate) fn for_key(key: &[u8], command: Cmd) -> Self {
        let route = Route::Slot(Slot::for_key(key));
        Self { route, command }
    }

    /// A script on keys of one slot. Sending its text each time spares all care for the servers'
    /// script caches.
    pub(crate) fn script(source: &str, keys: &[&[u8]]) -> Self {
        let mut command = redis::cmd("EVAL");
        command.arg(source).arg(keys.len()).arg(keys);
        Self::for_key(keys[0], command)
    }

    pub(super) fn for_server(server: &ConnectionInfo, command: Cmd) -> Self {
        let route = Route::Server(server.clone().into());
        Self { route, command }
    }

    pub(crate) fn arg(mut self, argument: impl redis::ToRedisArgs) -> Self {
        self.command.arg(argument);
        self
    }
}

/// The primaries at one moment. A scout makes a new one only when something has changed.
pub(super) struct Layout {
    pub(super) primaries: Vec<ConnectionInfo>,
    pub(super) sharding: Option<Sharding>,
}

pub(super) struct Sharding {
    pub(super) client: ClusterClient,
    /// Positions among the primaries.
    pub(super) owners: HashMap<Slot, u16>,
}

impl Layout {
    pub(super) fn single(primary: ConnectionInfo) -> Self {
        Self {
            primaries: vec![primary],
            sharding: None,
        }
    }

    /// A slot without an owner goes to any primary, which will say what is wrong.
    pub(super) fn server_for<'a>(&'a self, request: &'a Request) -> &'a ConnectionInfo {
        match &request.route {
            Route::Server(server) => server,
            Route::Slot(slot) => {
                let owner = self.sharding.as_ref().and_then(|it| it.owners.get(slot));
                &self.primaries[owner.map_or(0, |&owner| owner.into())]
            }
        }
    }
}

/// The host and port of a server.
pub(super) fn endpoint(server: &ConnectionInfo) -> RedisResult<(&str, u16)> {
    use redis::ConnectionAddr::{Tcp, TcpTls};
    match server.addr() {
        Tcp(host, port) | TcpTls { host, port, .. } => Ok((host, *port)),
        _ => Err((ErrorKind::InvalidClientConfig, "a TCP address is needed").into()),
    }
}

/// The settings of `model`, for another server.
pub(super) fn relocated(model: &ConnectionInfo, new_host: &str, new_port: u16) -> ConnectionInfo {
    use redis::ConnectionAddr::{Tcp, TcpTls};
    let mut address = model.addr().clone();
    match &mut address {
        TcpTls { host, port, .. } => (*host, *port) = (new_host.into(), new_port),
        other => *other = Tcp(new_host.into(), new_port),
    }
    model.clone().set_addr(address)
}
