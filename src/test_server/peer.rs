//! One client of the test server: its socket, and the replies that it has yet to be sent.

use std::io::{self, ErrorKind, Read, Write};
use std::task::Waker;

use mio::net::TcpStream;

use crate::command::{Next, Responder, recycle};
use crate::sync::Arc;

/// The most that is read from one socket in a round, so that one client cannot starve the others.
/// It is more than the system buffers, so all that has arrived is read.
const MAX_READ: usize = 16 << 20;

/// Where the connections of another protocol go.
#[derive(Clone)]
pub(super) struct HandOver {
    pub(super) is_other: fn(&[u8]) -> bool,
    pub(super) take: Arc<dyn Fn(std::net::TcpStream) + Send + Sync>,
}

pub(super) struct Peer {
    // The client is off the keyspace's list by the time that it sees its socket close.
    pub(super) responder: Responder,
    pub(super) stream: TcpStream,
    waker: Waker,
    output: Vec<u8>,
    /// How much of the output has been written.
    sent: usize,
    /// What to do once all of it has.
    next: Next,
    has_read: bool,
    has_new_input: bool,
    input_ended: bool,
}

/// What a peer needs after it has been served.
pub(super) enum Served {
    Waits,
    /// It has more to do, once the others have had their turn.
    Yields,
    Closed,
}

impl Peer {
    /// `waker` is the one that `responder` has.
    pub(super) fn new(stream: TcpStream, responder: Responder, waker: Waker) -> Self {
        Self {
            responder,
            stream,
            waker,
            output: Vec::new(),
            sent: 0,
            next: Next::Receive,
            has_read: false,
            has_new_input: false,
            input_ended: false,
        }
    }

    /// Whether the client speaks the other protocol. `None` until its first bytes have arrived.
    pub(super) fn is_for(&self, other: &HandOver, buffer: &mut [u8]) -> Option<bool> {
        if self.has_read || !self.responder.has_all_rights() {
            return Some(false);
        }
        match self.stream.peek(buffer) {
            Ok(len) => Some(len > 0 && (other.is_other)(&buffer[..len])),
            Err(error) => (error.kind() != ErrorKind::WouldBlock).then_some(false),
        }
    }

    /// Reads what has arrived, and returns whether there may be more.
    pub(super) fn read(&mut self, buffer: &mut [u8]) -> bool {
        let mut total = 0;
        while !self.input_ended && total < MAX_READ {
            match self.stream.read(buffer) {
                Ok(len @ 1..) => {
                    self.responder.receive(&buffer[..len]);
                    (self.has_read, self.has_new_input) = (true, true);
                    total += len;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => self.input_ended = true,
            }
        }
        !self.input_ended
    }

    /// Runs requests and writes replies, until it has to wait.
    pub(super) fn serve(&mut self) -> io::Result<Served> {
        let (mut has_responded, mut written) = (false, 0);
        loop {
            written += self.output.len() - self.sent;
            if !self.flush()? {
                let is_dropped = !self.responder.may_buffer() && self.next != Next::Close;
                return Ok(if is_dropped {
                    Served::Closed
                } else {
                    Served::Waits
                });
            }
            match self.next {
                Next::Close => return Ok(Served::Closed),
                // The end goes before a wake-up, or a client that has left might be sent an element.
                Next::Receive if self.input_ended && !self.has_new_input => {
                    return Ok(Served::Closed);
                }
                Next::Receive | Next::Wait if has_responded => return Ok(Served::Waits),
                Next::Confirm if self.responder.poll_log(&self.waker).is_pending() => {
                    return Ok(Served::Waits);
                }
                Next::Respond if written > MAX_READ => return Ok(Served::Yields),
                _ => {}
            }
            self.next = self.responder.respond(&mut self.output);
            (has_responded, self.has_new_input) = (true, false);
        }
    }

    /// Returns whether all output has been written.
    fn flush(&mut self) -> io::Result<bool> {
        while self.sent < self.output.len() {
            match self.stream.write(&self.output[self.sent..]) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(len) => self.sent += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        recycle(&mut self.output);
        self.sent = 0;
        Ok(true)
    }
}
