//! Falling back to LRU while what was learned may no longer hold.
//!
//! Learning takes a turnover or more, and after a shift in the workload that can cost many times
//! LRU's misses. Two signs show a shift within a few ticks:
//!
//! - *Regret*: keys come back that LRU would still hold, and older keys earn nothing to make up
//!   for it.
//! - The ratio of misses to inserts leaves its usual range, or that of *fills*, which store the key
//!   that was just missed. Keys that are written before they are read, and misses that store
//!   nothing, cause no ghost hits, so no regret would show.
//!
//! Learning goes on meanwhile.

use super::TICKS_PER_TURNOVER;
use super::history::History;
use super::word::{BUCKETS, ages};

/// A fallback lasts for a turnover of misses, so it goes on for as long as it avoids them.
const DURATION: f32 = TICKS_PER_TURNOVER;
/// Regret up to this share of the inserts is the price of ranking keys otherwise than LRU.
const TOLERATED_REGRET: f32 = 0.18;
/// Regret beyond that starts a fallback once it is as much as the inserts of this many ticks.
const MAX_REGRET_TICKS: f32 = 10.0;
/// LRU holds no key through a turnover. This is the last bucket's end before that.
const MAX_HORIZON: f32 = 124.0;
/// A change in the ratio of misses may be a bulk load. So only keys younger than this are ranked
/// by recency then, which leaves room for the best of the others.
const NEW_KEY_TICKS: f32 = 0.7 * TICKS_PER_TURNOVER;
/// Misses that store nothing show that it is no bulk load, if they are this share of the inserts.
const UNFILLED_SHARE: f32 = 0.3;
/// A caller may look for a key again before it stores it.
const MISSES_PER_FILL: f32 = 3.0;
/// Under this share, fills were too rare for their absence to mean anything: loads may be batched.
const MIN_FILL_SHARE: f32 = 0.25;
/// How far a share may leave its range.
const SHARE_MARGIN: f32 = 0.12;
/// The range closes half way on the latest share in this many ticks.
const SHARE_HALF_LIFE: f32 = 4.0 * TICKS_PER_TURNOVER;

/// What happened in some stretch of time.
#[derive(Default, Clone, Copy)]
pub(super) struct Period {
    pub(super) ticks: f32,
    pub(super) inserts: f32,
    pub(super) evictions: f32,
    pub(super) ghost_hits: f32,
}

#[derive(Default)]
pub(super) struct Fallback {
    /// Keys under this age rank by recency, above all others. It is 0 when there is no fallback.
    pub(super) lru_ticks: f32,
    ticks_left: f32,
    /// The hits lost to LRU beyond those tolerated, since they were last made up for.
    regret: f32,
    /// The age at which LRU would evict, or more.
    pub(super) horizon: f32,
    miss_shares: RecentShares,
    fill_shares: RecentShares,
}

/// The least and the most that some event's share of those events and the inserts has been of late.
#[derive(Default)]
struct RecentShares(Option<(f32, f32)>);

impl RecentShares {
    /// Takes in a period with `count` events. Returns whether their share was out of range.
    fn advance(&mut self, period: Period, count: f32) -> bool {
        let events = count + period.inserts;
        let share = count / events;
        let margin = SHARE_MARGIN.max(0.8 / events.sqrt());
        let (least, most) = self.0.unwrap_or((share, share));
        let is_unusual = !(least - margin..=most + margin).contains(&share);
        let kept = 0.5_f32.powf(period.ticks / SHARE_HALF_LIFE);
        let [least, most] = [least, most].map(|end| share + (end - share) * kept);
        self.0 = Some((least.min(share), most.max(share)));
        is_unusual
    }

    fn most(&self) -> f32 {
        self.0.map_or(0.0, |(_, most)| most)
    }
}

