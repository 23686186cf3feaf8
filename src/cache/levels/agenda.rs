//! What a cache has to do later. The keyspace's timers say when, so its clock applies.

use std::collections::HashMap;
use std::mem;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use super::Levels;
use crate::engine::Wait;
use crate::sync::{Arc, AtomicU64, Mutex, Ordering::Relaxed, Weak};
use crate::{Bytes, Error};

pub(crate) enum Chore {
    SecondDelete(Bytes),
    /// Another attempt at the part's undelivered invalidations.
    Retry {
        part: usize,
    },
}

#[derive(Default)]
pub(crate) struct Agenda {
    items: Mutex<HashMap<u64, Item>>,
    items_ever: AtomicU64,
}

struct Item {
    chore: Chore,
    _timer: Arc<Wait<()>>,
}

impl Agenda {
    /// Cancels everything, and returns the keys that were still to be deleted.
    pub(crate) fn take_second_deletes(&self) -> impl Iterator<Item = Bytes> {
        let items = mem::take(&mut *self.items.lock());
        items.into_values().filter_map(|item| match item.chore {
            Chore::SecondDelete(key) => Some(key),
            Chore::Retry { .. } => None,
        })
    }
}

impl Levels {
    pub(crate) fn schedule(self: &Arc<Self>, delay: Duration, chore: Chore) {
        let timer = match self.local.engine().timer(delay) {
            Ok(timer) => Arc::new(timer),
            // The caller holds the keyspace's locks, which a courier does not.
            Err(Error::Reentrant) => {
                return self.in_background(move |it| it.schedule(delay, chore));
            }
            Err(_closed) => return,
        };
        let number = self.agenda.items_ever.fetch_add(1, Relaxed);
        let _timer = timer.clone();
        (self.agenda.items.lock()).insert(number, Item { chore, _timer });
        let levels = Arc::downgrade(self);
        let due = Waker::from(Arc::new(Due { levels, number }));
        if timer.poll(&mut Context::from_waker(&due)).is_ready() {
            due.wake();
        }
    }

    fn carry_out(self: &Arc<Self>, chore: Chore) {
        match chore {
            Chore::SecondDelete(key) => {
                let _counted_and_queued = self.local.engine().defer(|| self.invalidate(&key));
            }
            Chore::Retry { part } => _ = self.linked().inspect(|linked| linked.retry(part)),
        }
    }
}

struct Due {
    levels: Weak<Levels>,
    number: u64,
}

impl Wake for Due {
    fn wake(self: Arc<Self>) {
        let Some(levels) = self.levels.upgrade() else {
            return;
        };
        let item = levels.agenda.items.lock().remove(&self.number);
        let Some(Item { chore, .. }) = item else {
            return;
        };
        // The keyspace's own thread must not wait for a network. But whoever moves a manual clock
        // expects what that makes due to be done.
        match levels.linked().is_some() && levels.local.engine().polls_clock() {
            true => levels.in_background(|levels| levels.carry_out(chore)),
            false => levels.carry_out(chore),
        }
    }
}
