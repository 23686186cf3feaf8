//! The caches that use a link, and telling them what happens.

use redis::{PushKind, Value};

use crate::sync::{Arc, AtomicBool, Mutex, Ordering::Relaxed, contain_panic};

/// What a link tells those who hold copies of its keys.
#[derive(Clone, Copy)]
pub(crate) enum Report<'a> {
    /// The key, without the link's prefix.
    Changed(&'a [u8]),
    Flushed,
    Lost,
    /// The primaries may lack writes that earlier ones acknowledged. It comes before `Back`.
    RolledBack,
    Back,
}

type Callback = Box<dyn Fn(Report) + Send + Sync>;

pub(crate) struct Subscribers {
    link_prefix: Box<[u8]>,
    /// Replaced and never edited, so that callbacks run with no lock held.
    list: Mutex<Arc<[Arc<Subscriber>]>>,
}

pub(crate) struct Subscriber {
    pub(super) prefix: Box<[u8]>,
    callback: Callback,
    /// What it was last told. Only the dispatcher changes this.
    is_linked: AtomicBool,
}

impl Subscribers {
    pub(super) fn new(link_prefix: &[u8]) -> Self {
        Self {
            link_prefix: link_prefix.into(),
            list: Mutex::default(),
        }
    }

    pub(crate) fn add(&self, prefix: &[u8], callback: Callback) -> Arc<Subscriber> {
        let subscriber = Arc::new(Subscriber {
            prefix: prefix.into(),
            callback,
            is_linked: false.into(),
        });
        let mut list = self.list.lock();
        *list = list.iter().chain([&subscriber]).cloned().collect();
        subscriber
    }

    pub(crate) fn remove(&self, subscriber: &Arc<Subscriber>) {
        let mut list = self.list.lock();
        let others = list.iter().filter(|it| !Arc::ptr_eq(it, subscriber));
        *list = others.cloned().collect();
    }

    pub(super) fn all(&self) -> Arc<[Arc<Subscriber>]> {
        self.list.lock().clone()
    }

    /// Tells of the link's state those who believe otherwise.
    pub(super) fn announce(&self, is_linked: bool) {
        let report = if is_linked {
            Report::Back
        } else {
            Report::Lost
        };
        self.tell(report, |it| {
            it.is_linked.swap(is_linked, Relaxed) != is_linked
        });
    }

    pub(super) fn tell_all(&self, report: Report) {
        self.tell(report, |_| true);
    }

    /// Passes on a push, and returns anything else, which is a reply.
    pub(super) fn take_push(&self, message: Value) -> Option<Value> {
        let Value::Push { kind, data } = message else {
            return Some(message);
        };
        match (kind, data.first()) {
            (PushKind::Invalidate, Some(Value::Array(keys))) => {
                keys.iter().for_each(|key| self.changed(key));
            }
            (PushKind::Invalidate, _) => self.tell_all(Report::Flushed),
            _ => {}
        }
        None
    }

    fn changed(&self, key: &Value) {
        let Value::BulkString(key) = key else {
            return self.tell_all(Report::Flushed);
        };
        if let Some(key) = key.strip_prefix(&*self.link_prefix) {
            self.tell(Report::Changed(key), |it| key.starts_with(&it.prefix));
        }
    }

    fn tell(&self, report: Report, is_concerned: impl Fn(&Subscriber) -> bool) {
        for subscriber in self.all().iter().filter(|it| is_concerned(it)) {
            contain_panic(|| (subscriber.callback)(report));
        }
    }
}
