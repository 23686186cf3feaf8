//! Between a `T` and its entry: whether what is stored may be served, and how long a new one lasts.
//!
//! A value is held encoded or live. Only this file and [`store`](super::store) know which.

use std::any::Any;
use std::time::Duration;

use super::Codec;
use super::envelope::{ANY_WINDOW, Content, Envelope, Header};
use super::flights::{Marker, Outcome};
use super::handle::Inner;
use super::second_level::{AsOf, Trust};
use super::settings::{LONGEST_TTL, SHORTEST_TTL};
use super::stats::Event;
use super::store::{Condition, LiveHeader, LiveType, MakeEntry, millis};
use super::tags::TagVersions;
use crate::engine::{Entry, Key, Millis, Name, Namespace};
use crate::sync::{Arc, Ordering::Relaxed};
use crate::{Error, Result};

pub(super) type Weigher<T> = Box<dyn Fn(&T) -> usize + Send + Sync>;

type EntryFn<V> = fn(&Namespace, &Key, V, usize, Option<Millis>) -> Entry;

/// How a cache holds its values. It has a codec, or is live, or both if it has a second level.
pub(super) struct Values<T> {
    pub(super) codec: Option<Box<dyn Codec<T>>>,
    /// A hash of the codec's format and the cache's version.
    pub(super) format: u64,
    pub(super) live: Option<LiveFunctions<T>>,
    pub(super) weigher: Option<Weigher<T>>,
    /// Whether each payload begins with its [`TagVersions`].
    pub(super) is_tagged: bool,
}

/// What needs `T: Clone + Send + Sync`, which an encoded cache's `T` does not have to be.
pub(super) struct LiveFunctions<T> {
    clone: fn(&T) -> T,
    bare_entry: EntryFn<T>,
    headed_entry: EntryFn<Headed<T>>,
    share: fn(Option<T>) -> Arc<dyn Any + Send + Sync>,
}

impl<T: Clone + Send + Sync + 'static> LiveFunctions<T> {
    pub(super) fn new() -> Self {
        Self {
            clone: T::clone,
            bare_entry: Namespace::entry,
            headed_entry: Namespace::entry,
            share: |value| Arc::new(value),
        }
    }
}

/// A live cache's entry holds a bare `T`, or else this.
struct Headed<T> {
    header: LiveHeader,
    /// `None` is an absence.
    value: Option<T>,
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

impl<T> Found<T> {
    pub(super) fn into_fresh(self) -> Option<T> {
        match self {
            Self::Fresh(value) | Self::Due(value) => Some(value),
            _ => None,
        }
    }

    #[inline(always)]
    fn trusted(self, trust: Trust) -> Self {
        match (trust, self) {
            (Trust::Full, found) => found,
            (Trust::Stale, Self::Fresh(it) | Self::Due(it) | Self::Stale(it)) => Self::Stale(it),
            _ => Self::Nothing,
        }
    }

    #[inline(always)]
    fn map<U>(self, convert: impl FnOnce(T) -> U) -> Found<U> {
        match self {
            Self::Fresh(value) => Found::Fresh(convert(value)),
            Self::Due(value) => Found::Due(convert(value)),
            Self::Stale(value) => Found::Stale(convert(value)),
            Self::Absent => Found::Absent,
            Self::Unreadable => Found::Unreadable,
            Self::Nothing => Found::Nothing,
        }
    }
}

/// Reading.
impl<T: 'static> Inner<T> {
    /// Reads the keyspace, and counts a hit or a miss.
    #[inline(always)]
    pub(super) fn look_up(&self, name: Name) -> Result<Found<T>> {
        let found = self.find_inline(name)?;
        match found {
            Found::Fresh(_) => self.shared.counters.count(Event::Hit),
            Found::Nothing => self.shared.counters.count(Event::Miss),
            _ => self.count_other(&found),
        }
        Ok(found)
    }

    #[inline(never)]
    fn count_other(&self, found: &Found<T>) {
        let events: &[_] = match found {
            Found::Fresh(_) | Found::Due(_) => &[Event::Hit],
            Found::Absent => &[Event::Hit, Event::AbsentHit],
            Found::Unreadable => &[Event::Miss, Event::Unreadable],
            Found::Stale(_) | Found::Nothing => &[Event::Miss],
        };
        events.iter().for_each(|&it| self.shared.counters.count(it));
    }

    #[inline(never)]
    pub(super) fn find(&self, key: &[u8]) -> Result<Found<T>> {
        self.find_inline(Name::Bytes(key))
    }

