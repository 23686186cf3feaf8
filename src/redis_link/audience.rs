//! The observers of a link, and telling them what happens.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use crate::sync::{Arc, AtomicBool, Condvar, Mutex, Ordering::Relaxed};

/// Redis sends a write's report along with its reply, so this is reached only under heavy load.
const ECHO_PATIENCE: Duration = Duration::from_millis(100);

/// What a link tells those who hold copies of its keys.
pub(crate) enum Report<'a> {
    Changed(&'a [u8]),
    Flushed,
    Lost,
    Back,
}

type Observer = Box<dyn Fn(Report) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Audience {
    /// Replaced and never edited, so that observers are called with no lock held.
    members: Mutex<Arc<[Arc<Member>]>>,
    /// Keys that this link is writing, and whose reports have still to come.
    echoes: Mutex<HashSet<Vec<u8>>>,
    echo_came: Condvar,
}

pub(crate) struct Member {
    prefix: Box<[u8]>,
    observer: Observer,
    /// What it was last told. Only the dispatcher changes this.
    is_linked: AtomicBool,
}

impl Audience {
    pub(crate) fn add(&self, prefix: &[u8], observer: Observer) -> Arc<Member> {
        let member = Arc::new(Member {
            prefix: prefix.into(),
            observer,
            is_linked: false.into(),
        });
        let mut members = self.members.lock();
        *members = members.iter().chain([&member]).cloned().collect();
        member
    }

    pub(crate) fn remove(&self, member: &Arc<Member>) {
        let mut members = self.members.lock();
        let others = members.iter().filter(|it| !Arc::ptr_eq(it, member));
        *members = others.cloned().collect();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.members.lock().is_empty()
    }

    /// Tells of the link's state those who believe otherwise.
    pub(super) fn announce(&self, is_linked: bool) {
        self.tell(|member| match member.is_linked.swap(is_linked, Relaxed) {
            false if is_linked => (member.observer)(Report::Back),
            true if !is_linked => (member.observer)(Report::Lost),
            _ => {}
        });
    }

    pub(super) fn all_changed(&self) {
        self.tell(|member| (member.observer)(Report::Flushed));
    }

    pub(super) fn changed(&self, key: &[u8]) {
        self.tell(|member| {
            if key.starts_with(&member.prefix) {
                (member.observer)(Report::Changed(key));
            }
        });
        if self.echoes.lock().remove(key) {
            self.echo_came.notify_all();
        }
    }

    /// Notes keys that are about to be written. Each must be awaited or forgotten.
    pub(crate) fn expect_echoes<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) {
        self.echoes.lock().extend(keys.map(Vec::from));
    }

    /// Waits until the observers have heard of these writes, so that a copy made next stays.
    pub(crate) fn await_echoes(&self, mut keys: Vec<&[u8]>) {
        let any_is_due = |due: &mut HashSet<Vec<u8>>| {
            while keys.pop_if(|key| !due.contains(*key)).is_some() {}
            !keys.is_empty()
        };
        (self.echo_came).wait_while_for(&mut self.echoes.lock(), any_is_due, ECHO_PATIENCE);
    }

    pub(crate) fn forget_echoes<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) {
        let mut echoes = self.echoes.lock();
        if keys.filter(|key| echoes.remove(*key)).count() > 0 {
            self.echo_came.notify_all();
        }
    }

    /// A panic is left to the panic hook, since others have still to be told.
    fn tell(&self, tell: impl Fn(&Member)) {
        let members = self.members.lock().clone();
        for member in members.iter() {
            let _ = catch_unwind(AssertUnwindSafe(|| tell(member)));
        }
    }
}
