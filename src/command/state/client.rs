//! One connection, as other connections see it.

use std::net::SocketAddr;
use std::task::Waker;
use std::time::SystemTime;

use crossbeam_utils::CachePadded;

use crate::Bytes;
use crate::command::reply::Reply;
use crate::command::resp::{Protocol, encode_reply};
use crate::command::table::{Row, Table};
use crate::engine::{Engine, Message, Subscriber, SubscriptionCounts, Waiter, WhenFull};
use crate::sync::{Arc, AtomicU8, AtomicUsize, Mutex, OnceLock, Ordering::Relaxed, Tally};

pub(in crate::command) const DEFAULT_USER: &[u8] = b"default";

/// The length of the queue outside `MULTI`, which reads as -1.
const NO_QUEUE: usize = usize::MAX;

/// The reasons to intercept one client's requests.
#[derive(Clone, Copy)]
pub(in crate::command) enum Status {
    Closed = 1,
    Unauthenticated = 2,
    NoCommands = 4,
    NoKeys = 8,
    NoChannels = 16,
    Tracking = 32,
    Monitor = 64,
}

/// What a test server knows of a connection.
#[derive(Clone, Copy)]
pub(crate) struct SocketInfo {
    pub(crate) peer: SocketAddr,
    pub(crate) local: SocketAddr,
    /// Whether the server has one.
    pub(crate) has_password: bool,
}

pub(in crate::command) struct Client {
    pub(in crate::command) id: u64,
    pub(in crate::command) socket: Option<SocketInfo>,
    pub(in crate::command) opened: SystemTime,
    /// A bit for each [`Status`].
    status: AtomicU8,
    activity: CachePadded<Activity>,
    /// A count of commands, and when it was first seen. This spares each command a clock read.
    last_seen: Mutex<(i64, SystemTime)>,
    pub(in crate::command) info: Mutex<ClientInfo>,
    /// Wakes whoever serves the connection, when something other than input concerns it.
    waker: Mutex<Option<Waker>>,
    /// Set with `info` locked, so that closing cannot miss it.
    subscriber: OnceLock<Subscriber>,
    last_wait: Mutex<LastWait>,
}

#[derive(Default)]
struct LastWait {
    /// That of the last command that had to wait. It may have ended since.
    waiter: Option<Arc<Waiter>>,
    /// `CLIENT UNBLOCK` ended it, and asked for an error.
    is_refused: bool,
    /// It waits for the end of a pause, which `CLIENT UNBLOCK` cannot bring about.
    is_paused: bool,
}

/// What each command writes.
struct Activity {
    commands: Tally,
    last_row: AtomicUsize,
    queued: AtomicUsize,
    watched: AtomicUsize,
}

/// What a client has said of itself, and a copy of the settings that others may see.
#[derive(Default)]
pub(in crate::command) struct ClientInfo {
    pub(in crate::command) name: String,
    /// `None` until it authenticates.
    pub(in crate::command) user: Option<Bytes>,
    pub(in crate::command) library: String,
    pub(in crate::command) library_version: String,
    pub(in crate::command) db: u8,
    pub(in crate::command) protocol: Protocol,
    pub(in crate::command) no_evict: bool,
    pub(in crate::command) no_touch: bool,
}

impl ClientInfo {
    pub(in crate::command) fn user(&self) -> &[u8] {
        self.user.as_deref().unwrap_or(DEFAULT_USER)
    }
}

impl Client {
    pub(in crate::command) fn new(id: u64, socket: Option<SocketInfo>, now: SystemTime) -> Self {
        Self {
            id,
            socket,
            opened: now,
            status: 0.into(),
            activity: CachePadded::new(Activity {
                commands: Tally::default(),
                last_row: usize::MAX.into(),
                queued: NO_QUEUE.into(),
                watched: 0.into(),
            }),
            last_seen: Mutex::new((0, now)),
            info: Mutex::default(),
            waker: Mutex::default(),
            last_wait: Mutex::default(),
            subscriber: OnceLock::new(),
        }
    }

    pub(in crate::command) fn address(&self) -> String {
        (self.socket).map_or_else(|| format!("larder:{}", self.id), |it| it.peer.to_string())
    }

    pub(in crate::command) fn local_address(&self) -> String {
        (self.socket).map_or_else(|| "larder:0".into(), |it| it.local.to_string())
    }

    #[inline]
    pub(in crate::command) fn is(&self, status: Status) -> bool {
        self.status.load(Relaxed) & status as u8 != 0
    }

    pub(super) fn set(&self, status: Status, on: bool) {
        match on {
            true => self.status.fetch_or(status as u8, Relaxed),
            false => self.status.fetch_and(!(status as u8), Relaxed),
        };
    }

    /// Whether it is open, and nothing about it calls for intercepting its requests.
    #[inline(always)]
    pub(in crate::command) fn is_plain(&self) -> bool {
        self.status.load(Relaxed) == 0 && !self.has_overflowed()
    }

    #[inline]
    pub(in crate::command) fn is_closed(&self) -> bool {
        self.is(Status::Closed) || self.has_overflowed()
    }

