//! Locks in a keyspace. Callers that wait and the watchdog are both waiters of the lock's key, so
//! they need no thread of their own, and go by the keyspace's clock.

use std::future::poll_fn;
use std::task::{Context, Waker};
use std::time::Duration;

use super::holder::Holder;
use super::stats::Event;
use super::{Caller, HeldLock, Pending, Store};
use crate::engine::{Key, Millis, Request, Taken, Txn, View, Wait, Wanted};
use crate::keyspace::Access;
use crate::ops::expiry::{NewDeadline, When};
use crate::ops::string::{self, SetMode};
use crate::sync::{Arc, AtomicI64, Ordering::Relaxed};
use crate::{Error, Keyspace, Result, ops};

/// One counter for all names, since a pinned one for each would pile up.
const FENCE: &[u8] = b"larder:lock-fence";

struct LocalLock {
    /// Ended before the release, which it would take for a loss.
    watchdog: Option<Wait<()>>,
    /// Never kept, so that dropping it gives the lock back, even under the keyspace's locks.
    claim: Option<Wait<u64>>,
    db: Keyspace,
    holder: Arc<Holder>,
    token: u64,
}

impl Store for Keyspace {
    fn acquire(
        &self,
        holder: Arc<Holder>,
        timeout: Option<Duration>,
        caller: Caller,
    ) -> Pending<'_, Option<Box<dyn HeldLock>>> {
        Box::pin(async move {
            let keys = [self.key(&holder.key), self.key(FENCE)];
            let request = claim(
                &keys,
                holder.clone(),
                self.instance().last_fencing_token.clone(),
            );
            let claim = write(self, &keys, |txn| txn.take_or_wait(request, timeout)).await?;
            match caller {
                Caller::Thread => claim.block(),
                Caller::Task => poll_fn(|context| claim.poll(context)).await,
            }
            let Some(token) = claim.outcome()? else {
                return Ok(None);
            };
            let request = watch(&keys[..1], holder.clone());
            let watchdog = write(self, &keys[..1], |txn| txn.take_or_wait(request, None)).await?;
            let on_loss = Waker::from(holder.clone());
            if watchdog.poll(&mut Context::from_waker(&on_loss)).is_ready() {
                on_loss.wake();
            }
            Ok(Some(Box::new(LocalLock {
                watchdog: Some(watchdog),
                claim: Some(claim),
                db: self.clone(),
                holder: holder.clone(),
                token,
            }) as _))
        })
    }
}

impl HeldLock for LocalLock {
    fn token(&self) -> u64 {
        self.token
    }

    fn is_valid(&self) -> bool {
        let lock = self.db.key(&self.holder.key);
        let is_ours = |view: View| Ok(is_owned(view, &self.holder));
        // Under the keyspace's locks it cannot be read. The watchdog still tells of a loss.
        self.db.read_key(&lock, is_ours).unwrap_or(true)
    }

    fn renew(&self, _: Caller) -> Pending<'_, bool> {
        self.edit(renew)
    }

    fn release(&mut self, _: Caller) -> Pending<'_, bool> {
        self.watchdog = None;
        self.edit(release)
    }
}

impl LocalLock {
    fn edit(&self, edit: fn(&mut Txn, &Key, &Holder) -> Result<bool>) -> Pending<'_, bool> {
        Box::pin(async move {
            let keys = [self.db.key(&self.holder.key)];
            write(&self.db, &keys, |txn| edit(txn, &keys[0], &self.holder)).await
        })
    }
}

impl Drop for LocalLock {
    fn drop(&mut self) {
        // Nobody waits for the disk: a release that a crash undoes is made good by the lease.
        let waits = (self.watchdog.take(), self.claim.take());
        let _ = self.db.engine().defer(|| drop(waits));
    }
}

