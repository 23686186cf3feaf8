//! The real [`FileStore`](super::FileStore) on a simulated disk that fails, or loses power, at each
//! call in turn. What opens must be a prefix of whole transactions, with all that was promised.

mod disk;
mod hand_over;
mod repairing;
mod small_disk;
mod trial;

use std::collections::HashSet;
use std::io::ErrorKind;

use super::Fsync;
use disk::{Fault, Image};
use trial::{Arrangement, Setup, Step, Step::*, Trial};

#[rustfmt::skip]
const LIFE: &[Step] = &[
    Open, Write, Batch, Save, Write, Pause, SaveWhileWriting, Write, Sync, Kill, Open, Write,
    SaveInBatch, Pause, Write, Drop, Open, Write, Transaction, Log(false), Write, Pause, Log(true), Write,
    Pause, Write, Rewrite, Write, Tear, Open, Write, Pause, Write, Close,
];

/// Whatever has happened, the keyspace takes writes again, and keeps them.
const EPILOGUE: &[Step] = &[Heal, Open, Pause, MustWrite, Close, Open];

fn setups(arrangement: Arrangement) -> impl Iterator<Item = (usize, Setup)> {
    let modes = [Fsync::Always, Fsync::EverySec, Fsync::No].into_iter();
    // Without a log, the mode makes no difference.
    let count = if arrangement == Arrangement::SnapshotOnly {
        1
    } else {
        3
    };
    modes
        .take(count)
        .map(move |fsync| Setup { arrangement, fsync })
        .enumerate()
}

/// Checks what a loss of power could leave of each image, and returns each outcome once.
fn lose_power(setup: Setup, images: &[Image], context: &str) -> Vec<Image> {
    let mut seen = HashSet::new();
    let outcomes = images.iter().flat_map(Image::after_power_loss);
    let outcomes: Vec<_> = outcomes
        .filter(|it| seen.insert((it.files(), it.promise)))
        .collect();
    for outcome in &outcomes {
        Trial::new(setup, outcome.clone(), None, context).run(&[Open]);
    }
    outcomes
}

/// Every `stride`th of the recoveries is itself cut short at each call.
fn lose_power_at_each_call(arrangement: Arrangement, stride: usize) {
    for (turn, setup) in setups(arrangement) {
        let images = Trial::new(setup, Image::default(), None, "a life").run(LIFE);
        let outcomes = lose_power(setup, &images, "after a loss of power");
        assert!(outcomes.len() > 20, "only {} outcomes", outcomes.len());
        // An image as it stands is what killing the process leaves.
        for image in images
            .into_iter()
            .chain(outcomes)
            .skip(turn)
            .step_by(stride)
        {
            let recovery = Trial::new(setup, image, None, "after a crash");
            lose_power(
                setup,
                &recovery.run(&[Open, MustWrite]),
                "after two crashes",
            );
        }
    }
}

/// Each fault begins at every `stride`th call, and power is lost at each of `span` calls after it.
fn fail_at_each_call(arrangement: Arrangement, stride: usize, span: usize) {
    let kinds = [
        (1, false, ErrorKind::Other),
        (1, true, ErrorKind::Other),
        (2, true, ErrorKind::StorageFull),
        (9, false, ErrorKind::StorageFull),
        (usize::MAX, true, ErrorKind::Other),
    ];
    for (turn, setup) in setups(arrangement) {
        let calls = Trial::new(setup, Image::default(), None, "a life")
            .run(LIFE)
            .len();
        for (index, (count, takes_effect, kind)) in kinds.into_iter().enumerate() {
            for first in ((turn * kinds.len() + index) * 4 % stride..calls).step_by(stride) {
                let fault = Fault {
                    first,
                    count,
                    takes_effect,
                    kind,
                };
                let context = format!("{fault:?}");
                let trial = Trial::new(setup, Image::default(), Some(fault), &context);
                let images = trial.run(&[LIFE, EPILOGUE].concat());
                let after = &images[first..];
                lose_power(setup, &after[..span.min(after.len())], &context);
            }
        }
    }
}

#[test]
fn both_stores_survive_a_loss_of_power_at_each_call() {
    lose_power_at_each_call(Arrangement::Both, 37);
}

#[test]
fn a_log_alone_survives_a_loss_of_power_at_each_call() {
    lose_power_at_each_call(Arrangement::LogOnly, 37);
}

#[test]
fn snapshots_alone_survive_a_loss_of_power_at_each_call() {
    lose_power_at_each_call(Arrangement::SnapshotOnly, 3);
}

#[test]
fn failing_calls_break_no_promise_and_writing_resumes() {
    for arrangement in Arrangement::ALL {
        fail_at_each_call(arrangement, 29, 20);
    }
}

#[test]
fn a_restart_builds_on_nothing_that_a_failed_sync_has_lost() {
    let life = [
        Open, Write, Write, Sync, Kill, Open, Write, Drop, Open, Write, Sync,
    ];
    for arrangement in [Arrangement::Both, Arrangement::LogOnly] {
        for (_, setup) in setups(arrangement).take(2) {
            let run =
                |fault, context| Trial::new(setup, Image::default(), fault, context).run(&life);
            for first in 0..run(None, "a life").len() {
                let fault = Fault {
                    first,
                    count: 1,
                    takes_effect: true,
                    kind: ErrorKind::Other,
                };
                let last = run(Some(fault), "a failed call").pop();
                lose_power(setup, last.as_slice(), &format!("{fault:?}"));
            }
        }
    }
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn every_recovery_survives_a_loss_of_power_at_each_call() {
    for arrangement in Arrangement::ALL {
        lose_power_at_each_call(arrangement, 1);
    }
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn every_fault_at_every_call_breaks_no_promise() {
    for arrangement in Arrangement::ALL {
        fail_at_each_call(arrangement, 1, 40);
    }
}
