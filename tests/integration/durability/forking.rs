//! A child that is forked while other threads use the keyspace.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{process, thread};

use fork::Fork;
use larder::persistence::{Durability, FileStore, Fsync, LogStore};
use larder::prelude::*;
use larder::replication::{Feed, Replica};
use larder::{Error, Result};
use tempfile::tempdir;

use super::directory;
use super::processes::in_own_process;
use crate::fixtures::{MINUTE, PATIENCE, block_on, fill};

/// Runs `child` in a forked process, which must end in time and without an error or a panic.
fn in_child(child: impl FnOnce() -> Result<()>) {
    let Fork::Parent(id) = fork::fork().unwrap() else {
        let outcome = catch_unwind(AssertUnwindSafe(|| child().unwrap()));
        process::exit(outcome.is_err().into());
    };
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        match fork::waitpid_nohang(id).unwrap() {
            Some(status) => return assert_eq!(status, 0, "the child has failed"),
            None => thread::sleep(Duration::from_millis(1)),
        }
    }
    let _ = process::Command::new("kill").arg(id.to_string()).status();
    panic!("the child hangs");
}

#[track_caller]
fn assert_forked<T>(outcome: Result<T>) {
    assert_eq!(outcome.err(), Some(Error::Forked));
}

fn assert_refuses_every_call(db: &Keyspace) {
    assert_forked(db.get("key"));
    assert_forked(db.set("key", "child"));
    assert_forked(db.dbsize());
    assert_forked(db.blpop(["jobs"], None).wait());
    assert_forked(block_on(db.batch_async(|db| db.incr("count"))));
    assert_forked(db.publish("news", "child"));
    assert_forked(db.subscribe(["news"]).recv());
    assert_forked(db.save());
    assert_forked(db.bgsave());
    assert_forked(db.sync());
    assert_forked(db.save_to(Vec::new()));
    assert_forked(Replica::new(db));
    assert_forked(Feed::new(db).try_next());
    assert_forked(Cache::<u32>::builder(db, "late").build());
    assert_forked(db.clone().close());
    let reply = db.connect().execute(["SAVE"]);
    let message = String::from_utf8_lossy(reply.as_error().unwrap());
    assert!(message.contains("forked"), "{message}");
    // These cannot fail, and must not hang.
    let _ = (
        db.stats(),
        db.eviction(),
        db.persistence(),
        db.replication(),
    );
    let _ = (db.pubsub_numpat(), format!("{db:?}"));
}

#[test]
fn a_child_changes_no_file_and_may_drop_what_it_inherits() -> Result<()> {
    in_own_process(|| {
        let directory = tempdir().unwrap();
        let store = FileStore::open(&directory)?;
        let db = Keyspace::builder().store(store.clone()).build()?;
        fill(&db, 0..10)?;
        let (live, encoded) = (
            Cache::<u32>::new(9),
            Cache::<u32>::builder(&db, "it").build()?,
        );
        let (connection, subscription) = (db.connect(), db.subscribe(["news"]));
        let blocked = db.blpop(["jobs"], MINUTE);
        let files = directory::read(&directory);

        let mut all = Some((
            db,
            store,
            [live, encoded],
            connection,
            subscription,
            blocked,
        ));
        in_child(|| {
            let (db, store, caches, mut connection, mut subscription, blocked) =
                all.take().unwrap();
            assert_refuses_every_call(&db);
            for cache in caches {
                assert_forked(cache.get("key"));
                assert_forked(cache.invalidate("key"));
                assert!(
                    cache
                        .get_or_load("key", || Ok::<_, Error>(Some(1)))
                        .is_err()
                );
            }
            assert!(connection.execute(["SET", "key", "child"]).is_error());
            assert_forked(subscription.recv());
            assert_forked(blocked.wait());
            let error = store.append(1, b"scribble").unwrap_err();
            assert!(error.to_string().contains("forked"), "{error}");
            drop((db, store, connection, subscription));
            assert!(matches!(Keyspace::open(&directory), Err(Error::Locked(_))));
            Ok(())
        });

        assert!(directory::read(&directory) == files);
        assert!(matches!(Keyspace::open(&directory), Err(Error::Locked(_))));
        all.as_ref().unwrap().0.set("key", "parent")?;
        drop(all);
        assert_eq!(Keyspace::open(&directory)?.dbsize()?, 11);
        Ok(())
    })
}

#[test]
fn a_child_does_not_wait_for_a_lock_that_another_thread_held() -> Result<()> {
    in_own_process(|| {
        let (db, directory) = (tempdir().unwrap(), tempdir().unwrap());
        let db = &Keyspace::open(&db)?;
        let ((is_locked, until_locked), (is_done, until_done)) =
            (mpsc::channel(), mpsc::channel::<()>());
        thread::scope(|scope| {
            scope.spawn(move || {
                db.atomically(["key"], |tx| {
                    is_locked.send(()).unwrap();
                    let _ = until_done.recv();
                    tx.set("key", "parent")
                })
            });
            until_locked.recv().unwrap();
            in_child(|| {
                assert_refuses_every_call(db);
                Keyspace::open(&directory)?.set("key", "child")
            });
            drop(is_done);
        });
        assert_eq!(db.get("key")?.unwrap(), "parent");
        assert_eq!(Keyspace::open(&directory)?.get("key")?.unwrap(), "child");
        Ok(())
    })
}

#[test]
fn children_of_a_busy_process_can_make_keyspaces_of_their_own() -> Result<()> {
    in_own_process(|| {
        let (directory, is_done) = (tempdir().unwrap(), AtomicBool::new(false));
        let builder = Keyspace::builder().durability(Durability::default().fsync(Fsync::No));
        let db = builder.max_memory(1 << 20).open(&directory)?;
        let (feed, _subscription) = (Feed::new(&db), db.subscribe(["news"]));
        feed.receive(&Replica::new(&Keyspace::new())?.connect()?)?;
        db.connect().execute(["SET", "count", "0"]);
        let work = || -> Result<i64> {
            let mut count = 0;
            while !is_done.load(Relaxed) {
                db.set_ex(count % 100, count, MINUTE)?;
                db.publish("news", db.stats().keys)?;
                db.connect().execute(["INCR", "count"]);
                count += 1;
            }
            Ok(count)
        };
        let fork_often = || {
            for _ in 0..20 {
                in_child(|| {
                    assert_refuses_every_call(&db);
                    let directory = tempdir().unwrap();
                    let own = Keyspace::open(&directory)?;
                    own.set_ex("key", "value", MINUTE)?;
                    block_on(own.batch_async(|db| db.incr("count")))?;
                    own.close()
                });
            }
        };
        let counts = thread::scope(|scope| {
            let workers = [(); 2].map(|()| scope.spawn(work));
            let forked = scope.spawn(fork_often).join();
            is_done.store(true, Relaxed);
            forked.unwrap();
            workers.map(|it| it.join().unwrap())
        });
        let total: Result<i64> = counts.into_iter().sum();
        let stored = Keyspace::open_read_only(&directory)?.get_as("count")?;
        assert_eq!(stored.unwrap_or(0), total?);
        Ok(())
    })
}

#[cfg(feature = "redis")]
#[test]
fn an_inherited_link_to_redis_names_the_fork() -> Result<()> {
    in_own_process(|| {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", silent.local_addr().unwrap());
        let link = larder::cache::RedisLink::new(redis::Client::open(url).unwrap())?;
        in_child(|| {
            let error = link.ping().unwrap_err();
            assert!(error.to_string().contains("forked"), "{error}");
            Ok(())
        });
        Ok(())
    })
}
