//! The adaptive policy: evict the key that promises the fewest hits for its bytes and its time.
//!
//! A key's [word] puts it in a *cell*, by how often it was used and how long ago. Threads count
//! the hits in each cell, and eviction's samples tell how many keys are there. Now and then the
//! [learner] adds both to the [history], which gives each cell its worth. [Ghosts](ghosts) extend
//! that to ages at which keys have been evicted. Ranking by hit density is the idea of LHD
//! (Beckmann, Chen and Cidon, NSDI 2018).
//!
//! Time is counted in inserts. A race between threads loses or repeats one observation.

mod ghosts;
mod history;
mod learner;
mod word;

use std::array;

use crossbeam_utils::CachePadded;

use super::named::Eviction;
use super::{Candidate, EvictionPolicy, Samples, Turnover};
use crate::sync::{AtomicBool, AtomicU32, AtomicU64, Mutex, Ordering::Relaxed, PerThread};
use ghosts::Ghosts;
use history::History;
use learner::{Learner, Observations, Period};
use word::{BUCKETS, CELLS, Word};

const TICKS_PER_TURNOVER: u64 = 128;
/// One tick, on a clock that keeps fractions.
const TICK: u64 = 1 << 32;
const LESSONS_PER_TURNOVER: usize = 4;
/// A lesson takes microseconds. A small cache has one after this few inserts at first, and spaces
/// them out to this many as it gains experience.
const FIRST_LESSON_INSERTS: u64 = 16;
const LATER_LESSON_INSERTS: u64 = 1024;
/// What a key costs beside its [size](Candidate::size): about its part of a table.
const KEY_OVERHEAD: usize = 20;

pub(super) struct Adaptive {
    /// The whole ticks of `progress.clock`, apart from it since every hit reads them.
    now: AtomicU32,
    /// An `f32` for each cell.
    worth: [AtomicU32; CELLS],
    threads: PerThread<Observations>,
    ghosts: CachePadded<Ghosts>,
    /// Keys have been evicted since the ghosts were last dropped.
    wants_ghosts: AtomicBool,
    progress: CachePadded<Progress>,
    school: Mutex<School>,
}

#[derive(Default)]
struct Progress {
    clock: AtomicU64,
    inserts: AtomicU64,
    /// The count of inserts at which to learn again.
    next_lesson: AtomicU64,
}

/// The learner, and the progress at its last lesson.
struct School {
    learner: Learner,
    clock: u64,
    inserts: u64,
    /// The inserts that have been learned from.
    experience: u64,
}

impl Adaptive {
    pub(super) fn new() -> Self {
        let policy = Self {
            now: 0.into(),
            worth: array::from_fn(|_| 0.into()),
            threads: PerThread::new(),
            ghosts: Ghosts::new().into(),
            wants_ghosts: false.into(),
            progress: CachePadded::default(),
            school: Mutex::new(School {
                learner: Learner::new(),
                clock: 0,
                inserts: 0,
                experience: 0,
            }),
        };
        policy.publish(&History::EMPTY);
        policy
    }

    #[inline]
    fn now(&self) -> u32 {
        self.now.load(Relaxed)
    }

    /// Counts a hit on a key or a ghost, and returns its new word. Out of line, so that the usual
    /// hit, which is not counted, saves no registers.
    #[inline(never)]
    fn count_hit(&self, word: Word, now: u32) -> Word {
        self.threads.mine().hits.add(word.cell(now));
        word.used(now)
    }

    /// The key's cell and its rank. Positive floats sort as their bits do.
    #[inline(always)]
    fn appraise(&self, key: &Candidate) -> (usize, u64) {
        let word = Word(key.word());
        let cell = word.cell(self.now());
        let cost = if key.size_matters() { word.size() } else { 1.0 };
        let density = f32::from_bits(self.worth[cell].load(Relaxed)) / cost;
        (cell, density.to_bits().into())
    }

