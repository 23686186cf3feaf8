//! Locks in real Redis. A caller that waits tries again and again, and timers drive the watchdog.
//!
//! A lease is counted from before its request was sent, so it ends here before it ends in Redis.

use std::future::pending;
use std::time::Duration;

use redis::FromRedisValue;

use super::holder::Holder;
use super::stats::Event;
use super::{Caller, HeldLock, Pending, Store, clock};
use crate::redis_link::{LinkResult, RedisLink, Request};
use crate::redis_link::{check_may_wait, error_code, jittered, parse};
use crate::sync::{Arc, Instant, Mutex, Oneshot, TimerGuard, block_on};
use crate::{Cause, Error};

/// Keys: the lock and its counter. Arguments: the owner and the lease. A token is never below the
/// time in microseconds, so that tokens rise even if the counter is lost. It can therefore expire.
const ACQUIRE: &str = "\
if not redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) then return false end
local time = redis.call('TIME')
local token = math.max((redis.call('GET', KEYS[2]) or 0) + 1, time[1] * 1000000 + time[2])
redis.call('SET', KEYS[2], string.format('%.0f', token), 'EX', 86400)
return token";

const RENEW: &str = "\
if redis.pcall('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])";

const RELEASE: &str = "\
if redis.pcall('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])";

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// The share of a lease that is relied on, since Redis's clock may run faster than this one.
const TRUSTED_SHARE: f64 = 0.99;
/// Timers stand still while the machine is suspended, so a lease is looked at at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Remote {
    link: RedisLink,
    now: fn() -> Duration,
}

/// Exists from before the first attempt, so that one whose reply is never seen is undone.
struct RemoteLock {
    watchdog: Arc<Watchdog>,
    token: u64,
    may_hold: bool,
    caller: Caller,
}

struct Watchdog {
    remote: Remote,
    holder: Arc<Holder>,
    /// From when the lock is taken until it is released.
    lease: Mutex<Option<LeaseTimer>>,
}

/// When a lease is to be renewed and when it ends, by [`clock::now`].
struct LeaseTimer {
    ends_at: Duration,
    /// `None` without a watchdog, and while a renewal is on its way.
    renew_at: Option<Duration>,
    next_check: Option<TimerGuard>,
}

impl Remote {
    pub(super) fn new(link: RedisLink) -> Self {
        let now = clock::now;
        Self { link, now }
    }

    /// Sends the request now. It runs even if nobody waits for the reply.
    fn send<T: FromRedisValue + Send + 'static>(&self, request: Request) -> Reply<T> {
        let reply = Reply::default();
        let sender = reply.clone();
        (self.link).send(request, move |reply| _ = sender.set(reply.and_then(parse)));
        reply
    }

    fn script(&self, source: &str, keys: &[&[u8]], holder: &Holder) -> Request {
        (self.link.script(source, keys)).arg((&holder.owner, holder.settings.lease.as_millis()))
    }
}

type Reply<T> = Arc<Oneshot<LinkResult<T>>>;

impl Store for Remote {
    fn acquire(
        &self,
        holder: Arc<Holder>,
        timeout: Option<Duration>,
        caller: Caller,
    ) -> Pending<'_, Option<Box<dyn HeldLock>>> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut lock = RemoteLock::new(self.clone(), holder);
        Box::pin(async move {
            if caller == Caller::Thread {
                check_may_wait().map_err(Error::Redis)?;
            }
            let timer = self.link.timer();
            timer.start().map_err(|it| Error::Redis(Cause::new(it)))?;
            let mut pause = FIRST_PAUSE;
            loop {
                let outcome = match lock.attempt(caller).await {
                    Ok(true) => break,
                    Ok(false) => Ok(None),
                    // The slot of the two keys is being moved.
                    Err(cause) if error_code(&cause) == Some("TRYAGAIN") => {
                        Err(Error::Redis(cause))
                    }
                    Err(cause) => return Err(Error::Redis(cause)),
                };
                let now = Instant::now();
                if deadline.is_some_and(|deadline| deadline <= now) {
                    return outcome;
                }
                let next = now + jittered(pause);
                let next = deadline.map_or(next, |deadline| deadline.min(next));
                timer.timeout(next).wait(pending::<()>()).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
            lock.caller = caller;
            Ok(Some(Box::new(lock) as _))
        })
    }
}

impl RemoteLock {
    fn new(remote: Remote, holder: Arc<Holder>) -> Self {
        Self {
            watchdog: Arc::new(Watchdog {
                remote,
                holder,
                lease: Mutex::default(),
            }),
            token: 0,
            may_hold: false,
            // Nobody waits for a failed attempt to be undone.
            caller: Caller::Task,
        }
    }

    async fn attempt(&mut self, caller: Caller) -> LinkResult<bool> {
        let Watchdog { remote, holder, .. } = &*self.watchdog;
        let fence = [&holder.key[..], b":fence"].concat();
        let sent_at = (remote.now)();
        self.may_hold = true;
        let reply = remote.send(remote.script(ACQUIRE, &[&holder.key, &fence], holder));
        let Some(token) = remote.link.await_reply(&reply, caller).await? else {
            self.may_hold = false;
            return Ok(false);
        };
        self.token = token;
        let mut lease = self.watchdog.lease.lock();
        *lease = Some(self.watchdog.lease_from(sent_at));
        Ok(true)
    }

    fn send_release(&mut self) -> Reply<bool> {
        let Watchdog { remote, holder, .. } = &*self.watchdog;
        self.may_hold = false;
        self.watchdog.lease.lock().take();
        remote.send(remote.script(RELEASE, &[&holder.key], holder))
    }

