//! What time the ticks of a [`UseClock`](super::recency::UseClock) were.
//!
//! The record is bounded. As it fills, old marks are merged, so that the error of an answer stays
//! a small part of its age.
//!
//! Before each mark the clock skips a tick for every second since the last. Those are for keys that
//! arrive with an idle time, and were last used when nothing happened here.

use crate::engine::time::Millis;

/// In seconds. Redis's idle times end here too.
const MAX_GAP: u64 = (1 << 24) - 1;
const MAX_MARKS: usize = 2048;
const MARKS_AFTER_THINNING: usize = MAX_MARKS * 3 / 4;

/// In order of both tick and time.
#[derive(Default)]
pub(super) struct Timeline(Vec<Mark>);

struct Mark {
    tick: u64,
    /// How many ticks were skipped before it.
    gap: u64,
    time: Millis,
}

impl Timeline {
    /// How many ticks to skip before a mark at `now`.
    pub(super) fn gap_until(&self, now: Millis) -> u64 {
        let seconds = |last: &Mark| now.saturating_sub(last.time).max(0) as u64 / 1000;
        self.0.last().map_or(MAX_GAP, seconds).min(MAX_GAP)
    }

    /// Notes that the ticks from `tick` on are no earlier than `now`.
    pub(super) fn mark(&mut self, tick: u64, gap: u64, now: Millis) {
        // If the clock was set back, what now lies in the future has just happened.
        let ahead = self.0.iter_mut().rev().take_while(|mark| mark.time > now);
        ahead.for_each(|mark| mark.time = now);
        if self.0.len() == MAX_MARKS {
            self.thin(now);
        }
        self.0.push(Mark {
            tick,
            gap,
            time: now,
        });
    }

    /// The second that `tick` was skipped for, or else the time of the last mark up to it.
    pub(super) fn time_of(&self, tick: u64) -> Option<Millis> {
        let after = self.0.partition_point(|mark| mark.tick <= tick);
        match self.0.get(after) {
            Some(next) if next.tick - tick <= next.gap => {
                Some((next.time - 1000 * (next.tick - tick) as Millis).max(0))
            }
            _ => Some(self.0.get(after.saturating_sub(1))?.time),
        }
    }

    /// The last tick whose time is not after `time`, unless that is the present one.
    pub(super) fn tick_at(&self, time: Millis) -> Option<u64> {
        let after = self.0.partition_point(|mark| mark.time <= time);
        let next = self.0.get(after)?;
        let seconds = next.time.abs_diff(time).div_ceil(1000);
        Some(match after.checked_sub(1) {
            Some(before) if seconds > next.gap => self.0[before].tick,
            _ => next.tick - seconds.min(next.gap),
        })
    }

    /// At the widest tolerance each mark is half as old as the one before, so this ends.
    fn thin(&mut self, now: Millis) {
        let mut precision = MAX_MARKS as i64;
        while self.0.len() > MARKS_AFTER_THINNING {
            self.0
                .dedup_by(|mark, kept| mark.time - kept.time <= (now - mark.time) / precision);
            precision /= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_seconds_is_bounded_and_right_to_a_fiftieth() {
        const DAY: i64 = 86_400;
        let mut timeline = Timeline::default();
        (0..=DAY).for_each(|second| timeline.mark(second as u64, 0, second * 1000));
        assert!(timeline.0.len() <= MAX_MARKS);
        for second in 0..=DAY {
            let error = second * 1000 - timeline.time_of(second as u64).unwrap();
            assert!((0..=(DAY - second) * 1000 / 50).contains(&error));
        }
    }

    #[test]
    fn a_clock_that_swings_keeps_the_record_bounded() {
        let mut timeline = Timeline::default();
        for tick in 0..10_000 {
            timeline.mark(tick, 0, [0, Millis::MAX][tick as usize % 2]);
        }
        assert!(timeline.0.len() <= MAX_MARKS);
        assert_eq!(timeline.time_of(5), Some(0));
    }
}
