//! The primary's end of one conversation with one replica.

use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;
use std::{fmt, mem};

use super::message::{Request, parse_offset, position_to_bytes};
use super::wire::{Receiver, Sender, out_of_place};
use crate::engine::Engine;
use crate::persist::frame::Kind;
use crate::persist::{codec, snapshot};
use crate::sync::{Instant, Mutex, OnceLock, Oneshot, block_until, wake};
use crate::{Error, Keyspace, Result};

/// A replica says nothing longer.
const MAX_MESSAGE: u64 = 1 << 10;
/// After this long without a change, a thread that waits gets an empty frame.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);
/// A thread that has just caught up lets writes gather this long. Fetching each by itself would
/// cost a writer far more than the write.
const LINGER: Duration = Duration::from_micros(200);

/// The bytes that keep one [`Replica`](crate::replication::Replica) up to date, for one connection.
///
/// Pass what the replica sends to [`receive`](Self::receive), and send it what
/// [`next`](Self::next) or its kin yield. One thread or task can do each at the same time.
/// [`serve`](Self::serve) does both over a stream. After any error, drop the feed and the connection.
///
/// Writers never wait for a feed. One that is not read ends when it
/// [lags too far](Keyspace::set_max_replica_lag). One in a full sync holds a snapshot until it is
/// dropped, so a transport of your own needs a timeout for sending.
///
/// ```
/// use larder::replication::{Feed, Replica};
/// use larder::prelude::*;
///
/// let (primary, copy) = (Keyspace::new(), Keyspace::new());
/// let (feed, mut replica) = (Feed::new(&primary), Replica::new(&copy)?);
/// feed.receive(&replica.connect()?)?;
///
/// primary.set("greeting", "hello")?;
/// while let Some(bytes) = feed.try_next()? {
///     feed.receive(&replica.receive(&bytes)?)?;
/// }
/// assert_eq!(copy.get("greeting")?.unwrap(), "hello");
/// # Ok::<(), larder::Error>(())
/// ```
pub struct Feed {
    db: Keyspace,
    /// Taken before `output`.
    input: Mutex<Receiver>,
    output: Mutex<Output>,
    /// Its number among the readers of the history, once the request has come.
    reader: OnceLock<u64>,
    pub(super) failure: Oneshot<Error>,
    /// That of whoever waits for bytes, for the news that does not come from the history.
    waker: Mutex<Option<Waker>>,
}

#[derive(Default)]
struct Output {
    sender: Sender,
    /// The frame that comes before any other.
    due: Option<Vec<u8>>,
    snapshot: Option<snapshot::Writer<Vec<u8>>>,
    /// When it yielded the latest changes, unless it is behind.
    caught_up_at: Option<Instant>,
}

impl Feed {
    /// A feed of `db`, which may itself be a replica. It yields nothing until it has received a
    /// replica's request.
    pub fn new(db: &Keyspace) -> Self {
        Self {
            db: db.clone(),
            input: Mutex::new(Receiver::new(0, MAX_MESSAGE)),
            output: Mutex::default(),
            reader: OnceLock::new(),
            failure: Oneshot::default(),
            waker: Mutex::default(),
        }
    }

    /// Whether a connection that begins with `bytes` is a replica's, so that one port can serve
    /// both replicas and RESP. One byte is enough.
    ///
    /// ```
    /// assert!(!larder::replication::Feed::is_request(b"*1\r\n$4\r\nPING\r\n"));
    /// ```
    pub fn is_request(bytes: &[u8]) -> bool {
        bytes.first() == Some(&(Kind::Request as u8))
    }

    /// Takes the replica's next bytes, however they are split: its request, then acknowledgements.
    ///
    /// # Errors
    ///
    /// As with every method, [`LinkBroken`](Error::LinkBroken) or [`Closed`](Error::Closed).
    pub fn receive(&self, bytes: &[u8]) -> Result<()> {
        self.check()?;
        let had_request = self.reader.get().is_some();
        let take = |kind, mut payload: &[u8]| match (kind, self.reader.get()) {
            (Kind::Request, None) => self.begin(&Request::parse(payload)?),
            (Kind::Acknowledgement, Some(&reader)) => {
                (self.engine()).acknowledge(reader, parse_offset(&mut payload)?)
            }
            _ => Err(out_of_place(kind)),
        };
        let received = self.input.lock().receive(bytes, take);
        if !had_request {
            self.wake_sender();
        }
        received.map_err(|error| self.fail(error))
    }

    /// The next bytes for the replica, or `None` if it has been given everything so far.
    pub fn try_next(&self) -> Result<Option<Vec<u8>>> {
        self.advance(None)
    }

