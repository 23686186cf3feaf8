//! Why a command fails, and Redis's words for it.

use super::reply::Reply;
use crate::{Bytes, Error};

pub(super) type Outcome<T = Reply> = Result<T, Refusal>;

pub(super) const OUT_OF_MEMORY: &str = "OOM command not allowed when used memory > 'maxmemory'.";

pub(super) const READ_ONLY: &str = "READONLY You can't write against a read only replica.";

#[derive(Debug)]
pub(super) enum Refusal {
    /// An operation's error, in Redis's usual words for it.
    Failed(Error),
    /// The wrong number of arguments, where the table's arity cannot tell.
    Arity,
    /// What follows `ERR`.
    Err(&'static str),
    /// A whole line, code included.
    Line(Bytes),
}

impl Refusal {
    pub(super) const SYNTAX: Self = Self::Err("syntax error");

    /// `ERR` and a message that is put together at run time, less any line breaks at its end.
    pub(super) fn err(message: impl AsRef<[u8]>) -> Self {
        let mut line = [b"ERR ", message.as_ref()].concat();
        while line.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {}
        Self::Line(line.into())
    }

    /// `ERR`, a message, and a word of the request in quotes.
    pub(super) fn quoting(message: &str, word: &[u8]) -> Self {
        Self::err([message.as_bytes(), b" '", word, b"'"].concat())
    }

    pub(super) fn into_reply(self, command: &str) -> Reply {
        Reply::Error(match self {
            Self::Failed(error) => redis_text(&error, command),
            Self::Arity => format!("ERR wrong number of arguments for '{command}' command").into(),
            Self::Err(message) => format!("ERR {message}").into(),
            Self::Line(line) => line,
        })
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// An error that the Lua runtime has worded.
#[cfg(feature = "lua")]
impl From<Reply> for Refusal {
    fn from(reply: Reply) -> Self {
        Self::Line(reply.as_error().unwrap_or_default().into())
    }
}

fn redis_text(error: &Error, command: &str) -> Bytes {
    let text = match error {
        Error::WrongType => "WRONGTYPE Operation against a key holding the wrong kind of value",
        Error::NoSuchKey => "ERR no such key",
        Error::KeyExists => "BUSYKEY Target key name already exists.",
        Error::IndexOutOfRange => "ERR index out of range",
        Error::SameKey => "ERR source and destination objects are the same",
        Error::NoSuchDatabase => "ERR DB index is out of range",
        Error::NotAnInteger => "ERR value is not an integer or out of range",
        Error::NotAFloat => "ERR value is not a valid float",
        Error::NotAHyperLogLog => "WRONGTYPE Key is not a valid HyperLogLog string value.",
        Error::CorruptHyperLogLog => "INVALIDOBJ Corrupted HLL object detected",
        Error::Overflow => "ERR increment or decrement would overflow",
        Error::NotFinite => "ERR increment would produce NaN or Infinity",
        Error::UndefinedScore => "ERR resulting score is not a number (NaN)",
        Error::NoSuchMember => "ERR could not decode requested zset member",
        Error::TooLong => "ERR string exceeds maximum allowed size (proto-max-bulk-len)",
        Error::OutOfMemory | Error::ExceedsLimit { .. } => OUT_OF_MEMORY,
        Error::ReadOnly => READ_ONLY,
        Error::Demoted => {
            "UNBLOCKED force unblock from blocking operation, instance state changed (master -> \
             replica?)"
        }
        Error::InvalidExpiry => {
            return format!("ERR invalid expire time in '{command}' command").into();
        }
        Error::WritesSuspended(cause) => {
            return format!("MISCONF Errors writing to the AOF file: {cause}").into();
        }
        Error::OpenedReadOnly => return format!("READONLY {error}").into(),
        Error::NotDurable(_) => return format!("MISCONF {error}").into(),
        // Redis has no counterpart of the rest.
        other => return format!("ERR {other}").into(),
    };
    text.into()
}
