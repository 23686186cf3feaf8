//! The engine's sink when it has stores: its life from opening to closing.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::task::{Poll, Waker};
use std::time::Duration;

use super::checkpoint::Checkpointer;
use super::codec;
use super::completion::Completion;
use super::header::Header;
use super::log::{Log, LogError};
use super::recovery::{self, Recovery, Tail};
use super::schedule::{PersistenceStats, Schedule};
use super::segments::FIRST;
use super::settings::Durability;
use super::space::Occupancy;
use super::store::{ReadOnlyStore, is_out_of_space};
use super::stores::{StoreKinds, Stores};
use super::syncer::Syncer;
use crate::engine::{EffectSink, Encoding, Engine, Record, Ticket};
use crate::sync::{Arc, Background, Instant, Mutex, MutexGuard, WorkQueue, contain_panic};
use crate::{Error, Result};

/// How often the saver looks at the schedule.
const TICK: Duration = Duration::from_millis(100);

/// Held for the whole of a snapshot. It is empty once the stores are let go.
type SaveLock<'a> = MutexGuard<'a, Option<Checkpointer>>;

pub(crate) struct Persistence {
    pub(super) log: Log,
    /// Locked before `schedule`.
    checkpointer: Mutex<Option<Checkpointer>>,
    schedule: Mutex<Schedule>,
    /// The commands that wait for the saver's next snapshot. It is closed when closing begins.
    save_requests: WorkQueue<Completion>,
    syncer: Syncer,
    saver_thread: Background,
    syncer_thread: Background,
    directory: Option<PathBuf>,
    pub(crate) kinds: StoreKinds,
}

/// Loads one instant of `directory` into a new engine, without locking or changing anything.
pub(crate) fn load_read_only(engine: &Engine, directory: &Path) -> Result<Recovery> {
    let stores = Stores::both(ReadOnlyStore::open(directory)?);
    engine.load(|| Ok(recovery::read(engine, &stores)?.report))
}

