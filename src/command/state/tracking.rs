//! Client-side caching: which clients may hold which keys, and telling them of changes.
//!
//! While any client tracks, the engine reports each transaction's effects here, whoever made them.
//! As in Redis, a key is a name in any database, and a client is told of it once for each read.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use smallvec::SmallVec;

use super::client::{Client, Status};
use crate::Bytes;
use crate::command::reply::Reply;
use crate::command::resp::Protocol;
use crate::engine::{Change, Effect, Engine, RemovalCause, Tracker};
use crate::sync::{Arc, Mutex, thread};
use crate::types::stream::StreamChange;

/// Where a RESP2 client gets the invalidations that are redirected to it.
const CHANNEL: &str = "__redis__:invalidate";

/// Which keys a client is told of.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::command) enum TrackingMode {
    /// Those that it has read.
    #[default]
    Reads,
    /// Those that it has read right after `CLIENT CACHING YES`.
    OptIn,
    /// Those that it has read, except right after `CLIENT CACHING NO`.
    OptOut,
    /// All that have one of its prefixes.
    Broadcast,
}

#[derive(Clone, Default)]
pub(in crate::command) struct TrackingOptions {
    pub(in crate::command) mode: TrackingMode,
    pub(in crate::command) prefixes: BTreeSet<Bytes>,
    /// It is not told of its own changes.
    pub(in crate::command) no_loop: bool,
    /// The client that is told instead.
    pub(in crate::command) redirect: Option<Arc<Client>>,
    pub(in crate::command) is_redirect_broken: bool,
    /// `CLIENT CACHING` applies to the next command or transaction.
    pub(in crate::command) has_sent_caching: bool,
}

/// A client that has turned tracking on.
struct TrackingClient {
    client: Arc<Client>,
    options: TrackingOptions,
    request: Option<CurrentRequest>,
}

/// A tracking client's request that is under way. Changes made on its thread are the client's own.
#[derive(Clone, Copy)]
struct CurrentRequest {
    thread: thread::ThreadId,
    has_read: bool,
}

impl TrackingClient {
    /// Whether a change that the calling thread has just committed is kept from this client.
    fn ignores(&self, is_by_command: bool) -> bool {
        let is_here = |it: CurrentRequest| it.thread == thread::current().id();
        self.options.no_loop && is_by_command && self.request.is_some_and(is_here)
    }

    /// Sends an invalidation of `keys`, or with a null of all keys.
    fn invalidate(&mut self, keys: Reply, to_wake: &mut Vec<Arc<Client>>) {
        let speaks_resp3 = |client: &Client| client.info.lock().protocol == Protocol::Resp3;
        let (target, parts) = match &self.options.redirect {
            Some(target) if target.is_closed() => {
                self.options.is_redirect_broken = true;
                let notice = vec!["tracking-redir-broken".into(), target.id.into()];
                (&self.client, speaks_resp3(&self.client).then_some(notice))
            }
            Some(target) if !speaks_resp3(target) => {
                let message = vec!["message".into(), CHANNEL.into(), keys];
                (target, target.is_subscribed().then_some(message))
            }
            redirect => {
                let target = redirect.as_ref().unwrap_or(&self.client);
                let push = vec!["invalidate".into(), keys];
                (target, speaks_resp3(target).then_some(push))
            }
        };
        if parts.is_some_and(|parts| target.push(&Reply::Push(parts))) {
            to_wake.push(target.clone());
        }
    }
}

#[derive(Default)]
pub(in crate::command) struct Tracking(Mutex<State>);

#[derive(Default)]
struct State {
    /// By the client's ID.
    clients: BTreeMap<u64, TrackingClient>,
    /// The IDs of the clients that may hold each key. Some may have stopped tracking since.
    keys: BTreeMap<Bytes, SmallVec<[u64; 2]>>,
    /// The key that was last dropped for lack of room. The next after it goes next.
    last_dropped: Option<Bytes>,
    /// Keeps the engine reporting.
    registration: Option<Box<dyn Send>>,
}

