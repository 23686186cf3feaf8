//! A connection that takes bytes and gives bytes, and does no I/O.
//!
//! Whoever drives it calls [`Responder::respond`] and sends the output, until that asks for input.
//! It then waits for input or for the waker, whichever comes first.

use std::mem;
use std::ops::Range;
use std::task::{Context, Waker};

use super::args::is_keyword;
use super::connection::Connection;
use super::reply::Reply;
use super::resp::{MAX_BULK_LEN, Protocol, RequestParser, encode_reply};
use super::session::{BlockedCommand, Session};
use super::unsynced::UnsyncedReplies;
use crate::keyspace::Few;

/// The most input that may wait to be run, as Redis's `client-query-buffer-limit`.
pub(super) const MAX_INPUT: usize = 1 << 30;

/// The most that the strings of one reply may add up to. A reply shares them with the keyspace,
/// so one that names a value many times costs nothing until it is encoded.
const MAX_REPLY: usize = 2 * MAX_BULK_LEN;

/// No further command runs while this much output is unsent. Idle buffers shrink to it.
pub(super) const BATCH: usize = 256 << 10;

/// What to do once the output is sent.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Next {
    Respond,
    /// Respond, which waits for the log. A task first waits for `poll_log`.
    Confirm,
    /// Wait for the waker alone: a reply is on its way, even if the input has ended.
    Wait,
    Receive,
    Close,
}

pub(crate) struct Responder {
    connection: Connection,
    waker: Waker,
    parser: RequestParser,
    input: Vec<u8>,
    /// How much of the input has been run.
    consumed: usize,
    /// A blocked command whose reply is in the output. If that cannot be sent, nothing is lost.
    unsent: Option<BlockedCommand>,
    /// Output that waits for the log, and the places of the writes' replies in it.
    withheld: Vec<u8>,
    unsynced: UnsyncedReplies<Range<usize>>,
}

impl Responder {
    /// `waker` is told when there is reason to respond without new input.
    pub(crate) fn new(connection: Connection, waker: Waker) -> Self {
        connection.session.client.set_waker(waker.clone());
        Self {
            connection,
            waker,
            parser: RequestParser::new(),
            input: Vec::new(),
            consumed: 0,
            unsent: None,
            withheld: Vec::new(),
            unsynced: UnsyncedReplies::new(),
        }
    }

    /// Takes the next bytes of the stream, however they are split.
    pub(crate) fn receive(&mut self, bytes: &[u8]) {
        let session = &self.connection.session;
        session
            .server
            .counters
            .traffic()
            .bytes_in
            .add(bytes.len() as i64);
        if self.input.len() - self.consumed + bytes.len() > MAX_INPUT {
            session.close();
        } else {
            self.input.extend_from_slice(bytes);
        }
    }

    /// Runs the requests that are complete, and appends their replies and any pushes to `output`.
    pub(crate) fn respond(&mut self, output: &mut Vec<u8>) -> Next {
        let (engine, start) = (self.connection.db.engine().clone(), output.len());
        if !self.unsynced.is_empty() {
            let mut replies = mem::take(&mut self.withheld);
            self.unsynced.confirm(&engine, |place, error| {
                let mut line = Vec::new();
                encode_reply(&error, Protocol::Resp2, &mut line);
                // A reply that `CLIENT REPLY` has withheld stays so.
                line.retain(|_| !place.is_empty());
                replies.splice(place, line);
            });
            output.append(&mut replies);
            return Next::Respond;
        }
        if let Some(sent) = self.unsent.take() {
            sent.wait.keep();
        }
        let next = loop {
            if self.unsent.is_some() {
                break Next::Respond;
            } else if self.connection.is_closed() {
                break Next::Close;
            } else if output.len() >= BATCH {
                break Next::Respond;
            }
            let Connection { session, .. } = &self.connection;
            let (protocol, subscriptions) = (session.protocol(), session.subscriptions.total());
            self.send_pushes(protocol, output);
            let (reply, ticket) = engine.defer(|| self.next_reply());
            let reply = match reply {
                Ok(reply) => reply,
                // A mailbox that overflowed just now has not woken anybody.
                Err(_) if self.connection.is_closed() => break Next::Close,
                Err(next) => {
                    self.discard_consumed();
                    break next;
                }
            };
            // No message may follow the confirmation that its subscription has ended.
            if self.connection.session.subscriptions.total() < subscriptions {
                self.send_pushes(protocol, output);
            }
            let reply = within_limit(reply);
            let from = output.len() - start;
            encode_reply(&reply, self.connection.protocol(), output);
            self.unsynced.add(from..output.len() - start, ticket);
        };
        let Connection { session, db } = &self.connection;
        session
            .server
            .counters
            .traffic()
            .bytes_out
            .add((output.len() - start) as i64);
        session.client.last_active(db.engine().time());
        if self.unsynced.is_empty() {
            return next;
        }
        self.withheld = output.split_off(start);
        Next::Confirm
    }

    /// After [`Next::Confirm`], ready once responding will not block.
    #[cfg(any(feature = "tokio", feature = "test-server"))]
    pub(crate) fn poll_log(&self, waker: &Waker) -> std::task::Poll<()> {
        self.unsynced.poll(self.connection.db.engine(), waker)
    }

    /// The next reply, or what has to happen first.
    fn next_reply(&mut self) -> Result<Reply, Next> {
        let session = &mut self.connection.session;
        let Some(blocked) = &session.blocked else {
            return self.run_request();
        };
        let context = &mut Context::from_waker(&self.waker);
        if blocked.wait.poll(context).is_pending() {
            return Err(if blocked.is_for_disk {
                Next::Wait
            } else {
                Next::Receive
            });
        }
        let blocked = session.blocked.take().ok_or(Next::Receive)?;
        let reply = self.connection.resume(&blocked);
        let reply = reply.inspect(|_| self.unsent = Some(blocked));
        Ok(reply.unwrap_or(Reply::SILENCE))
    }