/// Opening and closing.
impl Persistence {
    /// Loads what `stores` hold into a new engine, or else the snapshot `if_empty`, and becomes its
    /// sink. `check` sees the data before the stores change, and may refuse it. Nothing runs in the
    /// background until [`start`](Self::start).
    pub(crate) fn attach(
        engine: &Arc<Engine>,
        stores: Stores,
        durability: Durability,
        if_empty: Option<&mut dyn Read>,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<(Arc<Self>, Recovery)> {
        let durability = stores.kinds().fit(durability)?;
        let is_seeded = if_empty.is_some();
        // No key may expire before there is a log to tell of it.
        let (this, mut report) = engine.load(|| {
            let mut found = recovery::read(engine, &stores)?;
            if let Some(backup) = if_empty {
                if found.report.keys > 0 || !engine.libraries().sources.is_empty() {
                    let refusal = "the store holds data already: load a snapshot into an empty one";
                    return Err(Error::InvalidSetting(refusal.into()));
                }
                engine.load_from(backup)?;
            }
            check()?;
            let this = Arc::new(Self::resume(engine, stores, durability, &mut found)?);
            engine.set_sink(this.clone());
            Ok((this, found.report))
        })?;
        report.keys = engine.stats().keys;
        this.schedule.lock().is_requested |= is_seeded;
        match this.save_if_needed(engine) {
            // A full disk must not keep anybody from reading, and from deleting keys.
            Err(error @ Error::Storage { kind, .. })
                if is_out_of_space(kind) && this.log.has_failed() && !is_seeded =>
            {
                this.log.fail_to_write(error);
            }
            outcome => outcome?,
        }
        Ok((this, report))
    }

    fn resume(
        engine: &Arc<Engine>,
        stores: Stores,
        durability: Durability,
        found: &mut recovery::Recovered,
    ) -> Result<Self> {
        if let Some(segments) = stores.segments() {
            found.clean_up(&segments)?;
            if found.snapshot_bytes.is_none() && found.tail.is_none() && durability.log {
                let (store_id, segment) = (found.store_id, FIRST);
                segments.create(Header { store_id, segment })?;
                found.tail = Some(Tail::empty(segment));
            }
        }
        let log = Log::new(
            stores.segments(),
            stores.share_space(),
            found.snapshot_bytes.unwrap_or(0),
            Arc::downgrade(engine),
        );
        log.configure(&durability);
        if let Some(tail) = &found.tail {
            log.resume(tail);
            if !tail.is_durable {
                let cause = std::io::Error::other("it did not end cleanly");
                log.fail(Error::io("continue", "the log", cause));
            }
        }
        let (kinds, mut schedule) = (stores.kinds(), Schedule::new(durability, engine.time()));
        // With a snapshot from the start, the loss of the only segment cannot go unnoticed.
        schedule.is_requested = kinds != StoreKinds::Log && found.snapshot_bytes.is_none();

        Ok(Self {
            log,
            directory: stores.directory(),
            checkpointer: Mutex::new(Some(Checkpointer::new(stores, found.store_id))),
            schedule: Mutex::new(schedule),
            save_requests: WorkQueue::default(),
            syncer: Syncer::default(),
            saver_thread: Background::default(),
            syncer_thread: Background::default(),
            kinds,
        })
    }

    /// Starts the threads, now that the keys fit the present and the limits.
    pub(crate) fn start(self: &Arc<Self>, engine: &Arc<Engine>) -> Result<()> {
        let start = |thread: &Background, name, run: fn(&Self, &Engine)| {
            let (this, engine) = (self.clone(), engine.clone());
            (thread.start(name, move || run(&this, &engine)))
                .map_err(|error| Error::io("start the thread", name, error))
        };
        start(&self.saver_thread, "larder-saver", Self::run_saver)?;
        if self.kinds != StoreKinds::Snapshots {
            let sync = |this: &Self, engine: &Engine| this.syncer.run(this, engine);
            start(&self.syncer_thread, "larder-syncer", sync)?;
        }
        Ok(())
    }

    /// Makes everything durable, and lets go of the stores. No write comes any more.
    pub(crate) fn close(&self, engine: &Engine, with_snapshot: bool) -> Result<()> {
        self.save_requests.close();
        self.saver_thread.join();
        self.look_for_lost_files();
        // If this fails, a snapshot is needed.
        let _ = self.sync_log(engine);
        let saved = self.save_if(engine, |schedule| {
            match with_snapshot || !self.log.is_on() {
                true => schedule.is_behind(&self.log),
                false => schedule.is_needed(&self.log),
            }
        });
        let finished = self.finish_log(engine);
        self.undo_unconfirmed(engine);
        self.log.release();
        self.checkpointer.lock().take();
        self.syncer.stop();
        self.syncer_thread.join();
        saved.and(finished)
    }

    /// Leaves the log in a state where a missing tail shows: marked as closed, or else empty.
    fn finish_log(&self, engine: &Engine) -> Result<()> {
        let mut lock = self.checkpointer.lock();
        let is_done = engine.forbid_reentry(|| match (self.log.finish()?, &*lock) {
            (Some((segment, len)), Some(checkpointer)) => checkpointer.mark_end(segment, len),
            _ => Ok(true),
        });
        if is_done? {
            Ok(())
        } else {
            self.save_locked(engine, &mut lock)
        }
    }
}

/// What users ask for.
impl Persistence {
    /// Takes a snapshot of an instant no earlier than now.
    pub(crate) fn save(&self, engine: &Engine) -> Result<()> {
        self.save_if(engine, |_| true)
    }

    /// Has the saver take a snapshot of an instant no earlier than now.
    pub(crate) fn request_save(&self) -> Result<()> {
        self.reschedule(|schedule| schedule.is_requested = true)
    }

    /// [`save`](Self::save) on a background thread.
    pub(crate) fn save_for(&self, completion: Completion) -> Result<()> {
        (self.save_requests.push(completion)).map_err(|_| Error::Closed)
    }

