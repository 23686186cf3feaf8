//! Locks in real Redis. A caller that waits tries again and again, and timers drive the watchdog.
//!
//! A lease is counted from before its request was sent, so it ends here before it ends in Redis.

use std::time::Duration;

use futures_channel::oneshot;
use redis::{FromRedisValue, RedisResult, ServerErrorKind};

use super::stats::Event;
use super::tenure::Tenure;
use super::timer::{Alarm, Timer};
use super::{Caller, Lease, Pending, Store};
use crate::redis_link::{RedisLink, Request, check_may_wait, closed, jittered};
use crate::sync::{Arc, Instant, Mutex, block_on};
use crate::{Error, Result};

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

#[derive(Clone)]
pub(super) struct Remote {
    link: RedisLink,
    timer: Arc<Timer>,
}

/// Exists from before the first attempt, so that one whose reply is never seen is undone.
struct RemoteLease {
    watchdog: Arc<Watchdog>,
    token: u64,
    may_hold: bool,
    caller: Caller,
}

struct Watchdog {
    remote: Remote,
    tenure: Arc<Tenure>,
    schedule: Mutex<Option<Schedule>>,
}

struct Schedule {
    valid_until: Instant,
    _loss: Alarm,
    renewal: Option<Alarm>,
}

impl Remote {
    pub(super) fn new(link: RedisLink) -> Self {
        let timer = Arc::default();
        Self { link, timer }
    }

    /// Sends the request now. It runs even if the future is dropped.
    fn ask<T: FromRedisValue>(
        &self,
        request: Request,
    ) -> impl Future<Output = RedisResult<T>> + use<T> {
        let (sender, reply) = oneshot::channel();
        self.link.send(request, |reply| _ = sender.send(reply));
        async { Ok(T::from_redis_value(reply.await.map_err(|_| closed())??)?) }
    }
}

impl Store for Remote {
    fn acquire(
        &self,
        tenure: Arc<Tenure>,
        timeout: Option<Duration>,
        caller: Caller,
    ) -> Pending<'_, Option<Box<dyn Lease>>> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut lease = RemoteLease {
            watchdog: Arc::new(Watchdog {
                remote: self.clone(),
                tenure,
                schedule: Mutex::default(),
            }),
            token: 0,
            may_hold: false,
            caller: Caller::Task,
        };
        Box::pin(async move {
            if caller == Caller::Thread {
                check_may_wait().map_err(Error::redis)?;
            }
            self.timer.start().map_err(Error::redis)?;
            let mut pause = FIRST_PAUSE;
            loop {
                let outcome = match lease.attempt().await {
                    Ok(true) => break,
                    Ok(false) => Ok(None),
                    // The slot of the two keys is being moved.
                    Err(error) if error.kind() == ServerErrorKind::TryAgain.into() => Err(error),
                    Err(error) => return Err(Error::redis(error)),
                };
                let now = Instant::now();
                if deadline.is_some_and(|deadline| deadline <= now) {
                    return outcome.map_err(Error::redis);
                }
                let next = now + jittered(pause);
                self.timer
                    .sleep_until(deadline.map_or(next, |it| it.min(next)))
                    .await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
            lease.caller = caller;
            Ok(Some(Box::new(lease) as _))
        })
    }
}

impl RemoteLease {
    async fn attempt(&mut self) -> RedisResult<bool> {
        let Watchdog { remote, tenure, .. } = &*self.watchdog;
        let fence = [&tenure.key[..], b":fence"].concat();
        let sent_at = Instant::now();
        self.may_hold = true;
        let request = script(ACQUIRE, &[&tenure.key, &fence], tenure);
        let Some(token) = remote.ask(request).await? else {
            self.may_hold = false;
            return Ok(false);
        };
        self.token = token;
        *self.watchdog.schedule.lock() = Some(self.watchdog.plan(sent_at));
        Ok(true)
    }

