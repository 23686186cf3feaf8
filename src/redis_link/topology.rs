//! Which primaries there are, and which of them a request goes to.

use redis::ConnectionInfo;

use super::LinkResult;
use super::request::{Request, Route};

/// The primaries at one moment. Discovery makes a new one only when something has changed.
pub(super) struct Topology {
    pub(super) primaries: Vec<ConnectionInfo>,
    pub(super) sharding: Option<Box<dyn Sharding>>,
}

/// How a cluster has spread its keys.
pub(super) trait Sharding: Send + Sync {
    /// The position among the primaries of the one that holds `key`.
    fn owner(&self, key: &[u8]) -> usize;

    /// The node at `address`, as `origin` has named it in a redirection.
    fn node_at(&self, address: &str, origin: &ConnectionInfo) -> LinkResult<ConnectionInfo>;

    /// The nodes that hold keys, apart from those who gave these answers to `CLUSTER NODES`.
    fn unlisted(&self, answers: &str, origin: &ConnectionInfo) -> LinkResult<Vec<ConnectionInfo>>;
}

impl Topology {
    pub(super) fn single(primary: ConnectionInfo) -> Self {
        Self {
            primaries: vec![primary],
            sharding: None,
        }
    }

    pub(super) fn server_for<'a>(&'a self, request: &'a Request) -> &'a ConnectionInfo {
        match &request.route {
            Route::Server(server) => server,
            Route::Key(key) => {
                &self.primaries[self.sharding.as_ref().map_or(0, |it| it.owner(key))]
            }
        }
    }
}
