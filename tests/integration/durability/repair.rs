//! Salvaging a directory that does not open.

use std::fs;
use std::ops::Range;

use larder::persistence::Repair;
use larder::prelude::*;
use larder::{Error, Result};
use rand::prelude::*;
use tempfile::{TempDir, tempdir};

use super::damage::{Sample, journal_len};
use super::directory::{self, Files, SNAPSHOT, boundaries, changed};
use crate::fixtures::MINUTE;

/// Checks that the originals are kept, and that a second repair has nothing to do.
fn repair(files: &Files) -> Result<(Repair, TempDir)> {
    let directory = directory::write(files);
    let repair = Keyspace::repair(&directory)?;
    let Some(originals) = &repair.originals else {
        assert!(repair.damage.is_none() && directory::read(&directory) == *files);
        return Ok((repair, directory));
    };
    let mut kept = directory::read(originals);
    assert!(
        repair
            .to_string()
            .as_bytes()
            .starts_with(&kept.remove("report.txt").unwrap())
    );
    assert!(kept == *files && !repair.losses.is_empty());
    let again = Keyspace::repair(&directory)?;
    assert_eq!((again.damage, again.keys), (None, repair.keys));
    Ok((repair, directory))
}

fn frame(file: &[u8], index: usize) -> Range<u64> {
    boundaries(file)[index]..boundaries(file)[index + 1]
}

#[test]
fn a_directory_that_opens_is_left_alone_and_a_missing_or_locked_one_is_an_error() -> Result<()> {
    for sample in Sample::killed()? {
        let torn = changed(&sample.files, sample.last_segment().unwrap(), |it| {
            _ = it.pop()
        });
        for files in [&sample.files, &torn] {
            let (repair, directory) = repair(files)?;
            assert_eq!(
                (repair.keys, repair.originals, repair.losses),
                (1, None, vec![])
            );
            let _open = sample.open(directory.path())?;
            assert!(matches!(
                Keyspace::repair(&directory),
                Err(Error::Locked(_))
            ));
            let missing = directory.path().join("missing");
            assert!(Keyspace::repair(&missing).is_err() && !missing.exists());
        }
    }
    Ok(())
}

#[test]
fn after_any_flip_cut_or_removal_a_prefix_of_the_transactions_opens() -> Result<()> {
    for sample in Sample::all()? {
        for (name, bytes) in &sample.files {
            let mut without = sample.files.clone();
            without.remove(name);
            let places = boundaries(bytes)
                .into_iter()
                .flat_map(|it| [it, it + 10, it + 21]);
            let damaged = places
                .map(|it| it as usize)
                .filter(|&at| at < bytes.len())
                .flat_map(|at| {
                    let flipped = changed(&sample.files, name, |bytes| bytes[at] ^= 6);
                    [
                        (flipped, at < 32),
                        (changed(&sample.files, name, |it| it.truncate(at)), false),
                    ]
                });
            for (files, is_only_a_header) in damaged.chain([(without, false)]) {
                let (repair, directory) = repair(&files)?;
                let len = journal_len(&sample.open(directory.path())?);
                assert!(len == 4 || !is_only_a_header, "{repair}");
            }
        }
    }
    Ok(())
}

#[test]
fn the_log_is_kept_up_to_its_first_damage_and_the_rest_is_counted() -> Result<()> {
    let [.., rewriting] = Sample::all()?;
    let [(first, bytes), (second, later), _] = Vec::from_iter(&rewriting.files)[..] else {
        panic!()
    };
    let record = frame(bytes, 2);
    for (distance, transactions) in [(20, Some(1)), (0, None)] {
        let at = (record.start + distance) as usize;
        let (repair, directory) = repair(&changed(&rewriting.files, first, |it| it[at] ^= 1))?;
        let path = |name| directory.path().join(name).display().to_string();
        let losses = repair
            .losses
            .into_iter()
            .map(|it| (it.file, it.bytes[0].clone(), it.transactions));
        assert_eq!(
            Vec::from_iter(losses),
            [
                (path(first), record.start..bytes.len() as u64, transactions),
                (path(second), 32..later.len() as u64, Some(2))
            ]
        );
        assert_eq!(journal_len(&Keyspace::open(&directory)?), 1);
    }
    Ok(())
}

