//! Redis servers of a test's own on loopback: alone, under Sentinels, or as a cluster.

use std::io::Write;
use std::net::TcpListener;
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use redis::cluster::ClusterClient;
use redis::sentinel::{SentinelClient, SentinelNodeConnectionInfo, SentinelServerType};
use redis::{Client, FromRedisValue, RedisConnectionInfo, RedisResult};
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(60);
/// Every server wants it, so every test shows that a client's credentials are used.
const PASSWORD: &str = "secret";

/// Runs the server and sends it the signals that it reads. When the test's end of the pipe closes,
/// even because the test was killed, it kills the server.
const KEEPER: &str = r#"
"$@" </dev/null & server=$!
while read -r signal; do kill -s "$signal" $server; done
kill -s KILL $server; wait"#;

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Below the range that the system hands out, so that it is still free after a restart.
fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset = process::id().wrapping_mul(101) + TRIED.fetch_add(1, Relaxed);
        let port = 20_000 + (offset % 12_000) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

pub struct Server {
    pub port: u16,
    keeper: Option<Child>,
    is_sentinel: bool,
    folder: TempDir,
}

impl Server {
    pub fn start() -> Self {
        Self::with("")
    }

    fn with(settings: &str) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let is_sentinel = settings.starts_with("sentinel");
        let mut config = format!(
            "bind 127.0.0.1\nport {port}\nunixsocket socket\nlogfile log\nrequirepass {PASSWORD}\n"
        );
        if !is_sentinel {
            config += &format!("save \"\"\nmasterauth {PASSWORD}\nrepl-diskless-sync-delay 0\n");
        }
        fs::write(folder.path().join("redis.conf"), config + settings).unwrap();
        let mut server = Self {
            port,
            keeper: None,
            is_sentinel,
            folder,
        };
        server.revive();
        server
    }

    /// Starts the process, with what the last one saved.
    pub fn revive(&mut self) {
        let program = env::var_os("LARDER_REDIS_SERVER").unwrap_or("redis-server".into());
        let keeper = Command::new("sh")
            .args(["-c", KEEPER, "sh"])
            .args([program, "redis.conf".into()])
            .args(self.is_sentinel.then_some("--sentinel"))
            .current_dir(&self.folder)
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn();
        self.keeper = Some(keeper.unwrap());
        eventually("$LARDER_REDIS_SERVER answers", || {
            self.try_ask::<()>("PING").is_ok()
        });
    }

    pub fn kill(&mut self) {
        if let Some(mut keeper) = self.keeper.take() {
            // This closes the pipe first.
            keeper.wait().unwrap();
        }
    }

    pub fn save_and_stop(&mut self) {
        let hung_up = self.try_ask::<()>("SHUTDOWN SAVE").unwrap_err();
        assert!(hung_up.is_io_error(), "{hung_up}");
        self.kill();
    }

    /// `STOP` leaves the connections open and silent, as a broken network does. `CONT` ends that.
    pub fn signal(&self, signal: &str) {
        let keeper = self.keeper.as_ref().unwrap();
        writeln!(keeper.stdin.as_ref().unwrap(), "{signal}").unwrap();
    }

    pub fn url(&self) -> String {
        format!("redis://:{PASSWORD}@127.0.0.1:{}", self.port)
    }

    pub fn client(&self) -> Client {
        Client::open(self.url()).unwrap()
    }

    /// Runs a command whose words are separated by spaces.
    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_ask(line).unwrap()
    }

    #[track_caller]
    pub fn run(&self, line: &str) {
        self.ask(line)
    }

    pub fn says(&self, line: &str, words: &str) -> bool {
        (self.try_ask::<String>(line)).is_ok_and(|reply| reply.contains(words))
    }

    fn try_ask<T: FromRedisValue>(&self, line: &str) -> RedisResult<T> {
        let words: Vec<_> = line.split(' ').collect();
        redis::Cmd::new().arg(words).query(&mut self.connect()?)
    }

    fn connect(&self) -> RedisResult<redis::Connection> {
        let socket = self.folder.path().join("socket");
        let client = Client::open(format!("unix://{}?pass={PASSWORD}", socket.display()))?;
        let connection = client.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// Makes a replica of this server, and waits until it has the data.
    fn replica(&self) -> Self {
        let replica = Self::with(&format!("replicaof 127.0.0.1 {}\n", self.port));
        replica.await_sync();
        replica
    }

    pub fn await_sync(&self) {
        eventually("the replica is in sync", || {
            self.says("INFO replication", "master_link_status:up")
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log"));
            eprintln!("port {}:\n{}", self.port, log.unwrap_or_default());
        }
    }
}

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
        let credentials = RedisConnectionInfo::default().set_password(PASSWORD);
        let settings = SentinelNodeConnectionInfo::default().set_redis_connection_info(credentials);
        let urls = self.sentinels.iter().map(Server::url).collect();
        let role = SentinelServerType::Master;
        SentinelClient::build(urls, "main".into(), Some(settings), role).unwrap()
    }

    pub fn give_up_primary_after(&self, silence: Duration) {
        let millis = silence.as_millis();
        for sentinel in &self.sentinels {
            sentinel.run(&format!(
                "SENTINEL SET main down-after-milliseconds {millis}"
            ));
        }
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
