//! What a command answers.
//!
//! A [`Reply`] says what the answer means, not how it is written, and holds enough to be encoded
//! as Redis would under either protocol version.

mod display;

use crate::Bytes;
use crate::types::double;

/// The answer to a command, whatever the protocol version.
///
/// It displays the way `redis-cli` prints it.
///
/// ```
/// use larder::Reply;
///
/// let reply = Reply::from(vec![Some("Ann"), None]);
/// assert_eq!(reply.as_array().unwrap()[0].as_str(), Some("Ann"));
/// assert_eq!(reply.to_string(), "1) \"Ann\"\n2) (nil)");
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Reply {
    /// A line of text, such as `OK`.
    Status(Bytes),
    /// A refusal. The first word is its code, such as `ERR` or `WRONGTYPE`.
    Error(Bytes),
    /// A whole number. Commands also answer yes and no with 1 and 0.
    Integer(i64),
    /// Any bytes.
    Bulk(Bytes),
    /// A missing value.
    Null,
    /// A missing array. RESP3 does not tell it from [`Null`](Self::Null).
    NullArray,
    /// Replies in order.
    Array(Vec<Reply>),
    /// Distinct replies. An array in RESP2.
    Set(Vec<Reply>),
    /// Names with their values. A flat array in RESP2.
    Map(Vec<(Reply, Reply)>),
    /// A map that RESP2 writes as an array of two-element arrays, as `XREAD` does.
    NestedMap(Vec<(Reply, Reply)>),
    /// Members with their scores: a flat array in RESP2, an array of two-element arrays in RESP3.
    Pairs(Vec<(Reply, Reply)>),
    /// A floating-point number. A bulk string in RESP2.
    Double(f64),
    /// A floating-point number with its digits spelled out, since they may be more than an `f64`
    /// holds, as from `INCREX`. It is sent like a [`Double`](Self::Double).
    Decimal(Bytes),
    /// True or false. 1 or 0 in RESP2.
    Boolean(bool),
    /// The digits of an integer of any size. A bulk string in RESP2.
    BigNumber(Bytes),
    /// Text to be shown as it is. A bulk string in RESP2.
    Verbatim {
        /// What kind of text it is, such as `txt`.
        format: [u8; 3],
        /// The text itself.
        text: Bytes,
    },
    /// A message outside the order of requests, such as a published one. An array in RESP2.
    Push(Vec<Reply>),
    /// Whole replies one after another: one for each channel of `SUBSCRIBE`, none under
    /// `CLIENT REPLY OFF`. It cannot be an element of another reply.
    Sequence(Vec<Reply>),
}

impl Reply {
    /// No reply at all, which encodes to no bytes.
    pub const SILENCE: Self = Self::Sequence(Vec::new());

    /// The status `OK`.
    #[inline]
    pub fn ok() -> Self {
        Self::status("OK")
    }

    /// A status line.
    pub fn status(line: impl Into<Bytes>) -> Self {
        Self::Status(line.into())
    }

    /// An error, whose line starts with its code: `ERR syntax error`.
    pub fn error(line: impl Into<Bytes>) -> Self {
        Self::Error(line.into())
    }

    /// A bulk string.
    #[inline]
    pub fn bulk(bytes: impl Into<Bytes>) -> Self {
        Self::Bulk(bytes.into())
    }

    /// Plain [`Verbatim`](Self::Verbatim) text, as `INFO` answers.
    pub fn text(text: impl Into<Bytes>) -> Self {
        Self::Verbatim {
            format: *b"txt",
            text: text.into(),
        }
    }

    /// An [`Array`](Self::Array) of `items`.
    pub fn array(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }

    /// A [`Set`](Self::Set) of `members`.
    pub fn set(members: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::Set(members.into_iter().map(Into::into).collect())
    }

    /// A [`Map`](Self::Map) of `entries`.
    pub fn map(entries: impl IntoIterator<Item = (impl Into<Self>, impl Into<Self>)>) -> Self {
        Self::Map(entries.into_iter().map(convert_pair).collect())
    }

    /// [`Pairs`](Self::Pairs), such as members with their scores.
    pub fn pairs(pairs: impl IntoIterator<Item = (impl Into<Self>, impl Into<Self>)>) -> Self {
        Self::Pairs(pairs.into_iter().map(convert_pair).collect())
    }

    /// Whether this is the status `OK`.
    pub fn is_ok(&self) -> bool {
        matches!(self, Self::Status(line) if **line == *b"OK")
    }

