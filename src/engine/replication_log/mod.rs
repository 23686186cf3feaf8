//! The changes that a primary keeps for its replicas, and how far each has read.
//!
//! A *history* is a stream of [records](super::Record) with a random ID, and one writer for life: a
//! keyspace that starts or is promoted begins a new one. So two keyspaces at the same [`Position`]
//! hold the same data. Nothing is recorded until the first replica asks.
//!
//! Readers share the backlog, which stretches for the slowest. One that lags too far is dropped, so
//! no writer ever waits for a reader. The lock is taken after any shard's or waiter's.

mod backlog;
mod stats;

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::task::Waker;
use std::time::SystemTime;

use crossbeam_utils::CachePadded;

pub(super) use backlog::BacklogSlice;
pub use stats::{Link, ReplicaStats, ReplicationStats, Role};

use super::effect::Encoding;
use super::store::Entry;
use crate::sync::{Arc, Mutex, OnceLock, PerProcess};
use crate::{Error, Result};
use backlog::Backlog;

/// As Redis's `client-output-buffer-limit` for replicas.
const DEFAULT_MAX_LAG: usize = 256 << 20;

/// The most that the effect of a put adds to its key and its string.
const PUT_OVERHEAD: usize = 32;

/// So many bytes into a history, which is always between two transactions.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Position {
    pub(crate) history: u128,
    pub(crate) offset: u64,
}

/// What `REPLICAOF` does with a host and a port.
pub(crate) type Redirect = Arc<dyn Fn(&str, u16) -> Result<()> + Send + Sync>;

#[derive(Default)]
pub(crate) struct ReplicationLog {
    pub(super) state: CachePadded<PerProcess<Mutex<State>>>,
    pub(super) encoding: OnceLock<&'static Encoding>,
    pub(crate) redirect: Mutex<Option<Redirect>>,
}

pub(super) struct State {
    pub(super) id: u128,
    /// Where this history branched off another.
    pub(super) origin: Option<Position>,
    /// The data is what the history says at the backlog's end.
    pub(super) has_position: bool,
    pub(super) backlog: Backlog,
    pub(super) max_lag: usize,
    pub(super) readers: Vec<Reader>,
    /// Some reader has left a waker.
    pub(super) is_awaited: bool,
    /// Numbers the readers and the terms as a replica.
    pub(super) serial: u64,
    /// The readers up to this number read another history.
    pub(super) last_outdated: u64,
    /// Present on a replica.
    pub(super) upstream: Option<Upstream>,
    pub(super) syncs: SyncCounts,
}

pub(super) struct Upstream {
    pub(super) term: u64,
    pub(super) address: Option<SocketAddr>,
    pub(super) link: Link,
}

pub(super) struct Reader {
    pub(super) number: u64,
    pub(super) address: Option<SocketAddr>,
    /// The offset of the next byte for it.
    pub(super) next: u64,
    /// `None` until it has loaded the snapshot.
    pub(super) acknowledged: Option<u64>,
    pub(super) heard_at: SystemTime,
    pub(super) waker: Option<Waker>,
}

#[derive(Default)]
pub(super) struct SyncCounts {
    pub(super) full: u64,
    pub(super) partial: u64,
    pub(super) partial_refused: u64,
}

impl Default for State {
    fn default() -> Self {
        Self {
            id: random_id(),
            origin: None,
            has_position: false,
            backlog: Backlog::new(),
            max_lag: DEFAULT_MAX_LAG,
            readers: Vec::new(),
            is_awaited: false,
            serial: 0,
            last_outdated: 0,
            upstream: None,
            syncs: SyncCounts::default(),
        }
    }
}

impl ReplicationLog {
    /// Adds whole transactions, whose shards are still locked, and notes whom to wake after that.
    #[inline]
    pub(super) fn append(&self, bytes: &[u8], to_wake: &mut Vec<Waker>) {
        let mut state = self.state.lock();
        if state.backlog.push(bytes) {
            state.trim();
        }
        if state.is_awaited {
            state.take_wakers(to_wake);
        }
    }

    /// Adds a transaction that only puts a string, by encoding it in place. It declines if that
    /// would need a new chunk, or a reader would have to be woken.
    #[inline]
    pub(super) fn try_append_put(&self, db: u8, entry: &Entry) -> bool {
        let (Some(encoding), Some(text)) = (self.encoding.get(), entry.text()) else {
            return false;
        };
        let mut state = self.state.lock();
        let most = entry.key().len() + text.len() + PUT_OVERHEAD;
        let is_awaited = state.is_awaited;
        let tail = state.backlog.tail_with_room(most).filter(|_| !is_awaited);
        tail.map(|tail| (encoding.put)(db, entry, tail)).is_some()
    }