#[test]
fn a_snapshot_loses_only_its_damaged_blocks_and_no_key_gets_a_wrong_value() -> Result<()> {
    let (source, clock) = (tempdir().unwrap(), ManualClock::new());
    // The deadlines are long past by the system's clock, which a repair must not consult.
    clock.set(std::time::UNIX_EPOCH + MINUTE);
    let open = |directory: &TempDir| {
        Keyspace::builder()
            .seed(1)
            .clock(clock.clone())
            .open(directory)
    };
    let (db, mut rng) = (open(&source)?, SmallRng::seed_from_u64(1));
    let mut noise = |len| Vec::from_iter((0..len).map(|_| rng.random::<u8>()));
    let names = |id| ["text", "list", "copy"].map(|kind| format!("{kind}:{id}"));
    db.batch(|db| {
        for [text, list, copy] in (0..20).map(names) {
            db.set_ex(text, noise(8000), MINUTE)?;
            db.rpush(list, [noise(1000)])?;
            db.set(copy, "stale")?;
        }
        db.set("large", noise(600_000))?;
        db.save()?;
        for [text, list, copy] in (0..20).map(names) {
            db.append(&text, "more")?;
            db.rpush(list, ["more"])?;
            db.copy_with(text, copy, CopyOptions::default().replace())?;
        }
        db.set("new", 1)
    })?;
    let value = |db: &Keyspace, key: &Bytes| (db.get(key), db.lrange(key, ..), db.ttl(key));
    let expected = Vec::from_iter(db.keys("*")?.into_iter().map(|key| (value(&db, &key), key)));
    drop(db);
    let files = directory::read(&source);

    let (blocks, mut dropped_changes) = (boundaries(&files[SNAPSHOT]).len() - 3, 0);
    assert!(blocks >= 5);
    for block in (1..=blocks).map(|index| frame(&files[SNAPSHOT], index)) {
        let at = (block.start + block.start % 2 * 20) as usize;
        let (repair, directory) = repair(&changed(&files, SNAPSHOT, |it| it[at] ^= 1))?;
        let ([loss], db) = (&repair.losses[..], open(&directory)?) else {
            panic!("{repair}")
        };
        assert!(
            loss.bytes.len() == 1
                && loss.bytes[0].start == block.start
                && loss.bytes[0].end >= block.end
        );
        let kept = Vec::from_iter(expected.iter().filter(|(_, key)| db.exists(key).unwrap()));
        assert!(
            kept.iter().all(|(right, key)| value(&db, key) == *right),
            "{repair}"
        );
        assert!(
            kept.len() == repair.keys && kept.len() > 20 && db.exists("new")?,
            "{repair}"
        );
        // A copy may be lost with its source, or restored from it.
        let is_lost =
            |(_, key): &&(_, Bytes)| !key.starts_with(b"copy") && !db.exists(key).unwrap();
        let lost = expected.iter().filter(is_lost).count() as u64;
        assert!(
            (lost.max(1)..=lost + 20).contains(&loss.keys.unwrap()),
            "{repair}"
        );
        dropped_changes += repair.dropped_changes;
    }
    assert!(dropped_changes >= 60);
    Ok(())
}

#[test]
fn a_second_repair_keeps_its_originals_apart() -> Result<()> {
    let directory = tempdir().unwrap();
    for folder in ["damaged-1", "damaged-2"] {
        Keyspace::open(&directory)?.set(folder, 1)?;
        fs::write(directory.path().join(SNAPSHOT), folder).unwrap();
        let originals = Keyspace::repair(&directory)?.originals.unwrap();
        assert_eq!(originals, directory.path().join(folder));
        assert_eq!(Keyspace::open(&directory)?.keys("*")?, [folder]);
    }
    assert_eq!(
        directory::read(directory.path().join("damaged-1"))[SNAPSHOT],
        b"damaged-1"
    );
    Ok(())
}
