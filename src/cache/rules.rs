//! What one builder decided: how values are encoded, how long they last, and what guards the source.

use std::collections::HashSet;
use std::time::Duration;

use rand::RngExt;

use super::levels::Levels;
use super::levels::envelope::{Content, Envelope, Header};
use super::levels::local::millis;
use super::protection::breaker::Breaker;
use super::protection::limiter::Limiter;
use super::stats::Event;
use super::{Codec, KeyFilter};
use crate::engine::Millis;
use crate::sync::{Arc, Mutex};
use crate::{Bytes, Result};

/// A longer time to live is for ever. Redis refuses one that is close to 2^63 milliseconds.
pub(super) const LONGEST_TTL: Duration = Duration::from_millis(1 << 46);

pub(super) type Refresher<T> = Box<dyn Fn(&Bytes) -> Result<Option<T>, String> + Send + Sync>;
pub(super) type Fallback<T> = Box<dyn Fn(&Bytes) -> Option<T> + Send + Sync>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Times {
    pub(super) ttl: Duration,
    pub(super) jitter: f64,
    pub(super) absent_ttl: Duration,
    pub(super) refresh_ahead: Duration,
    pub(super) stale_for: Duration,
    pub(super) wait_timeout: Duration,
    pub(super) second_delete: Option<Duration>,
    pub(super) lease_ttl: Duration,
    pub(super) offline_ttl: Duration,
}

pub(super) struct Rules<T> {
    pub(super) levels: Arc<Levels>,
    pub(super) codec: Box<dyn Codec<T>>,
    pub(super) format: u64,
    pub(super) times: Times,
    /// `times.refresh_ahead`, ready for the hit path.
    pub(super) refresh_ahead: Millis,
    pub(super) filter: Option<KeyFilter>,
    pub(super) limiter: Option<Limiter>,
    pub(super) breaker: Option<Breaker>,
    pub(super) refresher: Option<Refresher<T>>,
    /// The keys that are waiting for the refresher, or that it is loading.
    pub(super) refreshing: Mutex<HashSet<Bytes>>,
    pub(super) fallback: Option<Fallback<T>>,
}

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

impl<T: 'static> Rules<T> {
    /// Reads the keyspace, and counts a hit or a miss.
    #[inline(always)]
    pub(super) fn look_up(&self, key: &[u8]) -> Result<Found<T>> {
        let found = self.look_again(key)?;
        let counters = &self.levels.counters;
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
    pub(super) fn look_again(&self, key: &[u8]) -> Result<Found<T>> {
        let local = &self.levels.local;
        local.read(
            key,
            #[inline(always)]
            |entry| match entry.map(|(bytes, left)| (Header::split(bytes), left)) {
                Some((Some((header, payload)), left)) if local.is_in_force(&header) => {
                    self.open(&header, payload, left)
                }
                Some((None, _)) => Found::Unreadable,
                _ => Found::Nothing,
            },
        )
    }

    #[inline(always)]
    pub(super) fn open(&self, header: &Header, payload: &[u8], left: Millis) -> Found<T> {
        let fresh_for = left - Millis::from(header.grace);
        match header.content {
            Content::Lease => Found::Nothing,
            _ if header.format != self.format => Found::Unreadable,
            Content::Absence if fresh_for > 0 => Found::Absent,
            Content::Absence => Found::Nothing,
            Content::Value => match self.codec.decode(payload) {
                Ok(value) if fresh_for > self.refresh_ahead => Found::Fresh(value),
                Ok(value) if fresh_for > 0 => Found::Due(value),
                Ok(value) if -fresh_for < millis(self.times.stale_for) => Found::Stale(value),
                Ok(_) => Found::Nothing,
                Err(_) => Found::Unreadable,
            },
        }
    }

    /// Encodes a value that is fresh for at most `ttl`, or an absence.
    pub(super) fn seal(&self, value: Option<&T>, ttl: Duration) -> Result<Envelope> {
        let (content, ttl, grace) = match value {
            Some(_) => (Content::Value, ttl, millis(self.times.stale_for) as u32),
            None => (Content::Absence, ttl.min(self.times.absent_ttl), 0),
        };
        let lifetime = || Duration::from_millis(self.jittered(ttl) + u64::from(grace));
        Ok(Envelope {
            header: Header {
                content,
                format: self.format,
                grace,
                mark: 0,
            },
            payload: value.map_or(Ok(Vec::new()), |value| self.codec.encode(value))?,
            ttl: (ttl <= LONGEST_TTL).then(lifetime),
        })
    }

    /// In milliseconds. Jitter only ever shortens, and never to nothing.
    fn jittered(&self, ttl: Duration) -> u64 {
        let ttl = millis(ttl) as u64;
        let most = ((ttl as f64 * self.times.jitter) as u64).min(ttl.saturating_sub(1));
        ttl - self.levels.local.engine().rng().random_range(0..=most)
    }
}
