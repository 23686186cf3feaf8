//! A keyspace behind a loopback port, for redis-cli, redis-benchmark or any language's tests.
//!
//! ```sh
//! cargo run --release --example test_server -- --port 6379
//! ```

use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::{io, thread};

use clap::Parser;
use larder::{Connection, Keyspace};

/// Serves an empty keyspace on 127.0.0.1, and prints one line when it is ready.
#[derive(Parser)]
struct Options {
    /// The port to listen on; 0 picks a free one.
    #[arg(long, default_value_t = 6379)]
    port: u16,
}

fn main() -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, Options::parse().port))?;
    let db = Keyspace::new();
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

/// An error means that the client is gone, which concerns nobody else.
fn serve(connection: Connection, socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    connection.serve(socket, socket, || _ = socket.shutdown(Shutdown::Both))
}
