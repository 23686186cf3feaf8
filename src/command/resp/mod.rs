//! Redis's wire protocol, RESP2 and RESP3, as functions over bytes.
//!
//! Nothing here does I/O. The parsers take whatever has arrived and remember how far they got, so
//! input costs the same however it is split, and they allocate only for bytes that are there.
//!
//! ```
//! use larder::Reply;
//! use larder::resp::{self, Protocol, RequestParser};
//!
//! let input = b"*2\r\n$4\r\nECHO\r\n$2\r\nhi\r\n";
//! let mut parser = RequestParser::new();
//! assert!(parser.parse(&input[..9])?.is_none());
//! let request = parser.parse(input)?.expect("all of it has arrived");
//! assert_eq!(request.consumed(), input.len());
//!
//! let mut output = Vec::new();
//! resp::encode_reply(&Reply::from(request.arguments().last()), Protocol::Resp2, &mut output);
//! assert_eq!(output, b"$2\r\nhi\r\n");
//! # Ok::<(), resp::ProtocolError>(())
//! ```

mod cursor;
mod encode;
mod reply_parser;
mod request_parser;
#[cfg(test)]
mod tests;

pub use encode::{encode_reply, encode_request};
pub use reply_parser::ReplyParser;
pub use request_parser::{Request, RequestParser};

use crate::Reply;

/// The version of Redis whose behaviour larder has.
pub(super) const REDIS_VERSION: &str = "8.8.0";

/// The longest bulk string that the parsers accept: 512 MiB, as in Redis.
pub const MAX_BULK_LEN: usize = 512 << 20;

/// How far into a request's line its end is waited for: 64 KiB, as in Redis.
pub const MAX_LINE_LEN: usize = 64 << 10;

/// How many aggregates deep a parsed reply may be.
pub const MAX_DEPTH: usize = 128;

/// A version of the protocol. Requests are the same in both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protocol {
    /// What a connection starts with.
    #[default]
    Resp2,
    /// What `HELLO 3` switches to. It adds maps, sets, doubles, pushes and more.
    Resp3,
}

impl Protocol {
    /// The number by which `HELLO` knows it.
    pub fn version(self) -> u32 {
        match self {
            Self::Resp2 => 2,
            Self::Resp3 => 3,
        }
    }
}

/// Input that is not RESP. Nothing after it can be framed, so the stream should be closed.
///
/// It converts into the [`Reply`] that Redis sends before it does so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProtocolError {
    /// The number of elements is malformed or too large.
    #[error("invalid multibulk length")]
    InvalidCount,
    /// The length of a string is malformed, negative or over [`MAX_BULK_LEN`].
    #[error("invalid bulk length")]
    InvalidLength,
    /// An argument starts with this byte instead of `$`.
    #[error("expected '$', got '{}'", char::from(*.0))]
    ExpectedBulk(u8),
    /// The line with the number of arguments runs past [`MAX_LINE_LEN`].
    #[error("too big mbulk count string")]
    CountLineTooLong,
    /// The line with an argument's length runs past [`MAX_LINE_LEN`].
    #[error("too big bulk count string")]
    LengthLineTooLong,
    /// An inline request runs past [`MAX_LINE_LEN`].
    #[error("too big inline request")]
    InlineTooLong,
    /// A quote in an inline request is not closed, or text follows it directly.
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    /// A reply has an unknown type, or content that its type does not allow.
    #[error("malformed reply")]
    MalformedReply,
    /// A reply is nested deeper than [`MAX_DEPTH`].
    #[error("reply nested too deeply")]
    TooDeep,
}

impl From<ProtocolError> for Reply {
    fn from(error: ProtocolError) -> Self {
        // Each character stands for one byte, so an offending byte goes back as it came.
        let line = format!("ERR Protocol error: {error}");
        Self::error(line.chars().map(|byte| byte as u8).collect::<Vec<u8>>())
    }
}
