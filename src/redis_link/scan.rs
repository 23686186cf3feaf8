//! Deleting the keys that start with a prefix, on every server that may hold one.

use redis::{ConnectionInfo, Value};

use super::request::{Request, Route, parse};
use super::{LinkResult, RedisLink};

impl RedisLink {
    pub(crate) fn delete_all(&self, prefix: &[u8]) -> LinkResult<()> {
        let escaped = self
            .prefixed(prefix)
            .into_iter()
            .flat_map(|byte| [b'\\', byte]);
        let pattern: Vec<_> = escaped.chain(*b"*").collect();
        self.await_connection()?;
        // In a cluster, a key may move from a node that is still to be scanned to one that has been.
        let passes = 1 + usize::from(self.shared().topology()?.sharding.is_some());
        for _ in 0..passes {
            let primaries = &self.shared().topology()?.primaries;
            (primaries.iter()).try_for_each(|primary| self.delete_on(primary, &pattern))?;
        }
        (self.unlisted_nodes()?.iter()).try_for_each(|node| self.delete_on(node, &pattern))
    }

    /// The nodes of a cluster that hold keys, and that the topology does not list yet.
    fn unlisted_nodes(&self) -> LinkResult<Vec<ConnectionInfo>> {
        let topology = self.shared().topology()?;
        let Some(sharding) = &topology.sharding else {
            return Ok(Vec::new());
        };
        let question = |primary| Request::for_server(primary, "CLUSTER").arg("NODES");
        let answers = self.call_all(topology.primaries.iter().map(question))?;
        let answers: Vec<String> = parse(Value::Array(answers))?;
        sharding.unlisted(&answers.concat(), &topology.primaries[0])
    }

    fn delete_on(&self, server: &ConnectionInfo, pattern: &[u8]) -> LinkResult<()> {
        let mut cursor = 0_u64;
        loop {
            let scan = Request::for_server(server, "SCAN").arg(cursor);
            let page = self.call(scan.arg(("MATCH", pattern, "COUNT", 1000)))?;
            let (next, keys): (u64, Vec<Vec<u8>>) = parse(page)?;
            let unlink = |key: Vec<u8>| Request::new(Route::Key(key.clone()), "UNLINK").arg(key);
            self.call_all(keys.into_iter().map(|key| unlink(key).awaiting_report()))?;
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }
}
