//! Random steps taken on a keyspace and on the model, which must agree after each.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use rand::prelude::*;

use super::call::{Answer, Call, DATABASES};
use super::model::{Model, Place};
use crate::engine::{Millis, RemovalCause, Resource, to_time};
use crate::keyspace::mirror::Mirror;
use crate::keyspace::silent_clock::SilentClock;
use crate::sync::Arc;
use crate::sync::mpsc::{Receiver, channel};
use crate::{Builder, Bytes, Error, Eviction, Keyspace, ManualClock, Result};

/// Long past, so that a mirror that looked at its own clock would expire everything.
pub(super) const START: Millis = 1_000_000;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Setup {
    pub(super) seed: u64,
    pub(super) lazy_expiry: bool,
    /// A listener and a sink each turn off some writes in place, so trials run without them too.
    pub(super) listens: bool,
    pub(super) mirrors: bool,
    pub(super) changes_settings: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Commit,
    Fail,
    Panic,
}

/// Makes `calls` in one transaction, and returns their answers however it ends.
pub(super) fn transact(db: &Keyspace, calls: &[Call], ending: Ending) -> Vec<Answer> {
    let mut answers = Vec::new();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        db.atomically(calls.iter().flat_map(Call::names), |tx| {
            for call in calls {
                answers.push(call.make(&tx.select(call.db.into())?));
            }
            match ending {
                Ending::Commit => Ok(()),
                Ending::Fail => Err(Error::NoSuchKey),
                Ending::Panic => resume_unwind(Box::new(ending)),
            }
        })
    }));
    match outcome {
        Ok(result) => assert_eq!(result.is_ok(), ending == Ending::Commit),
        Err(panic) => assert!(panic.is::<Ending>()),
    }
    answers
}

pub(super) fn random_transaction(rng: &mut SmallRng, now: Millis) -> (Vec<Call>, Ending) {
    let calls = (0..rng.random_range(0..7))
        .map(|_| Call::random(rng, now))
        .collect();
    let endings = [Ending::Commit, Ending::Commit, Ending::Fail, Ending::Panic];
    (calls, *endings.choose(rng).unwrap())
}

pub(super) struct Trial {
    setup: Setup,
    rng: SmallRng,
    db: Keyspace,
    clock: ManualClock,
    model: Model,
    mirror: Arc<Mirror>,
    evictions: Receiver<Place>,
}

impl Trial {
    pub(super) fn new(setup: Setup, builder: Builder) -> Self {
        let (clock, mirror) = (ManualClock::new(), Mirror::new(Keyspace::builder()));
        clock.set(to_time(START));
        let mut builder = if setup.lazy_expiry {
            builder.clock(SilentClock(clock.clone()))
        } else {
            builder.clock(clock.clone())
        };
        let (sender, evictions) = channel();
        if setup.listens {
            builder = builder.on_removal(move |db, removal| {
                if removal.cause() == RemovalCause::Evicted {
                    sender.send((db.db, removal.key().into())).unwrap();
                }
            });
        }
        let db = builder.seed(setup.seed).build().unwrap();
        if setup.mirrors {
            mirror.follow(&db);
        }
        let (rng, model) = (
            SmallRng::seed_from_u64(setup.seed),
            Model::of(&db.engine, START),
        );
        Self {
            setup,
            rng,
            db,
            clock,
            model,
            mirror,
            evictions,
        }
    }

    pub(super) fn run(mut self, steps: usize) {
        for number in 0..steps {
            let before = self.db.stats();
            let (step, may_exceed) = self.step();
            let context = format!(
                "step {number} of {:?}, {:?}: {step}",
                self.setup,
                self.db.eviction()
            );
            self.learn_evictions();
            self.db.engine.validate();
            assert_eq!(
                Model::of(&self.db.engine, self.model.now),
                self.model,
                "{context}"
            );

            let after = self.db.stats();
            if !self.setup.lazy_expiry {
                assert_eq!(after.keys, self.model.keys.len(), "{context}");
            }
            for (before, after, limit) in [
                (before.used_memory, after.used_memory, self.db.max_memory()),
                (before.keys, after.keys, self.db.max_keys()),
            ] {
                if limit.is_some_and(|limit| after > limit) {
                    assert!(
                        after <= before || may_exceed,
                        "{before} to {after} at {context}"
                    );
                    assert!(
                        !self.model.keys.keys().any(|key| self.is_evictable(key)),
                        "{context}"
                    );
                }
            }
            if self.setup.mirrors && (number % 16 == 0 || number + 1 == steps) {
                assert_eq!(
                    Model::of(self.mirror.catch_up(), self.model.now),
                    self.model,
                    "{context}"
                );
            }
        }
    }