impl Fallback {
    /// Lets a short period pass, in which `misses` reads found no key.
    pub(super) fn advance(&mut self, period: Period, misses: f32, fills: f32) {
        self.horizon = (self.horizon + period.ticks).min(MAX_HORIZON);
        // A write such as `incr` counts no miss, but its ghost hit shows one.
        let missed = (misses.max(2.0 * period.ghost_hits) / period.inserts).min(1.0);
        self.ticks_left -= period.ticks * missed;
        if self.ticks_left <= 0.0 {
            self.lru_ticks = 0.0;
        }

        if self.miss_shares.advance(period, misses) | self.fill_shares.advance(period, fills) {
            self.start(NEW_KEY_TICKS);
        }
        if self.lru_ticks > 0.0
            && self.fill_shares.most() >= MIN_FILL_SHARE
            && misses > UNFILLED_SHARE * period.inserts + MISSES_PER_FILL * fills
        {
            self.lru_ticks = f32::INFINITY;
        }
    }

    /// Holds the hits of a period against those that LRU would have had with room for `keys`.
    pub(super) fn compare_with_lru(&mut self, period: Period, seen: &History, keys: f32) {
        let of_age = |cells: &[f32], bucket| cells[bucket..].iter().step_by(BUCKETS).sum::<f32>();
        // LRU would be filled with the youngest, whether they are keys or ghosts here.
        let (mut room, mut lru_hits) = (keys * period.ticks, 0.0);
        for bucket in 0..BUCKETS {
            self.horizon = ages(bucket).start;
            room -= of_age(&seen.exposure, bucket);
            if room < 0.0 || self.horizon >= MAX_HORIZON {
                break;
            }
            lru_hits += of_age(&seen.hits, bucket);
        }
        let own_hits = seen.hits.iter().sum::<f32>() - period.ghost_hits;
        let lost = lru_hits - own_hits - TOLERATED_REGRET * period.inserts;
        self.regret = (self.regret + lost).max(0.0);
        if self.regret > MAX_REGRET_TICKS * period.inserts / period.ticks + 2.0 {
            self.regret = 0.0;
            self.start(f32::INFINITY);
        }
    }

    fn start(&mut self, lru_ticks: f32) {
        self.lru_ticks = self.lru_ticks.max(lru_ticks);
        self.ticks_left = DURATION;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Period = Period {
        ticks: 32.0,
        inserts: 250.0,
        evictions: 250.0,
        ghost_hits: 0.0,
    };

    #[test]
    fn writes_without_misses_start_a_fallback_that_only_misses_end() {
        let mut fallback = Fallback::default();
        let mut is_on_after = |periods, misses| {
            (0..periods).for_each(|_| fallback.advance(PERIOD, misses, misses));
            fallback.lru_ticks > 0.0
        };
        assert!(!is_on_after(10, 250.0));
        assert!(is_on_after(1, 0.0) && is_on_after(100, 0.0));
        assert!(is_on_after(4, 250.0) && !is_on_after(1, 250.0));
    }

    #[test]
    fn inserts_that_stop_filling_misses_start_a_fallback() {
        for (misses, lru_ticks) in [(250.0, f32::INFINITY), (0.0, NEW_KEY_TICKS)] {
            let mut fallback = Fallback::default();
            fallback.advance(PERIOD, 250.0, 250.0);
            fallback.advance(PERIOD, misses, 0.0);
            assert_eq!(fallback.lru_ticks, lru_ticks);
        }
    }

    #[test]
    fn only_ghost_hits_that_lru_had_room_for_are_regretted() {
        for (younger_keys, falls_back) in [(500.0, true), (1200.0, false)] {
            let (mut fallback, mut seen) = (Fallback::default(), History::EMPTY);
            (seen.exposure[5], seen.hits[10]) = (younger_keys * PERIOD.ticks, 250.0);
            let period = Period {
                ghost_hits: 250.0,
                ..PERIOD
            };
            fallback.compare_with_lru(period, &seen, 1000.0);
            assert_eq!(fallback.lru_ticks > 0.0, falls_back);
        }
    }
}
