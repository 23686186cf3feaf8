//! A Redis server of the benchmark's own, and a client that costs it as little as a client can.
//!
//! It listens on a Unix socket in a temporary folder, which spares it the TCP stack. Requests are
//! encoded before the clock starts, sent all at once, and their replies parsed after it stops.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use larder::Reply;
use larder::resp::{self, ReplyParser};
use tempfile::TempDir;

pub const ABSENT: &str = "Redis is left out: set `LARDER_REDIS_SERVER` to a redis-server 8.8.";

const REDIS: &str = "LARDER_REDIS_SERVER";
const PATIENCE: Duration = Duration::from_secs(30);
/// Echoed after each pipeline, so that its end is found without parsing.
const LAST_WORDS: &str = "the end of the pipeline";

pub struct Redis {
    client: Client,
    _process: Process,
    folder: TempDir,
}

pub struct Client(UnixStream);

/// Killed when dropped.
struct Process(Child);

impl Redis {
    /// Starts `$LARDER_REDIS_SERVER`, if that is set.
    pub fn start() -> Result<Option<Self>> {
        Self::start_on_port(REDIS, 0)
    }

    /// Starts `$LARDER_VALKEY_SERVER`, if that is set.
    pub fn start_valkey() -> Result<Option<Self>> {
        Self::start_on_port("LARDER_VALKEY_SERVER", 0)
    }

    /// One that also listens on a free TCP port, and its URL.
    #[cfg(feature = "redis")]
    pub fn start_on_loopback() -> Result<Option<(Self, String)>> {
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let server = Self::start_on_port(REDIS, address.port())?;
        Ok(server.map(|server| (server, format!("redis://{address}"))))
    }

    /// Port 0 is none.
    fn start_on_port(variable: &str, port: u16) -> Result<Option<Self>> {
        let Some(program) = env::var_os(variable) else {
            return Ok(None);
        };
        let folder = tempfile::tempdir()?;
        let child = Command::new(&program)
            .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
            .args(["--unixsocket", "socket", "--save", ""])
            .args(["--enable-debug-command", "local"])
            .arg("--dir")
            .arg(folder.path())
            .stdout(Stdio::null())
            .spawn();
        let mut process = Process(child.with_context(|| format!("cannot start {program:?}"))?);
        let started = Instant::now();
        let stream = loop {
            if let Ok(stream) = UnixStream::connect(folder.path().join("socket")) {
                break stream;
            }
            let may_yet = process.0.try_wait()?.is_none() && started.elapsed() < PATIENCE;
            ensure!(may_yet, "{program:?} does not listen");
            thread::sleep(Duration::from_millis(5));
        };
        Ok(Some(Self {
            client: Client::over(stream)?,
            _process: process,
            folder,
        }))
    }

    /// One more client of the same server.
    pub fn connect(&self) -> Result<Client> {
        Client::over(UnixStream::connect(self.folder.path().join("socket"))?)
    }

    /// Where it saves and loads.
    pub fn rdb_file(&self) -> PathBuf {
        self.folder.path().join("dump.rdb")
    }

    /// Writing everything first cannot deadlock, because Redis buffers replies without limit.
    pub fn pipeline(&mut self, commands: &[Vec<&[u8]>]) -> Result<(Duration, Vec<Reply>)> {
        let mut requests = Vec::new();
        for command in commands {
            resp::encode_request(command, &mut requests);
        }
        resp::encode_request(&["ECHO", LAST_WORDS], &mut requests);
        let end = format!("{LAST_WORDS}\r\n");
        let mut received = Vec::with_capacity(requests.len());
        let mut buffer = vec![0; 64 << 10];

        let start = Instant::now();
        self.client.send(&requests)?;
        while !received.ends_with(end.as_bytes()) {
            let count = self.client.0.read(&mut buffer)?;
            ensure!(count > 0, "Redis hung up");
            received.extend_from_slice(&buffer[..count]);
        }
        let elapsed = start.elapsed();

        let (mut parser, mut rest) = (ReplyParser::new(), &received[..]);
        let replies = commands.iter().map(|_| {
            let (reply, length) = parser.parse(rest)?.context("a reply is missing")?;
            rest = &rest[length..];
            Ok(reply)
        });
        Ok((elapsed, replies.collect::<Result<_>>()?))
    }

    /// Sends encoded requests, and waits for exactly these replies.
    pub fn exchange(&mut self, requests: &[u8], replies: &[u8]) -> Result<()> {
        self.client.send(requests)?;
        self.client.expect(replies)
    }

    /// One field of `INFO`.
    pub fn info(&mut self, field: &str) -> Result<String> {
        let (_, replies) = self.pipeline(&[vec![b"INFO"]])?;
        let mut lines = replies[0].as_str().unwrap_or_default().lines();
        let value = lines.find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Ok(value.with_context(|| format!("no {field} in INFO"))?.into())
    }

    pub fn resident_bytes(&mut self) -> Result<f64> {
        // Redis looks at its own size ten times a second.
        thread::sleep(Duration::from_millis(250));
        Ok(self.info("used_memory_rss")?.parse()?)
    }
}

impl Client {
    fn over(stream: UnixStream) -> Result<Self> {
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(stream))
    }

    pub fn send(&mut self, requests: &[u8]) -> Result<()> {
        Ok(self.0.write_all(requests)?)
    }

    /// Waits for exactly these replies.
    pub fn expect(&mut self, replies: &[u8]) -> Result<()> {
        let mut received = vec![0; replies.len()];
        self.0.read_exact(&mut received)?;
        ensure!(received == replies, "{}", received.escape_ascii());
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the server is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
