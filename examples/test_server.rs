//! A keyspace behind a loopback port, for redis-cli, redis-benchmark or any language's tests.
//!
//! ```sh
//! cargo run --release --features test-server --example test_server -- --port 6379
//! cargo run --release --features test-server --example test_server -- --dir data --appendfsync everysec
//! cargo run --release --features test-server --example test_server -- --rdb dump.rdb
//! cargo run --release --features test-server --example test_server -- --port 6380 --replicaof 6379
//! ```

use std::fs::File;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use larder::persistence::{Durability, Fsync};
use larder::rdb::ImportOptions;
use larder::replication::{Feed, Replica};
use larder::testing::Server;
use larder::{Error, Keyspace};

/// A primary that is silent for this long is taken for dead.
const MAX_SILENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(100);

/// Serves a keyspace on 127.0.0.1, and prints one line when it is ready.
#[derive(Parser)]
struct Options {
    /// The port to listen on; 0 picks a free one.
    #[arg(long, default_value_t = 6379)]
    port: u16,

    /// Keep the data in this directory, instead of only in memory.
    #[arg(long)]
    dir: Option<PathBuf>,

    /// When to sync the log: always, everysec or no.
    #[arg(long, value_name = "MODE", default_value_t, requires = "dir")]
    appendfsync: Fsync,

    /// An RDB file of Redis or Valkey to start with.
    #[arg(long, value_name = "FILE")]
    rdb: Option<PathBuf>,

    /// Leave out the keys of that file that larder cannot hold, and list them.
    #[arg(long, requires = "rdb")]
    skip_unsupported: bool,

    /// Follow the test_server on this port, until REPLICAOF says otherwise.
    #[arg(long, value_name = "PORT")]
    replicaof: Option<u16>,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    // A port that is taken has to be found before an import changes the directory.
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port))
        .and_then(|probe| probe.local_addr())
        .with_context(|| format!("cannot listen on port {}", options.port))?;
    let db = open(&options)?;
    if let Some(path) = &options.rdb {
        import(&db, path, options.skip_unsupported)
            .with_context(|| format!("cannot import {}", path.display()))?;
    }
    db.on_replicaof(move |db, host, port| match host {
        "127.0.0.1" | "localhost" => follow(db, port, address),
        _ => Err(Error::InvalidArgument("test_server follows only 127.0.0.1")),
    });
    if let Some(port) = options.replicaof {
        follow(&db, port, address)?;
    }
    let primary = db.clone();
    let _server = Server::builder()
        .port(address.port())
        .no_password()
        .hand_over(Feed::is_request, move |socket| feed(&primary, socket))
        .start(&db)?;
    println!("larder is listening on {address}");
    loop {
        thread::park();
    }
}

fn open(options: &Options) -> larder::Result<Keyspace> {
    let Some(directory) = &options.dir else {
        return Ok(Keyspace::new());
    };
    let durability = Durability::default().fsync(options.appendfsync);
    let db = Keyspace::builder().durability(durability).open(directory)?;
    if let Some(torn) = db.recovery().and_then(|recovery| recovery.torn) {
        eprintln!(
            "dropped {} unfinished bytes at the end of {}",
            torn.bytes, torn.file
        );
    }
    Ok(db)
}

fn import(db: &Keyspace, path: &Path, skips: bool) -> anyhow::Result<()> {
    let mut options = ImportOptions::new();
    if skips {
        options = options.skip_unsupported();
    }
    for skipped in db.import_rdb_with(File::open(path)?, options)?.skipped {
        let (key, reason) = (skipped.key.escape_ascii(), &skipped.reason);
        eprintln!("skipped \"{key}\", which is {reason}");
    }
    Ok(())
}

/// Serves a replica, on a thread of its own.
fn feed(db: &Keyspace, socket: TcpStream) {
    let feed = Feed::new(db);
    thread::spawn(move || {
        let hang_up = || _ = socket.shutdown(Shutdown::Both);
        eprintln!("{}", feed.serve(&socket, &socket, hang_up));
    });
}

/// Makes `db` a replica, and keeps it connected for as long as it is one.
fn follow(db: &Keyspace, port: u16, own: SocketAddr) -> larder::Result<()> {
    let primary = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    if primary == own {
        return Err(Error::InvalidArgument("a server cannot follow itself"));
    }
    let mut replica = Replica::new(db)?.with_addresses(primary, own);
    let connect = move || {
        let socket = TcpStream::connect(primary)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(MAX_SILENCE)).map(|()| socket)
    };
    thread::spawn(move || {
        while replica.is_following() {
            if let Ok(socket) = connect() {
                eprintln!("{}", replica.follow(&socket, &socket));
            }
            thread::sleep(RETRY);
        }
    });
    Ok(())
}
