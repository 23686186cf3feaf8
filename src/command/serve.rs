//! Serving a connection over a blocking byte stream.
//!
//! A second thread does nothing but read. So the serving thread waits in one place, for input, the
//! end of it or a wake-up, and a client that sends everything before it reads cannot deadlock.

use std::io::{self, ErrorKind, Read, Write};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::connection::Connection;
use super::responder::{BATCH, MAX_INPUT, Next, Responder};
use crate::sync::Ordering::Relaxed;
use crate::sync::{Arc, AtomicUsize, Instant, Mutex, OnDrop, Oneshot, WorkQueue};
use crate::sync::{block_on, block_until, thread};

const READ_SIZE: usize = 64 << 10;

/// A write that lasts this long is taken to wait for a client that is itself still writing.
const STALL: Duration = Duration::from_millis(10);

impl Connection {
    /// Speaks RESP over a byte stream, as a Redis server would, until the connection ends.
    ///
    /// `input` is read on a second thread, which ends before this returns. `hang_up` is called
    /// when serving is over, and must make a read or write that is under way return, as shutting
    /// down a socket does. It may be called twice.
    ///
    /// Pipelined requests are answered in one write, and published messages are sent as they come.
    /// The end of input, `QUIT`, `CLIENT KILL`, a protocol error, a request of over 1 GiB and
    /// a full [buffer](crate::pubsub::BufferLimit) of messages all end the connection with `Ok`. A
    /// command that is blocked on a key then is cancelled, and an element that could not be sent
    /// goes back to its key.
    ///
    /// # Errors
    ///
    /// If reading, writing or starting the thread fails, or if the client sends 1 GiB while it
    /// leaves its replies unread.
    ///
    /// # Examples
    ///
    /// ```
    /// # use larder::prelude::*;
    /// let mut output = Vec::new();
    /// Keyspace::new().connect().serve(&b"SET a 1\r\nGET a\r\n"[..], &mut output, || ())?;
    /// assert_eq!(output, b"+OK\r\n$1\r\n1\r\n");
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// Over a socket of your own. Anybody who can reach it is served, unless you set `requirepass`.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// use std::net::{Shutdown, TcpListener};
    ///
    /// let listener = TcpListener::bind("127.0.0.1:0")?;
    /// # std::net::TcpStream::connect(listener.local_addr()?)?;
    /// let (socket, _) = listener.accept()?;
    /// let hang_up = || _ = socket.shutdown(Shutdown::Both);
    /// Keyspace::new().connect().serve(&socket, &socket, hang_up)?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn serve(
        self,
        input: impl Read + Send,
        output: impl Write,
        hang_up: impl Fn() + Sync,
    ) -> io::Result<()> {
        let inbox = Arc::new(Inbox::default());
        let waker = Waker::from(inbox.clone());
        let read = || {
            let _ending = OnDrop(|| inbox.chunks.close());
            if let Err(error) = inbox.fill_from(input) {
                inbox.read_error.set(error);
                hang_up();
            }
        };
        thread::scope(|scope| {
            let _ending = OnDrop(|| {
                inbox.chunks.close();
                inbox.has_room.set(());
                hang_up();
            });
            thread::Builder::new()
                .name("larder-reader".into())
                .spawn_scoped(scope, read)?;
            let served = answer(Responder::new(self, waker), &inbox, output);
            inbox.read_error.take().map_or(served, Err)
        })
    }
}

fn answer(mut responder: Responder, inbox: &Inbox, mut output: impl Write) -> io::Result<()> {
    let mut replies = Vec::new();
    loop {
        let next = responder.respond(&mut replies);
        if !replies.is_empty() {
            *inbox.writing_since.lock() = Some(Instant::now());
            output.write_all(&replies)?;
            output.flush()?;
            *inbox.writing_since.lock() = None;
            recycle(&mut replies);
        }
        match next {
            Next::Respond | Next::Confirm => {}
            Next::Wait => {
                block_on(inbox.woken.wait());
                inbox.woken.take();
            }
            // The end of input goes before a wake-up, or a client that has left might still be sent
            // an element.
            Next::Receive => match inbox.take() {
                Some(chunks) => chunks.iter().for_each(|chunk| responder.receive(chunk)),
                None => return Ok(()),
            },
            Next::Close => return Ok(()),
        }
    }
}

/// Fails if `unanswered` bytes of input leave no room for another read.
pub(crate) fn check_backlog(unanswered: usize) -> io::Result<()> {
    if unanswered > MAX_INPUT - READ_SIZE {
        return Err(io::Error::other(
            "the client sent 1 GiB without reading its replies",
        ));
    }
    Ok(())
}

pub(crate) fn recycle(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(2 * BATCH);
}

/// Where the two threads meet.
#[derive(Default)]
struct Inbox {
    /// What has been read. It is closed at the end of input, and when serving ends.
    chunks: WorkQueue<Vec<u8>>,
    /// The bytes in `chunks`.
    unread: AtomicUsize,
    has_room: Oneshot<()>,
    woken: Oneshot<()>,
    read_error: Oneshot<io::Error>,
    writing_since: Mutex<Option<Instant>>,
}

impl Inbox {
    /// Waits for input or a wake-up. `None` at the end of input.
    fn take(&self) -> Option<Vec<Vec<u8>>> {
        let chunks = self.chunks.take(usize::MAX, None)?;
        (self.unread).fetch_sub(chunks.iter().map(Vec::len).sum(), Relaxed);
        self.has_room.set(());
        Some(chunks)
    }

    fn fill_from(&self, mut input: impl Read) -> io::Result<()> {
        let mut buffer = vec![0; READ_SIZE];
        while self.wait_for_room()? {
            match input.read(&mut buffer) {
                Ok(0) => break,
                Ok(len) => {
                    self.unread.fetch_add(len, Relaxed);
                    let _unless_serving_has_ended = self.chunks.push(buffer[..len].into());
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Holds back a client that sends faster than its commands run. False once serving has ended.
    fn wait_for_room(&self) -> io::Result<bool> {
        let is_stalled = || (self.writing_since.lock()).is_some_and(|it| it.elapsed() >= STALL);
        while self.unread.load(Relaxed) >= BATCH && !self.chunks.is_closed() && !is_stalled() {
            block_until(Some(Instant::now() + STALL), self.has_room.wait());
            self.has_room.take();
        }
        check_backlog(self.unread.load(Relaxed))?;
        Ok(!self.chunks.is_closed())
    }
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        self.woken.set(());
        self.chunks.interrupt();
    }
}
