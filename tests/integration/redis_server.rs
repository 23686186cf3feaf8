//! A real Redis of the test's own, on a Unix socket in a temporary folder.

use std::collections::HashMap;
use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use larder::resp;
use tempfile::TempDir;

use crate::frame;
use crate::server::{Server, Step};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Redis,
    Valkey,
}

impl Program {
    pub fn path(self) -> PathBuf {
        let (variable, default) = self.names();
        env::var_os(variable).unwrap_or(default.into()).into()
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Redis => ("LARDER_REDIS_SERVER", "redis-server"),
            Self::Valkey => ("LARDER_VALKEY_SERVER", "valkey-server"),
        }
    }
}

/// A running server, killed when dropped.
pub struct RedisServer {
    process: Child,
    folder: TempDir,
    clients: HashMap<usize, Client>,
}

impl RedisServer {
    /// Starts `$LARDER_REDIS_SERVER`, or `redis-server`, and waits until it listens.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// [`start`](Self::start), with further options for its command line.
    pub fn start_with(options: &[&str]) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), Program::Redis, options)
    }

    /// Starts a server on an RDB file, and waits until it has loaded that.
    pub fn loading(program: Program, file: &[u8]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("dump.rdb"), file).unwrap();
        let mut server = Self::start_in(folder, program, &[]);
        while server.call(&Step::new(0, &[b"PING"])) != b"+PONG\r\n" {
            thread::sleep(Duration::from_millis(5));
        }
        server
    }

    /// Its data as an RDB file.
    pub fn save(&mut self) -> Vec<u8> {
        assert_eq!(self.call(&Step::new(0, &[b"SAVE"])), b"+OK\r\n");
        fs::read(self.folder.path().join("dump.rdb")).unwrap()
    }

    fn start_in(folder: TempDir, program: Program, options: &[&str]) -> Self {
        let (variable, program) = (program.names().0, program.path());
        let process = Command::new(&program)
            .args(["--port", "0", "--save", "", "--logfile", "log"])
            .arg("--unixsocket")
            .arg(folder.path().join("socket"))
            .args(options)
            .current_dir(&folder)
            // SORT ALPHA follows the locale.
            .env("LC_ALL", "C")
            .stdin(Stdio::null())
            .spawn()
            .unwrap_or_else(|error| panic!("{program:?}: {error}; set {variable}"));
        let mut server = Self {
            process,
            folder,
            clients: HashMap::new(),
        };
        let started = Instant::now();
        while UnixStream::connect(server.socket()).is_err() {
            let running = server.process.try_wait().unwrap().is_none();
            assert!(
                running && started.elapsed() < PATIENCE,
                "no Redis:\n{}",
                server.log()
            );
            thread::sleep(Duration::from_millis(5));
        }
        server
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// Sends a command without waiting for its reply.
    pub fn send(&mut self, step: &Step) {
        let mut request = Vec::new();
        resp::encode_request(&step.argv, &mut request);
        let client = self.client(step.connection).unwrap();
        client.0.get_mut().write_all(&request).unwrap();
    }

    /// Waits for the next reply on a connection.
    pub fn receive(&mut self, connection: usize) -> io::Result<Vec<u8>> {
        let mut reply = Vec::new();
        frame::read(&mut self.client(connection)?.0, &mut reply).map(|()| reply)
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn client(&mut self, connection: usize) -> io::Result<&mut Client> {
        if !self.clients.contains_key(&connection) {
            let stream = UnixStream::connect(self.socket())?;
            stream.set_read_timeout(Some(PATIENCE))?;
            self.clients.insert(
                connection,
                Client(BufReader::with_capacity(64 << 10, stream)),
            );
        }
        Ok(self.clients.get_mut(&connection).unwrap())
    }
}

impl Server for RedisServer {
    fn reset(&mut self) {
        self.clients.clear();
        let flushes: [&[&[u8]]; 3] = [
            &[b"FLUSHALL"],
            &[b"SCRIPT", b"FLUSH"],
            &[b"FUNCTION", b"FLUSH"],
        ];
        assert_eq!(
            self.pipeline(&flushes.map(|words| Step::new(0, words))),
            [b"+OK\r\n"; 3]
        );
    }

    fn call(&mut self, step: &Step) -> Vec<u8> {
        self.pipeline(std::slice::from_ref(step)).remove(0)
    }

    fn pipeline(&mut self, steps: &[Step]) -> Vec<Vec<u8>> {
        let mut replies = Vec::with_capacity(steps.len());
        for run in steps.chunk_by(|a, b| a.connection == b.connection) {
            let client = self.client(run[0].connection);
            if let Err(error) = client.and_then(|client| client.exchange(run, &mut replies)) {
                panic!(
                    "Redis gave no reply to {}: {error}\n{}",
                    steps[replies.len()].name(),
                    self.log()
                );
            }
        }
        replies
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        // Either fails only if the server is gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

struct Client(BufReader<UnixStream>);

impl Client {
    /// Writing everything first cannot deadlock, because Redis buffers replies without limit.
    fn exchange(&mut self, steps: &[Step], replies: &mut Vec<Vec<u8>>) -> io::Result<()> {
        let mut requests = Vec::new();
        for step in steps {
            resp::encode_request(&step.argv, &mut requests);
        }
        self.0.get_mut().write_all(&requests)?;
        for _ in steps {
            let mut reply = Vec::new();
            frame::read(&mut self.0, &mut reply)?;
            replies.push(reply);
        }
        Ok(())
    }
}
