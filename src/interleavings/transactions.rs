//! Transactions over several keys: none is seen halfway, and no order of keys deadlocks.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::{any, explore, keyspace, list, numbers, together, transfer, validate};
use crate::engine::Scope;
use crate::prelude::*;
use crate::{Error, Result, ops};

const ACCOUNTS: [&str; 3] = ["a", "b", "c"];

fn audit(db: &Keyspace) -> Result<()> {
    for _ in 0..2 {
        let balances = numbers(db, ACCOUNTS)?;
        assert_eq!(balances.iter().sum::<i64>(), 0, "{balances:?}");
    }
    Ok(())
}

fn transfer_by_exec(db: &Keyspace, from: &str, to: &str, amount: &str) -> Result<()> {
    let replies = db.connect().execute_batch([
        &["MULTI"][..],
        &["DECRBY", from, amount],
        &["INCRBY", to, amount],
        &["EXEC"],
    ]);
    assert_eq!(replies[3].as_array().map(<[_]>::len), Some(2));
    Ok(())
}

/// Locks each key only when it comes to it, as a script does.
fn transfer_by_roaming(db: &Keyspace, from: &str, to: &str, amount: i64) -> Result<()> {
    let engine = db.engine();
    engine.transact_dynamic(&[], |roaming| {
        for (name, change) in [(from, -amount), (to, amount)] {
            let key = engine.key(0, name.as_bytes());
            roaming.step(Scope::Keys(&[key]), |txn| {
                ops::string::incrby(txn, &key, change)
            })?;
        }
        Ok(())
    })?
}

#[test]
fn transfers_in_opposite_orders_keep_the_total() {
    explore(|| {
        let db = keyspace()?;
        together([
            &|| transfer(&db, "a", "b", 1).and(transfer(&db, "b", "c", 10)),
            &|| transfer(&db, "b", "a", 100),
            &|| transfer_by_exec(&db, "c", "a", "1000"),
            &|| audit(&db),
        ]);
        assert_eq!(numbers(&db, ACCOUNTS)?, [1099, -109, -990]);
        validate(db);
        Ok(())
    });
}

#[test]
fn an_undone_transaction_is_never_seen_and_undoes_nobody_else() {
    explore(|| {
        let db = keyspace()?;
        db.rpush("list", [1])?;
        let panics = any(&[false, true]);
        let fail = || {
            db.atomically(["list", "b", "a"], |tx| {
                tx.incrby("a", 1000)?;
                tx.del("b")?;
                tx.rpush("list", [1000])?;
                match panics {
                    true => resume_unwind(Box::new(())),
                    false => Err::<(), _>(Error::NoSuchKey),
                }
            })
        };
        together([
            &|| {
                let outcome = catch_unwind(AssertUnwindSafe(fail)).ok();
                assert_eq!(outcome, (!panics).then_some(Err(Error::NoSuchKey)));
                Ok(())
            },
            &|| transfer(&db, "a", "b", 1).and(db.rpush("list", [2]).map(drop)),
            &|| {
                assert!(!list(&db, "list")?.contains(&1000));
                audit(&db)
            },
        ]);
        assert_eq!(numbers(&db, ACCOUNTS)?, [-1, 1, 0]);
        assert_eq!(list(&db, "list")?, [1, 2]);
        validate(db);
        Ok(())
    });
}

#[test]
fn commands_on_the_whole_keyspace_never_part_a_pair() {
    let sizes = explore(|| {
        let db = keyspace()?;
        let other = db.select(1)?;
        db.mset([("a", 1), ("b", 1)])?;
        let count = || -> Result<_> {
            let sizes = [db.dbsize()?, other.keys("*")?.len()];
            assert!(sizes.iter().all(|size| size % 2 == 0), "{sizes:?}");
            Ok(sizes[0] + sizes[1])
        };
        together([
            &|| db.mset([("c", 1), ("d", 1)]),
            &|| db.swapdb(0, 1),
            &|| other.flushdb(),
            &|| count().map(drop),
        ]);
        let size = count()?;
        drop(other);
        validate(db);
        Ok(size)
    });
    assert_eq!(sizes, [0, 2, 4]);
}

#[test]
fn roaming_in_any_order_is_isolated_and_never_deadlocks() {
    explore(|| {
        let db = keyspace()?;
        together([
            &|| transfer_by_roaming(&db, "a", "b", 1),
            &|| transfer_by_roaming(&db, "c", "a", 10),
            &|| transfer(&db, "b", "a", 100).and(db.dbsize().map(drop)),
            &|| audit(&db),
        ]);
        assert_eq!(numbers(&db, ACCOUNTS)?, [109, -99, -10]);
        validate(db);
        Ok(())
    });
}

#[test]
fn roaming_serves_a_move_to_a_shard_that_it_never_reached() {
    explore(|| {
        let db = keyspace()?;
        db.rpush("staged", [1])?;
        let engine = db.engine();
        let (from, to) = (engine.key(0, b"staged"), engine.key(0, b"a"));
        together([
            &|| {
                let moved = engine.transact_dynamic(&[from], |roaming| {
                    roaming.step(Scope::Keys(&[to]), |txn| {
                        ops::list::lmove(txn, &from, &to, End::Front, End::Back)
                    })
                });
                moved?.map(drop)
            },
            &|| (db.blmove("a", "b", End::Front, End::Back, None).wait()).map(drop),
            &|| db.atomically(["b", "a"], |tx| tx.rpush("b", [2]).map(drop)),
        ]);
        assert_eq!((db.llen("a")?, db.llen("b")?), (0, 2));
        validate(db);
        Ok(())
    });
}
