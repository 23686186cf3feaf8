//! Snapshots against writers: each is one instant, and with the log it recovers everything.

use super::disk::Disk;
use super::{any, builder, explore, keyspace, list, numbers, together, transfer, validate};
use crate::Result;
use crate::persistence::Durability;
use crate::prelude::*;
use crate::sync::Mutex;

fn copy_of(db: &Keyspace) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    db.save_to(&mut bytes)?;
    Ok(bytes)
}

#[test]
fn a_snapshot_is_one_instant() {
    let steps_seen = explore(|| {
        let db = keyspace()?;
        db.mset([("a", 0), ("b", 0), ("steps", 0)])?;
        db.rpush("list", [0])?;
        let step = |number| db.rpush("list", [number]).and(db.set("steps", number));
        let [bytes, ..] = together([
            &|| copy_of(&db),
            &|| {
                (transfer(&db, "a", "b", 1).and(transfer(&db, "b", "new", 10))).map(|()| Vec::new())
            },
            &|| step(1).and(step(2)).map(|()| Vec::new()),
        ]);
        let copy = builder().load_from(&bytes[..])?;
        let [a, b, new, steps] = numbers(&copy, ["a", "b", "new", "steps"])?;
        assert_eq!(a + b + new, 0);
        let list = list(&copy, "list")?;
        assert!(
            [steps, steps + 1]
                .map(|last| Vec::from_iter(0..=last))
                .contains(&list)
        );
        validate(db);
        Ok(steps)
    });
    assert_eq!(steps_seen, [0, 1, 2]);
}

#[test]
fn two_snapshots_survive_a_swap_and_a_flush() {
    let states_seen = explore(|| {
        let db = keyspace()?;
        db.mset([("a", 1), ("b", 1), ("c", 1)])?;
        let upheave = || {
            db.swapdb(0, 1)?;
            db.select(1)?.mset([("a", 2), ("b", 2), ("c", 2)])?;
            db.flushall().map(|()| Vec::new())
        };
        let [first, second, _] = together([&|| copy_of(&db), &|| copy_of(&db), &upheave]);
        let states = [
            [[1; 3], [0; 3]],
            [[0; 3], [1; 3]],
            [[0; 3], [2; 3]],
            [[0; 3], [0; 3]],
        ];
        let copy = builder().load_from(any(&[&first[..], &second]))?;
        let keys = ["a", "b", "c"];
        let found = [numbers(&copy, keys)?, numbers(&copy.select(1)?, keys)?];
        let state = states.iter().position(|state| *state == found);
        assert!(state.is_some(), "{found:?}");
        validate(db);
        Ok(state)
    });
    assert_eq!(states_seen, [0, 1, 2, 3].map(Some));
}

#[test]
fn a_loss_of_power_during_a_save_loses_and_repeats_no_write() {
    explore(|| {
        let disk = Disk::default();
        let db = disk.open()?;
        db.rpush("list", [0])?;
        // After each call: how long the list is known to be, and what a loss of power would leave.
        let (promised, moments) = (Mutex::new(1), Mutex::new(Vec::new()));
        let note = |length: usize| {
            let mut promised = promised.lock();
            *promised = length.max(*promised);
            moments.lock().push((*promised, disk.after_power_loss()));
        };
        let push = |element| db.rpush("list", [element]).map(note);
        together([&|| push(1).and(push(2)), &|| push(3), &|| {
            any(&[Keyspace::save, Keyspace::bgsave])(&db).map(|()| note(0))
        }]);
        let (promised, contents) = any(&moments.lock());
        let recovered = list(&contents.recover()?, "list")?;
        assert!(recovered.len() >= promised, "{recovered:?}");
        assert!(list(&db, "list")?.starts_with(&recovered), "{recovered:?}");
        validate(db);
        Ok(())
    });
}

#[test]
fn turning_the_log_on_under_writers_leaves_no_gap() {
    explore(|| {
        let disk = Disk::default();
        let without_log = Durability::default().log(false);
        let db = builder()
            .store(disk.clone())
            .durability(without_log)
            .build()?;
        let push = |element| db.rpush("list", [element]).map(drop);
        together([&|| push(1).and(push(2)), &|| push(3), &|| {
            db.set_durability(Durability::default())
        }]);
        let recovered = disk.after_power_loss().recover()?;
        assert_eq!(list(&recovered, "list")?, list(&db, "list")?);
        Ok(())
    });
}