    #[inline]
    fn send_pushes(&self, protocol: Protocol, output: &mut Vec<u8>) {
        if let Some(subscriber) = self.connection.session.client.subscriber_if_any() {
            for message in subscriber.take_all(&self.waker) {
                encode_reply(&message.into(), protocol, output);
            }
        }
    }

    /// The reply to the next request, if all of that has arrived.
    fn run_request(&mut self) -> Result<Reply, Next> {
        let session = &self.connection.session;
        let input = &self.input[self.consumed..];
        if session.server.users.must_log_in(&session.client)
            && let Err(error) = RequestParser::check_unauthenticated(input)
        {
            return Ok(protocol_error(session, error));
        }
        let request = match self.parser.parse(input) {
            Ok(request) => request.ok_or(Next::Receive)?,
            Err(error) => return Ok(protocol_error(session, error.into())),
        };
        let argv: Few<_> = request.arguments().collect();
        self.consumed += request.consumed();
        Ok(match argv.first() {
            None => Reply::SILENCE,
            // A web page can make a browser send HTTP to a local port, with commands in the body.
            Some(name) if is_keyword(name, "post") || is_keyword(name, "host:") => {
                session.close();
                Reply::SILENCE
            }
            Some(_) => self.connection.execute_words(&argv),
        })
    }

    fn discard_consumed(&mut self) {
        if self.consumed > 0 {
            self.input.drain(..self.consumed);
            self.input.shrink_to(BATCH);
            self.consumed = 0;
        }
    }
}

/// What a driver needs to know that serves several connections on one thread.
#[cfg(feature = "test-server")]
impl Responder {
    /// Has `serve_others` called now and then while a script of this connection is busy.
    pub(crate) fn while_busy(&mut self, serve_others: super::session::WhileBusy) {
        self.connection.session.while_busy = Some(serve_others);
    }

    /// Whether a command has begun and is not over. Going on with it may need a shard's lock.
    pub(crate) fn is_in_command(&self) -> bool {
        let is_blocked = self.connection.session.blocked.is_some();
        is_blocked || self.unsent.is_some() || !self.unsynced.is_empty()
    }

    /// Whether it is worth keeping replies that the client does not read. It is not if the client
    /// was killed, has let its messages overflow, or has yet to give its password.
    pub(crate) fn may_buffer(&self) -> bool {
        let Session { client, server, .. } = &self.connection.session;
        !client.is_closed() && !server.users.must_log_in(client)
    }

    /// Whether the client may run every command on every key.
    pub(crate) fn has_all_rights(&self) -> bool {
        self.connection.session.client.is_plain()
    }
}

#[cold]
fn protocol_error(session: &Session, error: Reply) -> Reply {
    session.server.counters.count_error(b"ERR");
    session.close();
    error
}

/// What a blocked command was served goes back to its key, and no task's thread waits for that.
impl Drop for Responder {
    fn drop(&mut self) {
        let Connection { session, db } = &mut self.connection;
        let abandoned = (self.unsent.take(), session.blocked.take());
        db.engine().without_waiting(|| drop(abandoned));
    }
}

/// `reply`, or an error if it is too large to copy for a client.
#[inline]
pub(crate) fn within_limit(reply: Reply) -> Reply {
    if text_len(&reply) > MAX_REPLY as u64 {
        return Reply::error("ERR reply exceeds maximum allowed size (1 GiB)");
    }
    reply
}

/// The bytes in a reply's bulk strings.
fn text_len(reply: &Reply) -> u64 {
    if let Reply::Bulk(bytes) = reply {
        return bytes.len() as u64;
    }
    let items = reply.as_array().unwrap_or_default().iter();
    let pairs = reply.as_pairs().unwrap_or_default().iter();
    items
        .chain(pairs.flat_map(|(name, value)| [name, value]))
        .map(text_len)
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prelude::*;

    fn responder(db: &Keyspace) -> Responder {
        Responder::new(db.connect(), Waker::noop().clone())
    }

    #[test]
    fn a_request_is_answered_when_its_last_byte_arrives() {
        let (mut responder, mut output) = (responder(&Keyspace::new()), Vec::new());
        for byte in b"\r\n*2\r\n$4\r\nECHO\r\n$2\r\nhi\r\n" {
            assert!(output.is_empty());
            responder.receive(&[*byte]);
            assert_eq!(responder.respond(&mut output), Next::Receive);
        }
        assert_eq!(output, b"$2\r\nhi\r\n");
    }

    #[test]
    fn commands_wait_while_much_output_is_unsent() {
        let db = Keyspace::new();
        db.set("large", vec![0; BATCH]).unwrap();
        let (mut responder, mut output) = (responder(&db), Vec::new());
        responder.receive(b"GET large\r\nDEL large\r\n");
        assert_eq!(responder.respond(&mut output), Next::Respond);
        assert!(db.exists("large").unwrap());
        output.clear();
        assert_eq!(responder.respond(&mut output), Next::Receive);
        assert_eq!(output, b":1\r\n");
    }

    #[test]
    fn too_much_input_closes_the_connection() {
        let mut responder = responder(&Keyspace::new());
        responder.receive(b"*");
        responder.receive(&vec![0; MAX_INPUT]);
        assert_eq!(responder.respond(&mut Vec::new()), Next::Close);
    }
}