    /// A hit on a live value without a header is all here. It reads no clock unless that has a deadline.
    #[inline(always)]
    fn find_inline(&self, name: Name) -> Result<Found<T>> {
        let shared = &*self.shared;
        shared.remove_postponed()?;
        let Some(LiveFunctions { clone, .. }) = self.values.live else {
            return name.with_bytes(|key| self.find_encoded(key));
        };
        let engine = shared.entries.engine();
        let is_not_due = |deadline| engine.is_distant(deadline - self.refresh_ahead);
        let found = shared.entries.get(
            name,
            #[inline(always)]
            |entry| match entry.live::<T>() {
                Some(value) if entry.deadline().is_none_or(is_not_due) => {
                    Found::Fresh(clone(value))
                }
                _ => self.use_live(entry, clone),
            },
        )?;
        Ok(found.unwrap_or(Found::Nothing))
    }

    #[inline(never)]
    fn use_live(&self, entry: &Entry, clone: fn(&T) -> T) -> Found<T> {
        self.judge_live(entry, true).map(clone)
    }

    /// A use begins the entry's time to idle again.
    #[inline(always)]
    fn judge_live<'e>(&self, entry: &'e Entry, is_use: bool) -> Found<&'e T> {
        let shared = &*self.shared;
        let Some(Headed { header, value }) = entry.live::<Headed<T>>() else {
            let left = self.time_left(entry.deadline(), 0);
            let value = entry.live().filter(|_| left > 0);
            return value.map_or(Found::Nothing, |it| {
                self.judge(Some(it), left, 0, ANY_WINDOW)
            });
        };
        let expiry = header.expiry.load(Relaxed);
        if let Some(idle) = shared.time_to_idle {
            let now = shared.now();
            if entry.deadline().is_some_and(|deadline| deadline <= now) {
                return Found::Nothing;
            }
            if is_use {
                entry.extend_deadline(expiry.min(now.saturating_add(idle)));
            }
        }
        let left = self.time_left(Some(expiry), header.grace);
        if left == 0 {
            return Found::Nothing;
        }
        (self.judge(value.as_ref(), left, header.grace, header.window))
            .trusted(shared.trust(header.stamp))
            .trusted(self.trust_in_tags(&header.tags))
    }

    #[inline(never)]
    fn find_encoded(&self, key: &[u8]) -> Result<Found<T>> {
        Ok(match self.shared.read_text(key)? {
            Some((bytes, deadline)) => self.judge_encoded(&bytes, deadline),
            None => Found::Nothing,
        })
    }

    #[inline(always)]
    fn judge_encoded(&self, bytes: &[u8], deadline: Option<Millis>) -> Found<T> {
        let Some((header, payload)) = Header::split(bytes) else {
            return Found::Unreadable;
        };
        let left = self.time_left(deadline, header.grace);
        match self.shared.trust(header.mark) {
            Trust::None => Found::Nothing,
            trust => self.decode(&header, payload, left).trusted(trust),
        }
    }

    /// What an encoded entry is worth that has `left` milliseconds to live.
    #[inline(always)]
    pub(super) fn decode(&self, header: &Header, payload: &[u8], left: Millis) -> Found<T> {
        if header.content == Content::Lease {
            return Found::Nothing;
        }
        let Some((tags, value)) = self.values.decode(header, payload) else {
            return Found::Unreadable;
        };
        (self.judge(value, left, header.grace, header.window)).trusted(self.trust_in_tags(tags))
    }

    /// The milliseconds until `expiry`. Reading the clock exactly costs as much as a hit, so an entry
    /// that is far from being due counts as having for ever.
    #[inline(always)]
    fn time_left(&self, expiry: Option<Millis>, grace: u32) -> Millis {
        let engine = self.shared.engine();
        let due =
            |expiry: Millis| (expiry - Millis::from(grace)).saturating_sub(self.refresh_ahead);
        let near = expiry.filter(|&it| it < Millis::MAX && !engine.is_distant(due(it)));
        near.map_or(Millis::MAX, |it| (it - engine.now()).max(0))
    }

    #[inline(always)]
    fn judge<V>(&self, value: Option<V>, left: Millis, grace: u32, window: u32) -> Found<V> {
        let fresh_for = left.saturating_sub(grace.into());
        match value {
            Some(it) if fresh_for > self.refresh_ahead.min(window.into()) => Found::Fresh(it),
            Some(it) if fresh_for > 0 => Found::Due(it),
            Some(it) if -fresh_for < millis(self.settings.serve_stale) => Found::Stale(it),
            None if fresh_for > 0 => Found::Absent,
            _ => Found::Nothing,
        }
    }

    /// Whether the keyspace has a fresh value. It is no use of the key, and is not counted.
    pub(super) fn contains(&self, key: &[u8]) -> Result<bool> {
        let entries = &self.shared.entries;
        self.shared.remove_postponed()?;
        if self.values.live.is_none() {
            let _until_the_end = entries.engine().suspend_touching();
            return Ok(self.find_encoded(key)?.into_fresh().is_some());
        }
        let is_fresh = |entry: &Entry| self.judge_live(entry, false).into_fresh().is_some();
        Ok(entries.peek(key, is_fresh)? == Some(true))
    }

    /// Calls `visit` on each key and what it holds, with no lock held.
    pub(super) fn for_each(&self, mut visit: impl FnMut(&[u8], Found<T>)) -> Result<()> {
        let shared = &*self.shared;
        shared.remove_postponed()?;
        shared.engine().check_usable()?;
        shared.entries.for_each(|entry| match &self.values.live {
            Some(live) => {
                let found = self.judge_live(entry, false);
                visit(entry.key(), found.map(live.clone));
            }
            None => {
                let found = self.judge_encoded(entry.text().unwrap_or_default(), entry.deadline());
                visit(&entry.key()[shared.prefix.len()..], found);
            }
        })
    }

    /// What a caller gets from the load that it waited for. It is as good as its own load, however
    /// briefly it is to be kept.
    pub(super) fn receive(&self, key: &[u8], outcome: &Outcome) -> Found<T> {
        let value = match (outcome, &self.values.live) {
            (Outcome::Live(value), Some(live)) => {
                (value.downcast_ref::<Option<T>>()).map(|it| it.as_ref().map(live.clone))
            }
            (Outcome::Loaded(envelope), live) => {
                // Those who wait for a live value share its copy, rather than each decode one.
                if let Some(Ok(found @ Found::Fresh(_))) = live.as_ref().map(|_| self.find(key)) {
                    return found;
                }
                (self.values.decode(&envelope.header, &envelope.payload)).map(|(_, value)| value)
            }
            _ => None,
        };
        value.map_or(Found::Nothing, |it| it.map_or(Found::Absent, Found::Fresh))
    }
}

