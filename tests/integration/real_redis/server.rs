//! A Redis server of a test's own on loopback, which the test can freeze, kill and revive.

use std::io::Write;
use std::net::TcpListener;
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use redis::{Client, FromRedisValue, InfoDict, RedisResult};
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(60);
/// Every server wants it, so every test shows that a client's credentials are used.
pub const PASSWORD: &str = "secret";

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
pub fn free_port() -> u16 {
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

    pub fn with(settings: &str) -> Self {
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

    /// A field of `INFO`.
    #[track_caller]
    pub fn info(&self, field: &str) -> u64 {
        self.ask::<InfoDict>("INFO").get(field).unwrap()
    }

    pub fn says(&self, line: &str, words: &str) -> bool {
        (self.try_ask::<String>(line)).is_ok_and(|reply| reply.contains(words))
    }

    fn try_ask<T: FromRedisValue>(&self, line: &str) -> RedisResult<T> {
        let words: Vec<_> = line.split(' ').collect();
        redis::Cmd::new().arg(words).query(&mut self.connect()?)
    }

    pub fn connect(&self) -> RedisResult<redis::Connection> {
        let socket = self.folder.path().join("socket");
        let client = Client::open(format!("unix://{}?pass={PASSWORD}", socket.display()))?;
        let connection = client.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// Makes a replica of this server, and waits until it has the data.
    pub fn replica(&self) -> Self {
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
