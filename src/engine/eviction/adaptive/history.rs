//! How often the keys of each cell have been hit, and what a key in it is therefore worth.

use std::array;

use super::word::{BUCKETS, CELLS, CLASSES, ages, uses};

/// Observations lose half their weight in this many ticks, while the workload stays as it is.
const HALF_LIFE: f32 = 8192.0;
/// In this many ticks, observations lose the share of their weight that they failed to predict.
const SURPRISE_TICKS: f32 = 64.0;
/// Figures fade no further, since arithmetic on subnormal floats is slow.
const NEGLIGIBLE: f32 = 1e-9;
/// The weight of the next younger and older bucket in a bucket's rate.
const NEIGHBOUR_WEIGHT: f32 = 0.5;
/// Without data, a key expects a hit after its age plus this many ticks. That prefers recent keys,
/// and makes an age that no key has reached worth trying.
const PRIOR_TICKS: f32 = 128.0;
/// How many observed hits that expectation counts for.
const PRIOR_HITS: f32 = 0.15;
/// Extra worth for each counted use: a key that is hit again will be worth more after that, too.
const USE_BONUS: f32 = 0.5;
/// A class is idle if it has under this share of the hits that its exposure would earn on average.
const IDLE_SHARE: f32 = 0.125;

/// What has been seen of each cell in some stretch of time.
pub(super) struct History {
    pub(super) hits: [f32; CELLS],
    /// The ticks that keys, cached or ghosts, have spent in the cell.
    pub(super) exposure: [f32; CELLS],
}

impl History {
    pub(super) const EMPTY: Self = Self {
        hits: [0.0; CELLS],
        exposure: [0.0; CELLS],
    };

    /// Adds the last `ticks`, and lets what came before them fade. Returns the share of that which
    /// is kept.
    pub(super) fn extend(&mut self, latest: &Self, ticks: f32) -> f32 {
        let kept = 0.5_f32.powf(ticks / HALF_LIFE)
            * (1.0 - self.surprise_at(latest)).powf(ticks / SURPRISE_TICKS);
        let fade = |figure: f32| (figure * kept).max(NEGLIGIBLE);
        for cell in 0..CELLS {
            self.hits[cell] = fade(self.hits[cell]) + latest.hits[cell];
            self.exposure[cell] = fade(self.exposure[cell]) + latest.exposure[cell];
        }
        kept
    }

    /// The share of hits, seen or expected, that differ by more than chance explains: 0 to 1.
    fn surprise_at(&self, latest: &Self) -> f32 {
        let (mut unexplained, mut all) = (0.0, 1.0);
        for cell in (0..CELLS).filter(|&cell| self.exposure[cell] >= 1.0) {
            let expected = latest.exposure[cell] * self.hits[cell] / self.exposure[cell];
            let seen = latest.hits[cell];
            unexplained += ((seen - expected).abs() - 2.0 * (seen + expected).sqrt()).max(0.0);
            all += seen + expected;
        }
        (unexplained / all).min(1.0)
    }

    pub(super) fn idle_classes(&self) -> [bool; CLASSES] {
        let sum = |figures: &[f32]| figures.iter().sum::<f32>();
        let rate = sum(&self.hits) / sum(&self.exposure);
        array::from_fn(|class| {
            let cells = class * BUCKETS..(class + 1) * BUCKETS;
            // One hit more, so that a class with few keys is not idle by chance.
            sum(&self.hits[cells.clone()]) + 1.0 < IDLE_SHARE * rate * sum(&self.exposure[cells])
        })
    }

    /// For each bucket of a class, the most hits a tick that holding a key from there can earn.
    ///
    /// A key that is quiet now may be due later, as in a loop, so every horizon counts. Going
    /// from old to young, a bucket's stay takes in the best stays after it while they are denser.
    pub(super) fn worth(&self, class: usize) -> [f32; BUCKETS] {
        let [hits, exposure] = [&self.hits, &self.exposure].map(|all| smooth(all, class));
        let uses = uses(class) as f32;
        let mut stays: [Stay; BUCKETS] = array::from_fn(|bucket| {
            let ages = ages(bucket);
            let prior = (ages.start.midpoint(ages.end) + PRIOR_TICKS) / (1.0 + uses);
            let rate = (hits[bucket] + PRIOR_HITS) / (exposure[bucket] + PRIOR_HITS * prior);
            Stay::at_rate(rate, ages.end - ages.start)
        });
        let mut ends = [BUCKETS; BUCKETS];
        for bucket in (0..BUCKETS).rev() {
            let (mut stay, mut end) = (stays[bucket], bucket + 1);
            while end < BUCKETS && stays[end].is_denser_than(stay) {
                (stay, end) = (stay.followed_by(stays[end]), ends[end]);
            }
            (stays[bucket], ends[bucket]) = (stay, end);
        }
        stays.map(|stay| stay.hit_chance / stay.ticks * (1.0 + USE_BONUS * uses))
    }
}

/// The figures of one class, each with a part of its neighbours'.
fn smooth(figures: &[f32; CELLS], class: usize) -> [f32; BUCKETS] {
    let mut padded = [0.0; BUCKETS + 2];
    padded[1..=BUCKETS].copy_from_slice(&figures[class * BUCKETS..][..BUCKETS]);
    array::from_fn(|at| padded[at + 1] + NEIGHBOUR_WEIGHT * (padded[at] + padded[at + 2]))
}

/// What to expect from holding a key through a run of buckets, or until it is hit.
#[derive(Clone, Copy)]
struct Stay {
    hit_chance: f32,
    ticks: f32,
}

impl Stay {
    fn at_rate(hits_per_tick: f32, width: f32) -> Self {
        let ticks = width / (1.0 + hits_per_tick * width);
        Self {
            hit_chance: hits_per_tick * ticks,
            ticks,
        }
    }

    fn is_denser_than(self, other: Self) -> bool {
        self.hit_chance * other.ticks > other.hit_chance * self.ticks
    }

    fn followed_by(self, next: Self) -> Self {
        let reached = 1.0 - self.hit_chance;
        Self {
            hit_chance: self.hit_chance + reached * next.hit_chance,
            ticks: self.ticks + reached * next.ticks,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hits_only_in(cell: usize) -> History {
        History {
            hits: array::from_fn(|at| if at == cell { 10_000.0 } else { 0.0 }),
            exposure: [100_000.0; CELLS],
        }
    }

    #[test]
    fn without_data_recent_and_reused_keys_are_worth_most() {
        let [new, reused] = [0, 2].map(|class| History::EMPTY.worth(class));
        assert!(new.is_sorted_by(|younger, older| younger > older));
        assert!(new.iter().zip(reused).all(|(&new, reused)| new < reused));
    }

    #[test]
    fn a_key_gains_worth_as_its_hit_comes_due_and_loses_it_after() {
        let worth = hits_only_in(20).worth(0);
        assert!(worth[..20].is_sorted() && worth[22] < worth[0] / 100.0);
    }

    #[test]
    fn a_class_is_idle_only_beside_one_that_is_hit() {
        let idle = hits_only_in(BUCKETS + 20).idle_classes();
        assert_eq!(idle, array::from_fn(|class| class != 1));
        assert_eq!(History::EMPTY.idle_classes(), [false; CLASSES]);
    }

    #[test]
    fn only_a_history_that_proves_wrong_is_soon_forgotten() {
        let hits_left_after = |cell| {
            let mut history = hits_only_in(20);
            history.extend(&hits_only_in(cell), SURPRISE_TICKS);
            history.hits[20]
        };
        assert!(hits_left_after(20) > 19_900.0 && hits_left_after(5) < 500.0);
    }
}
