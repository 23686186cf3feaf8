//! A keyspace behind a loopback port, for redis-cli, redis-benchmark or any language's tests.
//!
//! ```sh
//! cargo run --release --example test_server -- --port 6379
//! cargo run --release --example test_server -- --dir data --appendfsync everysec
//! cargo run --release --example test_server -- --rdb dump.rdb
//! ```

use std::fs::File;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::{io, thread};

use anyhow::Context;
use clap::Parser;
use larder::{Connection, Durability, Fsync, ImportOptions, Keyspace};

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
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port))?;
    let db = open(&options)?;
    if let Some(path) = &options.rdb {
        import(&db, path, options.skip_unsupported)
            .with_context(|| format!("cannot import {}", path.display()))?;
    }
    println!("larder is listening on {}", listener.local_addr()?);
    for socket in listener.incoming() {
        let started = socket.and_then(|socket| {
            let connection = db.connect();
            thread::Builder::new().spawn(move || serve(connection, &socket))
        });
        if let Err(error) = started {
            eprintln!("a client was turned away: {error}");
        }
    }
    Ok(())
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

/// An error means that the client is gone, which concerns nobody else.
fn serve(connection: Connection, socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    connection.serve(socket, socket, || _ = socket.shutdown(Shutdown::Both))
}
