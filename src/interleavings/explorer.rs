//! Choosing schedules: which thread takes the next step, and when time passes.
//!
//! The main thread of a schedule does nothing but move time on. It runs when all others wait, and
//! at random steps besides, so a timeout or a background round can fall between any two steps.

use std::collections::BTreeSet;
use std::env;
use std::time::Duration;

use rand::prelude::*;
use shuttle::scheduler::{PctScheduler, RandomScheduler, Schedule, Scheduler, Task, TaskId};
use shuttle::{Config, FailurePersistence, Runner};

use crate::Result;
use crate::sync::{Arc, AtomicBool, Ordering::Relaxed, advance_time, thread};

const SCHEDULES: usize = 300;
const SEED: u64 = 1;

/// How far time moves at once.
pub(super) const TICK: Duration = Duration::from_millis(50);
/// After this many ticks time stops, so that the periodic threads cannot hide a deadlock.
const LAST_TICK: usize = 1000;
/// Each schedule has one of these as the mean number of steps between ticks.
const PACES: [u32; 3] = [60, 300, 3000];

/// Runs `scenario` under many schedules. Returns its outcomes, so that a test can show that the
/// race it is about went both ways.
pub(super) fn explore<T: Ord + Send + 'static>(scenario: fn() -> Result<T>) -> Vec<T> {
    let schedules = env::var("LARDER_SCHEDULES").map_or(SCHEDULES, |count| {
        count.parse().expect("LARDER_SCHEDULES is a number")
    });
    let share = schedules.div_ceil(4);
    let random = || Box::new(RandomScheduler::new_from_seed(SEED, share));
    // PCT finds a bug that needs `depth` steps in a certain order with a known least probability.
    let pct = |depth| Box::new(PctScheduler::new_from_seed(SEED, depth, share));
    let schedulers = [
        WithTime::new(random(), 1),
        WithTime::new(random(), 25),
        WithTime::new(pct(2), 1),
        WithTime::new(pct(4), 1),
    ];

    let mut config = Config::new();
    config.silence_warnings = true;
    config.failure_persistence = FailurePersistence::None;
    #[expect(clippy::disallowed_methods, reason = "it outlives the schedules")]
    let (sender, outcomes) = std::sync::mpsc::channel();
    for scheduler in schedulers {
        let sender = sender.clone();
        Runner::new(scheduler, config.clone()).run(move || _ = sender.send(keep_time(scenario)));
    }
    Vec::from_iter(BTreeSet::from_iter(outcomes.try_iter()))
}

fn keep_time<T: Send + 'static>(scenario: fn() -> Result<T>) -> T {
    let is_over = Arc::new(AtomicBool::new(false));
    let ending = is_over.clone();
    let running = thread::spawn(move || {
        let outcome = scenario().expect("the scenario failed");
        ending.store(true, Relaxed);
        outcome
    });
    for _ in 0..LAST_TICK {
        thread::yield_now();
        if is_over.load(Relaxed) {
            break;
        }
        advance_time(TICK);
    }
    running.join().expect("the scenario panicked")
}

/// Decides when the main thread ticks, and leaves the other threads to one of shuttle's schedulers.
struct WithTime {
    others: Box<dyn Scheduler>,
    /// The mean number of steps for which a choice of `others` holds.
    burst: u32,
    pace: u32,
    last_chosen: Option<TaskId>,
    rng: SmallRng,
}

impl WithTime {
    fn new(others: Box<dyn Scheduler>, burst: u32) -> Self {
        Self {
            others,
            burst,
            pace: PACES[0],
            last_chosen: None,
            rng: SmallRng::seed_from_u64(SEED),
        }
    }
}

impl Scheduler for WithTime {
    fn new_execution(&mut self) -> Option<Schedule> {
        self.pace = *PACES.choose(&mut self.rng)?;
        self.last_chosen = None;
        self.others.new_execution()
    }

    fn next_task(
        &mut self,
        offered: &[&Task],
        current: Option<TaskId>,
        is_yielding: bool,
    ) -> Option<TaskId> {
        let main = TaskId::from(0);
        // Parked threads are offered too, but waking them for no reason would hide a lost wake-up.
        let can_run = |id| offered.iter().any(|it| it.id() == id && it.runnable());
        let goes_on = current.is_some_and(can_run) && !is_yielding;
        if current == Some(main) && goes_on || can_run(main) && self.rng.random_ratio(1, self.pace)
        {
            return Some(main);
        }
        if goes_on && !self.rng.random_ratio(1, self.burst) {
            return current;
        }
        let mut others = offered.to_vec();
        others.retain(|task| task.runnable() && task.id() != main);
        if others.is_empty() {
            return Some(main);
        }
        let gives_way = is_yielding && current.is_some_and(|it| it != main && can_run(it));
        self.last_chosen = self.others.next_task(&others, self.last_chosen, gives_way);
        self.last_chosen
    }

    fn next_u64(&mut self) -> u64 {
        self.others.next_u64()
    }
}

mod tests {
    use super::*;
    use crate::interleavings::together;
    use crate::sync::{AtomicU32, Condvar, Mutex};

    #[test]
    fn a_racy_increment_is_sometimes_lost() {
        let totals = explore(|| {
            let total = AtomicU32::new(0);
            let increment = || {
                total.store(total.load(Relaxed) + 1, Relaxed);
                Ok(())
            };
            together([&increment, &increment]);
            Ok(total.load(Relaxed))
        });
        assert_eq!(totals, [1, 2]);
    }

    #[test]
    fn a_timeout_can_fire_before_or_after_a_thread_that_never_waits() {
        let was_ready = explore(|| {
            let (is_ready, changed) = (Mutex::new(false), Condvar::new());
            let wait = || {
                let mut is_ready = is_ready.lock();
                changed.wait_while_for(&mut is_ready, |it| !*it, TICK);
                Ok(*is_ready)
            };
            let prepare = || {
                (0..20).for_each(|_| drop(is_ready.lock()));
                *is_ready.lock() = true;
                changed.notify_one();
                Ok(true)
            };
            Ok(together([&wait, &prepare])[0])
        });
        assert_eq!(was_ready, [false, true]);
    }

    #[test]
    #[should_panic(expected = "deadlock")]
    fn a_thread_that_nobody_wakes_is_a_deadlock() {
        explore(|| {
            thread::park();
            Ok(())
        });
    }
}