    pub(crate) fn backlog_size(&self) -> usize {
        self.state.lock().backlog.size
    }

    pub(crate) fn set_backlog_size(&self, bytes: usize) {
        let mut state = self.state.lock();
        state.backlog.size = bytes;
        state.trim();
    }

    pub(crate) fn max_lag(&self) -> usize {
        self.state.lock().max_lag
    }

    pub(crate) fn set_max_lag(&self, bytes: usize) {
        let mut state = self.state.lock();
        state.max_lag = bytes;
        state.trim();
    }

    pub(super) fn stats(&self, now: SystemTime) -> ReplicationStats {
        let state = self.state.lock();
        let end = state.backlog.end();
        let replicas = state.readers.iter().map(|reader| ReplicaStats {
            address: reader.address,
            offset: reader.acknowledged,
            lag: reader.acknowledged.map(|offset| end - offset),
            silence: now.duration_since(reader.heard_at).unwrap_or_default(),
        });
        ReplicationStats {
            role: (state.upstream.as_ref()).map_or(Role::Primary, |it| Role::Replica {
                link: it.link,
                primary: it.address,
            }),
            history: state.id,
            previous_history: state.origin.map(|it| (it.history, it.offset)),
            offset: end,
            backlog: state.has_position.then(|| state.backlog.start()..end),
            replicas: replicas.collect(),
            full_syncs: state.syncs.full,
            partial_syncs: state.syncs.partial,
            refused_partial_syncs: state.syncs.partial_refused,
        }
    }

    pub(super) fn reset_stats(&self) {
        self.state.lock().syncs = SyncCounts::default();
    }
}

impl State {
    pub(super) fn position(&self) -> Position {
        Position {
            history: self.id,
            offset: self.backlog.end(),
        }
    }

    /// Goes on from here under another ID, which the readers learn by connecting again.
    pub(super) fn branch(&mut self, id: u128, to_wake: &mut Vec<Waker>) {
        self.origin = self.has_position.then(|| self.position());
        (self.id, self.has_position) = (id, true);
        self.outdate_readers(to_wake);
    }

    /// Drops the readers that lag too far, and then the bytes that nobody needs.
    pub(super) fn trim(&mut self) {
        let end = self.backlog.end();
        let max_lag = self.max_lag.max(self.backlog.size) as u64;
        // One that waits has read all but the latest transaction, and is about to be woken.
        (self.readers).retain(|it| end - it.next <= max_lag || it.waker.is_some());
        let needed = self.readers.iter().map(|it| it.next).min();
        self.backlog.trim(needed.unwrap_or(end));
    }

    #[cold]
    pub(super) fn take_wakers(&mut self, to_wake: &mut Vec<Waker>) {
        self.is_awaited = false;
        to_wake.extend(self.readers.iter_mut().filter_map(|it| it.waker.take()));
    }

    pub(super) fn outdate_readers(&mut self, to_wake: &mut Vec<Waker>) {
        self.take_wakers(to_wake);
        self.readers.clear();
        self.last_outdated = self.serial;
    }

    pub(super) fn reaches_back_to(&self, Position { history, offset }: Position) -> bool {
        let is_before = |origin: Position| origin.history == history && offset <= origin.offset;
        self.has_position
            && (history == self.id || self.origin.is_some_and(is_before))
            && (self.backlog.start()..=self.backlog.end()).contains(&offset)
    }

    /// Returns its number and where it starts: at the offset that it has, or else at the end.
    pub(super) fn add_reader(
        &mut self,
        has: Option<u64>,
        address: Option<SocketAddr>,
        now: SystemTime,
    ) -> (u64, Position) {
        let offset = has.unwrap_or(self.backlog.end());
        self.serial += 1;
        self.readers.push(Reader {
            number: self.serial,
            address,
            next: offset,
            acknowledged: has,
            heard_at: now,
            waker: None,
        });
        let history = self.id;
        (self.serial, Position { history, offset })
    }

    pub(super) fn reader(&mut self, number: u64) -> Result<&mut Reader> {
        let cause = match number <= self.last_outdated {
            true => "the primary has changed to another history",
            false => "the replica lags further than the primary allows",
        };
        let found = self.readers.iter_mut().find(|it| it.number == number);
        found.ok_or_else(|| Error::link(cause))
    }

    pub(super) fn upstream(&mut self, term: u64) -> Result<&mut Upstream> {
        let current = self.upstream.as_mut().filter(|it| it.term == term);
        current.ok_or(Error::NotFollowing)
    }
}

/// Not from the keyspace's seed, or a restart would use the same offsets for other data.
pub(crate) fn random_id() -> u128 {
    let random = RandomState::new();
    u128::from(random.hash_one(0)) << 64 | u128::from(random.hash_one(1))
}
