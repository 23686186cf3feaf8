//! Searching for an order of a history's calls that the model agrees with.
//!
//! Any call can come next that began before every other remaining one had returned. Positions that
//! have led nowhere are remembered, so the search is quick for a few threads.

use std::collections::HashSet;
use std::ops::Range;

use super::calls::{Answer, Call, Model};

#[derive(Debug, Clone)]
pub(super) struct Event {
    pub(super) call: Call,
    pub(super) answer: Answer,
    /// From the step of the schedule in which it was called to that in which it returned.
    pub(super) steps: Range<usize>,
}

pub(super) fn is_linearizable(history: &[Event]) -> bool {
    let start = (Vec::from_iter(0..history.len()), Model::default());
    let (mut open, mut seen) = (vec![start], HashSet::new());
    while let Some((remaining, model)) = open.pop() {
        let Some(first_return) = remaining.iter().map(|&it| history[it].steps.end).min() else {
            return true;
        };
        for &next in &remaining {
            let (event, mut model) = (&history[next], model.clone());
            if event.steps.start < first_return && model.apply(event.call) == event.answer {
                let rest = remaining.iter().copied().filter(|&it| it != next).collect();
                let position = (rest, model);
                if seen.insert(position.clone()) {
                    open.push(position);
                }
            }
        }
    }
    false
}

mod tests {
    use super::Call::{Get, Incr, Mget, Mset, Pop, Push, Set};
    use super::*;

    fn check(history: &[(Call, &[i64], Range<usize>)]) -> bool {
        let event = |(call, answer, steps): (_, &[i64], _)| Event {
            call,
            answer: answer.into(),
            steps,
        };
        is_linearizable(&Vec::from_iter(history.iter().cloned().map(event)))
    }

    #[test]
    fn a_read_may_miss_a_write_only_while_that_runs() {
        assert!(check(&[(Set("x", 1), &[], 0..2), (Get("x"), &[], 1..3)]));
        assert!(check(&[(Set("x", 1), &[], 0..2), (Get("x"), &[1], 1..3)]));
        assert!(!check(&[(Set("x", 1), &[], 0..2), (Get("x"), &[], 2..3)]));
    }

    #[test]
    fn a_value_that_was_seen_cannot_be_unseen() {
        let write = || (Set("x", 1), &[][..], 0..9);
        assert!(check(&[
            write(),
            (Get("x"), &[], 1..2),
            (Get("x"), &[1], 3..4)
        ]));
        assert!(!check(&[
            write(),
            (Get("x"), &[1], 1..2),
            (Get("x"), &[], 3..4)
        ]));
    }

    #[test]
    fn a_lost_update_a_torn_read_and_a_doubled_element_are_rejected() {
        assert!(!check(&[(Incr("x"), &[1], 0..9), (Incr("x"), &[1], 0..9)]));
        assert!(!check(&[(Mset(1), &[], 0..9), (Mget, &[0, 1], 0..9)]));
        let pop = || (Pop("p"), &[7][..], 0..9);
        assert!(check(&[pop(), (Push("p", 7), &[1], 0..9)]));
        assert!(!check(&[pop(), pop(), (Push("p", 7), &[1], 0..9)]));
    }
}