    #[cold]
    fn learn(&self, keys: usize) {
        let Some(mut school) = self.school.try_lock() else {
            return;
        };
        let progress = &*self.progress;
        let (clock, inserts) = (progress.clock.load(Relaxed), progress.inserts.load(Relaxed));
        let period = Period {
            now: self.now(),
            ticks: clock.wrapping_sub(school.clock) as f32 / TICK as f32,
            inserts: (inserts - school.inserts) as usize,
            keys,
        };
        (school.clock, school.inserts) = (clock, inserts);
        if school.learner.learn(&period, &self.threads, &self.ghosts) {
            school.experience += period.inserts as u64;
            self.publish(&school.learner.history);
        }
        let least = (school.experience / 16).clamp(FIRST_LESSON_INSERTS, LATER_LESSON_INSERTS);
        let pause = least.max((keys / LESSONS_PER_TURNOVER) as u64);
        progress.next_lesson.store(inserts + pause, Relaxed);
    }

    fn publish(&self, history: &History) {
        for (class, cells) in self.worth.chunks(BUCKETS).enumerate() {
            for (cell, worth) in cells.iter().zip(history.worth(class)) {
                cell.store(worth.to_bits(), Relaxed);
            }
        }
    }
}

impl EvictionPolicy for Adaptive {
    fn name(&self) -> &str {
        Eviction::Adaptive.name()
    }

    fn rank(&self, key: &Candidate) -> u64 {
        self.appraise(key).1
    }

    fn on_insert(&self, key: &Candidate) -> u32 {
        let word = match self.ghosts.take(key.hash()) {
            Some(ghost) => self.count_hit(ghost, self.now()),
            None => Word::new(self.now(), 0),
        };
        word.with_size(key.size() + KEY_OVERHEAD).0
    }

    fn on_hit(&self, word: u32, _: &dyn Fn() -> u32) -> u32 {
        let now = self.now();
        if Word(word).was_used_at(now) {
            word
        } else {
            self.count_hit(Word(word), now).0
        }
    }

    fn on_resize(&self, key: &Candidate) -> u32 {
        Word(key.word()).with_size(key.size() + KEY_OVERHEAD).0
    }

    fn on_samples(&self, samples: &mut Samples) {
        if !self.wants_ghosts.load(Relaxed) {
            self.wants_ghosts.store(true, Relaxed);
        }
        let seen = &self.threads.mine().samples;
        samples.rank_with(|key| {
            let (cell, rank) = self.appraise(key);
            seen.add(cell);
            rank
        });
    }

    fn on_evict(&self, key: &Candidate) {
        self.ghosts.remember(key.hash(), Word(key.word()));
    }

    fn on_turnover(&self, turnover: Turnover) {
        let (inserts, keys, progress) = (turnover.inserts as u64, turnover.keys, &*self.progress);
        let step = TICKS_PER_TURNOVER * TICK / turnover.capacity as u64 * inserts;
        let now = (progress.clock.fetch_add(step, Relaxed).wrapping_add(step) / TICK) as u32;
        // A thread that was held up must not set the clock back.
        let _ = self.now.fetch_update(Relaxed, Relaxed, |shown| {
            (now.wrapping_sub(shown) as i32 > 0).then_some(now)
        });

        self.on_shrink(keys);
        if self.wants_ghosts.load(Relaxed) {
            self.ghosts.build(keys);
        }
        let inserts = progress.inserts.fetch_add(inserts, Relaxed) + inserts;
        if inserts >= progress.next_lesson.load(Relaxed) {
            self.learn(keys);
        }
    }

    fn on_shrink(&self, keys: usize) {
        if self.ghosts.drop_unless_fit_for(keys) {
            self.wants_ghosts.store(false, Relaxed);
            self.progress.next_lesson.store(0, Relaxed);
        }
    }

    fn frequency(&self, word: u32) -> Option<u8> {
        Some(Word(word).class() as u8)
    }

    fn memory(&self) -> usize {
        self.ghosts.bytes()
    }
}