/// The figures of `INFO`.
pub(in crate::command) struct TrackingCounts {
    pub(in crate::command) clients: usize,
    pub(in crate::command) keys: usize,
    /// Pairs of a key and a client.
    pub(in crate::command) items: usize,
    pub(in crate::command) prefixes: usize,
}

impl Tracking {
    pub(in crate::command) fn options(&self, client: &Client) -> Option<TrackingOptions> {
        Some(self.0.lock().clients.get(&client.id)?.options.clone())
    }

    /// Turns tracking on, or replaces its options.
    pub(in crate::command) fn enable(
        self: &Arc<Self>,
        engine: &Engine,
        client: &Arc<Client>,
        options: TrackingOptions,
    ) {
        let mut state = self.0.lock();
        (state.registration).get_or_insert_with(|| Box::new(engine.track(self.clone())));
        let entry = state
            .clients
            .entry(client.id)
            .or_insert_with(|| TrackingClient {
                client: client.clone(),
                options: TrackingOptions::default(),
                request: None,
            });
        entry.options = options;
        client.set(Status::Tracking, true);
    }

    pub(in crate::command) fn disable(&self, client: &Client) {
        let mut state = self.0.lock();
        client.set(Status::Tracking, false);
        state.clients.remove(&client.id);
        if state.clients.is_empty() {
            *state = State::default();
        }
    }

    pub(in crate::command) fn note_caching(&self, client: &Client) {
        self.edit(client, |entry| entry.options.has_sent_caching = true);
    }

    pub(in crate::command) fn begin_request(&self, client: &Client) {
        let request = CurrentRequest {
            thread: thread::current().id(),
            has_read: false,
        };
        self.edit(client, |entry| entry.request = Some(request));
    }

    pub(in crate::command) fn end_request(&self, client: &Client, keeps_caching: bool) {
        self.edit(client, |entry| {
            entry.request = None;
            entry.options.has_sent_caching &= keeps_caching;
        });
    }

    fn edit(&self, client: &Client, edit: impl FnOnce(&mut TrackingClient)) {
        self.0.lock().clients.get_mut(&client.id).map(edit);
    }

    /// Notes that `client` is about to read `keys`. Beyond `max_keys`, unless that is 0, others are
    /// invalidated to make room. Returns the clients that have to be woken for that.
    pub(in crate::command) fn remember(
        &self,
        client: &Client,
        keys: &[&[u8]],
        max_keys: usize,
    ) -> Vec<Arc<Client>> {
        let (state, mut to_wake) = (&mut *self.0.lock(), Vec::new());
        let caches = |entry: &&mut TrackingClient| match entry.options.mode {
            TrackingMode::Reads => true,
            TrackingMode::OptIn => entry.options.has_sent_caching,
            TrackingMode::OptOut => !entry.options.has_sent_caching,
            TrackingMode::Broadcast => false,
        };
        let Some(entry) = state.clients.get_mut(&client.id).filter(caches) else {
            return to_wake;
        };
        entry.request.iter_mut().for_each(|it| it.has_read = true);
        for &key in keys {
            let holders = state.keys.entry(key.into()).or_default();
            holders.retain(|id| *id != client.id && state.clients.contains_key(id));
            holders.push(client.id);
        }
        while max_keys > 0 && state.keys.len() > max_keys {
            let after = state.last_dropped.take().map_or(Unbounded, Excluded);
            let next = state.keys.range::<Bytes, _>((after, Unbounded)).next();
            if let Some(key) = next.map(|(key, _)| key.clone()) {
                state.invalidate(&key, false, &mut to_wake);
                state.last_dropped = Some(key);
            }
        }
        to_wake
    }

    /// Reports a flush that found nothing, and so has no effect. Clients may hold missing keys too.
    pub(in crate::command) fn note_empty_flush(&self, to_wake: &mut Vec<Arc<Client>>) {
        self.0.lock().invalidate_all(to_wake);
    }

