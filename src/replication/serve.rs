//! Both ends of a conversation over blocking byte streams.

use std::convert::Infallible;
use std::io::{ErrorKind, Read, Write};

use super::{Feed, Replica};
use crate::sync::thread;
use crate::{Error, Result};

const READ_SIZE: usize = 256 << 10;

impl Feed {
    /// Feeds the replica at the other end of a stream until that ends, and returns why it has.
    ///
    /// `input` is read on a second thread, which ends before this returns. `hang_up` must make a
    /// read or write that is under way return, as shutting down a socket does. It is called twice.
    ///
    /// There is no authentication or encryption: whoever reaches the stream can read everything.
    ///
    /// ```no_run
    /// # use larder::replication::Feed;
    /// # use larder::Keyspace;
    /// # let db = Keyspace::new();
    /// use std::net::{Shutdown, TcpListener};
    ///
    /// let (socket, _) = TcpListener::bind("127.0.0.1:7000")?.accept()?;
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
        let listen = || end(read_all(input, |bytes| self.receive(bytes)));
        thread::scope(|scope| {
            let talk = || {
                let builder = thread::Builder::new().name("larder-feed".into());
                builder.spawn_scoped(scope, listen).map_err(Error::link)?;
                loop {
                    send(&mut output, &self.next()?)?;
                }
            };
            end(talk())
        })
    }
}

impl Replica {
    /// Follows the primary at the other end of a new stream until that ends, and returns why it
    /// has. Call it again with the next stream.
    ///
    /// [`Feed::serve`] sends something each second, so a longer read timeout finds a dead primary.
    ///
    /// ```no_run
    /// # use larder::replication::Replica;
    /// # use larder::Keyspace;
    /// # use std::{net::TcpStream, thread, time::Duration};
    /// # let db = Keyspace::new();
    /// let mut replica = Replica::new(&db)?;
    /// while replica.is_following() {
    ///     if let Ok(socket) = TcpStream::connect("127.0.0.1:7000") {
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