    /// Whether this is an error.
    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }

    /// Whether this is either of the nulls.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null | Self::NullArray)
    }

    /// The line of an error, code included.
    pub fn as_error(&self) -> Option<&[u8]> {
        match self {
            Self::Error(line) => Some(line),
            _ => None,
        }
    }

    /// The value of an integer, or a boolean as 1 or 0.
    pub fn as_integer(&self) -> Option<i64> {
        match *self {
            Self::Integer(number) => Some(number),
            Self::Boolean(truth) => Some(truth.into()),
            _ => None,
        }
    }

    /// The value of a double, or the nearest to a decimal.
    pub fn as_double(&self) -> Option<f64> {
        match *self {
            Self::Double(number) => Some(number),
            Self::Decimal(ref digits) => double::parse(digits),
            _ => None,
        }
    }

    /// The bytes of a bulk string, a status, a decimal, a big number or verbatim text.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bulk(bytes)
            | Self::Status(bytes)
            | Self::Decimal(bytes)
            | Self::BigNumber(bytes)
            | Self::Verbatim { text: bytes, .. } => Some(bytes),
            _ => None,
        }
    }

    /// What [`as_bytes`](Self::as_bytes) gives, if it is UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// The items of an array, a set, a push or a sequence.
    pub fn as_array(&self) -> Option<&[Self]> {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) | Self::Sequence(items) => {
                Some(items)
            }
            _ => None,
        }
    }

    /// The entries of a map or of pairs.
    pub fn as_pairs(&self) -> Option<&[(Self, Self)]> {
        match self {
            Self::Map(pairs) | Self::NestedMap(pairs) | Self::Pairs(pairs) => Some(pairs),
            _ => None,
        }
    }

    /// The value that a map or pairs hold under `name`, found by a linear search.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&Self> {
        let name = Some(name.as_ref());
        let (_, value) = self
            .as_pairs()?
            .iter()
            .find(|(key, _)| key.as_bytes() == name)?;
        Some(value)
    }
}

fn convert_pair((first, second): (impl Into<Reply>, impl Into<Reply>)) -> (Reply, Reply) {
    (first.into(), second.into())
}

/// Success with nothing to tell is `OK`.
impl From<()> for Reply {
    fn from((): ()) -> Self {
        Self::ok()
    }
}

/// The integer 1 or 0, which is how commands say yes or no under RESP3 too.
impl From<bool> for Reply {
    fn from(truth: bool) -> Self {
        Self::Integer(truth.into())
    }
}

impl From<f64> for Reply {
    fn from(number: f64) -> Self {
        Self::Double(number)
    }
}

// `u8` is left out, so that a byte string is never taken for an array of numbers.
macro_rules! integer_replies {
    ($($integer:ty),*) => {$(
        /// An integer, which saturates at `i64::MAX`.
        impl From<$integer> for Reply {
            fn from(number: $integer) -> Self {
                Self::Integer(i64::try_from(number).unwrap_or(i64::MAX))
            }
        }
    )*};
}
integer_replies!(i32, i64, u32, u64, usize);

macro_rules! bulk_replies {
    ($($bytes:ty),*) => {$(
        impl From<$bytes> for Reply {
            #[inline]
            fn from(bytes: $bytes) -> Self {
                Self::bulk(bytes)
            }
        }
    )*};
}
bulk_replies!(Bytes, &[u8], Vec<u8>, &str, String);

impl<T: Into<Reply>> From<Option<T>> for Reply {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Reply>> From<Vec<T>> for Reply {
    fn from(items: Vec<T>) -> Self {
        Self::array(items)
    }
}

/// An array of two.
impl<A: Into<Reply>, B: Into<Reply>> From<(A, B)> for Reply {
    #[inline]
    fn from((first, second): (A, B)) -> Self {
        Self::Array(vec![first.into(), second.into()])
    }
}

impl<T: Into<Reply>> FromIterator<T> for Reply {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::array(items)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_a_tag_and_one_payload() {
        assert!(size_of::<Reply>() <= size_of::<Bytes>().max(24) + 8);
    }

    #[test]
    fn rust_values_become_what_redis_would_answer() {
        assert!(Reply::from(()).is_ok());
        assert!(Reply::from(None::<i64>).is_null());
        assert_eq!(Reply::from(true), Reply::Integer(1));
        assert_eq!(Reply::from(u64::MAX), Reply::Integer(i64::MAX));
        assert_eq!(Reply::from(b"ab".to_vec()).as_str(), Some("ab"));
        assert_eq!(
            Reply::map([("a", 1), ("b", 2)]).get("b"),
            Some(&Reply::Integer(2))
        );
    }
}