    fn send_release(&mut self) -> impl Future<Output = RedisResult<bool>> + use<> {
        let Watchdog { remote, tenure, .. } = &*self.watchdog;
        self.may_hold = false;
        self.watchdog.schedule.lock().take();
        remote.ask(script(RELEASE, &[&tenure.key], tenure))
    }
}

impl Lease for RemoteLease {
    fn token(&self) -> u64 {
        self.token
    }

    fn is_valid(&self) -> bool {
        let schedule = self.watchdog.schedule.lock();
        (schedule.as_ref()).is_none_or(|it| Instant::now() < it.valid_until)
    }

    fn renew(&self) -> Pending<'_, bool> {
        let (sender, outcome) = oneshot::channel();
        self.watchdog.renew(|_, outcome| _ = sender.send(outcome));
        Box::pin(async { outcome.await.unwrap_or(Ok(false)) })
    }

    fn release(&mut self) -> Pending<'_, bool> {
        let released = self.send_release();
        Box::pin(async { released.await.map_err(Error::redis) })
    }
}

impl Drop for RemoteLease {
    fn drop(&mut self) {
        if !self.may_hold {
            return;
        }
        let released = self.send_release();
        if self.caller == Caller::Thread && check_may_wait().is_ok() && block_on(released).is_err()
        {
            self.watchdog.tenure.count(Event::Failed);
        }
    }
}

impl Watchdog {
    /// What is to happen to a lease that began no earlier than `start`.
    fn plan(self: &Arc<Self>, start: Instant) -> Schedule {
        let (tenure, terms) = (self.tenure.clone(), self.tenure.terms);
        let valid_until = start + terms.lease.mul_f64(TRUSTED_SHARE);
        Schedule {
            valid_until,
            _loss: (self.remote.timer).set(valid_until, move || _ = tenure.end(Event::Lost)),
            renewal: (terms.has_watchdog).then(|| self.renew_at(start + terms.lease / 3)),
        }
    }

    fn renew_at(self: &Arc<Self>, time: Instant) -> Alarm {
        let watchdog = Arc::downgrade(self);
        self.remote.timer.set(time, move || {
            if let Some(watchdog) = watchdog.upgrade().filter(|it| !it.tenure.has_ended()) {
                watchdog.renew(Self::retry_if_failed);
            }
        })
    }

    fn retry_if_failed(self: &Arc<Self>, outcome: Result<bool>) {
        if outcome.is_ok() {
            return;
        }
        self.tenure.count(Event::Failed);
        if let Some(schedule) = &mut *self.schedule.lock() {
            schedule.renewal = Some(self.renew_at(Instant::now() + self.tenure.terms.lease / 20));
        }
    }

    fn renew(self: &Arc<Self>, then: impl FnOnce(&Arc<Self>, Result<bool>) + Send + 'static) {
        let (watchdog, sent_at) = (Arc::downgrade(self), Instant::now());
        let request = script(RENEW, &[&self.tenure.key], &self.tenure);
        self.remote.link.send(request, move |reply| {
            if let Some(watchdog) = watchdog.upgrade() {
                let is_ours = reply.and_then(|reply| Ok(bool::from_redis_value(reply)?));
                let outcome = is_ours.map(|is_ours| watchdog.extend(is_ours, sent_at));
                then(&watchdog, outcome.map_err(Error::redis));
            }
        });
    }

    /// Takes in the reply to a renewal, and returns whether the lease goes on.
    fn extend(self: &Arc<Self>, is_ours: bool, sent_at: Instant) -> bool {
        let mut schedule = self.schedule.lock();
        let Some(current) = &mut *schedule else {
            return false;
        };
        let goes_on = is_ours && Instant::now() < current.valid_until;
        if goes_on {
            *current = self.plan(sent_at);
        }
        drop(schedule);
        match goes_on {
            true => self.tenure.count(Event::Renewed),
            false => _ = self.tenure.end(Event::Lost),
        }
        goes_on
    }
}

fn script(source: &str, keys: &[&[u8]], tenure: &Tenure) -> Request {
    Request::script(source, keys).arg((&tenure.owner, tenure.terms.lease.as_millis()))
}
