//! A store is refused, or opens as sound data that the next start finds too. `repair` mends it.
//!
//! Frames go to segment 1, until a piece of kind 0 begins another file. That piece has the file's
//! number (0 for the snapshot), and its header's segment and store ID.

#![no_main]

use std::collections::BTreeMap;
use std::fs;

use larder::Keyspace;
use larder::persistence::{LogStore, MemoryStore, SnapshotStore};
use larder_fuzz::frames::{self, Damage, LOG, SEAL, SEPARATOR, SNAPSHOT};
use larder_fuzz::{builder, checks, clock, edges, episodes, logs, seeds};

const NEW_FILE: u8 = 0;
/// As the first byte, this asks for real files, which are slow.
const REPAIR: u8 = b'R';

type Files = BTreeMap<u8, Vec<u8>>;

libfuzzer_sys::fuzz_target!(init: seeds::offer(seeds), |input: &[u8]| {
    match input.split_first().map(|(&mode, rest)| (mode, files(rest))) {
        Some((REPAIR, Some(files))) => check_repair(&files),
        Some((_, Some(files))) => check_opening(&files),
        _ => {}
    }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, max_len: usize, seed: u32| {
    edges::mutate(edges::leb128, data, len, max_len, seed)
});

fn files(input: &[u8]) -> Option<Files> {
    let (&victim, input) = input.split_first()?;
    let (damage, input) = Damage::split_off(input)?;
    let (mut files, mut current) = (Files::new(), 1);
    for piece in frames::pieces(input)? {
        if let (NEW_FILE, &[number, segment, store_id]) = piece {
            let signature = if number % 2 == 0 { SNAPSHOT } else { LOG };
            let header = frames::header(signature, store_id.into(), segment.into());
            files.insert(number, header);
            current = number;
        } else {
            let first = || frames::header(LOG, 1, 1);
            frames::append(files.entry(current).or_insert_with(first), piece);
        }
    }
    files.get_mut(&victim).map(|file| damage.apply(file));
    Some(files)
}

fn check_opening(files: &Files) {
    let (store, clock) = (MemoryStore::new(), clock());
    for (&number, file) in files {
        match number {
            0 => store.save(&mut |output| output.write_all(file)).unwrap(),
            _ => store.append(number.into(), file).unwrap(),
        }
    }
    let open = || builder(&clock).store(store.clone()).build();
    let Ok(db) = open() else { return };
    checks::assert_sound(&db, &clock);
    let before = larder::fuzz::contents(&db);
    db.close().unwrap();
    assert_eq!(larder::fuzz::contents(&open().unwrap()), before);
}

fn check_repair(files: &Files) {
    let directory = tempfile::tempdir().unwrap();
    for (number, file) in files {
        let name = match number {
            0 => "larder.snapshot".into(),
            _ => format!("larder-{number:08}.log"),
        };
        fs::write(directory.path().join(name), file).unwrap();
    }
    Keyspace::repair(&directory).unwrap();
    larder::fuzz::validate(&builder(&clock()).open(&directory).unwrap());
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (index, (segment, db)) in logs::segments().zip(episodes::keyspaces()).enumerate() {
        let (log, mut snapshot) = (frames::input_for(&segment), Vec::new());
        seeds.push([b"-\x01", &Damage::NONE[..], &log].concat());
        if index % 6 > 0 {
            continue;
        }
        db.save_to(&mut snapshot).unwrap();
        let pieces: [&[u8]; _] = [
            &[NEW_FILE, index as u8 % 4, 3, 1],
            &frames::input_for(&snapshot),
            &[NEW_FILE, 3, 3, 1],
            &[SEAL, 5, 0, 0, 0, 0, 0, 0, 0],
            &[NEW_FILE, 5, 5, 1],
            &log,
        ];
        for start in [
            b"-\0\0\0\0",
            b"-\x05\x01\x90\0",
            b"R\x05\x04\x90\0",
            b"R\0\x04\x40\0",
        ] {
            seeds.push([start, &pieces.join(SEPARATOR)[..]].concat());
        }
    }
    seeds
}