    pub(in crate::command) fn counts(&self) -> TrackingCounts {
        let state = self.0.lock();
        let prefixes = state.clients.values().flat_map(|it| &it.options.prefixes);
        TrackingCounts {
            clients: state.clients.len(),
            keys: state.keys.len(),
            items: state.keys.values().map(SmallVec::len).sum(),
            prefixes: BTreeSet::from_iter(prefixes).len(),
        }
    }
}

impl State {
    fn invalidate_all(&mut self, to_wake: &mut Vec<Arc<Client>>) {
        self.keys.clear();
        for entry in self.clients.values_mut() {
            entry.invalidate(Reply::Null, to_wake);
        }
    }

    /// Tells those who have read `key`, and forgets that they have.
    fn invalidate(&mut self, key: &[u8], is_by_command: bool, to_wake: &mut Vec<Arc<Client>>) {
        let Some((key, mut holders)) = self.keys.remove_entry(key) else {
            return;
        };
        holders.retain(|id| match self.clients.get_mut(id) {
            // A transaction may have read the key after it wrote it, and so hold the new value.
            Some(entry) if entry.ignores(is_by_command) => {
                entry.request.is_some_and(|it| it.has_read)
            }
            Some(entry) if entry.options.mode != TrackingMode::Broadcast => {
                entry.invalidate(Reply::array([key.clone()]), to_wake);
                false
            }
            _ => false,
        });
        if !holders.is_empty() {
            self.keys.insert(key, holders);
        }
    }

    /// Sends one message for each prefix that has keys among `changed`.
    fn broadcast(&mut self, changed: &[(&[u8], bool)], to_wake: &mut Vec<Arc<Client>>) {
        for entry in self.clients.values_mut() {
            let keys_with = |prefix: &Bytes| {
                let told = (changed.iter()).filter(|(key, by_command)| {
                    key.starts_with(prefix) && !entry.ignores(*by_command)
                });
                let keys = BTreeSet::from_iter(told.map(|(key, _)| *key));
                (!keys.is_empty()).then(|| Reply::array(keys))
            };
            for keys in Vec::from_iter(entry.options.prefixes.iter().filter_map(keys_with)) {
                entry.invalidate(keys, to_wake);
            }
        }
    }
}

impl Tracker for Tracking {
    fn committed(&self, effects: &[Effect]) {
        let (mut state, mut changed, mut to_wake) = (self.0.lock(), Vec::new(), Vec::new());
        let is_flush = |effect: &Effect| matches!(effect, Effect::Flush { .. });
        // `FLUSHALL` is a flush of each database, and gives one message.
        for run in effects.chunk_by(|a, b| is_flush(a) && is_flush(b)) {
            if is_flush(&run[0]) {
                state.invalidate_all(&mut to_wake);
            }
            for (key, is_by_command) in invalidated_by(&run[0]) {
                state.invalidate(key, is_by_command, &mut to_wake);
                changed.push((key, is_by_command));
            }
        }
        state.broadcast(&changed, &mut to_wake);
        drop(state);
        to_wake.iter().for_each(|client| client.wake());
    }
}

/// Each key with whether a command changed it, rather than expiry or eviction. As in Redis, a
/// stream's groups do not count, and neither does a swap of databases.
fn invalidated_by(effect: &Effect) -> impl Iterator<Item = (&[u8], bool)> {
    let is_by_command = match effect {
        Effect::Key { change, .. } => match change {
            Change::Remove(RemovalCause::Expired | RemovalCause::Evicted) => Some(false),
            Change::Stream(StreamChange::Delete(_) | StreamChange::Trim(_)) => Some(true),
            Change::Stream(_) | Change::Pinned(_) => None,
            _ => Some(true),
        },
        _ => None,
    };
    let keys = SmallVec::<[_; 2]>::from_iter(effect.changed_keys());
    // Redis names the source of a move first.
    (keys.into_iter().rev()).filter_map(move |(_, key)| Some((key, is_by_command?)))
}
