//! The header in front of everything that a cache stores, at either level.
//!
//! It holds no time of day, since the machines that share a second level do not share a clock.
//! How long a value is fresh follows from its key's time to live.

use std::time::Duration;

use crate::cache::Record;

const LEN: usize = 21;
/// In place of a value's first byte: its own refresh window follows the header.
const WINDOWED: u8 = b'W';
/// The window of an entry that goes by its cache's `refresh_ahead`.
pub(crate) const ANY_WINDOW: u32 = u32::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Value = b'V' as isize,
    /// The source has no such key.
    Absence = b'A' as isize,
    /// Somebody is loading the key.
    Lease = b'L' as isize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) content: Content,
    /// A hash of the codec's format and the cache's version.
    pub(crate) format: u64,
    /// For this many of its last milliseconds, the value is stale.
    pub(crate) grace: u32,
    /// In the keyspace, the stamp that keeps the entry valid. In a second
    /// level, a random number, so that no invalidation or insert leaves the same string.
    pub(crate) mark: u64,
    /// The value is due for a refresh in at most this many of its last fresh milliseconds.
    pub(crate) window: u32,
}

impl Header {
    /// The header and what follows it, unless somebody else wrote `bytes`.
    #[inline]
    pub(crate) fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (&content, rest) = bytes.split_first()?;
        let (&format, rest) = rest.split_first_chunk()?;
        let (&grace, rest) = rest.split_first_chunk()?;
        let (&mark, payload) = rest.split_first_chunk()?;
        let (content, window, payload) = match payload.split_first_chunk() {
            Some((&window, payload)) if content == WINDOWED => {
                (Content::Value as u8, u32::from_le_bytes(window), payload)
            }
            _ => (content, ANY_WINDOW, payload),
        };
        let contents = [Content::Value, Content::Absence, Content::Lease];
        let header = Self {
            content: contents.into_iter().find(|&it| it as u8 == content)?,
            format: u64::from_le_bytes(format),
            grace: u32::from_le_bytes(grace),
            mark: u64::from_le_bytes(mark),
            window,
        };
        Some((header, payload))
    }

    pub(crate) fn before(self, payload: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(LEN + payload.len());
        bytes.push(self.content as u8);
        bytes.extend(self.format.to_le_bytes());
        bytes.extend(self.grace.to_le_bytes());
        bytes.extend(self.mark.to_le_bytes());
        if self.content == Content::Value && self.window != ANY_WINDOW {
            bytes[0] = WINDOWED;
            bytes.extend(self.window.to_le_bytes());
        }
        bytes.extend(payload);
        bytes
    }
}

/// A value or an absence, encoded.
#[derive(Debug, Clone)]
pub(crate) struct Envelope {
    pub(crate) header: Header,
    pub(crate) payload: Vec<u8>,
    /// Includes the grace. `None` is for ever, and zero is not to be stored at all.
    pub(crate) ttl: Option<Duration>,
}

impl Envelope {
    /// What a second level holds, unless that is a lease or not a cache's.
    pub(crate) fn of(record: &Record) -> Option<Self> {
        let (header, payload) = Header::split(&record.bytes)?;
        (header.content != Content::Lease).then(|| Self {
            header,
            payload: payload.into(),
            ttl: record.ttl,
        })
    }

    pub(crate) fn marked(&self, mark: u64) -> Vec<u8> {
        Header {
            mark,
            ..self.header
        }
        .before(&self.payload)
    }

    /// What a second level is to hold, if anything.
    pub(crate) fn to_record(&self, mark: u64) -> Option<Record> {
        (self.ttl != Some(Duration::ZERO)).then(|| Record {
            bytes: self.marked(mark).into(),
            ttl: self.ttl,
        })
    }

    /// Cuts its life short, which does not make it due for a refresh any sooner.
    pub(crate) fn fresh_for_at_most(mut self, limit: Duration, refresh_ahead: Duration) -> Self {
        let (ttl, longest) = (
            self.ttl.unwrap_or(Duration::MAX),
            limit.saturating_add(self.grace()),
        );
        if ttl > longest {
            let window = refresh_ahead.min(Duration::from_millis(self.header.window.into()));
            self.header.window = window.saturating_sub(ttl - longest).as_millis() as u32;
            self.ttl = Some(longest);
        }
        self
    }

    #[inline]
    pub(crate) fn is_value(&self) -> bool {
        self.header.content == Content::Value
    }

    pub(crate) fn grace(&self) -> Duration {
        Duration::from_millis(self.header.grace.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_that_processes_share_stay_as_they_are() {
        let header = Header {
            content: Content::Value,
            format: 1,
            grace: 2,
            mark: 3,
            window: ANY_WINDOW,
        };
        let bytes = b"V\x01\0\0\0\0\0\0\0\x02\0\0\0\x03\0\0\0\0\0\0\0rest";
        assert_eq!(header.before(b"rest"), bytes);
        assert_eq!(Header::split(bytes), Some((header, &b"rest"[..])));
        assert!((0..LEN).all(|len| Header::split(&bytes[..len]).is_none()));

        let window = 4;
        let header = Header { window, ..header };
        assert_eq!(Header::split(&header.before(b"")), Some((header, &b""[..])));
    }
}
