//! The parts of stream replies that depend on the clock.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::rule::Evidence;
use crate::frame::{bulk, children, header, integer, is_aggregate};

const TIME_FIELDS: [&[u8]; 4] = [b"idle", b"inactive", b"seen-time", b"active-time"];

/// Whether the replies are the same, but for times that differ by no more than the skew.
pub fn same_but_for_times(seen: &Evidence, skew: Duration) -> bool {
    same(seen.expected, seen.actual, tolerance(skew))
}

/// Whether both servers generated an ID from the time of this episode.
pub fn both_from_the_clock(seen: &Evidence, skew: Duration) -> bool {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let age = |reply| now.as_millis().checked_sub(millis_of(reply)?.into());
    // Judging comes after the skew was measured, hence the second.
    let is_recent = |reply| age(reply).is_some_and(|age| age <= skew.as_millis() + 1000);
    seen.step.has("*") && is_recent(seen.expected) && is_recent(seen.actual)
}

fn tolerance(skew: Duration) -> u64 {
    skew.as_millis() as u64 + 2
}

fn same(expected: &[u8], actual: &[u8], tolerance: u64) -> bool {
    if !is_aggregate(expected) || header(expected) != header(actual) {
        return expected == actual;
    }
    let (expected, actual) = (children(expected), children(actual));
    // A pending or claimed entry starts with its ID, and ends with a time and a count.
    let is_row = matches!(expected[..], [id, .., _, _] if millis_of(id).is_some());
    (0..expected.len()).all(|at| {
        let name = at.checked_sub(1).and_then(|before| bulk(expected[before]));
        let is_time =
            is_row && at == expected.len() - 2 || name.is_some_and(|it| TIME_FIELDS.contains(&it));
        match (integer(expected[at]), integer(actual[at])) {
            (Some(3..), Some(3..)) if name == Some(b"radix-tree-nodes") => true,
            (Some(left @ 0..), Some(right @ 0..)) if is_time => left.abs_diff(right) <= tolerance,
            _ => same(expected[at], actual[at], tolerance),
        }
    })
}

/// The first part of a stream ID.
fn millis_of(reply: &[u8]) -> Option<u64> {
    let (millis, _) = str::from_utf8(bulk(reply)?).ok()?.split_once('-')?;
    millis.parse().ok()
}