/// A transaction that does not block a task until it is durable.
async fn write<R>(
    db: &Keyspace,
    keys: &[Key<'_>],
    body: impl FnOnce(&mut Txn) -> Result<R>,
) -> Result<R> {
    db.batch_async(|db| db.write_keys(keys, body)).await
}

/// Waits for the lock, which is the first key, and takes a token from the second.
fn claim(keys: &[Key], holder: Arc<Holder>, last: Arc<AtomicI64>) -> Request<u64> {
    let attempt = move |txn: &mut Txn, keys: &[Key]| {
        if txn.open(&keys[0])?.exists() {
            return Ok(None);
        }
        let token = txn.all_or_nothing(|txn| {
            txn.undo_all_if_not_durable();
            take(txn, &keys[0], &keys[1], &holder, &last)
        })?;
        let holder = holder.clone();
        Ok(Some(Taken::removed(token, move |txn, keys| {
            release(txn, &keys[0], &holder).map(drop)
        })))
    };
    let free_from = |txn: &mut Txn, keys: &[Key]| match txn.open(&keys[0]) {
        Ok(lock) if lock.exists() => lock.view().deadline()?.checked_add(1),
        _ => Some(Millis::MIN),
    };
    Request::new(keys, Wanted::AnyChange, attempt)
        .awaiting_first()
        .with_ready_at(free_from)
}

fn take(txn: &mut Txn, lock: &Key, fence: &Key, holder: &Holder, last: &AtomicI64) -> Result<u64> {
    let mode = SetMode {
        deadline: NewDeadline::Set(When::after(holder.settings.lease)?),
        ..SetMode::PLAIN
    };
    string::set(txn, lock, holder.owner.as_bytes(), &mode)?;
    ops::key::pin(txn, lock, true)?;

    // The counter may have been lost: to a flush, which `last` outlasts, or to a restart,
    // which the time does.
    let floor = (txn.now().saturating_mul(1000)).max(last.load(Relaxed).saturating_add(1));
    let mut token = string::incrby(txn, fence, 1)?;
    if token < floor {
        string::set_plain(txn, fence, itoa::Buffer::new().format(floor).as_bytes())?;
        token = floor;
    }
    ops::key::pin(txn, fence, true)?;
    last.fetch_max(token, Relaxed);
    token.try_into().map_err(|_| Error::Overflow)
}

/// Waits for the lock to be lost, and meanwhile renews it whenever that is due.
fn watch(keys: &[Key], holder: Arc<Holder>) -> Request<()> {
    let watched = holder.clone();
    let attempt = move |txn: &mut Txn, keys: &[Key]| {
        let is_due = next_look(txn, &keys[0], &holder).is_some_and(|at| at <= txn.now());
        // With no watchdog, a look is due only once the lock is gone.
        Ok((is_due && !renew(txn, &keys[0], &holder)?).then(|| Taken::seen(())))
    };
    Request::new(keys, Wanted::AnyChange, attempt)
        .with_ready_at(move |txn, keys| next_look(txn, &keys[0], &watched))
        .in_background()
}

fn next_look(txn: &mut Txn, lock: &Key, holder: &Holder) -> Option<Millis> {
    let deadline = match txn.open(lock) {
        Ok(lock) if is_owned(lock.view(), holder) => lock.view().deadline()?,
        _ => return Some(Millis::MIN),
    };
    Some(match holder.settings.has_watchdog {
        true => deadline.saturating_sub((holder.settings.lease * 2 / 3).as_millis() as Millis),
        false => deadline.saturating_add(1),
    })
}

fn renew(txn: &mut Txn, lock: &Key, holder: &Holder) -> Result<bool> {
    let deadline = When::after(holder.settings.lease)?.deadline(txn.now())?;
    let mut lock = txn.open(lock)?;
    let is_ours = is_owned(lock.view(), holder);
    if is_ours {
        lock.set_deadline(Some(deadline));
        holder.count(Event::Renewed);
    }
    Ok(is_ours)
}

fn release(txn: &mut Txn, lock: &Key, holder: &Holder) -> Result<bool> {
    let mut lock = txn.open(lock)?;
    Ok(is_owned(lock.view(), holder) && lock.remove())
}

fn is_owned(lock: View, holder: &Holder) -> bool {
    lock.text() == Ok(Some(holder.owner.as_bytes()))
}
