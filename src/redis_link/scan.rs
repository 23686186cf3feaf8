//! Deleting the keys that match a pattern, on every server that may hold one.

use redis::{ConnectionInfo, RedisResult, Value, from_redis_value};

use super::cluster_settings::settings_for;
use super::layout::endpoint;
use super::{RedisLink, Request, cluster};

impl RedisLink {
    pub(crate) fn clear_matching(&self, pattern: &[u8]) -> RedisResult<()> {
        // In a cluster, a key may move from a node that is still to be scanned to one that has been.
        self.call(Request::for_key(b"", redis::cmd("PING")))?;
        let passes = 1 + usize::from(self.0.hub.layout()?.sharding.is_some());
        for _ in 0..passes {
            let primaries = &self.0.hub.layout()?.primaries;
            (primaries.iter()).try_for_each(|primary| self.clear_server(primary, pattern))?;
        }
        (self.newcomers()?.iter()).try_for_each(|node| self.clear_server(node, pattern))
    }

    /// The nodes of a cluster that hold keys, and that the layout does not list yet.
    fn newcomers(&self) -> RedisResult<Vec<ConnectionInfo>> {
        let layout = self.0.hub.layout()?;
        let Some(sharding) = &layout.sharding else {
            return Ok(Vec::new());
        };
        let question = |primary| Request::for_server(primary, redis::cmd("CLUSTER")).arg("NODES");
        let answers = self.call_all(layout.primaries.iter().map(question))?;
        let tables: Vec<String> = from_redis_value(Value::Array(answers))?;
        let (origin, _) = endpoint(&layout.primaries[0])?;
        let settings = |(host, port)| settings_for(&sharding.client, host, port, origin);
        let tables = tables.concat();
        let newcomers = cluster::newcomers(&tables, origin);
        newcomers.into_iter().map(settings).collect()
    }

    fn clear_server(&self, server: &ConnectionInfo, pattern: &[u8]) -> RedisResult<()> {
        let mut cursor = 0_u64;
        loop {
            let scan = Request::for_server(server, redis::cmd("SCAN")).arg(cursor);
            let page = self.call(scan.arg(("MATCH", pattern, "COUNT", 1000)))?;
            let (next, keys): (u64, Vec<Vec<u8>>) = from_redis_value(page)?;
            let unlink = |key: &Vec<u8>| Request::for_key(key, redis::cmd("UNLINK")).arg(key);
            self.call_all(keys.iter().map(unlink))?;
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }
}
