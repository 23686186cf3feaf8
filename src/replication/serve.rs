//! Both ends of a conversation over blocking byte streams.

use std::convert::Infallible;
use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use super::feed::HEARTBEAT;
use super::{Feed, Replica};
use crate::sync::{AtomicU64, Instant, OnDrop, Ordering::Relaxed, block_until, thread};
use crate::{Error, Result};

const READ_SIZE: usize = 256 << 10;

/// As Redis's `repl-timeout`, by the keyspace's clock.
const STALL: Duration = Duration::from_secs(60);

impl Feed {
    /// Feeds the replica at the other end of a stream until that ends, and returns why it has.
    ///
    /// `input` is read on another thread, which ends before this returns. `hang_up` must make a
    /// read or write that is under way return, as shutting down a socket does. It is called more
    /// than once. A replica that stops reading is hung up on when it lags too far, or after a
    /// minute in a full sync.
    ///
    /// There is no authentication or encryption: whoever reaches the stream can read everything.
    ///
    /// ```
    /// # use larder::replication::Feed;
    /// # use larder::Keyspace;
    /// # let db = Keyspace::new();
    /// use std::net::{Shutdown, TcpListener};
    ///
    /// let listener = TcpListener::bind("127.0.0.1:0")?;
    /// # std::net::TcpStream::connect(listener.local_addr()?)?;
    /// let (socket, _) = listener.accept()?;
    /// let hang_up = || _ = socket.shutdown(Shutdown::Both);
    /// eprintln!("{}", Feed::new(&db).serve(&socket, &socket, hang_up));
    /// # std::io::Result::Ok(())
    /// ```
    pub fn serve(
        self,
        input: impl Read + Send,
        mut output: impl Write,
        hang_up: impl Fn() + Sync,
    ) -> Error {
        let end = |Err(error): Result<Infallible>| {
            let error = self.fail(error);
            hang_up();
            error
        };
        let sent = AtomicU64::new(0);
        let listen = || end(read_all(input, |bytes| self.receive(bytes)));
        let watch = || end(self.watch(&sent));
        let mut send_all = || loop {
            for part in self.next()?.chunks(READ_SIZE) {
                send(&mut output, part)?;
                sent.fetch_add(1, Relaxed);
            }
        };
        thread::scope(|scope| {
            let named = |name: &str| thread::Builder::new().name(name.into());
            let listener = named("larder-feed").spawn_scoped(scope, listen);
            let watchdog =
                listener.and_then(|_| named("larder-watchdog").spawn_scoped(scope, watch));
            if let Err(error) = watchdog {
                return end(Err(Error::link(error)));
            }
            let _ending = OnDrop(|| _ = end(Err(Error::link("the stream panicked"))));
            end(send_all())
        })
    }

    /// Finds what the thread that writes cannot while it is stuck: that the replica has been
    /// dropped, or has stopped taking the snapshot, which keeps old values alive.
    fn watch(&self, sent: &AtomicU64) -> Result<Infallible> {
        let now = || self.engine().forbid_reentry(|| self.engine().time());
        let (mut seen, mut since) = (0, now());
        loop {
            self.check_reader()?;
            let sent = sent.load(Relaxed);
            if sent != seen || !self.is_sending_snapshot() {
                (seen, since) = (sent, now());
            } else if now().duration_since(since).is_ok_and(|it| it >= STALL) {
                return Err(Error::link(
                    "the replica has taken nothing of its snapshot for a minute",
                ));
            }
            block_until(Some(Instant::now() + HEARTBEAT), self.failure.wait());
        }
    }
}

impl Replica {
    /// Follows the primary at the other end of a new stream until that ends, and returns why it
    /// has. Call it again with the next stream.
    ///
    /// [`Feed::serve`] sends something each second, so a longer read timeout finds a dead primary.
    ///
    /// ```
    /// # use larder::replication::Replica;
    /// # use larder::Keyspace;
    /// # use std::{net::TcpStream, thread, time::Duration};
    /// # let db = Keyspace::new();
    /// # let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    /// # let primary = listener.local_addr().unwrap();
    /// let mut replica = Replica::new(&db)?;
    /// # thread::spawn(move || listener.accept().map(|_connection| db.promote()));
    /// while replica.is_following() {
    ///     if let Ok(socket) = TcpStream::connect(primary) {
    ///         eprintln!("{}", replica.follow(&socket, &socket));
    ///     }
    ///     thread::sleep(Duration::from_millis(100));
    /// }
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn follow(&mut self, input: impl Read, mut output: impl Write) -> Error {
        let Err(error) = self.connect().and_then(|request| {
            send(&mut output, &request)?;
            read_all(input, |bytes| send(&mut output, &self.receive(bytes)?))
        });
        self.disconnect();
        error
    }
}

fn read_all(mut input: impl Read, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<Infallible> {
    let mut buffer = vec![0; READ_SIZE];
    loop {
        match input.read(&mut buffer) {
            Ok(0) => return Err(Error::link("the other side has closed the connection")),
            Ok(len) => take(&buffer[..len])?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(Error::link(format!("cannot read: {error}"))),
        }
    }
}

fn send(output: &mut impl Write, bytes: &[u8]) -> Result<()> {
    let sent = output.write_all(bytes).and_then(|()| output.flush());
    sent.map_err(|error| Error::link(format!("cannot write: {error}")))
}