    /// [`sync`](Self::sync) on a background thread.
    pub(crate) fn sync_for(&self, completion: Completion) -> Result<()> {
        match self.log.has_everything() {
            true => self.syncer.sync_for(completion),
            false => self.save_for(completion),
        }
    }

    /// Whether every write so far is in the log, and synced.
    pub(crate) fn is_synced(&self) -> bool {
        self.log.is_synced()
    }

    /// Returns once every write so far would survive a loss of power.
    pub(crate) fn sync(&self, engine: &Engine) -> Result<()> {
        engine.check_usable()?;
        self.look_for_lost_files();
        match self.log.has_everything() && !self.schedule.lock().is_needed(&self.log) {
            true => self.sync_log(engine),
            false => self.save_if(engine, |schedule| schedule.is_behind(&self.log)),
        }
    }

    pub(crate) fn stats(&self) -> PersistenceStats {
        self.schedule.lock().stats(&self.log)
    }

    pub(crate) fn durability(&self) -> Durability {
        self.schedule.lock().durability.clone()
    }

    pub(crate) fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    /// Turning the log on or off takes a snapshot, which is left to the saver.
    pub(crate) fn set_durability(&self, durability: Durability) -> Result<()> {
        let durability = self.kinds.fit(durability)?;
        self.reschedule(|schedule| {
            self.log.configure(&durability);
            // The new settings may lift the refusal of writes.
            schedule.is_requested |= self.log.is_full();
            schedule.durability = durability;
        })
    }

    /// Takes the snapshot that the settings call for, if any.
    pub(crate) fn save_if_needed(&self, engine: &Engine) -> Result<()> {
        self.save_if(engine, |schedule| schedule.is_needed(&self.log))
    }
}

/// Taking snapshots.
impl Persistence {
    fn reschedule(&self, change: impl FnOnce(&mut Schedule)) -> Result<()> {
        let mut schedule = self.schedule.lock();
        if self.save_requests.is_closed() {
            return Err(Error::Closed);
        }
        change(&mut schedule);
        self.save_requests.interrupt();
        Ok(())
    }

    fn run_saver(&self, engine: &Engine) {
        let next_tick = || Some(Instant::now() + TICK);
        while let Some(completions) = self.save_requests.take(usize::MAX, next_tick()) {
            // A user's clock that panics once must not end saving for good.
            contain_panic(|| match completions.is_empty() {
                true => self.catch_up(engine),
                false => Completion::finish_all(completions, &self.save(engine)),
            });
        }
    }

    /// A snapshot that is under way replaces them anyway.
    fn look_for_lost_files(&self) {
        if let Some(lock) = self.checkpointer.try_lock()
            && lock.as_ref().is_some_and(Checkpointer::has_lost_files)
        {
            self.schedule.lock().has_lost_files = true;
        }
    }

    fn save_if(&self, engine: &Engine, wanted: impl FnOnce(&Schedule) -> bool) -> Result<()> {
        engine.check_usable()?;
        let mut lock = self.checkpointer.lock();
        lock.as_ref().ok_or(Error::Closed)?;
        let is_wanted = wanted(&self.schedule.lock());
        if is_wanted {
            self.save_locked(engine, &mut lock)
        } else {
            Ok(())
        }
    }

    fn save_locked(&self, engine: &Engine, lock: &mut SaveLock) -> Result<()> {
        let checkpointer = lock.as_mut().ok_or(Error::Closed)?;
        let (with_log, used_memory) = (self.schedule.lock().begin(), engine.used_memory());
        let mut outcome = checkpointer.run(engine, &self.log, with_log);
        if outcome.is_ok() && self.log.has_failed() {
            // It has failed after the snapshot's instant.
            outcome = checkpointer.run(engine, &self.log, with_log);
        }
        engine.forbid_reentry(|| {
            let free_space = self.log.reassess_space(outcome.is_ok());
            if outcome.is_err() {
                // What the snapshot was to hold in the log's place has to be written after all.
                let _ = self.log.fail_if_no_room(self.log.sync(self.log.end()));
            }
            let occupancy = self.log.is_full().then_some(Occupancy {
                used_memory,
                free_space,
            });
            let now = engine.time();
            self.schedule.lock().end(&outcome, occupancy, now);
        });
        outcome
    }
}

/// Waiting for the log, when its disk is full or failing.
impl Persistence {
    pub(super) fn sync_log(&self, engine: &Engine) -> Result<()> {
        let end = self.log.end();
        self.retry_with_room(engine, || self.log.sync(end))
    }

