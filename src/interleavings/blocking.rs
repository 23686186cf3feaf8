//! Blocked pops against pushes, timeouts and cancellation: no element is lost or doubled.

use std::time::Duration;

use super::{TICK, any, explore, keyspace, list, number, together, validate};
use crate::prelude::*;
use crate::sync::block_on;
use crate::{Error, Result};

type Pop = fn(&Keyspace, Option<Duration>) -> Result<Option<i64>>;

/// A pop from `a` or `b` by a thread, a task and a command.
const POPS: [Pop; 3] = [
    |db, timeout| {
        Ok(db
            .blpop(["a", "b"], timeout)
            .wait()?
            .map(|it| number(&it.1)))
    },
    |db, timeout| Ok(block_on(db.brpop(["b", "a"], timeout))?.map(|it| number(&it.1))),
    |db, timeout| {
        let seconds = timeout.unwrap_or_default().as_secs_f64().to_string();
        let reply = db.connect().execute(["BLPOP", "a", "b", &seconds]);
        assert!(!reply.is_error(), "{reply:?}");
        Ok(reply.as_array().and_then(|it| it[1].as_str()?.parse().ok()))
    },
];

fn push(db: &Keyspace, key: &str, element: i64) -> Result<Option<i64>> {
    db.rpush(key, [element]).map(|_| None)
}

/// Checks that `elements` are those that were taken and those that are left.
fn account_for(db: Keyspace, taken: &[Option<i64>], elements: &[i64]) -> Result<()> {
    let mut found = [list(&db, "a")?, list(&db, "b")?, list(&db, "c")?].concat();
    found.extend(taken.iter().flatten());
    found.sort_unstable();
    assert_eq!(found, elements, "{taken:?} were taken");
    validate(db);
    Ok(())
}

#[test]
fn a_pop_that_times_out_has_taken_nothing() {
    let served = explore(|| {
        let db = keyspace()?;
        let pop = || any(&POPS)(&db, Some(TICK));
        let taken = together([&pop, &pop, &|| push(&db, "a", 1).and(push(&db, "b", 2))]);
        account_for(db, &taken, &[1, 2])?;
        Ok(taken.iter().flatten().count())
    });
    assert_eq!(served, [0, 1, 2]);
}

#[test]
fn a_pop_without_a_timeout_is_always_woken() {
    explore(|| {
        let db = keyspace()?;
        let pop = || any(&POPS)(&db, None);
        let taken = together([&pop, &pop, &|| push(&db, "a", 1), &|| push(&db, "b", 2)]);
        assert_eq!(taken.iter().flatten().count(), 2);
        account_for(db, &taken, &[1, 2])
    });
}

#[test]
fn a_cancelled_pop_leaves_its_element_to_the_next_in_line() {
    explore(|| {
        let db = keyspace()?;
        let cancel = || {
            drop(db.blpop(["b", "a"], None));
            Ok(None)
        };
        let taken = together([&cancel, &|| any(&POPS)(&db, None), &|| push(&db, "a", 1)]);
        assert_eq!(taken[1], Some(1));
        account_for(db, &taken, &[1])
    });
}

#[test]
fn nobody_jumps_the_queue() {
    explore(|| {
        let db = keyspace()?;
        let first = db.blpop(["a"], None);
        let taken = together([
            &|| push(&db, "a", 1),
            &|| any(&POPS)(&db, Some(TICK)),
            &|| Ok(db.lpop("a")?.as_ref().map(number)),
        ]);
        assert_eq!(taken, [None; 3]);
        let taken = first.wait()?.map(|it| number(&it.1));
        account_for(db, &[taken], &[1])
    });
}

#[test]
fn moves_in_a_ring_keep_the_element_in_exactly_one_list() {
    let places = explore(|| {
        let db = keyspace()?;
        let shift = |from, to| {
            let moving = db.blmove(from, to, End::Front, End::Back, 2 * TICK);
            match any(&["wait", "wait", "cancel"]) {
                "wait" => moving.wait().map(drop),
                _ => Ok(()),
            }
        };
        let lengths = || {
            let keys = ["a", "b", "c"];
            let lengths = db.atomically(keys, |tx| keys.iter().map(|it| tx.llen(it)).collect());
            let lengths: Vec<_> = lengths?;
            assert_eq!(lengths.iter().sum::<usize>(), 1, "{lengths:?}");
            Ok(lengths)
        };
        together([
            &|| shift("a", "b"),
            &|| shift("b", "c"),
            &|| shift("c", "a"),
            &|| push(&db, "a", 1).and(lengths().map(drop)),
        ]);
        let place = lengths()?.iter().position(|&it| it == 1);
        account_for(db, &[], &[1])?;
        Ok(place)
    });
    assert_eq!(places, [Some(0), Some(1), Some(2)]);
}

#[test]
fn closing_ends_every_wait() {
    explore(|| {
        let db = keyspace()?;
        let timeout = any(&[None, Some(10_000 * TICK)]);
        let pop = |pop: Pop| {
            assert_eq!(pop(&db, timeout), Err(Error::Closed));
            Ok(())
        };
        together([&|| pop(POPS[0]), &|| pop(POPS[1]), &|| db.clone().close()]);
        validate(db);
        Ok(())
    });
}
