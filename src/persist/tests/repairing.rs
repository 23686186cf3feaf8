//! A repair that is cut short loses neither the originals nor anything that it could salvage.

use std::collections::{BTreeMap, HashSet};

use super::disk::{Fault, Image, Machine, Promise, SimulatedDisk};
use super::trial::{Arrangement, Setup, Step::*, Trial};
use crate::persist::{FileStore, Fsync, repair};
use crate::sync::{Arc, Mutex};

type Files = BTreeMap<String, Vec<u8>>;

/// Returns whether it succeeded, and the disk before each call and at the end.
fn attempt(image: Image, fault: Option<Fault>) -> (bool, Vec<Image>) {
    let machine = Arc::new(Mutex::new(Machine::default()));
    machine.lock().now = image;
    machine.lock().fault = fault;
    let succeeded = repair(&FileStore::on(SimulatedDisk::of(&machine))).is_ok();
    let machine = machine.lock();
    (
        succeeded,
        [&machine.history[..], std::slice::from_ref(&machine.now)].concat(),
    )
}

fn check(setup: Setup, damaged: &Files, salvageable: i64) {
    let promise = Promise {
        durable: salvageable,
        acknowledged: salvageable,
        begun: salvageable,
    };
    let image = Image::with_files(damaged.clone(), promise);
    let (succeeded, images) = attempt(image.clone(), None);
    assert!(succeeded);
    let failed = (0..images.len()).filter_map(|first| {
        let fault = Fault {
            first,
            count: usize::MAX,
            takes_effect: true,
            kind: std::io::ErrorKind::Other,
        };
        attempt(image.clone(), Some(fault)).1.pop()
    });
    let crashed = images.iter().flat_map(Image::after_power_loss);

    // Copies that are unfinished differ in many ways, and none of them matters.
    let mut seen = HashSet::new();
    for outcome in failed.chain(crashed) {
        let mut files = outcome.files();
        let has_all_in = |folder: &str| {
            (damaged.iter())
                .all(|(name, bytes)| files.get(&format!("{folder}{name}")) == Some(bytes))
        };
        assert!(
            has_all_in("")
                || has_all_in("damaged-1/") && files.contains_key("damaged-1/report.txt")
        );
        files.retain(|name, _| !name.contains('/'));
        if seen.insert(files) {
            let (succeeded, mut images) = attempt(outcome, None);
            assert!(succeeded);
            Trial::new(setup, images.pop().unwrap(), None, "repaired").run(&[Open, MustWrite]);
        }
    }
    assert!(seen.len() > 3);
}

#[test]
fn a_repair_survives_a_failure_or_a_loss_of_power_at_each_call() {
    for arrangement in [Arrangement::Both, Arrangement::LogOnly] {
        let setup = Setup {
            arrangement,
            fsync: Fsync::Always,
        };
        let files_after = |steps: &[_]| {
            let mut images = Trial::new(setup, Image::default(), None, "a life").run(steps);
            images.pop().unwrap().files()
        };
        let life = [Open, Write, Save, Write, Write, Drop];
        let is_segment = |(name, bytes): &(String, Vec<u8>)| {
            name.ends_with(".log") && bytes.starts_with(b"LARDERlg")
        };
        let (segment, start) = files_after(&life[..4])
            .into_iter()
            .find(is_segment)
            .unwrap();
        let mut files = files_after(&life);

        files.get_mut(&segment).unwrap()[start.len() + 20] ^= 1;
        check(setup, &files, 2);
        // This damage outlasts the replacing of the snapshot.
        files.get_mut(&segment).unwrap()[10] ^= 1;
        check(setup, &files, 2);
    }
}
