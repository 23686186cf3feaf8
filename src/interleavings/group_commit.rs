//! Writers that share syncs: what has returned is durable, and the log has the order of the keys.

use super::disk::Disk;
use super::{any, explore, list, together, validate};
use crate::prelude::*;
use crate::sync::block_on;
use crate::{Error, Result};

/// A write by a thread, in a batch, and by a task, which leaves the waiting to the syncer.
const WRITES: [fn(&Keyspace, &str) -> Result<()>; 3] = [
    |db, text| db.set(text, 1),
    |db, text| db.batch(|db| db.set("filler", 1).and(db.set(text, 1))),
    |db, text| block_on(db.batch_async(|db| db.set(text, 1))),
];

#[test]
fn a_write_that_has_returned_is_synced() {
    let was_shared = explore(|| {
        let disk = Disk::default();
        let (db, syncs_before) = (disk.open()?, disk.syncs());
        let write = |text| {
            any(&WRITES)(&db, text)?;
            assert!(disk.has_synced(text), "{text}");
            Ok(())
        };
        together([
            &|| write("first").and(write("second")),
            &|| write("third"),
            &|| write("fourth"),
        ]);
        let syncs = disk.syncs() - syncs_before;
        validate(db);
        Ok(syncs < 4)
    });
    assert_eq!(was_shared, [false, true]);
}

#[test]
fn a_write_that_finds_its_work_done_and_a_served_pop_wait_for_the_other_record() {
    explore(|| {
        let disk = Disk::default();
        let db = disk.open()?;
        let claim = || {
            db.set_nx("claimed", 1)?;
            assert!(disk.has_synced("claimed"));
            Ok(())
        };
        let pop = || {
            let moving = db.blmove("jobs", "destination", End::Front, End::Back, None);
            any(&[Blocked::wait, block_on])(moving)?;
            assert!(disk.has_synced("destination"));
            Ok(())
        };
        together([
            &|| claim().and(db.rpush("jobs", [1]).map(drop)),
            &claim,
            &pop,
        ]);
        validate(db);
        Ok(())
    });
}

#[test]
fn the_log_replays_writes_in_the_order_in_which_they_took_effect() {
    explore(|| {
        let disk = Disk::default();
        let db = disk.open()?;
        let push = |key, element| db.rpush(key, [element]).map(drop);
        together([
            &|| push("a", 1).and(push("b", 2)),
            &|| push("b", 3).and(push("a", 4)),
            &|| db.lmove("a", "b", End::Back, End::Back).map(drop),
        ]);
        let recovered = disk.after_power_loss().recover()?;
        for key in ["a", "b"] {
            assert_eq!(list(&recovered, key)?, list(&db, key)?);
        }
        Ok(())
    });
}

#[test]
fn a_failed_sync_is_a_success_for_nobody() {
    let successes = explore(|| {
        let disk = Disk::default();
        let db = disk.open()?;
        disk.fail_after(any(&[0, 1]));
        let write = |text| match any(&WRITES)(&db, text) {
            Err(Error::NotDurable(_) | Error::WritesSuspended(_)) => Ok(None),
            other => other.map(|()| Some((text, disk.after_power_loss()))),
        };
        let promises = together([&|| write("first"), &|| write("second"), &|| write("third")]);
        for (text, contents) in promises.iter().flatten() {
            assert!(contents.recover()?.exists(text)?, "{text}");
        }
        Ok(promises.iter().flatten().count())
    });
    assert_eq!(successes, [0, 1, 2, 3]);
}

#[test]
fn a_write_that_meets_closing_is_either_kept_or_refused() {
    let kept = explore(|| {
        let disk = Disk::default();
        let db = disk.open()?;
        let write = |text| match any(&WRITES)(&db, text) {
            Err(Error::Closed) => Ok(false),
            other => other.map(|()| true),
        };
        let [first, second, _] = together([&|| write("first"), &|| write("second"), &|| {
            db.clone().close().map(|()| true)
        }]);
        let recovered = disk.after_power_loss().recover()?;
        assert_eq!(
            [recovered.exists("first")?, recovered.exists("second")?],
            [first, second]
        );
        Ok(first)
    });
    assert_eq!(kept, [false, true]);
}
