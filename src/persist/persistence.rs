//! The engine's sink when it has stores: its life from opening to closing.

use std::io::Read;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::task::{Poll, Waker};
use std::time::Duration;

use super::agenda::{Agenda, PersistenceStats};
use super::checkpoint::Checkpointer;
use super::codec;
use super::errand::Errand;
use super::header::Header;
use super::log::Log;
use super::recovery::{Recovery, Tail, recover};
use super::segments::FIRST;
use super::settings::Durability;
use super::stores::{Keeps, Stores};
use super::syncer::Syncer;
use crate::engine::{EffectSink, Encoding, Engine, Record, Ticket};
use crate::sync::{Arc, Background, Condvar, Mutex};
use crate::{Error, Result};

/// How often the saver looks at the rules.
const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Persistence {
    log: Log,
    /// Held for the whole of a snapshot, and before `agenda`. Absent once the stores are let go.
    checkpointer: Mutex<Option<Checkpointer>>,
    agenda: Mutex<Agenda>,
    agenda_changed: Condvar,
    syncer: Syncer,
    saver_thread: Background,
    syncer_thread: Background,
    directory: Option<PathBuf>,
    pub(crate) keeps: Keeps,
    pub(crate) recovery: Mutex<Recovery>,
}

impl Persistence {
    /// Loads what `stores` hold into a new engine, or else the snapshot `if_empty`, and becomes its
    /// sink. Nothing runs in the background until [`start`](Self::start).
    pub(crate) fn attach(
        engine: &Arc<Engine>,
        stores: Stores,
        durability: Durability,
        if_empty: Option<&mut dyn Read>,
    ) -> Result<Arc<Self>> {
        // No key may expire before there is a log to tell of it.
        let this = engine.load(|| {
            let this = Arc::new(Self::open(engine, stores, durability, if_empty)?);
            engine.set_sink(this.clone());
            Ok(this)
        })?;
        this.settle(engine).map(|()| this)
    }

    fn open(
        engine: &Arc<Engine>,
        stores: Stores,
        durability: Durability,
        if_empty: Option<&mut dyn Read>,
    ) -> Result<Self> {
        let keeps = stores.keeps();
        let durability = keeps.fit(durability)?;
        let is_seeded = if_empty.is_some();
        let mut found = recover(engine, &stores)?;
        if let Some(backup) = if_empty {
            if engine.stats().keys > 0 || !engine.libraries().sources.is_empty() {
                let refusal = "the store holds data already: load a snapshot into an empty one";
                return Err(Error::InvalidSetting(refusal.into()));
            }
            engine.load_from(backup)?;
        }

        let is_new = found.snapshot_bytes.is_none() && found.tail.is_none();
        if let Some(segments) = stores.segments().filter(|_| is_new && durability.log) {
            let (lineage, segment, len) = (found.lineage, FIRST, Header::LEN);
            segments.create(Header { lineage, segment })?;
            found.tail = Some(Tail {
                segment,
                len,
                ..Tail::default()
            });
        }
        let log = Log::new(stores.segments(), Arc::downgrade(engine));
        log.set_fsync(durability.fsync);
        found.tail.inspect(|tail| log.resume(tail));
        let mut agenda = Agenda::new(durability, found.snapshot_bytes.unwrap_or(0), engine.time());
        // With a snapshot from the start, the loss of the only segment cannot go unnoticed.
        agenda.requested = is_seeded || (keeps != Keeps::Log && found.snapshot_bytes.is_none());
        found.report.keys = engine.stats().keys;

        Ok(Self {
            log,
            directory: stores.directory.clone(),
            checkpointer: Mutex::new(Some(Checkpointer::new(stores, found.lineage))),
            agenda: Mutex::new(agenda),
            agenda_changed: Condvar::new(),
            syncer: Syncer::default(),
            saver_thread: Background::default(),
            syncer_thread: Background::default(),
            keeps,
            recovery: Mutex::new(found.report),
        })
    }

    /// Ends the opening, now that the keys fit the present and the limits.
    pub(crate) fn start(self: &Arc<Self>, engine: &Arc<Engine>) -> Result<()> {
        let (stats, mut recovery) = (engine.stats(), self.recovery.lock());
        (recovery.expired, recovery.evicted) = (stats.expired, stats.evicted);
        let start = |thread: &Background, name, run: fn(&Self, &Engine)| {
            let (this, engine) = (self.clone(), engine.clone());
            (thread.start(name, move || run(&this, &engine)))
                .map_err(|error| Error::storage("start the thread", name, &error))
        };
        start(&self.saver_thread, "larder-saver", Self::save_when_due)?;
        if self.keeps != Keeps::Snapshots {
            let sync = |this: &Self, engine: &Engine| this.syncer.run(engine, &this.log);
            start(&self.syncer_thread, "larder-syncer", sync)?;
        }
        Ok(())
    }

    /// Takes a snapshot of an instant no earlier than now.
    pub(crate) fn save(&self, engine: &Engine) -> Result<()> {
        self.save_if(engine, |_| true)
    }

    /// Has the saver take a snapshot of an instant no earlier than now.
    pub(crate) fn request_save(&self) -> Result<()> {
        self.amend(|agenda| agenda.requested = true)
    }

