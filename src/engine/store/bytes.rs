//! The bytes that reads return.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use super::entry::Entry;
use super::lock_free::{Found, Held};

const SHORT: usize = 22;

/// An immutable string of bytes. It holds no lock, and later writes do not change it.
///
/// A string value is shared with the keyspace rather than copied. Up to 22 bytes need no
/// allocation.
///
/// ```
/// # use larder::prelude::*;
/// # let db = Keyspace::new();
/// db.set("greeting", "hello")?;
/// let greeting = db.get("greeting")?.unwrap();
/// db.set("greeting", "goodbye")?;
/// assert_eq!(greeting, "hello");
/// # Ok::<(), larder::Error>(())
/// ```
pub struct Bytes(Storage);

enum Storage {
    Short(u8, [u8; SHORT]),
    Held(Held),
    Counted(Part, Entry),
    Owned(Box<[u8]>),
}

#[derive(Clone, Copy)]
enum Part {
    Key,
    Text,
}

impl Bytes {
    /// The value of `entry`, if it is a string. One that a lock-free read has `found` is not counted.
    #[inline(always)]
    pub(in crate::engine) fn text_of(entry: &Entry, found: Option<&Found>) -> Option<Self> {
        if !found.is_some_and(|it| it.surely_has_text_over(SHORT)) {
            let text = entry.text()?;
            if text.len() <= SHORT {
                return Some(text.into());
            }
        }
        Some(Self(match found.and_then(Found::hold) {
            Some(held) => Storage::Held(held),
            None => Storage::Counted(Part::Text, entry.clone()),
        }))
    }

    /// The key of `entry`. A long one shares the entry, or copies it if that is tiny.
    #[inline]
    pub(crate) fn key_of(entry: &Entry) -> Self {
        match entry.key() {
            key if key.len() <= SHORT => key.into(),
            _ => Self(Storage::Counted(Part::Key, entry.clone())),
        }
    }
}

impl Clone for Bytes {
    #[inline]
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Storage::Short(len, bytes) => Storage::Short(*len, *bytes),
            Storage::Held(held) => Storage::Counted(Part::Text, held.entry().clone()),
            Storage::Counted(part, entry) => Storage::Counted(*part, entry.clone()),
            Storage::Owned(bytes) => Storage::Owned(bytes.clone()),
        })
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Short(len, bytes) => &bytes[..usize::from(*len)],
            Storage::Held(held) => held.entry().text().unwrap_or_default(),
            Storage::Counted(Part::Text, entry) => entry.text().unwrap_or_default(),
            Storage::Counted(Part::Key, entry) => entry.key(),
            Storage::Owned(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Bytes {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Bytes {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Self(Storage::Short(0, [0; SHORT]))
    }
}

impl From<&[u8]> for Bytes {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        if bytes.len() > SHORT {
            return Self(Storage::Owned(bytes.into()));
        }
        Self(Storage::Short(bytes.len() as u8, padded(bytes)))
    }
}

/// At most [`SHORT`] bytes, with zeros after them.
///
/// They are put together in registers, from a first and a last word that may overlap. A call of
/// `memcpy` costs more, and then the next move of the result stalls on its narrow stores.
#[inline(always)]
fn padded(bytes: &[u8]) -> [u8; SHORT] {
    let len = bytes.len();
    let word = |word: &[u8; 8]| u64::from_le_bytes(*word);
    let half = |half: &[u8; 4]| u64::from(u32::from_le_bytes(*half));
    let words = if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        // The bytes after the last whole word. Two shifts, because there may be none.
        let rest = word(last) >> 8 >> (56 - 8 * (len % 8));
        match bytes[8..].first_chunk() {
            Some(second) => [word(first), word(second), rest],
            None => [word(first), rest, 0],
        }
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        [half(first) | half(last) << (8 * (len - 4)), 0, 0]
    } else {
        let byte = |at: usize| bytes.get(at).map_or(0, |&byte| u64::from(byte) << (8 * at));
        [byte(0) | byte(1) | byte(2), 0, 0]
    };
    let mut short = [0; SHORT];
    short[..8].copy_from_slice(&words[0].to_le_bytes());
    short[8..16].copy_from_slice(&words[1].to_le_bytes());
    short[16..].copy_from_slice(&words[2].to_le_bytes()[..SHORT - 16]);
    short
}

impl From<&str> for Bytes {
    #[inline]
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Storage::Owned(bytes.into()))
    }
}

impl From<String> for Bytes {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<Bytes> for Vec<u8> {
    fn from(bytes: Bytes) -> Self {
        match bytes.0 {
            Storage::Owned(bytes) => bytes.into(),
            _ => bytes.to_vec(),
        }
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for Bytes {
    fn eq(&self, other: &T) -> bool {
        **self == *other.as_ref()
    }
}

impl Eq for Bytes {}

impl PartialOrd for Bytes {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Bytes {
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

impl Hash for Bytes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_length_is_exact() {
        let bytes = Vec::from_iter(201..=255);
        for len in 0..bytes.len() {
            assert_eq!(*Bytes::from(&bytes[..len]), bytes[..len]);
        }
    }
}