    fn outcome(&self, reply: Reply<bool>, caller: Caller) -> Pending<'_, bool> {
        let link = &self.watchdog.remote.link;
        Box::pin(async move { link.await_reply(&reply, caller).await.map_err(Error::Redis) })
    }
}

impl HeldLock for RemoteLock {
    fn token(&self) -> u64 {
        self.token
    }

    fn is_valid(&self) -> bool {
        let lease = self.watchdog.lease.lock();
        (lease.as_ref()).is_none_or(|it| self.watchdog.now() < it.ends_at)
    }

    fn renew(&self, caller: Caller) -> Pending<'_, bool> {
        let reply = Reply::default();
        let sender = reply.clone();
        self.watchdog
            .renew(move |_, outcome| _ = sender.set(outcome));
        self.outcome(reply, caller)
    }

    fn release(&mut self, caller: Caller) -> Pending<'_, bool> {
        let reply = self.send_release();
        self.outcome(reply, caller)
    }
}

impl Drop for RemoteLock {
    fn drop(&mut self) {
        if !self.may_hold {
            return;
        }
        let reply = self.send_release();
        let waits = self.caller == Caller::Thread && check_may_wait().is_ok();
        if waits && block_on(self.outcome(reply, Caller::Thread)).is_err() {
            self.watchdog.holder.count(Event::Failed);
        }
    }
}

impl Watchdog {
    fn now(&self) -> Duration {
        (self.remote.now)()
    }

    /// A lease that began no earlier than `start`.
    fn lease_from(self: &Arc<Self>, start: Duration) -> LeaseTimer {
        let settings = self.holder.settings;
        let mut lease = LeaseTimer {
            ends_at: start + settings.lease.mul_f64(TRUSTED_SHARE),
            renew_at: (settings.has_watchdog).then(|| start + settings.lease / 3),
            next_check: None,
        };
        self.schedule_check(&mut lease);
        lease
    }

    fn schedule_check(self: &Arc<Self>, lease: &mut LeaseTimer) {
        let due = lease
            .renew_at
            .map_or(lease.ends_at, |it| it.min(lease.ends_at));
        let delay = due.saturating_sub(self.now()).min(LONGEST_SLEEP);
        let watchdog = Arc::downgrade(self);
        let check = move || watchdog.upgrade().iter().for_each(Self::check);
        lease.next_check = Some(self.remote.link.timer().set(delay, check));
    }

    /// Ends the lease or renews it, if either is due.
    fn check(self: &Arc<Self>) {
        let (mut state, now) = (self.lease.lock(), self.now());
        let Some(lease) = state.as_mut().filter(|_| !self.holder.has_ended()) else {
            return;
        };
        if lease.ends_at <= now {
            drop(state);
            self.holder.end(Event::Lost);
            return;
        }
        let is_due = lease.renew_at.take_if(|it| *it <= now).is_some();
        self.schedule_check(lease);
        drop(state);
        if is_due {
            self.renew(Self::retry_if_failed);
        }
    }

    fn retry_if_failed(self: &Arc<Self>, outcome: LinkResult<bool>) {
        if outcome.is_ok() {
            return;
        }
        self.holder.count(Event::Failed);
        if let Some(lease) = &mut *self.lease.lock() {
            lease.renew_at = Some(self.now() + self.holder.settings.lease / 20);
            self.schedule_check(lease);
        }
    }

    fn renew(self: &Arc<Self>, then: impl FnOnce(&Arc<Self>, LinkResult<bool>) + Send + 'static) {
        let (watchdog, sent_at) = (Arc::downgrade(self), self.now());
        let request = self.remote.script(RENEW, &[&self.holder.key], &self.holder);
        self.remote.link.send(request, move |reply| {
            if let Some(watchdog) = watchdog.upgrade() {
                let is_ours = reply.and_then(parse);
                then(&watchdog, is_ours.map(|it| watchdog.extend(it, sent_at)));
            }
        });
    }

    /// Takes in the reply to a renewal, and returns whether the lease goes on.
    fn extend(self: &Arc<Self>, is_ours: bool, sent_at: Duration) -> bool {
        let mut state = self.lease.lock();
        let Some(lease) = &mut *state else {
            return false;
        };
        let goes_on = is_ours && self.now() < lease.ends_at;
        if goes_on {
            *lease = self.lease_from(sent_at);
        }
        drop(state);
        match goes_on {
            true => self.holder.count(Event::Renewed),
            false => _ = self.holder.end(Event::Lost),
        }
        goes_on
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::lock::{LockGuard, Locks};
    use crate::sync::{AtomicU64, Ordering::SeqCst};

    #[test]
    fn a_lease_ends_while_the_machine_is_suspended() {
        static SECONDS: AtomicU64 = AtomicU64::new(0);
        let folder = tempfile::tempdir().unwrap();
        let url = format!("unix://{}/absent", folder.path().display());
        let link = RedisLink::new(redis::Client::open(url).unwrap()).unwrap();
        let locks = Locks::builder(&link).lease(Duration::from_secs(3600));
        let holder = locks.build().unwrap().holder("job");

        let now = || Duration::from_secs(SECONDS.load(SeqCst));
        let lock = RemoteLock::new(Remote { link, now }, holder.clone());
        *lock.watchdog.lease.lock() = Some(lock.watchdog.lease_from(now()));
        let guard = LockGuard::new(holder.clone(), Box::new(lock));
        assert!(guard.is_held());

        SECONDS.store(3600, SeqCst);
        let deadline = Instant::now() + Duration::from_secs(60);
        assert!(crate::sync::block_until(Some(deadline), guard.lost()).is_some());
        assert!(!guard.is_held());
    }
}
