//! A [`Connection`] as a synchronous redis-rs connection.
//!
//! Each call gives what `redis::Connection` would have read from a server. Where that would wait
//! for ever for a reply that is not coming, this fails at once.

use std::io::{self, ErrorKind::BrokenPipe, ErrorKind::TimedOut, ErrorKind::UnexpectedEof};

use redis::{Arg, Cmd, ConnectionLike, ErrorKind, RedisError, RedisResult, ServerError, Value};

use super::value::to_value;
use crate::command::{closed, within_limit};
use crate::resp::RequestParser;
use crate::{Bytes, Connection, Reply};

/// With the feature `redis`, everything of redis-rs that takes a connection takes this one.
///
/// ```
/// use larder::prelude::*;
/// use redis::TypedCommands;
///
/// let mut connection = Keyspace::new().connect();
/// connection.set("visits", 41)?;
/// assert_eq!(connection.incr("visits", 1)?, 42);
/// # redis::RedisResult::Ok(())
/// ```
impl ConnectionLike for Connection {
    fn req_command(&mut self, command: &Cmd) -> RedisResult<Value> {
        let words = command.args_iter().map(|argument| match argument {
            Arg::Simple(word) => Some(word),
            _ => None,
        });
        // Only packing spells out a scan's cursor.
        if words.len() == 0 || words.clone().any(|word| word.is_none()) {
            return self.req_packed_command(&command.get_packed_command());
        }
        self.check_open()?;
        let reply = self.execute(words.flatten());
        match reply {
            _ if command.is_no_response() => Ok(Value::Nil),
            Reply::Sequence(_) => first(self.read_all([reply])),
            _ => self.read(reply),
        }
    }

    fn req_packed_command(&mut self, packed: &[u8]) -> RedisResult<Value> {
        first(self.run_packed(packed)?)
    }

    /// The replies before `offset` are those to `MULTI` and to the commands that it queued.
    fn req_packed_commands(
        &mut self,
        packed: &[u8],
        offset: usize,
        count: usize,
    ) -> RedisResult<Vec<Value>> {
        let mut responses = self.run_packed(packed)?.into_iter();
        let mut next = || first(&mut responses);
        let mut refusal = None;
        for _ in 0..offset {
            if let Value::ServerError(error) = next()? {
                refusal.get_or_insert(error);
            }
        }
        match refusal {
            Some(refusal) => Err(aborted_by(&refusal)),
            None => (0..count).map(|_| next()).collect(),
        }
    }

    fn get_db(&self) -> i64 {
        self.database() as i64
    }

    fn check_connection(&mut self) -> bool {
        redis::cmd("PING").query::<String>(self).is_ok()
    }

    fn is_open(&self) -> bool {
        !self.is_closed()
    }
}

impl Connection {
    pub(super) fn check_open(&self) -> RedisResult<()> {
        if self.is_closed() {
            return Err(io::Error::from(BrokenPipe).into());
        }
        Ok(())
    }

    /// What a client reads for one reply.
    pub(super) fn read(&self, reply: Reply) -> RedisResult<Value> {
        if self.is_closed() && reply == closed() {
            return Err(io::Error::from(UnexpectedEof).into());
        }
        to_value(&within_limit(reply), self.protocol())
    }

    /// What a client reads for `replies`, less the pushes, which redis-rs passes over.
    fn read_all(&self, replies: impl IntoIterator<Item = Reply>) -> Vec<RedisResult<Value>> {
        let mut responses = Vec::new();
        for reply in replies {
            match reply {
                Reply::Sequence(parts) => responses.extend(self.read_all(parts)),
                _ => responses.push(self.read(reply)),
            }
        }
        responses.retain(|response| !matches!(response, Ok(Value::Push { .. })));
        responses
    }

    fn run_packed(&mut self, packed: &[u8]) -> RedisResult<Vec<RedisResult<Value>>> {
        let commands = unpack(packed)?;
        self.check_open()?;
        let mut responses = Vec::new();
        // A batch's replies are read under the protocol that it ends with.
        for batch in commands.chunk_by(|_, next| !may_switch_protocol(&next[0])) {
            let replies = self.execute_batch(batch);
            responses.extend(self.read_all(replies));
        }
        Ok(responses)
    }
}

fn may_switch_protocol(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b"hello") || name.eq_ignore_ascii_case(b"reset")
}

/// At least one command, each of at least one word.
fn unpack(mut packed: &[u8]) -> RedisResult<Vec<Vec<Bytes>>> {
    let malformed = |cause| RedisError::from((ErrorKind::Client, "malformed command", cause));
    let (mut parser, mut commands) = (RequestParser::new(), Vec::new());
    while !packed.is_empty() {
        let request = parser
            .parse(packed)
            .map_err(|error| malformed(error.to_string()))?
            .ok_or_else(|| malformed("it is cut short".into()))?;
        if !request.is_empty() {
            commands.push(request.arguments().map(Bytes::from).collect());
        }
        packed = &packed[request.consumed()..];
    }
    if commands.is_empty() {
        return Err((ErrorKind::Client, "empty command").into());
    }
    Ok(commands)
}

fn first(responses: impl IntoIterator<Item = RedisResult<Value>>) -> RedisResult<Value> {
    responses.into_iter().next().unwrap_or_else(|| {
        let cause = "no reply is coming: CLIENT REPLY withheld it, or it is a RESP3 push";
        Err(io::Error::new(TimedOut, cause).into())
    })
}

/// redis-rs keeps its own error for this private. This one has the same kind.
fn aborted_by(refusal: &ServerError) -> RedisError {
    let kind = redis::ServerErrorKind::ExecAbort.into();
    (kind, "Transaction aborted", refusal.to_string()).into()
}
