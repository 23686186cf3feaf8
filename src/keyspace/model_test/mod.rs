//! Seeded model tests of the typed methods, with the engine's invariants checked after each step.
//!
//! A new method takes a variant in `call` and its meaning in `model`.

mod call;
mod model;
mod trial;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use rand::prelude::*;

use super::mirror::Mirror;
use crate::engine::{Candidate, EvictionPolicy, Millis, to_millis};
use crate::sync::{Arc, AtomicUsize, Ordering::Relaxed, thread};
use crate::{Builder, Clock, Eviction, Keyspace, ManualClock};
use call::Call;
use model::Model;
use trial::{Setup, Trial, random_transaction, transact};

fn observed(seed: u64) -> Setup {
    Setup {
        seed,
        lazy_expiry: seed % 2 == 1,
        listens: true,
        mirrors: true,
        changes_settings: false,
    }
}

fn try_each_policy(seeds: std::ops::Range<u64>, steps: usize, limited: impl Fn() -> Builder) {
    for (seed, &policy) in seeds.zip(Eviction::ALL.iter().cycle()) {
        Trial::new(observed(seed), limited().eviction(policy)).run(steps);
    }
}

fn try_changing_settings(seed: u64, steps: usize) {
    let setup = Setup {
        changes_settings: true,
        ..observed(seed)
    };
    Trial::new(setup, Keyspace::builder()).run(steps);
}

#[test]
fn calls_agree_with_a_plain_map() {
    Trial::new(Setup::default(), Keyspace::builder()).run(2000);
}

#[test]
fn calls_agree_when_keys_expire_only_on_lookup() {
    let setup = Setup {
        seed: 1,
        lazy_expiry: true,
        ..Setup::default()
    };
    Trial::new(setup, Keyspace::builder()).run(2000);
}

#[test]
fn effects_rebuild_the_keyspace() {
    for seed in 2..4 {
        Trial::new(
            Setup {
                listens: false,
                ..observed(seed)
            },
            Keyspace::builder(),
        )
        .run(800);
    }
}

#[test]
fn each_policy_keeps_a_limit_on_bytes() {
    try_each_policy(10..19, 250, || Keyspace::builder().max_memory(2500));
}

#[test]
fn each_policy_keeps_a_limit_on_keys() {
    try_each_policy(21..30, 250, || Keyspace::builder().max_keys(6));
}

#[test]
fn limits_and_policies_change_between_calls() {
    (30..32).for_each(|seed| try_changing_settings(seed, 1000));
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn many_more_seeds_agree() {
    try_each_policy(100..140, 2000, || Keyspace::builder().max_memory(2500));
    try_each_policy(201..241, 2000, || {
        Keyspace::builder().max_memory(12_000).max_keys(6)
    });
    (300..340).for_each(|seed| try_changing_settings(seed, 2000));
}

/// A keyspace with a mirror, for tests that make calls without a model.
struct Mirrored {
    db: Keyspace,
    clock: ManualClock,
    mirror: Arc<Mirror>,
}

impl Mirrored {
    fn new(builder: Builder) -> Self {
        let (clock, mirror) = (ManualClock::new(), Mirror::new(Keyspace::builder()));
        let db = builder.seed(1).clock(clock.clone()).build().unwrap();
        mirror.follow(&db);
        Self { db, clock, mirror }
    }

    fn step(&self, rng: &mut SmallRng) {
        let now = to_millis(self.clock.now());
        match rng.random_range(0..100) {
            0 => self.db.flushdb().unwrap(),
            1..5 => self.clock.advance(Duration::from_millis(5)),
            5..20 => {
                let (calls, ending) = random_transaction(rng, now);
                transact(&self.db, &calls, ending);
            }
            _ => {
                let call = Call::random(rng, now);
                let _ = call.make(&self.db.select(call.db.into()).unwrap());
            }
        }
    }

    fn compare(&self) {
        self.db.engine.validate();
        assert_eq!(
            Model::of(self.mirror.catch_up(), Millis::MIN),
            Model::of(&self.db.engine, Millis::MIN)
        );
    }
}

#[test]
fn effects_of_many_threads_rebuild_the_keyspace() {
    let cache = Keyspace::builder()
        .max_keys(12)
        .eviction(Eviction::AllKeysLru);
    for mirrored in &[Keyspace::builder(), cache].map(Mirrored::new) {
        thread::scope(|scope| {
            for mut rng in (0..4).map(SmallRng::seed_from_u64) {
                scope.spawn(move || (0..600).for_each(|_| mirrored.step(&mut rng)));
            }
        });
        mirrored.compare();
    }
}

/// Panics in every seventh call.
#[derive(Default)]
struct Flaky(AtomicUsize);

impl Flaky {
    fn call(&self) -> u32 {
        if self.0.fetch_add(1, Relaxed) % 7 == 6 {
            resume_unwind(Box::new(()));
        }
        0
    }
}

impl EvictionPolicy for Flaky {
    fn name(&self) -> &str {
        "flaky"
    }

    fn rank(&self, key: &Candidate) -> u64 {
        key.hash()
    }

    fn on_insert(&self, _: &Candidate) -> u32 {
        self.call()
    }

    fn on_hit(&self, _: u32, _: &dyn Fn() -> u32) -> u32 {
        self.call()
    }

    fn on_evict(&self, _: &Candidate) {
        self.call();
    }
}

#[test]
fn a_panicking_policy_leaves_the_books_and_the_effects_right() {
    let mirrored = Mirrored::new(
        Keyspace::builder()
            .max_keys(12)
            .eviction_policy(Flaky::default()),
    );
    let (mut rng, mut panics) = (SmallRng::seed_from_u64(1), 0);
    let now = to_millis(mirrored.clock.now());
    for _ in 0..1500 {
        let call = Call::random(&mut rng, now);
        if catch_unwind(AssertUnwindSafe(|| call.make(&mirrored.db))).is_err() {
            panics += 1;
            mirrored.compare();
        }
    }
    assert!(panics > 50);
}
