//! Between a `T` and its entry: whether what is stored may be served, and how long a new one lasts.

use std::time::Duration;

use super::envelope::{ANY_WINDOW, Content, Envelope, Header};
use super::flights::Marker;
use super::handle::Inner;
use super::second_level::{AsOf, Trust};
use super::settings::LONGEST_TTL;
use super::stats::Event;
use super::store::millis;
use crate::Result;
use crate::engine::Millis;

/// What a level has for a key.
pub(super) enum Found<T> {
    Fresh(T),
    /// Fresh, and soon not.
    Due(T),
    Stale(T),
    Absent,
    Unreadable,
    Nothing,
}

impl<T> Found<T> {
    fn into_stale(self) -> Self {
        match self {
            Self::Fresh(value) | Self::Due(value) | Self::Stale(value) => Self::Stale(value),
            _ => Self::Nothing,
        }
    }
}

impl<T: 'static> Inner<T> {
    /// Stores a copy of the second level's `envelope`, which has been decoded as `found`.
    pub(super) fn keep_copy(
        &self,
        marker: &Marker,
        envelope: &Envelope,
        _found: &Found<T>,
        as_of: AsOf,
    ) {
        self.shared.keep(marker, envelope, Some(as_of));
    }

    /// Reads the keyspace, and counts a hit or a miss.
    #[inline(always)]
    pub(super) fn look_up(&self, key: &[u8]) -> Result<Found<T>> {
        let (found, counters) = (self.find(key)?, &self.shared.counters);
        match found {
            Found::Fresh(_) | Found::Due(_) => counters.count(Event::Hit),
            Found::Absent => {
                counters.count(Event::Hit);
                counters.count(Event::AbsentHit);
            }
            Found::Unreadable => {
                counters.count(Event::Miss);
                counters.count(Event::Unreadable);
            }
            Found::Stale(_) | Found::Nothing => counters.count(Event::Miss),
        }
        Ok(found)
    }

    #[inline(always)]
    pub(super) fn find(&self, key: &[u8]) -> Result<Found<T>> {
        self.shared.read(
            key,
            #[inline(always)]
            |entry| match entry.map(|(bytes, left)| (Header::split(bytes), left)) {
                Some((Some((header, payload)), left)) => match self.shared.trust(header.mark) {
                    Trust::Full => self.decode(&header, payload, left),
                    Trust::Stale => self.decode(&header, payload, left).into_stale(),
                    Trust::None => Found::Nothing,
                },
                Some((None, _)) => Found::Unreadable,
                _ => Found::Nothing,
            },
        )
    }

    /// What an entry is worth that has `left` milliseconds to live.
    #[inline(always)]
    pub(super) fn decode(&self, header: &Header, payload: &[u8], left: Millis) -> Found<T> {
        let fresh_for = left - Millis::from(header.grace);
        match header.content {
            Content::Lease => Found::Nothing,
            _ if header.format != self.format => Found::Unreadable,
            Content::Absence if fresh_for > 0 => Found::Absent,
            Content::Absence => Found::Nothing,
            Content::Value => match self.codec.decode(payload) {
                Ok(value) if fresh_for > self.refresh_ahead.min(header.window.into()) => {
                    Found::Fresh(value)
                }
                Ok(value) if fresh_for > 0 => Found::Due(value),
                Ok(value) if -fresh_for < millis(self.settings.serve_stale) => Found::Stale(value),
                Ok(_) => Found::Nothing,
                Err(_) => Found::Unreadable,
            },
        }
    }

    /// Encodes a value that is fresh for at most `ttl`, or an absence.
    pub(super) fn encode(&self, key: &[u8], value: Option<&T>, ttl: Duration) -> Result<Envelope> {
        let (content, ttl, grace) = match value {
            Some(_) => (
                Content::Value,
                ttl,
                millis(self.settings.serve_stale) as u32,
            ),
            None => (Content::Absence, ttl.min(self.settings.absent_ttl), 0),
        };
        let lifetime = || Duration::from_millis(self.jittered(key, ttl) + u64::from(grace));
        Ok(Envelope {
            header: Header {
                content,
                format: self.format,
                grace,
                mark: 0,
                window: ANY_WINDOW,
            },
            payload: value.map_or(Ok(Vec::new()), |value| self.codec.encode(value))?,
            ttl: (ttl <= LONGEST_TTL).then(lifetime),
        })
    }

    /// In milliseconds. Jitter only ever shortens, and never to nothing. The key's seeded hash
    /// serves as its random number.
    fn jittered(&self, key: &[u8], ttl: Duration) -> u64 {
        let ttl = millis(ttl) as u64;
        let most = ((ttl as f64 * self.settings.jitter) as u64).min(ttl.saturating_sub(1));
        ttl - self.shared.flights.hash(key) % (most + 1)
    }
}
