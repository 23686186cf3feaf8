//! The messages that wait for one subscriber. They never exceed its limit.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::task::{Poll, Waker};

use super::message::Message;
use crate::sync::{AtomicBool, Instant, Mutex, Ordering::Relaxed, block_until, wake};
use crate::{Error, Result};

/// A queue that has run empty keeps room for this many messages.
const IDLE_CAPACITY: usize = 256;

/// How much may wait for one subscriber. The default is 262,144 messages and 32 MiB.
///
/// ```
/// # use larder::prelude::*;
/// use larder::pubsub::BufferLimit;
///
/// let limit = BufferLimit { messages: 100, ..BufferLimit::default() };
/// let db = Keyspace::builder().subscriber_buffer(limit).build()?;
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct BufferLimit {
    /// The most messages.
    pub messages: usize,
    /// The most bytes in their channels, patterns and payloads.
    pub bytes: usize,
}

impl Default for BufferLimit {
    fn default() -> Self {
        Self {
            messages: 1 << 18,
            bytes: 32 << 20,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    DropOldest,
    /// Drops everything, and ends the subscriptions.
    Close,
}

pub(in crate::engine) struct Mailbox {
    when_full: WhenFull,
    /// Written with the queue locked, so that a receiver cannot miss it and wait.
    closed: AtomicBool,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<Message>,
    bytes: u64,
    /// How many were dropped from the front since the receiver was last told.
    missed: u64,
    waker: Option<Waker>,
    /// The subscriber's own, if it has one.
    limit: Option<BufferLimit>,
}

impl Queue {
    fn is_ready(&self) -> bool {
        self.missed > 0 || !self.messages.is_empty()
    }

    fn exceeds(&self, limit: BufferLimit) -> bool {
        self.messages.len() > limit.messages || self.bytes > limit.bytes as u64
    }

    #[inline]
    fn pop(&mut self) -> Option<Message> {
        let message = self.messages.pop_front()?;
        self.bytes -= message.size();
        if self.messages.is_empty() {
            self.messages.shrink_to(IDLE_CAPACITY);
        }
        Some(message)
    }
}

impl Mailbox {
    pub(super) fn new(when_full: WhenFull) -> Self {
        Self {
            when_full,
            closed: false.into(),
            queue: Mutex::default(),
        }
    }

    /// Adds a message, and returns whether the receiver has to be woken.
    #[inline]
    pub(super) fn push(&self, message: Message, default_limit: BufferLimit) -> bool {
        let mut queue = self.queue.lock();
        if self.is_closed() {
            return false;
        }
        let (was_idle, limit) = (!queue.is_ready(), queue.limit.unwrap_or(default_limit));
        queue.bytes += message.size();
        queue.messages.push_back(message);
        if self.when_full == WhenFull::Close && queue.exceeds(limit) {
            self.closed.store(true, Relaxed);
        }
        while (self.is_closed() || queue.exceeds(limit)) && queue.pop().is_some() {
            queue.missed += 1;
        }
        (was_idle && queue.waker.is_some()) || self.is_closed()
    }

    pub(super) fn set_limit(&self, limit: BufferLimit) {
        self.queue.lock().limit = Some(limit);
    }

    pub(super) fn close(&self) {
        let _queue = self.queue.lock();
        self.closed.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// No lock may be held.
    pub(in crate::engine) fn wake(&self) {
        let waker = self.queue.lock().waker.take();
        wake(waker);
    }

    /// Waits for a message until `deadline`, or for good without one.
    pub(super) fn take_by(&self, deadline: Option<Instant>) -> Result<Option<Message>> {
        match self.take()? {
            None => block_until(deadline, poll_fn(|it| self.poll(it.waker()))).transpose(),
            message => Ok(message),
        }
    }

    #[inline]
    pub(super) fn take(&self) -> Result<Option<Message>> {
        self.next(&mut self.queue.lock())
    }

    pub(super) fn poll(&self, waker: &Waker) -> Poll<Result<Message>> {
        // Cloning and dropping a waker run the runtime's code, so neither is done under the lock.
        let mut waker = Some(waker.clone());
        let mut queue = self.queue.lock();
        let next = self.next(&mut queue).transpose();
        if next.is_none() {
            mem::swap(&mut queue.waker, &mut waker);
        }
        next.map_or(Poll::Pending, Poll::Ready)
    }

    /// Takes every message, and has `waker` told of the next.
    pub(super) fn take_all(&self, waker: &Waker) -> VecDeque<Message> {
        let mut waker = Some(waker.clone());
        let mut queue = self.queue.lock();
        mem::swap(&mut queue.waker, &mut waker);
        queue.bytes = 0;
        mem::take(&mut queue.messages)
    }

    #[inline]
    fn next(&self, queue: &mut Queue) -> Result<Option<Message>> {
        if queue.missed > 0 {
            return Err(Error::Lagged(mem::take(&mut queue.missed)));
        }
        match queue.pop() {
            None if self.is_closed() => Err(Error::Closed),
            message => Ok(message),
        }
    }
}
