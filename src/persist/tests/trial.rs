//! A keyspace on the simulated disk, led through steps while its promises are noted.
//!
//! Each transaction counts itself, appends its number to a list, and leaves it in another database.
//! So one that is missing, repeated or applied in part shows. No thread runs by itself.

use std::mem;
use std::time::Duration;

use super::disk::{Fault, Image, Machine, Promise, SimulatedDisk};
use crate::engine::Scope;
use crate::ops::{list, string};
use crate::persist::{Durability, FileStore, Fsync, Persistence, Stores};
use crate::prelude::*;
use crate::sync::{Arc, Mutex, thread};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Arrangement {
    Both,
    LogOnly,
    SnapshotOnly,
}

impl Arrangement {
    pub(super) const ALL: [Self; 3] = [Self::Both, Self::LogOnly, Self::SnapshotOnly];
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Setup {
    pub(super) arrangement: Arrangement,
    pub(super) fsync: Fsync,
}

/// A step that needs an open keyspace is left out while there is none.
#[derive(Debug, Clone, Copy)]
pub(super) enum Step {
    Open,
    Write,
    MustWrite,
    /// One that is undone if the log fails.
    Transaction,
    Batch,
    Sync,
    Save,
    /// The log switches segments with records still in its buffer.
    SaveInBatch,
    SaveWhileWriting,
    /// The log is found to be too long.
    Rewrite,
    /// Turns the log on or off, while another thread writes.
    Log(bool),
    /// Long enough for a failed snapshot to be tried again.
    Pause,
    Close,
    Drop,
    Kill,
    /// Power is lost, with half of what is unsynced.
    Tear,
    Heal,
}

#[derive(Clone)]
pub(super) struct Trial {
    setup: Setup,
    context: String,
    machine: Arc<Mutex<Machine>>,
    clock: ManualClock,
    db: Option<Keyspace>,
    /// The user has been told that the log is on.
    is_logging: bool,
}

impl Trial {
    pub(super) fn new(setup: Setup, image: Image, fault: Option<Fault>, context: &str) -> Self {
        let mut machine = Machine::default();
        (machine.now, machine.fault) = (image, fault);
        machine.end_process();
        Self {
            setup,
            context: format!("{setup:?}, {context}"),
            machine: Arc::new(Mutex::new(machine)),
            clock: ManualClock::new(),
            db: None,
            is_logging: false,
        }
    }

    /// Returns the disk as it was before each call, and at the end.
    pub(super) fn run(mut self, steps: &[Step]) -> Vec<Image> {
        for (index, &step) in steps.iter().enumerate() {
            let failed_before = self.machine.lock().failed_calls;
            if let Err(error) = self.take(step) {
                let failed = self.machine.lock().failed_calls;
                let may_be_suspended = matches!(
                    step,
                    Step::Write | Step::Transaction | Step::Batch | Step::SaveInBatch
                );
                let is_excused = match error {
                    Error::WritesSuspended(_) => may_be_suspended && failed > 0,
                    _ => failed > failed_before,
                };
                assert!(
                    is_excused,
                    "{}, step {index}, {step:?}: {error}",
                    self.context
                );
            }
        }
        let machine = &mut *self.machine.lock();
        machine.end_process();
        machine.history.push(machine.now.clone());
        mem::take(&mut machine.history)
    }

    fn take(&mut self, step: Step) -> Result<()> {
        match (step, self.db.clone()) {
            (Step::Open, None) => self.open()?,
            (Step::Heal, _) => self.machine.lock().fault = None,
            (Step::Open, _) | (_, None) => {}
            (Step::Write | Step::MustWrite, Some(db)) => self.acknowledge(self.transact(&db)?),
            (Step::Transaction, Some(db)) => self.acknowledge(self.transact_undoably(&db)?),
            (Step::Batch, Some(db)) => {
                self.acknowledge(db.batch(|db| self.transact(db).and(self.transact(db)))?);
            }
            (Step::Sync, Some(db)) => self.secure(&db, Keyspace::sync)?,
            (Step::Save, Some(db)) => self.secure(&db, Keyspace::save)?,
            (Step::SaveInBatch, Some(db)) => self.acknowledge(db.batch(|db| {
                self.transact(db)?;
                self.secure(db, Keyspace::save).and(self.transact(db))
            })?),
            (Step::SaveWhileWriting, Some(db)) => {
                self.while_writing(|| self.secure(&db, Keyspace::save))?;
            }
            (Step::Rewrite, Some(db)) => {
                let usual = db.durability().unwrap();
                db.instance()
                    .persistence()?
                    .set_durability(usual.clone().rewrite(1, 0))?;
                self.clock.advance(Duration::from_secs(11));
                db.instance().persistence()?.set_durability(usual)?;
            }
            (Step::Log(_), _) if self.setup.arrangement != Arrangement::Both => {}
            (Step::Log(on), Some(db)) => {
                self.is_logging = false;
                self.while_writing(|| db.set_durability(self.durability().log(on)))?;
                self.is_logging = on;
            }
            (Step::Pause, _) => self.clock.advance(Duration::from_secs(11)),
            (Step::Close, Some(db)) => {
                self.db = None;
                self.secure(&db, |db| db.clone().close())?;
            }
            (Step::Drop, Some(db)) => {
                let (count, failed_before) = (count(&db), self.machine.lock().failed_calls);
                drop((db, self.db.take()));
                if self.machine.lock().failed_calls == failed_before {
                    self.promise(|it| (it.acknowledged, it.durable) = (count, count));
                }
            }
            (Step::Kill | Step::Tear, _) => {
                self.machine.lock().end_process();
                self.db = None;
                if let Step::Tear = step {
                    let image = &mut self.machine.lock().now;
                    *image = image.after_power_loss().pop().unwrap();
                }
            }
        }
        Ok(())
    }

