//! A write overtakes a load.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;

use super::*;

type Write = fn(&Cache<u32>) -> Result<()>;

/// Each way to say that the source now has 2.
const WRITES: [Write; 5] = [
    |cache| cache.invalidate("k"),
    |cache| cache.invalidate_all(),
    |cache| cache.insert("k", &2),
    |cache| cache.update("k", || Result::<()>::Ok(()))?.invalidation,
    |cache| Task::new(cache.invalidate_async("k")).finish(),
];

/// Stages each write between the source's answer to `reader` and the storing of that answer.
pub(super) fn overtake(pair: impl Fn() -> Result<[Cache<u32>; 2]>) -> Result<()> {
    for (write, has_later_caller) in WRITES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let ([reader, writer], source) = (pair()?, Source::default());
        let (early, joined) = (source.asked_by(&reader, "k"), waiter(&reader, "k", 0));
        write(&writer)?;
        if has_later_caller {
            assert_eq!(reader.get_or_load("k", gives(2))?, Some(2));
        }
        source.answer(Ok(Some(1)));
        assert_eq!([early.finish()?, joined.finish()?], [Some(1); 2]);
        for cache in [&reader, &writer] {
            assert_eq!(cache.get_or_load("k", gives(2))?, Some(2));
        }
        assert_eq!(reader.stats().discarded, 1);
    }
    Ok(())
}

/// Has two readers race a writer that must never read less than it wrote.
pub(super) fn churn([reader, writer]: [Cache<u32>; 2]) {
    let (source, is_over) = (AtomicU32::new(0), AtomicBool::new(false));
    let load = || {
        let value = source.load(SeqCst);
        thread::yield_now();
        Loaded::Ok(Some(value))
    };
    let writes = || {
        (1..=300).find(|&value| {
            source.store(value, SeqCst);
            let written = match value % 2 {
                0 => writer.invalidate("k"),
                _ => writer.insert("k", &value),
            };
            written.is_err()
                || [&writer, &reader]
                    .iter()
                    .any(|it| it.get_or_load("k", load) != Ok(Some(value)))
        })
    };
    let first_wrong = thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    reader.get_or_load("k", load).unwrap();
                    thread::yield_now();
                }
            });
        }
        let first_wrong = scope.spawn(writes).join();
        is_over.store(true, SeqCst);
        first_wrong.unwrap()
    });
    assert_eq!(first_wrong, None);
}

fn namesakes() -> Result<[Cache<u32>; 2]> {
    let db = Keyspace::new();
    Ok([numbers(&db).build()?, numbers(&db).build()?])
}

#[test]
fn an_earlier_load_is_neither_stored_nor_joined() -> Result<()> {
    overtake(namesakes)
}

#[test]
fn a_writer_among_readers_always_reads_its_write() -> Result<()> {
    churn(namesakes()?);
    Ok(())
}

#[test]
fn caches_of_one_name_share_a_load_if_they_can_read_it() -> Result<()> {
    let (db, source) = (Keyspace::new(), Source::default());
    let [first, second, newer] = [0, 0, 1].map(|it| numbers(&db).version(it).build().unwrap());
    let leader = source.asked_by(&first, "k");
    let waiters = [waiter(&second, "k", 2), waiter(&newer, "k", 3)];
    assert_eq!(
        numbers(&db.select(1)?)
            .build()?
            .get_or_load("k", gives(4))?,
        Some(4)
    );
    source.answer(Ok(Some(1)));
    leader.finish()?;
    assert_eq!(waiters.map(Task::finish), [Ok(Some(1)), Ok(Some(3))]);
    Ok(())
}

#[test]
fn a_refresh_does_not_overwrite_an_insert() -> Result<()> {
    let ((cache, clock), source) = (
        built(|it| it.refresh_ahead(10 * SECOND))?,
        Source::default(),
    );
    cache.insert("k", &0)?;
    clock.advance(55 * SECOND);
    let refresh = source.asked_by(&cache, "k");
    cache.insert("k", &2)?;
    source.answer(Ok(Some(1)));
    refresh.finish()?;
    assert_eq!(cache.get("k")?, Some(2));
    Ok(())
}

#[test]
fn an_update_invalidates_after_its_write_however_that_ends() -> Result<()> {
    let ((cache, _clock), source) = (built(|it| it)?, Source::default());
    let refill = || cache.insert("k", &1).unwrap();
    let endings: [&dyn Fn(); 4] = [
        &|| {
            assert_eq!(
                cache
                    .update("k", || cache.get_or_load("k", gives(1)))
                    .unwrap()
                    .output,
                Some(1)
            )
        },
        &|| assert_eq!(cache.update("k", fails), Err("down")),
        &|| assert!(catch_unwind(AssertUnwindSafe(|| cache.update("k", must_not_load))).is_err()),
        &|| drop(Task::begin(cache.update_async("k", || source.load()))),
    ];
    for update in endings {
        refill();
        update();
        assert_eq!(cache.get("k")?, None);
    }
    Ok(())
}

#[test]
fn the_second_delete_removes_what_a_lagging_replica_gave() -> Result<()> {
    let (db, clock) = with_clock()?;
    let cache = numbers(&db)
        .ttl(10 * MINUTE)
        .second_delete(MINUTE)
        .build()?;
    let update_and_read_the_replica = || {
        cache.update("k", gives(2)).unwrap().invalidation.unwrap();
        cache.get_or_load("k", gives(1))
    };
    update_and_read_the_replica()?;
    clock.advance(MINUTE - SECOND);
    assert_eq!(cache.get("k")?, Some(1));
    clock.advance(SECOND);
    assert_eq!(cache.get("k")?, None);

    update_and_read_the_replica()?;
    drop(cache);
    assert_eq!(db.dbsize()?, 0);
    Ok(())
}
