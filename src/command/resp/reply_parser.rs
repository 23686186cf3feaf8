//! Reads replies of either protocol version.
//!
//! Unfinished aggregates wait on a bounded stack, so there is no recursion and each element is
//! built once.

use super::cursor::{self, Cursor};
use super::{MAX_DEPTH, ProtocolError};
use crate::Reply;
use crate::types::{double, integer};

/// Parses a stream of replies, one at a time.
///
/// The result has the shape that was on the wire: a map sent under RESP2 comes back as an array.
/// RESP3 attributes are skipped. Streamed strings and aggregates, which Redis never sends, are
/// errors.
///
/// ```
/// use larder::{Reply, resp::ReplyParser};
///
/// let mut parser = ReplyParser::new();
/// assert_eq!(parser.parse(b":4")?, None);
/// assert_eq!(parser.parse(b":42\r\n+OK\r\n")?, Some((Reply::Integer(42), 5)));
/// # Ok::<(), larder::resp::ProtocolError>(())
/// ```
#[derive(Debug, Default)]
pub struct ReplyParser {
    cursor: Cursor,
    /// The type and length of a string whose header has been read.
    string: Option<(u8, usize)>,
    unfinished: Vec<Aggregate>,
}

#[derive(Debug)]
struct Aggregate {
    kind: u8,
    len: usize,
    items: Vec<Reply>,
}

impl ReplyParser {
    /// A parser at the start of a stream. It allocates nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Parses the reply at the start of `input`, and returns it with the number of bytes it took.
    ///
    /// `None` means that it is incomplete: call again with the same bytes and more.
    ///
    /// # Errors
    ///
    /// If the input is not RESP or is past a limit. The parser then starts afresh.
    pub fn parse(&mut self, input: &[u8]) -> Result<Option<(Reply, usize)>, ProtocolError> {
        let reply = self.advance(input).inspect_err(|_| *self = Self::new())?;
        Ok(reply.map(|reply| (reply, std::mem::take(&mut self.cursor).position())))
    }

    fn advance(&mut self, input: &[u8]) -> Result<Option<Reply>, ProtocolError> {
        loop {
            let value = if let Some(full) = self.unfinished.pop_if(|it| it.items.len() == it.len) {
                full.finish()
            } else if let Some((kind, len)) = self.string {
                let Some(payload) = self.cursor.payload(len, input) else {
                    return Ok(None);
                };
                self.string = None;
                Some(string(kind, &input[payload])?)
            } else {
                let Some(line) = self.cursor.line(input) else {
                    return Ok(None);
                };
                self.header(line)?
            };
            match (value, self.unfinished.last_mut()) {
                (Some(value), Some(parent)) => parent.items.push(value),
                (Some(value), None) => return Ok(Some(value)),
                (None, _) => {}
            }
        }
    }

    /// Returns the value if `line` is all of it, and otherwise notes what is to follow.
    fn header(&mut self, line: &[u8]) -> Result<Option<Reply>, ProtocolError> {
        match *line {
            [b'$', b'-', b'1'] => return Ok(Some(Reply::Null)),
            [b'*', b'-', b'1'] => return Ok(Some(Reply::NullArray)),
            [kind @ (b'$' | b'=' | b'!'), ref len @ ..] => {
                self.string = Some((kind, cursor::bulk_len(len)?));
            }
            [kind @ (b'*' | b'~' | b'>' | b'%' | b'|'), ref count @ ..] => {
                if self.unfinished.len() == MAX_DEPTH {
                    return Err(ProtocolError::TooDeep);
                }
                self.unfinished
                    .push(Aggregate::new(kind, count).ok_or(ProtocolError::InvalidCount)?);
            }
            _ => return scalar(line).map(Some).ok_or(ProtocolError::MalformedReply),
        }
        Ok(None)
    }
}

impl Aggregate {
    fn new(kind: u8, count: &[u8]) -> Option<Self> {
        let items_each = if matches!(kind, b'%' | b'|') { 2 } else { 1 };
        let len = usize::try_from(integer::parse(count)?)
            .ok()?
            .checked_mul(items_each)?;
        Some(Self {
            kind,
            len,
            items: Vec::new(),
        })
    }

    /// The finished value, or `None` for attributes.
    fn finish(self) -> Option<Reply> {
        match self.kind {
            b'*' => Some(Reply::Array(self.items)),
            b'~' => Some(Reply::Set(self.items)),
            b'>' => Some(Reply::Push(self.items)),
            b'%' => {
                let mut items = self.items.into_iter();
                Some(Reply::map(std::iter::from_fn(|| {
                    items.next().zip(items.next())
                })))
            }
            _ => None,
        }
    }
}

fn scalar(line: &[u8]) -> Option<Reply> {
    Some(match line {
        [b'+', text @ ..] => Reply::status(text),
        [b'-', text @ ..] => Reply::error(text),
        [b':', digits @ ..] => Reply::Integer(str::from_utf8(digits).ok()?.parse().ok()?),
        [b',', digits @ ..] => float(digits)?,
        [b'(', digits @ ..] => Reply::BigNumber(digits.into()),
        b"#t" => Reply::Boolean(true),
        b"#f" => Reply::Boolean(false),
        b"_" => Reply::Null,
        _ => return None,
    })
}

/// A double, unless that would lose some of `digits`.
fn float(digits: &[u8]) -> Option<Reply> {
    let value = str::from_utf8(digits).ok()?.parse().ok()?;
    Some(if *double::print(value) == *digits {
        Reply::Double(value)
    } else {
        Reply::Decimal(digits.into())
    })
}

fn string(kind: u8, payload: &[u8]) -> Result<Reply, ProtocolError> {
    match (kind, payload) {
        (b'$', _) => Ok(Reply::bulk(payload)),
        (b'!', _) => Ok(Reply::error(payload)),
        (_, [a, b, c, b':', text @ ..]) => Ok(Reply::Verbatim {
            format: [*a, *b, *c],
            text: text.into(),
        }),
        _ => Err(ProtocolError::MalformedReply),
    }
}