    fn open(&mut self) -> Result<()> {
        self.machine.lock().end_process();
        let mut stores = Stores::both(FileStore::on(SimulatedDisk::of(&self.machine)));
        match self.setup.arrangement {
            Arrangement::Both => {}
            Arrangement::LogOnly => stores.snapshots = None,
            Arrangement::SnapshotOnly => stores.log = None,
        }
        // A limit that is never reached leaves few shards.
        let db = (Keyspace::builder().max_keys(1000).clock(self.clock.clone())).build()?;
        let attached = Persistence::attach(db.engine(), stores, self.durability(), None, || Ok(()));
        if let Err(error) = attached.map(|(it, _)| db.instance().persistence.get_or_init(|| it)) {
            assert!(
                !matches!(error, Error::Damaged(_)),
                "{}: {error}",
                self.context
            );
            return Err(error);
        }

        let (found, promise) = (count(&db), self.machine.lock().now.promise);
        let numbers: Vec<_> = (1..=found).map(|it| it.to_string()).collect();
        let journal = db.lrange("journal", ..)?;
        let is_whole = journal
            .iter()
            .map(|it| &**it)
            .eq(numbers.iter().map(String::as_bytes))
            && db.select(1)?.get_as("count")?.unwrap_or(0) == found;
        assert!(is_whole, "{}: {}", self.context, db.describe()?);
        let is_kept = (promise.acknowledged..=promise.begun).contains(&found);
        assert!(is_kept, "{}: found {found} of {promise:?}", self.context);

        if db.persistence().is_some_and(|it| it.log_error.is_none()) {
            self.promise(|it| (it.acknowledged, it.durable) = (found, found));
        }
        self.is_logging = self.setup.arrangement != Arrangement::SnapshotOnly;
        self.db = Some(db);
        Ok(())
    }

    fn durability(&self) -> Durability {
        Durability::default().fsync(self.setup.fsync)
    }

    /// Returns the transaction's number. It hands nothing out, so it stays if the log fails.
    fn transact(&self, db: &Keyspace) -> Result<i64> {
        let (number, engine) = (self.begin(db), db.engine());
        let keys = [(0, "count"), (0, "journal"), (1, "count")];
        let keys = keys.map(|(db, name)| engine.key(db, name.as_bytes()));
        let outcome = engine.transact(Scope::Keys(&keys), |txn| {
            let text = number.to_string();
            string::set_plain(txn, &keys[0], text.as_bytes())?;
            list::push(txn, &keys[1], End::Back, &[text.as_bytes()])?;
            string::set_plain(txn, &keys[2], text.as_bytes())
        });
        let is_visible = match &outcome {
            Ok(()) | Err(Error::NotDurable(_)) => true,
            Err(Error::WritesSuspended(_)) => false,
            Err(error) => panic!("{}: {error}", self.context),
        };
        assert_eq!(count(db) == number, is_visible, "{}", self.context);
        outcome.map(|()| number)
    }

    fn transact_undoably(&self, db: &Keyspace) -> Result<i64> {
        let number = self.begin(db);
        let outcome = db.atomically(["count", "journal"], |tx| {
            tx.rpush("journal", [tx.incr("count")?])?;
            tx.select(1)?.set("count", number)
        });
        assert_eq!(count(db) == number, outcome.is_ok(), "{}", self.context);
        outcome.map(|()| number)
    }

    fn begin(&self, db: &Keyspace) -> i64 {
        let number = count(db) + 1;
        self.promise(|it| it.begun = it.begun.max(number));
        number
    }

    fn acknowledge(&self, number: i64) {
        if self.is_logging {
            self.promise(|it| it.acknowledged = it.acknowledged.max(number));
        }
        if self.is_logging && self.setup.fsync == Fsync::Always {
            self.promise(|it| it.durable = it.durable.max(number));
        }
    }

    /// Makes a call that, if it succeeds, promises everything before it.
    fn secure(&self, db: &Keyspace, call: fn(&Keyspace) -> Result<()>) -> Result<()> {
        let count = count(db);
        call(db)?;
        self.promise(|it| {
            it.acknowledged = it.acknowledged.max(count);
            it.durable = it.durable.max(count);
        });
        Ok(())
    }

    /// Another thread writes in the midst of `body`, and of its syncs unless it would wait for them.
    fn while_writing(&self, body: impl FnOnce() -> Result<()>) -> Result<()> {
        let other = self.clone();
        self.machine.lock().hook = Some(Arc::new(move |in_snapshot| {
            if in_snapshot || other.setup.fsync != Fsync::Always {
                let write = || other.clone().take(Step::Write);
                let _ = thread::scope(|scope| scope.spawn(write).join().unwrap());
            }
        }));
        let outcome = body();
        self.machine.lock().hook = None;
        outcome
    }

    fn promise(&self, change: impl FnOnce(&mut Promise)) {
        change(&mut self.machine.lock().now.promise);
    }
}

fn count(db: &Keyspace) -> i64 {
    db.get_as("count").unwrap().unwrap_or(0)
}
