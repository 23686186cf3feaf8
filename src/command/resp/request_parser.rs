//! Reads requests: an array of bulk strings, or an inline line of words.
//!
//! Progress is kept as offsets from the start of the request, so the caller's buffer may move or
//! grow between calls.

use std::ops::Range;

use super::cursor::{self, Cursor};
use super::{MAX_LINE_LEN, ProtocolError};
use crate::Reply;
use crate::types::{integer, quoting};

/// The room for arguments that is kept from one request to the next.
const SPARE_ARGUMENTS: usize = 1024;

/// Parses a stream of requests, one at a time. See the [module](super) for an example.
#[derive(Debug, Default)]
pub struct RequestParser {
    state: State,
    cursor: Cursor,
    /// Where each argument lies: in the input, or in `unquoted` for an inline request.
    arguments: Vec<Range<usize>>,
    unquoted: Vec<u8>,
}

/// What the parser is waiting for.
#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Start,
    Inline,
    Count,
    Length {
        count: usize,
    },
    Payload {
        count: usize,
        len: usize,
    },
}

/// One whole request, borrowed from the input and the parser.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    text: &'a [u8],
    arguments: &'a [Range<usize>],
    consumed: usize,
}

impl<'a> Request<'a> {
    /// The command's name and then its arguments.
    pub fn arguments(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone + use<'a> {
        let text = self.text;
        self.arguments.iter().map(move |range| &text[range.clone()])
    }

    /// Whether there is no command, as in a blank line. Redis skips these without a reply.
    pub fn is_empty(&self) -> bool {
        self.arguments.is_empty()
    }

    /// How many bytes of the input the request took.
    pub fn consumed(&self) -> usize {
        self.consumed
    }
}

impl RequestParser {
    /// A parser at the start of a stream. It allocates nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Parses the request at the start of `input`.
    ///
    /// `None` means that it is incomplete: call again with the same bytes and more. After a
    /// request, pass what follows its [`consumed`](Request::consumed) bytes.
    ///
    /// # Errors
    ///
    /// Where Redis would answer with a protocol error. The parser then starts afresh.
    pub fn parse<'a>(&'a mut self, input: &'a [u8]) -> Result<Option<Request<'a>>, ProtocolError> {
        if !self
            .advance(input)
            .inspect_err(|_| self.state = State::Start)?
        {
            return Ok(None);
        }
        let text = match std::mem::take(&mut self.state) {
            State::Inline => &self.unquoted,
            _ => input,
        };
        Ok(Some(Request {
            text,
            arguments: &self.arguments,
            consumed: self.cursor.position(),
        }))
    }

    /// Applies Redis's limits for a client that has yet to give its password to the request at the
    /// start of `input`, so that a stranger cannot make the host buffer much.
    #[cold]
    pub(crate) fn check_unauthenticated(input: &[u8]) -> Result<(), Reply> {
        let mut parser = Self::new();
        let _reported_by_parse = parser.advance(input);
        let (count, awaited) = match parser.state {
            State::Length { count } => (count, 0),
            State::Payload { count, len } => (count, len),
            _ => return Ok(()),
        };
        let lens = parser.arguments.iter().map(Range::len);
        let excess = match (count, lens.fold(awaited, usize::max)) {
            (11.., _) => "multibulk",
            (_, 16_385..) => "bulk",
            _ => return Ok(()),
        };
        let line = format!("ERR Protocol error: unauthenticated {excess} length");
        Err(Reply::error(line))
    }

    /// Reads as far as `input` goes, and returns whether the request is complete.
    fn advance(&mut self, input: &[u8]) -> Result<bool, ProtocolError> {
        loop {
            self.state = match self.state {
                State::Start => {
                    let Some(&first) = input.first() else {
                        return Ok(false);
                    };
                    self.forget_last_request();
                    if first == b'*' {
                        State::Count
                    } else {
                        State::Inline
                    }
                }
                State::Inline => {
                    let Some(line) = self.cursor.inline(input) else {
                        return self.wait_for_line(ProtocolError::InlineTooLong);
                    };
                    let line = line.strip_suffix(b"\r").unwrap_or(line);
                    quoting::split(line, &mut self.unquoted, &mut self.arguments)
                        .ok_or(ProtocolError::UnbalancedQuotes)?;
                    return Ok(true);
                }
                State::Count => {
                    let Some(line) = self.cursor.line(input) else {
                        return self.wait_for_line(ProtocolError::CountLineTooLong);
                    };
                    State::Length {
                        count: argument_count(line)?,
                    }
                }
                State::Length { count } if count == self.arguments.len() => return Ok(true),
                State::Length { count } => match self.cursor.line(input) {
                    Some([b'$', len @ ..]) => State::Payload {
                        count,
                        len: cursor::bulk_len(len)?,
                    },
                    Some([other, ..]) => return Err(ProtocolError::ExpectedBulk(*other)),
                    Some([]) => return Err(ProtocolError::ExpectedBulk(b'\r')),
                    None => return self.wait_for_line(ProtocolError::LengthLineTooLong),
                },
                State::Payload { count, len } => {
                    let Some(argument) = self.cursor.payload(len, input) else {
                        return Ok(false);
                    };
                    self.arguments.push(argument);
                    State::Length { count }
                }
            };
        }
    }

    fn wait_for_line(&self, too_long: ProtocolError) -> Result<bool, ProtocolError> {
        if self.cursor.line_exceeds(MAX_LINE_LEN) {
            Err(too_long)
        } else {
            Ok(false)
        }
    }

    fn forget_last_request(&mut self) {
        self.cursor = Cursor::default();
        self.arguments.clear();
        self.arguments.shrink_to(SPARE_ARGUMENTS);
        self.unquoted.clear();
        self.unquoted.shrink_to(MAX_LINE_LEN);
    }
}

/// Reads a line such as `*3`. Redis takes any negative count for an empty request.
fn argument_count(line: &[u8]) -> Result<usize, ProtocolError> {
    line.strip_prefix(b"*")
        .and_then(integer::parse)
        .filter(|&count| count <= i32::MAX.into())
        .map(|count| usize::try_from(count).unwrap_or(0))
        .ok_or(ProtocolError::InvalidCount)
}
