//! A connection without TLS, whose replies and pushes a thread of its own reads as they come.
//!
//! redis-rs's connection cannot be written to while it waits for a push, so only its parser is used.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::time::Duration;

use redis::{ConnectionAddr, Parser, Value};

use super::LinkResult;
use super::connection::Transport;
use super::shared::{Shared, closed};
use crate::Cause;
use crate::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use crate::sync::{Arc, Background};

/// A reply is awaited in this many parts of the timeout. If the process is stopped for long, only
/// one of them passes, and the reader still gets its turn.
const WAITS: u32 = 4;

type WriteAll = dyn Fn(&[u8]) -> io::Result<()> + Send;

struct Socket {
    shared: Arc<Shared>,
    write: Box<WriteAll>,
    shut_down: Box<dyn Fn() + Send>,
    replies: Receiver<LinkResult<Value>>,
    reader: Background,
}

pub(super) fn connect(
    shared: &Arc<Shared>,
    address: &ConnectionAddr,
) -> LinkResult<Box<dyn Transport>> {
    let timeout = shared.settings.timeout;
    match address {
        ConnectionAddr::Tcp(host, port) => {
            let stream = connect_tcp(host, *port, timeout).map_err(Cause::new)?;
            start(shared, stream, TcpStream::shutdown)
        }
        #[cfg(unix)]
        ConnectionAddr::Unix(path) => {
            use std::os::unix::net::UnixStream;
            let stream = UnixStream::connect(path).map_err(Cause::new)?;
            (stream.set_write_timeout(Some(timeout))).map_err(Cause::new)?;
            start(shared, stream, UnixStream::shutdown)
        }
        _ => Err("this platform has no such sockets".into()),
    }
}

/// Tries each address of the host, for an equal share of the time.
pub(super) fn connect_tcp(host: &str, port: u16, timeout: Duration) -> io::Result<TcpStream> {
    let addresses = Vec::from_iter((host, port).to_socket_addrs()?);
    let mut stream = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in &addresses {
        let share = timeout / addresses.len() as u32;
        stream = stream.or_else(|_: io::Error| TcpStream::connect_timeout(address, share));
    }
    let stream = stream?;
    stream.set_nodelay(true)?;
    stream.set_write_timeout(Some(timeout))?;
    Ok(stream)
}

fn start<S: Send + Sync + 'static>(
    shared: &Arc<Shared>,
    stream: S,
    shut_down: fn(&S, Shutdown) -> io::Result<()>,
) -> LinkResult<Box<dyn Transport>>
where
    for<'a> &'a S: Read + Write,
{
    let stream = Arc::new(stream);
    let (input, output, (sender, replies)) = (stream.clone(), stream.clone(), mpsc::channel());
    Ok(Box::new(Socket {
        reader: shared.spawn(move |shared| read(shared, &*input, sender))?,
        shared: shared.clone(),
        write: Box::new(move |bytes| (&*output).write_all(bytes)),
        shut_down: Box::new(move || _ = shut_down(&stream, Shutdown::Both)),
        replies,
    }))
}

fn read(shared: &Shared, stream: impl Read, replies: Sender<LinkResult<Value>>) {
    let (mut parser, mut stream) = (Parser::new(), Uninterrupted(stream));
    let error = loop {
        match parser.parse_value(&mut stream) {
            Ok(message) => {
                if let Some(reply) = shared.subscribers.take_push(message) {
                    let _ = replies.send(Ok(reply));
                }
            }
            Err(error) => break error,
        }
    };
    // Nobody listens if the link closed the connection itself.
    if replies.send(Err(Cause::new(error))).is_ok() {
        shared.jobs.interrupt();
    }
}

/// Reads again after a signal, which the parser would take for the end.
struct Uninterrupted<R>(R);

impl<R: Read> Read for Uninterrupted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }
}

impl Transport for Socket {
    fn send(&mut self, commands: &[u8]) -> LinkResult<()> {
        (self.write)(commands).map_err(Cause::new)
    }

    fn receive(&mut self) -> LinkResult<Option<Value>> {
        for _ in 0..WAITS {
            match (self.replies).recv_timeout(self.shared.settings.timeout / WAITS) {
                Ok(reply) => return reply.map(Some),
                Err(RecvTimeoutError::Disconnected) => return Err(closed()),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        Err(self.shared.timed_out())
    }

    fn check(&mut self) -> LinkResult<()> {
        match self.replies.try_recv() {
            Ok(Ok(reply)) => Err(format!("it sent {reply:?} unasked").into()),
            Ok(Err(cause)) => Err(cause),
            Err(_) => Ok(()),
        }
    }

    fn needs_polling(&self) -> bool {
        false
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.replies = mpsc::channel().1;
        (self.shut_down)();
        self.reader.join();
    }
}