/// Writing.
impl<T: 'static> Inner<T> {
    /// The envelope of a value or an absence. A live value is left out of it, unless it is to be
    /// shared. `own_ttl` replaces the cache's, and has no jitter.
    #[inline(always)]
    pub(super) fn envelope(
        &self,
        key: &[u8],
        value: Option<&T>,
        tags: TagVersions,
        own_ttl: Option<Duration>,
    ) -> Result<Envelope> {
        let settings = &self.settings;
        let own_ttl = own_ttl.or_else(|| Some(self.ttl_from.as_ref()?(value?)));
        let (content, ttl, grace) = match value {
            Some(_) => (Content::Value, settings.ttl, settings.serve_stale),
            None => (
                Content::Absence,
                settings.ttl.min(settings.absent_ttl),
                Duration::ZERO,
            ),
        };
        let ttl = match own_ttl.unwrap_or(ttl) {
            ttl if ttl > LONGEST_TTL => None,
            ttl if ttl < SHORTEST_TTL => Some(Duration::ZERO),
            ttl if own_ttl.is_some() => Some(Duration::from_millis(millis(ttl + grace) as u64)),
            ttl => Some(Duration::from_millis(
                self.jittered(key, ttl) + millis(grace) as u64,
            )),
        };
        // However short its life, a value is not due in the first half of it.
        let window = (own_ttl.map(|ttl| millis(ttl) / 2)).filter(|&it| it < self.refresh_ahead);
        let is_encoded = self.values.live.is_none() || self.shared.link.is_some();
        let payload = match (value.filter(|_| is_encoded), &self.values.codec) {
            (Some(value), Some(codec)) => tags.before(codec.encode(value)?),
            _ => tags.before(Vec::new()),
        };
        let header = Header {
            content,
            format: self.values.format,
            grace: millis(grace) as u32,
            mark: 0,
            window: window
                .and_then(|it| it.try_into().ok())
                .unwrap_or(ANY_WINDOW),
        };
        Ok(Envelope {
            header,
            payload,
            ttl,
        })
    }

    /// In milliseconds. Jitter only ever shortens, and never to nothing. The key's seeded hash
    /// serves as its random number.
    fn jittered(&self, key: &[u8], ttl: Duration) -> u64 {
        let ttl = millis(ttl) as u64;
        let most = ((ttl as f64 * self.settings.jitter) as u64).min(ttl - 1);
        ttl - ((u128::from(self.shared.flights.hash(key)) * u128::from(most + 1)) >> 64) as u64
    }

    /// Stores `value` in the keyspace if `condition` holds, and returns whether it did.
    #[inline]
    pub(super) fn put(
        &self,
        key: &[u8],
        value: Option<&T>,
        envelope: &Envelope,
        as_of: Option<AsOf>,
        condition: Condition,
    ) -> Result<bool> {
        let (values, entries) = (&*self.values, &self.shared.entries);
        let make: MakeEntry = &|key, header, deadline| {
            let value = value.and_then(|it| Some((values.live.as_ref()?.clone)(it)));
            values.entry(entries, key, value, header, deadline)
        };
        self.shared.put(key, envelope, Some(make), as_of, condition)
    }

    /// Stores a copy of the second level's `envelope`, which has been decoded as `found`.
    pub(super) fn keep_copy(
        &self,
        marker: &Marker,
        envelope: &Envelope,
        found: &Found<T>,
        as_of: AsOf,
    ) {
        let value = match found {
            Found::Fresh(value) | Found::Due(value) | Found::Stale(value) => Some(value),
            _ => None,
        };
        let condition = Condition::Unchanged(marker);
        (self.shared).keep_with(|| self.put(marker.key, value, envelope, Some(as_of), condition));
    }

    /// Pins the key's future values, and its present one if that is fresh.
    pub(super) fn pin(&self, key: &[u8]) -> Result<()> {
        let (shared, entries) = (&*self.shared, &self.shared.entries);
        shared.add_pin(key);
        if self.values.live.is_none() {
            return shared.pin_text(key);
        }
        let pinned = entries.peek(key, |entry| {
            self.judge_live(entry, false).into_fresh()?;
            let expiry = entry.live::<Headed<T>>().map(|it| &it.header.expiry);
            // A copy ends with its original.
            if shared.link.is_none() {
                expiry.inspect(|it| it.store(Millis::MAX, Relaxed));
            }
            entry.extend_deadline(expiry.map_or(Millis::MAX, |it| it.load(Relaxed)));
            Some(())
        })?;
        (pinned.flatten()).map_or(Ok(()), |()| {
            entries.set_pinned(&entries.key(key), true).map(drop)
        })
    }

    /// What those who wait for a load are given.
    pub(super) fn outcome(&self, value: Option<&T>, envelope: &Envelope) -> Outcome {
        match &self.values.live {
            Some(live) => Outcome::Live((live.share)(value.map(live.clone))),
            None => Outcome::Loaded(Arc::new(envelope.clone())),
        }
    }
}

