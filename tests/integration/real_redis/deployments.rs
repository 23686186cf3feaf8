//! Servers of a test's own under Sentinels, or as a cluster.

use std::time::{Duration, Instant};

use redis::RedisConnectionInfo;
use redis::cluster::ClusterClient;
use redis::sentinel::{SentinelClient, SentinelNodeConnectionInfo, SentinelServerType};

use super::server::{PASSWORD, Server, eventually, free_port};

/// A primary, its replica and three Sentinels.
pub struct Watched {
    pub sentinels: [Server; 3],
    pub primary: Server,
    pub replica: Server,
}

impl Watched {
    pub fn start() -> Self {
        let primary = Server::start();
        let replica = primary.replica();
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {} 2\nsentinel auth-pass main {PASSWORD}\n\
             sentinel down-after-milliseconds main 60000\nsentinel failover-timeout main 5000\n",
            primary.port,
        );
        let sentinels = [(); 3].map(|()| Server::with(&settings));
        for sentinel in &sentinels {
            eventually("the Sentinels know everybody", || {
                sentinel.says("INFO sentinel", "slaves=1,sentinels=3")
            });
        }
        Self {
            sentinels,
            primary,
            replica,
        }
    }

    pub fn client(&self) -> SentinelClient {
        sentinel_client(self.sentinels.iter().map(Server::url).collect(), "default")
    }

    pub fn give_up_primary_after(&self, silence: Duration) {
        let millis = silence.as_millis();
        for sentinel in &self.sentinels {
            sentinel.run(&format!(
                "SENTINEL SET main down-after-milliseconds {millis}"
            ));
        }
    }

    /// From now on, the primary's writes do not reach the replica.
    pub fn cut_off_replica(&self) {
        self.primary.run("ACL SETUSER default -psync -sync");
        self.primary.run("CLIENT KILL TYPE replica");
    }

    /// Has the last Sentinel promote the replica, while the primary goes on serving.
    pub fn order_failover(&self) {
        eventually("a Sentinel starts the failover", || {
            self.sentinels[2].says("SENTINEL FAILOVER main", "OK")
        });
    }

    pub fn await_promotion(&self) {
        eventually("a Sentinel names the replica", || {
            let (_, port): (String, u16) =
                self.sentinels[2].ask("SENTINEL GET-MASTER-ADDR-BY-NAME main");
            port == self.replica.port
        });
    }
}

/// A client that logs in to the primary as `user`.
pub fn sentinel_client(urls: Vec<String>, user: &str) -> SentinelClient {
    let credentials = RedisConnectionInfo::default()
        .set_username(user)
        .set_password(PASSWORD);
    let settings = SentinelNodeConnectionInfo::default().set_redis_connection_info(credentials);
    let role = SentinelServerType::Master;
    SentinelClient::build(urls, "main".into(), Some(settings), role).unwrap()
}

/// Three primaries, and any nodes that were added.
pub struct Cluster {
    pub nodes: Vec<Server>,
}

impl Cluster {
    pub fn start() -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for (epoch, slots) in ["0 5460", "5461 10922", "10923 16383"].iter().enumerate() {
            let node = Self::node();
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", epoch + 1));
            node.run(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            cluster.introduce(node);
        }
        cluster.await_health();
        cluster
    }

    /// It is told of only one node.
    pub fn client(&self) -> ClusterClient {
        ClusterClient::new([self.nodes[0].url()]).unwrap()
    }

    /// Adds a primary without slots, and returns its position.
    pub fn add_node(&mut self) -> usize {
        self.introduce(Self::node());
        self.await_health();
        self.nodes.len() - 1
    }

    pub fn add_replica_of(&mut self, primary: usize) -> usize {
        let replica = self.add_node();
        let order = format!("CLUSTER REPLICATE {}", self.id(primary));
        eventually("the node knows its primary", || {
            self.nodes[replica].says(&order, "OK")
        });
        self.nodes[replica].await_sync();
        for node in &self.nodes {
            eventually("all know the replica", || {
                node.says("CLUSTER NODES", "slave")
            });
        }
        replica
    }

    pub fn await_health(&self) {
        let all = format!("cluster_known_nodes:{}", self.nodes.len());
        for node in &self.nodes {
            eventually("the cluster is whole", || {
                node.says("CLUSTER INFO", "cluster_state:ok")
                    && node.says("CLUSTER INFO", &all)
                    && !node.says("CLUSTER NODES", "handshake")
            });
        }
    }

    /// The slots in which a node has keys.
    pub fn used_slots(&self, node: usize) -> Vec<u16> {
        let node = &self.nodes[node];
        let keys: Vec<Vec<u8>> = node.ask("KEYS *");
        let mut slots = redis::pipe();
        for key in keys {
            slots.cmd("CLUSTER").arg("KEYSLOT").arg(key);
        }
        let mut slots: Vec<u16> = slots.query(&mut node.connect().unwrap()).unwrap();
        slots.sort_unstable();
        slots.dedup();
        slots
    }

    /// Moves a slot as `redis-cli` does, and calls `midway` when its keys have left.
    pub fn move_slot(&self, slot: u16, from: usize, to: usize, midway: impl FnOnce()) {
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        let set = |state, node| format!("CLUSTER SETSLOT {slot} {state} {}", self.id(node));
        target.run(&set("IMPORTING", from));
        source.run(&set("MIGRATING", to));
        let keys: Vec<Vec<u8>> = source.ask(&format!("CLUSTER GETKEYSINSLOT {slot} 10000"));
        if !keys.is_empty() {
            let mut migrate = redis::cmd("MIGRATE");
            migrate.arg(("127.0.0.1", target.port, "", 0, 60_000));
            migrate.arg(("AUTH", PASSWORD, "KEYS", keys));
            migrate.exec(&mut source.connect().unwrap()).unwrap();
        }
        midway();
        target.run(&set("NODE", to));
        source.run(&set("NODE", to));
    }

    /// Has Redis itself copy a range of slots and switch them over.
    pub fn move_slots_atomically(&self, range: &str, to: usize) {
        let target = &self.nodes[to];
        target.run(&format!("CLUSTER MIGRATION IMPORT {range}"));
        let owned = format!(" {}", range.replace(' ', "-"));
        for node in &self.nodes {
            eventually("the slots have moved", || {
                node.says("CLUSTER NODES", &owned)
            });
        }
    }

    /// Repeats `order`, which lapses if the votes are late, until the replica is a primary.
    pub fn promote(&self, replica: usize, order: &str) {
        let (node, mut ordered_at) = (&self.nodes[replica], None::<Instant>);
        eventually("the replica is promoted", || {
            if ordered_at.is_none_or(|at| at.elapsed() > Duration::from_secs(6)) {
                ordered_at = node.says(order, "OK").then(Instant::now);
            }
            node.says("INFO replication", "role:master")
        });
    }

    fn id(&self, node: usize) -> String {
        self.nodes[node].ask("CLUSTER MYID")
    }

    fn node() -> Server {
        let bus = free_port();
        Server::with(&format!("cluster-enabled yes\ncluster-port {bus}\n"))
    }

    fn introduce(&mut self, node: Server) {
        let (_, bus): (String, u16) = node.ask("CONFIG GET cluster-port");
        for other in &self.nodes {
            other.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port));
        }
        self.nodes.push(node);
    }
}