    #[inline(always)]
    fn has_overflowed(&self) -> bool {
        self.subscriber.get().is_some_and(Subscriber::is_closed)
    }

    pub(super) fn close(&self) {
        let _info = self.info.lock();
        self.set(Status::Closed, true);
        self.subscriber.get().inspect(|it| it.close());
    }

    /// The client's subscriptions and messages, which exist from first use.
    pub(in crate::command) fn subscriber(&self, engine: &Engine) -> &Subscriber {
        self.subscriber.get().unwrap_or_else(|| {
            let _info = self.info.lock();
            let subscriber = Subscriber::new(&engine.broker, WhenFull::Close);
            if self.is_closed() {
                subscriber.close();
            }
            self.subscriber.get_or_init(|| subscriber)
        })
    }

    #[inline]
    pub(in crate::command) fn subscriber_if_any(&self) -> Option<&Subscriber> {
        self.subscriber.get()
    }

    /// Puts `push` among the client's messages, and returns whether it has to be woken. Its
    /// [`subscriber`](Self::subscriber) must exist.
    pub(super) fn push(&self, push: &Reply) -> bool {
        let mut frame = Vec::new();
        encode_reply(push, Protocol::Resp3, &mut frame);
        (self.subscriber.get()).is_some_and(|it| it.send(Message::direct(frame)))
    }

    pub(in crate::command) fn unsubscribe_from_all(&self) {
        self.subscriber
            .get()
            .inspect(|it| it.unsubscribe_from_all());
    }

    pub(in crate::command) fn subscriptions(&self) -> SubscriptionCounts {
        self.subscriber
            .get()
            .map(Subscriber::counts)
            .unwrap_or_default()
    }

    pub(in crate::command) fn is_subscribed(&self) -> bool {
        self.subscriptions().total() > 0
    }

    pub(in crate::command) fn watched_keys(&self) -> usize {
        self.activity.watched.load(Relaxed)
    }

    /// The length of the queue, or -1 outside `MULTI`.
    pub(in crate::command) fn queued_commands(&self) -> isize {
        self.activity.queued.load(Relaxed).cast_signed()
    }

    pub(in crate::command) fn commands_run(&self) -> i64 {
        self.activity.commands.get()
    }

    pub(in crate::command) fn last_command<'t>(&self, table: &'t Table) -> Option<&'t Row> {
        table.rows().get(self.activity.last_row.load(Relaxed))
    }

    #[inline]
    pub(in crate::command) fn begin_command(&self, row: &Row) {
        self.activity.last_row.store(row.id, Relaxed);
    }

    #[inline]
    pub(in crate::command) fn end_command(&self) {
        self.activity.commands.add(1);
    }

    /// Notes how many commands are queued, if `MULTI` is open, and how many keys are watched.
    pub(in crate::command) fn set_transaction(&self, queued: Option<usize>, watched: usize) {
        self.activity
            .queued
            .store(queued.unwrap_or(NO_QUEUE), Relaxed);
        self.activity.watched.store(watched, Relaxed);
    }

    /// Dates any commands since the last look to `now`, and returns the date of the latest.
    pub(in crate::command) fn last_active(&self, now: SystemTime) -> SystemTime {
        let commands = self.activity.commands.get();
        let mut last_seen = self.last_seen.lock();
        if last_seen.0 != commands {
            *last_seen = (commands, now);
        }
        last_seen.1
    }

    pub(in crate::command) fn set_waker(&self, waker: Waker) {
        *self.waker.lock() = Some(waker);
    }

    /// No shard may be locked.
    pub(in crate::command) fn wake(&self) {
        let waker = self.waker.lock().clone();
        waker.into_iter().for_each(Waker::wake);
        self.subscriber.get().inspect(|it| it.wake());
        self.waiter().inspect(|waiter| waiter.wake());
    }

    pub(in crate::command) fn block(&self, waiter: Arc<Waiter>) {
        *self.last_wait.lock() = LastWait {
            waiter: Some(waiter),
            ..LastWait::default()
        };
        if self.is_closed() {
            self.unblock(false);
        }
    }

    /// Ends the client's wait, and returns whether it had one. It has still to be woken.
    pub(in crate::command) fn unblock(&self, with_error: bool) -> bool {
        let mut last_wait = self.last_wait.lock();
        let was_blocked = last_wait.waiter.as_ref().is_some_and(|it| it.end());
        last_wait.is_refused |= was_blocked && with_error;
        was_blocked
    }

    /// Forgets a wait that has ended, and returns whether it was unblocked with an error.
    pub(in crate::command) fn resume(&self) -> bool {
        let last_wait = std::mem::take(&mut *self.last_wait.lock());
        last_wait.is_refused
    }

    pub(in crate::command) fn note_paused(&self) {
        self.last_wait.lock().is_paused = true;
    }

    pub(in crate::command) fn is_paused(&self) -> bool {
        self.last_wait.lock().is_paused
    }

    pub(in crate::command) fn is_blocked(&self) -> bool {
        self.waiter().is_some_and(|waiter| waiter.is_open())
    }

    fn waiter(&self) -> Option<Arc<Waiter>> {
        self.last_wait.lock().waiter.clone()
    }
}