    /// Makes a call of the log. If that finds no room, a snapshot takes the log's place.
    pub(super) fn retry_with_room(
        &self,
        engine: &Engine,
        call: impl Fn() -> Result<(), LogError>,
    ) -> Result<()> {
        let attempt = || engine.forbid_reentry(&call);
        match attempt() {
            Err(LogError::NoRoom) => {}
            outcome => return self.log.fail_if_no_room(outcome),
        }
        // The snapshot that is under way may be enough.
        let mut lock = self.checkpointer.lock();
        if let Err(LogError::NoRoom) = attempt() {
            let _ = self.save_locked(engine, &mut lock);
        }
        self.log.fail_if_no_room(attempt())
    }

    /// Takes a snapshot on a full disk, if keys have been deleted or space freed since the last try.
    fn try_to_end_full_disk(&self, engine: &Engine) {
        let is_worth_it = || {
            let now = Occupancy {
                used_memory: engine.used_memory(),
                free_space: engine.forbid_reentry(|| self.log.free_space()),
            };
            self.log.is_full() && self.schedule.lock().might_make_room(now)
        };
        if self.log.is_full() && is_worth_it() {
            let mut lock = self.checkpointer.lock();
            if is_worth_it() {
                let _ = self.save_locked(engine, &mut lock);
            }
        }
    }

    /// Gives back what the calls that a failure has hit were to hand out.
    fn undo_unconfirmed(&self, engine: &Engine) {
        if !self.log.has_undo() {
            return;
        }
        // No snapshot may confirm the records meanwhile.
        let lock = self.checkpointer.lock();
        if self.log.has_undo() {
            engine.forbid_reentry(|| self.log.cut_unconfirmed());
            // Once the shards are locked, they keep snapshots out. The listener may want one.
            engine.undo(|| (self.log.abandon_unconfirmed(), drop(lock)).0);
        }
    }
}

impl EffectSink for Persistence {
    fn encoding(&self) -> Option<&'static Encoding> {
        self.log.is_on().then_some(&codec::ENCODING)
    }

    fn append(&self, record: &mut Record) -> Ticket {
        self.log.append(record)
    }

    fn wait(&self, engine: &Engine, ticket: Ticket) -> Result<()> {
        let outcome = self.retry_with_room(engine, || self.log.wait(ticket));
        self.try_to_end_full_disk(engine);
        outcome.or_else(|error| {
            self.undo_unconfirmed(engine);
            // A snapshot may have confirmed it first.
            self.log.outcome_of(ticket).unwrap_or(Err(error))
        })
    }

    fn poll(&self, ticket: Ticket, waker: &Waker) -> Poll<()> {
        let is_over = |outcome: Result<()>| outcome.is_ok() || !self.log.has_undo();
        match self.log.outcome_of(ticket).is_some_and(is_over) && !self.log.is_full() {
            true => Poll::Ready(()),
            false => self.syncer.poll(ticket, waker),
        }
    }

    fn is_abandoned(&self, ticket: Ticket) -> bool {
        self.log.is_abandoned(ticket)
    }

    /// A failure shows in the stats.
    fn catch_up(&self, engine: &Engine) {
        let now = engine.forbid_reentry(|| engine.time());
        self.look_for_lost_files();
        self.try_to_end_full_disk(engine);
        let _ = self.save_if(engine, |schedule| schedule.is_due(&self.log, now));
    }

    fn shut_down(&self, engine: &Engine) {
        let _ = self.close(engine, false);
    }
}
