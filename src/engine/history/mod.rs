//! The keyspace's place in a history of changes that it shares with its primary or its replicas.
//!
//! A history is a stream of [records](super::Record) with a random ID, and one writer for life: a
//! keyspace that starts or is promoted begins a new one. So two keyspaces at the same [`Position`]
//! hold the same data. Nothing is recorded until the first replica asks.
//!
//! The lock is taken after any shard's or waiter's.

mod acknowledgement;
mod backlog;
mod readers;
mod role;
mod stats;

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::task::Waker;

use crossbeam_utils::CachePadded;

pub use stats::{Link, ReplicaStats, ReplicationStats, Role};

use crate::Result;
use crate::engine::Engine;
use crate::engine::changes::Encoding;
use crate::engine::wait::Waiter;
use crate::sync::{Arc, Mutex, OnceLock};
use backlog::{Backlog, Piece};
use readers::Reader;
use stats::Syncs;

/// As Redis's `client-output-buffer-limit` for replicas.
const DEFAULT_MAX_LAG: usize = 256 << 20;

/// So many bytes into a history, which is always between two transactions.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Position {
    pub(crate) history: u128,
    pub(crate) offset: u64,
}

/// What `REPLICAOF` does with a host and a port.
pub(crate) type Redirect = Arc<dyn Fn(&str, u16) -> Result<()> + Send + Sync>;

pub(crate) struct History {
    state: CachePadded<Mutex<State>>,
    pub(super) encoding: OnceLock<&'static Encoding>,
    pub(crate) redirect: Mutex<Option<Redirect>>,
}

struct State {
    id: u128,
    /// Where this history branched off another.
    origin: Option<Position>,
    /// The data is what the history says at the backlog's end.
    is_kept: bool,
    backlog: Backlog,
    max_lag: usize,
    readers: Vec<Reader>,
    /// Some reader has left a waker.
    is_awaited: bool,
    /// Numbers the readers and the terms as a replica.
    serial: u64,
    /// The readers up to this number read another history.
    last_outdated: u64,
    /// Present on a replica.
    upstream: Option<Upstream>,
    /// Those who wait for acknowledgements.
    waiters: Vec<Arc<Waiter>>,
    syncs: Syncs,
}

struct Upstream {
    term: u64,
    address: Option<SocketAddr>,
    link: Link,
}

impl History {
    pub(super) fn new() -> Self {
        Self {
            state: CachePadded::new(Mutex::new(State {
                id: random_id(),
                origin: None,
                is_kept: false,
                backlog: Backlog::new(),
                max_lag: DEFAULT_MAX_LAG,
                readers: Vec::new(),
                is_awaited: false,
                serial: 0,
                last_outdated: 0,
                upstream: None,
                waiters: Vec::new(),
                syncs: Syncs::default(),
            })),
            encoding: OnceLock::new(),
            redirect: Mutex::default(),
        }
    }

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
}

impl State {
    fn position(&self) -> Position {
        Position {
            history: self.id,
            offset: self.backlog.end(),
        }
    }

    /// Goes on from here under another ID, which the readers learn by connecting again.
    fn branch(&mut self, id: u128, to_wake: &mut Vec<Waker>) {
        self.origin = self.is_kept.then(|| self.position());
        (self.id, self.is_kept) = (id, true);
        self.outdate_readers(to_wake);
    }
}

impl Engine {
    /// Has the readers and those who wait for them find that the engine is closed.
    pub(super) fn wake_history(&self) {
        let (mut state, mut wakers) = (self.history.state.lock(), Vec::new());
        state.take_wakers(&mut wakers);
        let waiters = state.waiters.clone();
        drop(state);
        wake_all(wakers);
        waiters.iter().for_each(|waiter| waiter.wake());
    }
}

pub(super) fn wake_all(wakers: Vec<Waker>) {
    wakers.into_iter().map(Some).for_each(crate::sync::wake);
}

/// Not from the keyspace's seed, or a restart would use the same offsets for other data.
pub(crate) fn random_id() -> u128 {
    let random = RandomState::new();
    u128::from(random.hash_one(0)) << 64 | u128::from(random.hash_one(1))
}
