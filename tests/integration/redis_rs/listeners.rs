//! Loopback listeners on `Connection::serve` and `serve_async`. Each returns its URL.

use std::net::{Shutdown, TcpListener};
use std::{io, thread};

use larder::Keyspace;

pub fn listen(db: Keyspace) -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("redis://{}", listener.local_addr()?);
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let (connection, _) = (db.connect(), socket.set_nodelay(true));
            thread::spawn(move || {
                connection.serve(&socket, &socket, || _ = socket.shutdown(Shutdown::Both))
            });
        }
    });
    Ok(url)
}

pub async fn listen_async(db: Keyspace) -> io::Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("redis://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let _ = socket.set_nodelay(true);
            tokio::spawn(db.connect().serve_async(socket));
        }
    });
    Ok(url)
}