    /// Returns the step in words, and whether it may pass a limit when no key can be evicted.
    fn step(&mut self) -> (String, bool) {
        let now = self.model.now;
        let number = *DATABASES.choose(&mut self.rng).unwrap();
        match self.rng.random_range(0..200) {
            0 => {
                self.select(number).flushdb().unwrap();
                self.model.keys.retain(|(db, _), _| *db != number);
                ("flushdb".into(), false)
            }
            1 if self.rng.random_ratio(1, 4) => {
                self.db.flushall().unwrap();
                self.model.keys.clear();
                ("flushall".into(), false)
            }
            2..6 => {
                self.compare_listings(number);
                ("listing".into(), false)
            }
            6..14 if self.setup.changes_settings => {
                self.change_a_setting().unwrap();
                ("setting".into(), false)
            }
            14..30 => {
                let millis = self.rng.random_range(0..8);
                self.clock.advance(Duration::from_millis(millis));
                self.model.move_to(now + millis as Millis);
                ("time".into(), false)
            }
            30..60 => {
                let (calls, ending) = random_transaction(&mut self.rng, now);
                let before = self.model.clone();
                for (call, answer) in calls.iter().zip(transact(&self.db, &calls, ending)) {
                    self.compare(call, answer);
                }
                if ending != Ending::Commit {
                    self.model = before;
                }
                // It can pin or persist the keys that its earlier writes counted on evicting.
                (format!("{calls:?}, {ending:?}"), true)
            }
            _ => {
                let call = Call::random(&mut self.rng, now);
                self.compare(&call, call.make(&self.select(call.db)));
                (format!("{call:?}"), call.skips_admission())
            }
        }
    }

    fn compare(&mut self, call: &Call, answer: Answer) {
        match answer {
            Err(Error::OutOfMemory) => {
                assert!(self.db.max_memory().or(self.db.max_keys()).is_some())
            }
            Err(Error::ExceedsLimit { needed, limit }) => {
                assert!(needed > limit && Some(limit as usize) == self.db.max_memory());
            }
            _ => assert_eq!(
                answer,
                self.model.make(call),
                "{call:?} in {:?}",
                self.setup
            ),
        }
    }

    fn compare_listings(&self, number: u8) {
        let db = self.select(number);
        let names = self.model.keys.keys().filter(|(db, _)| *db == number);
        let expected: Vec<Bytes> = names.map(|(_, name)| name.clone()).collect();
        for mut listed in [
            db.keys("*").unwrap(),
            db.scan().map(Result::unwrap).collect(),
        ] {
            listed.sort();
            assert_eq!(listed, expected);
        }
        if !self.setup.lazy_expiry {
            assert_eq!(db.dbsize(), Ok(expected.len()));
        }
    }

    fn change_a_setting(&mut self) -> Result<()> {
        let Self { db, rng, .. } = self;
        let limited = rng.random_ratio(3, 4);
        // The mirror is a sink, for whose sake the handle would refuse the lowest limits.
        let set = |resource, limit| db.engine.reconfigure(|txn| txn.set_limit(resource, limit));
        match rng.random_range(0..4) {
            0 => set(
                Resource::Bytes,
                limited.then(|| rng.random_range(0..20_000)),
            ),
            1 => set(Resource::Keys, limited.then(|| rng.random_range(0..20))),
            2 => db.set_eviction(*Eviction::ALL.choose(rng).unwrap()),
            _ => db.set_eviction_samples(rng.random_range(1..=64)),
        }
    }

    fn learn_evictions(&mut self) {
        for key in self.evictions.try_iter() {
            // A key that has expired unseen may be evicted too, and the model has dropped it.
            let unseen = self.setup.lazy_expiry && !self.model.keys.contains_key(&key);
            assert!(
                unseen || self.is_evictable(&key),
                "{key:?} in {:?}",
                self.setup
            );
            self.model.keys.remove(&key);
        }
    }

    fn is_evictable(&self, key: &Place) -> bool {
        let (record, policy) = (&self.model.keys[key], self.db.eviction_name());
        !record.pinned
            && (policy == "adaptive"
                || policy.starts_with("allkeys")
                || (policy.starts_with("volatile") && record.deadline.is_some()))
    }

    fn select(&self, number: u8) -> Keyspace {
        self.db.select(number.into()).unwrap()
    }
}
