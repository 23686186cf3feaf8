//! Reads that take no lock, beside writes that free and reuse what they are looking at.

use super::{any, explore, keyspace, together, validate};
use crate::Result;
use crate::prelude::*;

/// Too long to be copied into a `Bytes`. Its first byte says what all of it has to be.
fn value(version: u8) -> Vec<u8> {
    vec![version; 40 + 8 * usize::from(version % 2)]
}

fn assert_whole(found: &Bytes) {
    assert_eq!(**found, value(found[0]));
}

#[test]
fn a_value_that_was_read_stays_whole_and_none_is_older_than_the_last() {
    explore(|| {
        let db = keyspace()?;
        db.set("key", value(0))?;
        let step = any(&[1, 2]);
        let write = || (1..6).try_for_each(|version| db.set("key", value(version * step)));
        let read = || {
            // More than a thread has hazards for.
            let kept = (0..4).map(|_| Ok(db.get("key")?.expect("it is never removed")));
            let kept: Vec<_> = kept.collect::<Result<_>>()?;
            kept.iter().for_each(assert_whole);
            assert!(kept.is_sorted_by_key(|it| it[0]));
            Ok(())
        };
        together([&write, &read, &read]);
        validate(db);
        Ok(())
    });
}

#[test]
fn a_key_is_found_while_its_table_grows_shifts_and_shrinks() {
    explore(|| {
        let db = keyspace()?.select(any(&[0, 3]))?;
        let shard = |name: &String| db.engine().key(0, name.as_bytes()).shard();
        let names = (0..).map(|it| it.to_string());
        let names = Vec::from_iter(names.filter(|it| shard(it) == 0).take(5));
        let (stays, others) = names.split_first().expect("there are five");
        db.set(stays, value(7))?;
        let churn = || {
            others.iter().try_for_each(|it| db.set(it, value(2)))?;
            others.iter().try_for_each(|it| db.del(it).map(drop))
        };
        let read = || {
            for other in others {
                assert_eq!(db.get(stays)?.as_deref(), Some(&*value(7)));
                db.get(other)?.iter().for_each(assert_whole);
            }
            Ok(())
        };
        together([&churn, &read]);
        validate(db);
        Ok(())
    });
}
