//! One connection, as other connections see it.

use std::task::Waker;
use std::time::SystemTime;

use crossbeam_utils::CachePadded;

use super::seconds_between;
use crate::command::resp::Protocol;
use crate::command::table::{self, Row};
use crate::engine::{Engine, Subscriber, SubscriptionCounts, Waiter, WhenFull};
use crate::sync::{Arc, AtomicBool, AtomicUsize, Mutex, OnceLock, Ordering::Relaxed, Tally};

/// The length of the queue outside `MULTI`, which reads as -1.
const NO_QUEUE: usize = usize::MAX;

pub(in crate::command) struct Client {
    pub(in crate::command) id: u64,
    opened: SystemTime,
    closed: AtomicBool,
    activity: CachePadded<Activity>,
    /// A count of commands, and when it was first seen. This spares each command a clock read.
    last_seen: Mutex<(i64, SystemTime)>,
    pub(in crate::command) profile: Mutex<Profile>,
    /// Wakes whoever serves the connection, when something other than input concerns it.
    waker: Mutex<Option<Waker>>,
    /// Set with the profile locked, so that closing cannot miss it.
    subscriber: OnceLock<Subscriber>,
    blockage: Mutex<Blockage>,
}

#[derive(Default)]
struct Blockage {
    /// That of the last command that had to wait, which may have ended since.
    waiter: Option<Arc<Waiter>>,
    /// `CLIENT UNBLOCK` ended it, and asked for an error.
    is_refused: bool,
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
pub(in crate::command) struct Profile {
    pub(in crate::command) name: String,
    pub(in crate::command) library: String,
    pub(in crate::command) library_version: String,
    pub(in crate::command) db: u8,
    pub(in crate::command) protocol: Protocol,
    pub(in crate::command) no_evict: bool,
    pub(in crate::command) no_touch: bool,
}

impl Client {
    /// What stands for the server's address, since there is no socket.
    pub(in crate::command) const LOCAL_ADDRESS: &str = "larder:0";

    pub(in crate::command) fn new(id: u64, now: SystemTime) -> Self {
        Self {
            id,
            opened: now,
            closed: false.into(),
            activity: CachePadded::new(Activity {
                commands: Tally::default(),
                last_row: usize::MAX.into(),
                queued: NO_QUEUE.into(),
                watched: 0.into(),
            }),
            last_seen: Mutex::new((0, now)),
            profile: Mutex::default(),
            waker: Mutex::default(),
            blockage: Mutex::default(),
            subscriber: OnceLock::new(),
        }
    }

    pub(in crate::command) fn address(&self) -> String {
        format!("larder:{}", self.id)
    }

    #[inline]
    pub(in crate::command) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed) || self.subscriber.get().is_some_and(Subscriber::is_closed)
    }

    pub(super) fn close(&self) {
        let _profile = self.profile.lock();
        self.closed.store(true, Relaxed);
        self.subscriber.get().inspect(|it| it.close());
    }

    /// The client's subscriptions and messages, which exist from first use.
    pub(in crate::command) fn subscriber(&self, engine: &Engine) -> &Subscriber {
        self.subscriber.get().unwrap_or_else(|| {
            let _profile = self.profile.lock();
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

    pub(super) fn is_watching(&self) -> bool {
        self.activity.watched.load(Relaxed) > 0
    }

    pub(in crate::command) fn age(&self, now: SystemTime) -> u64 {
        seconds_between(self.opened, now)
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
        *self.blockage.lock() = Blockage {
            waiter: Some(waiter),
            is_refused: false,
        };
        if self.is_closed() {
            self.unblock(false);
        }
    }

    /// Ends the client's wait, and returns whether it had one. It has still to be woken.
    pub(in crate::command) fn unblock(&self, with_error: bool) -> bool {
        let mut blockage = self.blockage.lock();
        let was_blocked = blockage.waiter.as_ref().is_some_and(|it| it.end());
        blockage.is_refused |= was_blocked && with_error;
        was_blocked
    }

    /// Forgets a wait that has ended, and returns whether it was unblocked with an error.
    pub(in crate::command) fn resume(&self) -> bool {
        let blockage = std::mem::take(&mut *self.blockage.lock());
        blockage.is_refused
    }

    fn is_blocked(&self) -> bool {
        self.waiter().is_some_and(|waiter| waiter.is_open())
    }

    fn waiter(&self) -> Option<Arc<Waiter>> {
        self.blockage.lock().waiter.clone()
    }

    /// The client's line in `CLIENT LIST`. Parsers insist on the fields that are always 0 here.
    pub(in crate::command) fn describe(&self, now: SystemTime) -> String {
        let (id, address, local) = (self.id, self.address(), Self::LOCAL_ADDRESS);
        let (age, idle) = (self.age(now), seconds_between(self.last_active(now), now));
        let last_row = table::rows().get(self.activity.last_row.load(Relaxed));
        let command = last_row.map_or("NULL", |row| row.name);
        let commands = self.activity.commands.get();
        let Profile {
            name,
            library,
            library_version,
            db,
            protocol,
            no_evict,
            no_touch,
        } = &*self.profile.lock();
        let queued = self.activity.queued.load(Relaxed).cast_signed();
        let watched = self.activity.watched.load(Relaxed);
        let SubscriptionCounts {
            channels,
            patterns,
            shard_channels,
        } = self.subscriptions();
        let flags = [
            ('P', self.is_subscribed()),
            ('x', queued >= 0),
            ('b', self.is_blocked()),
            ('e', *no_evict),
            ('T', *no_touch),
        ];
        let flags: String = flags
            .iter()
            .filter_map(|&(flag, is_set)| is_set.then_some(flag))
            .collect();
        let flags = if flags.is_empty() { "N" } else { &flags };
        let resp = protocol.version();
        format!(
            "id={id} addr={address} laddr={local} fd=-1 name={name} age={age} idle={idle} \
             flags={flags} db={db} sub={channels} psub={patterns} ssub={shard_channels} \
             multi={queued} watch={watched} qbuf=0 qbuf-free=0 \
             argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem=0 tot-mem=0 events=r \
             cmd={command} user=default redir=-1 resp={resp} lib-name={library} \
             lib-ver={library_version} tot-cmds={commands}\n"
        )
    }
}