    /// [`save`](Self::save) on a background thread.
    pub(crate) fn save_for(&self, errand: Errand) -> Result<()> {
        self.amend(|agenda| {
            agenda.requested = true;
            agenda.errands.push(errand);
        })
    }

    /// [`sync`](Self::sync) on a background thread.
    pub(crate) fn sync_for(&self, errand: Errand) -> Result<()> {
        match self.log.has_everything() {
            true => self.syncer.sync_for(errand),
            false => self.save_for(errand),
        }
    }

    /// Whether every write so far is in the log, and synced.
    pub(crate) fn is_synced(&self) -> bool {
        self.log.is_synced()
    }

    /// Returns once every write so far would survive a loss of power.
    pub(crate) fn sync(&self, engine: &Engine) -> Result<()> {
        engine.check_usable()?;
        let is_logged = self.log.has_everything() && !self.agenda.lock().is_owed(&self.log);
        match is_logged {
            true => engine.forbid_reentry(|| self.log.sync(self.log.end())),
            false => self.save_if(engine, |agenda| self.lacks_something(agenda)),
        }
    }

    pub(crate) fn stats(&self) -> PersistenceStats {
        self.agenda.lock().stats(&self.log)
    }

    pub(crate) fn durability(&self) -> Durability {
        self.agenda.lock().durability.clone()
    }

    pub(crate) fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    /// Turning the log on or off takes a snapshot, which is left to the saver.
    pub(crate) fn set_durability(&self, durability: Durability) -> Result<()> {
        let durability = self.keeps.fit(durability)?;
        self.amend(|agenda| {
            self.log.set_fsync(durability.fsync);
            agenda.durability = durability;
        })
    }

    /// Takes the snapshot that the settings call for, if any.
    pub(crate) fn settle(&self, engine: &Engine) -> Result<()> {
        self.save_if(engine, |agenda| agenda.is_owed(&self.log))
    }

    /// Makes everything durable, and lets go of the stores. No write comes any more.
    pub(crate) fn close(&self, engine: &Engine, with_snapshot: bool) -> Result<()> {
        let _ = self.amend(|agenda| agenda.stop = true);
        self.saver_thread.join();
        // A failure of this makes a snapshot owed.
        let _ = engine.forbid_reentry(|| self.log.sync(self.log.end()));
        let saved = self.save_if(engine, |agenda| match with_snapshot || !self.log.is_on() {
            true => self.lacks_something(agenda),
            false => agenda.is_owed(&self.log),
        });
        let finished = engine.forbid_reentry(|| self.log.finish());
        self.log.release();
        self.checkpointer.lock().take();
        self.syncer.stop();
        self.syncer_thread.join();
        saved.and(finished)
    }

    fn lacks_something(&self, agenda: &Agenda) -> bool {
        agenda.is_owed(&self.log) || agenda.stats(&self.log).changes_since_save > 0
    }

    fn amend(&self, change: impl FnOnce(&mut Agenda)) -> Result<()> {
        let mut agenda = self.agenda.lock();
        if agenda.stop {
            return Err(Error::Closed);
        }
        change(&mut agenda);
        self.agenda_changed.notify_one();
        Ok(())
    }

    fn save_if(&self, engine: &Engine, wanted: impl FnOnce(&Agenda) -> bool) -> Result<()> {
        engine.check_usable()?;
        let mut held = self.checkpointer.lock();
        let checkpointer = held.as_mut().ok_or(Error::Closed)?;
        let mut agenda = self.agenda.lock();
        if !wanted(&agenda) {
            return Ok(());
        }
        let (with_log, errands) = (agenda.begin(), mem::take(&mut agenda.errands));
        drop(agenda);
        let outcome = checkpointer.run(engine, &self.log, with_log);
        let now = engine.forbid_reentry(|| engine.time());
        let outcome = self.agenda.lock().end(outcome, now);
        drop(held);
        Errand::finish_all(errands, &outcome);
        outcome
    }

    fn save_when_due(&self, engine: &Engine) {
        loop {
            let mut agenda = self.agenda.lock();
            if !agenda.requested && !agenda.stop {
                self.agenda_changed.wait_for(&mut agenda, TICK);
            }
            if agenda.stop {
                return;
            }
            drop(agenda);
            // A user's clock that panics once must not end saving for good.
            let _ = catch_unwind(AssertUnwindSafe(|| self.catch_up(engine)));
        }
    }
}

impl EffectSink for Persistence {
    fn encoding(&self) -> Option<&'static Encoding> {
        self.log.is_on().then_some(&codec::ENCODING)
    }

    fn append(&self, record: &Record) -> Ticket {
        self.log.append(record)
    }

    fn wait(&self, ticket: Ticket) -> Result<()> {
        self.log.wait(ticket)
    }

    fn poll(&self, ticket: Ticket, waker: &Waker) -> Poll<()> {
        self.syncer.poll(&self.log, ticket, waker)
    }

    /// A failure shows in the stats.
    fn catch_up(&self, engine: &Engine) {
        let now = engine.forbid_reentry(|| engine.time());
        let _ = self.save_if(engine, |agenda| agenda.is_due(&self.log, now));
    }

    fn shut_down(&self, engine: &Engine) {
        let _ = self.close(engine, false);
    }
}