impl<T: 'static> Values<T> {
    /// The versions of an entry's tags, and its value or absence. `None` if it cannot be read.
    #[inline(always)]
    fn decode<'p>(&self, header: &Header, payload: &'p [u8]) -> Option<(&'p [u8], Option<T>)> {
        let codec = self
            .codec
            .as_ref()
            .filter(|_| header.format == self.format)?;
        let (tags, payload) = TagVersions::split(payload, self.is_tagged)?;
        match header.content {
            Content::Value => Some((tags, Some(codec.decode(payload).ok()?))),
            Content::Absence => Some((tags, None)),
            Content::Lease => None,
        }
    }

    /// The value in an entry that has been removed.
    pub(super) fn of_entry(&self, entry: &Entry) -> Option<T> {
        if let Some(live) = &self.live {
            let headed = || entry.live::<Headed<T>>()?.value.as_ref();
            return entry.live().or_else(headed).map(live.clone);
        }
        let (header, payload) = Header::split(entry.text()?)?;
        self.decode(&header, payload)?.1
    }

    #[inline]
    fn entry(
        &self,
        entries: &Namespace,
        key: &Key,
        value: Option<T>,
        header: Option<LiveHeader>,
        deadline: Option<Millis>,
    ) -> Entry {
        let weighed = self.weigher.as_ref().zip(value.as_ref());
        let weight = weighed.map_or(1, |(weigh, value)| weigh(value));
        let live = self.live.as_ref().expect("only a live cache makes these");
        match (header, value) {
            (Some(header), value) => {
                (live.headed_entry)(entries, key, Headed { header, value }, weight, deadline)
            }
            (None, Some(value)) => (live.bare_entry)(entries, key, value, weight, deadline),
            (None, None) => unreachable!("an absence has a header"),
        }
    }
}

impl<T: 'static> LiveType for Values<T> {
    fn decode_entry(
        &self,
        entries: &Namespace,
        key: &Key,
        envelope: &Envelope,
        header: Option<LiveHeader>,
        deadline: Option<Millis>,
    ) -> Result<Entry> {
        let decoded = self.decode(&envelope.header, &envelope.payload);
        let unreadable = || Error::Conversion(std::any::type_name::<T>().into());
        let (_, value) = decoded.ok_or_else(unreadable)?;
        Ok(self.entry(entries, key, value, header, deadline))
    }
}
