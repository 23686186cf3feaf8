//! Serving a connection over a blocking byte stream.
//!
//! A second thread does nothing but read. So the serving thread waits in one place, for input, the
//! end of it or a wake-up, and a client that sends everything before it reads cannot deadlock.

use std::io::{self, ErrorKind, Read, Write};
use std::mem;
use std::task::{Wake, Waker};
use std::time::Duration;

use super::Connection;
use super::responder::{BATCH, MAX_INPUT, Next, Responder};
use crate::sync::{Arc, Condvar, Instant, Mutex, OnDrop, thread};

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
    /// Over a socket of your own. There is no authentication, so keep it private.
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
            let _ending = OnDrop(|| inbox.update(|mail| mail.input_ended = true));
            if let Err(error) = inbox.fill_from(input) {
                inbox.update(|mail| mail.read_error = Some(error));
                hang_up();
            }
        };
        thread::scope(|scope| {
            let _ending = OnDrop(|| {
                inbox.update(|mail| mail.serving_ended = true);
                hang_up();
            });
            thread::Builder::new()
                .name("larder-reader".into())
                .spawn_scoped(scope, read)?;
            let served = answer(Responder::new(self, waker), &inbox, output);
            inbox.mail.lock().read_error.take().map_or(served, Err)
        })
    }
}

fn answer(mut responder: Responder, inbox: &Inbox, mut output: impl Write) -> io::Result<()> {
    let (mut requests, mut replies) = (Vec::new(), Vec::new());
    loop {
        let next = responder.respond(&mut replies);
        if !replies.is_empty() {
            inbox.mail.lock().writing_since = Some(Instant::now());
            output.write_all(&replies)?;
            output.flush()?;
            inbox.mail.lock().writing_since = None;
            recycle(&mut replies);
        }
        match next {
            Next::Respond | Next::Confirm => {}
            Next::Wait => inbox.wait_for_waker(),
            Next::Receive if inbox.wait(&mut requests) => {
                responder.receive(&requests);
                recycle(&mut requests);
            }
            Next::Receive | Next::Close => return Ok(()),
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
    mail: Mutex<Mail>,
    changed: Condvar,
}

#[derive(Default)]
struct Mail {
    bytes: Vec<u8>,
    woken: bool,
    input_ended: bool,
    read_error: Option<io::Error>,
    writing_since: Option<Instant>,
    serving_ended: bool,
}

impl Inbox {
    fn update(&self, change: impl FnOnce(&mut Mail)) {
        change(&mut self.mail.lock());
        self.changed.notify_all();
    }

    /// Waits for input or a wake-up, and swaps the input for `empty`. False at the end of input.
    fn wait(&self, empty: &mut Vec<u8>) -> bool {
        let mut mail = self.mail.lock();
        while mail.bytes.is_empty() {
            // The end goes first, or a client that has left might still be sent an element.
            if mail.input_ended {
                return false;
            } else if mem::take(&mut mail.woken) {
                break;
            }
            self.changed.wait(&mut mail);
        }
        mem::swap(&mut mail.bytes, empty);
        self.changed.notify_all();
        true
    }

    fn wait_for_waker(&self) {
        let is_asleep = |mail: &mut Mail| !mem::take(&mut mail.woken);
        self.changed.wait_while(&mut self.mail.lock(), is_asleep);
    }

    fn fill_from(&self, mut input: impl Read) -> io::Result<()> {
        let mut buffer = vec![0; READ_SIZE];
        while self.wait_for_room()? {
            match input.read(&mut buffer) {
                Ok(0) => break,
                Ok(len) => self.update(|mail| mail.bytes.extend_from_slice(&buffer[..len])),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Holds back a client that sends faster than its commands run. False once serving has ended.
    fn wait_for_room(&self) -> io::Result<bool> {
        let is_stalled = |mail: &Mail| mail.writing_since.is_some_and(|it| it.elapsed() >= STALL);
        let mut mail = self.mail.lock();
        while mail.bytes.len() >= BATCH && !mail.serving_ended && !is_stalled(&mail) {
            self.changed.wait_for(&mut mail, STALL);
        }
        check_backlog(mail.bytes.len())?;
        Ok(!mail.serving_ended)
    }
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        self.update(|mail| mail.woken = true);
    }
}
