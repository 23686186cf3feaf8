//! The thread that keeps asking where the primaries are, so that no job has to wait for that.

use std::time::Duration;

use redis::{ConnectionAddr, ConnectionInfo};

use super::LinkResult;
use super::shared::Shared;
use super::topology::Topology;
use crate::sync::{Arc, Background, Instant, thread};

/// However many redirections come, the servers are not asked more often than this.
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

/// Servers that know the topology.
pub(super) trait Discovery: Send + 'static {
    /// How many ping intervals pass between two lookups.
    const PERIOD: u32;

    /// The topology, which is the same allocation for as long as nothing has changed. It is in
    /// doubt if the primaries of the last one could not be used.
    fn look_up(&mut self, shared: &Arc<Shared>, is_in_doubt: bool) -> LinkResult<Arc<Topology>>;
}

pub(super) fn start<D: Discovery>(shared: &Arc<Shared>, mut servers: D) -> LinkResult<Background> {
    shared.spawn(move |shared| {
        let mut doubts = Some(Vec::new());
        while let Some(is_in_doubt) = doubts.map(|it| !it.is_empty()) {
            shared.set_topology(servers.look_up(shared, is_in_doubt));
            thread::sleep(SHORTEST_PERIOD);
            let next = Instant::now() + shared.settings.ping_interval * D::PERIOD;
            doubts = shared.lookups.take(usize::MAX, Some(next));
        }
    })
}

/// The host and port of a server.
pub(super) fn endpoint(server: &ConnectionInfo) -> LinkResult<(&str, u16)> {
    match server.addr() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            Ok((host, *port))
        }
        _ => Err("a TCP address is needed".into()),
    }
}