    /// Blocks the thread until there are bytes for the replica. An idle feed yields a heartbeat each
    /// second, so a connection that is silent for longer can be given up.
    pub fn next(&self) -> Result<Vec<u8>> {
        let caught_up_at = self.output.lock().caught_up_at;
        if let Some(time) = caught_up_at {
            block_until(Some(time + LINGER), self.failure.wait());
        }
        loop {
            let next = block_until(Some(Instant::now() + HEARTBEAT), self.next_async());
            if let Some(bytes) = next.transpose()?.or_else(|| self.heartbeat()) {
                return Ok(bytes);
            }
        }
    }

    /// [`next`](Self::next) for a task, on any runtime, and without heartbeats. Dropping the future
    /// loses nothing.
    ///
    /// ```
    /// async fn send_all(feed: &larder::replication::Feed, send: impl AsyncFn(Vec<u8>)) -> larder::Result<()> {
    ///     loop {
    ///         send(feed.next_async().await?).await;
    ///     }
    /// }
    /// ```
    pub async fn next_async(&self) -> Result<Vec<u8>> {
        poll_fn(|context| {
            let next = self.advance(Some(context.waker())).transpose();
            next.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Ends the conversation, unless it has ended, and returns why it has.
    pub(super) fn fail(&self, error: Error) -> Error {
        self.failure.set(error.clone());
        self.remove_reader();
        self.wake_sender();
        self.failure.get().unwrap_or(error)
    }

    /// Fails if the conversation has ended, or the primary has dropped the replica.
    pub(super) fn check_reader(&self) -> Result<()> {
        self.check()?;
        (self.reader.get()).map_or(Ok(()), |&reader| self.engine().check_reader(reader))
    }

    pub(super) fn is_sending_snapshot(&self) -> bool {
        self.output.lock().snapshot.is_some()
    }

    fn begin(&self, request: &Request) -> Result<()> {
        let engine = self.engine();
        let start = engine.add_reader(request.position, request.address, &codec::ENCODING)?;
        let mut output = self.output.lock();
        self.reader.get_or_init(|| start.reader);
        let kind = match start.capture {
            Some(capture) => {
                let writer = snapshot::Writer::standalone(capture, Vec::new());
                output.snapshot = Some(writer.map_err(Error::link)?);
                Kind::FullSync
            }
            None => Kind::PartialSync,
        };
        output.sender.offset = request.salt;
        output.due = Some((output.sender).frame(kind, &position_to_bytes(start.position)));
        Ok(())
    }

    fn advance(&self, waker: Option<&Waker>) -> Result<Option<Vec<u8>>> {
        if let Some(waker) = waker.cloned() {
            let _dropped_after_unlocking = self.waker.lock().replace(waker);
        }
        self.check()?;
        let Some(&reader) = self.reader.get() else {
            return self.engine().check_usable().map(|()| None);
        };
        let next = self.output.lock().next(self.engine(), reader, waker);
        next.map_err(|error| self.fail(error))
    }

    fn heartbeat(&self) -> Option<Vec<u8>> {
        let mut output = self.output.lock();
        let has_begun = self.reader.get().is_some() && output.due.is_none();
        (has_begun && output.snapshot.is_none()).then(|| output.sender.frame(Kind::Record, &[]))
    }

    fn check(&self) -> Result<()> {
        self.engine().check_process()?;
        self.failure.get().map_or(Ok(()), Err)
    }

    fn wake_sender(&self) {
        let waker = self.waker.lock().take();
        wake(waker);
    }

    fn remove_reader(&self) {
        if let Some(&reader) = self.reader.get() {
            self.engine().remove_reader(reader);
        }
    }

    pub(super) fn engine(&self) -> &Engine {
        self.db.engine()
    }
}

impl Output {
    fn next(
        &mut self,
        engine: &Engine,
        reader: u64,
        waker: Option<&Waker>,
    ) -> Result<Option<Vec<u8>>> {
        if self.due.is_some() {
            return Ok(self.due.take());
        } else if let Some(mut writer) = self.snapshot.take() {
            engine.check_usable().and(engine.check_reader(reader))?;
            let mut is_whole = false;
            while !is_whole && writer.output().is_empty() {
                is_whole = writer.step().map_err(Error::link)?.is_some();
            }
            let (kind, part) = (
                if is_whole { Kind::End } else { Kind::Block },
                mem::take(writer.output()),
            );
            self.snapshot = (!is_whole).then_some(writer);
            return Ok(Some(self.sender.frame(kind, &part)));
        }
        let Poll::Ready(transactions) = engine.read_log(reader, waker)? else {
            return Ok(None);
        };
        self.caught_up_at = transactions.is_latest.then(Instant::now);
        Ok(Some(self.sender.frame(Kind::Record, &transactions)))
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.remove_reader();
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed")
            .field("failure", &self.failure.get())
            .finish_non_exhaustive()
    }
}
