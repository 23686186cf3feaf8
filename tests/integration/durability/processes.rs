//! Tests that need a process of their own. Each runs this binary again, with only itself selected.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use larder::Result;
use larder::persistence::{Durability, Fsync};
use larder::prelude::*;
use rand::prelude::*;
use tempfile::tempdir;

use super::eventually;
use crate::fixtures::MINUTE;

/// Set only in the child: an fsync mode, a space, and a directory.
const ORDERS: &str = "LARDER_TEST_CHILD";
const WRITERS: usize = 4;

fn this_test() -> Command {
    let test = thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([&test, "--exact", "--include-ignored", "--nocapture"]);
    command
}

/// Runs `test` in a process where no other test has threads or files.
#[cfg(unix)]
pub(super) fn in_own_process(test: impl FnOnce() -> Result<()>) -> Result<()> {
    if env::var_os(ORDERS).is_some() {
        return test();
    }
    let output = this_test().env(ORDERS, "").output().unwrap();
    let has_passed = String::from_utf8_lossy(&output.stdout).contains("1 passed");
    assert!(has_passed, "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn spawn_child(fsync: Fsync, directory: &std::path::Path) -> Child {
    this_test()
        .env(ORDERS, format!("{fsync} {}", directory.display()))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

/// The child's keyspace, whose log is rewritten as often as can be.
fn open_as_child() -> Option<Keyspace> {
    let orders = env::var(ORDERS).ok()?;
    let (fsync, directory) = orders.split_once(' ').unwrap();
    let durability = Durability::default()
        .fsync(fsync.parse().unwrap())
        .rewrite(1, 0);
    Some(
        Keyspace::builder()
            .durability(durability)
            .open(directory)
            .unwrap(),
    )
}

/// Prints each transaction once it has returned. It ends when nobody reads that any more.
fn write_until_killed(db: &Keyspace) {
    let write = |writer: usize| loop {
        let journal = format!("journal:{writer}");
        let count = db.atomically([&journal[..], "total"], |tx| {
            tx.incr("total")?;
            tx.rpush(&journal, [tx.llen(&journal)?])
        });
        println!("\nwrote {writer} {}", count.unwrap());
        if writer == 0 {
            db.bgsave().unwrap();
        }
    };
    thread::scope(|scope| (0..WRITERS).for_each(|writer| _ = scope.spawn(move || write(writer))));
}

fn kill_rounds(rounds: usize) -> Result<()> {
    if let Some(db) = open_as_child() {
        write_until_killed(&db);
    }
    let mut rng = SmallRng::seed_from_u64(1);
    for fsync in [Fsync::Always, Fsync::EverySec, Fsync::No] {
        let (directory, mut acknowledged) = (tempdir().unwrap(), [0; WRITERS]);
        for round in 0..rounds {
            let mut child = spawn_child(fsync, directory.path());
            let lines = BufReader::new(child.stdout.take().unwrap()).lines();
            let mut writes = lines.filter_map(|line| {
                let line = line.unwrap();
                let (writer, count) = line.strip_prefix("wrote ")?.split_once(' ')?;
                Some((writer.parse::<usize>().ok()?, count.parse::<usize>().ok()?))
            });
            let mut seen = Vec::from_iter(writes.by_ref().take(rng.random_range(1..150)));
            assert!(!seen.is_empty() && child.try_wait().unwrap().is_none());
            assert!(matches!(
                Keyspace::open(&directory),
                Err(larder::Error::Locked(_))
            ));
            child.kill().unwrap();
            child.wait().unwrap();
            seen.extend(writes);
            for (writer, count) in seen {
                acknowledged[writer] = count.max(acknowledged[writer]);
            }

            let db = Keyspace::open(&directory)?;
            for (writer, acknowledged) in acknowledged.iter_mut().enumerate() {
                let journal = db.lrange(format!("journal:{writer}"), ..)?;
                let (found, context) = (journal.len(), format!("{fsync}, round {round}"));
                assert!(
                    (*acknowledged..=*acknowledged + 1).contains(&found),
                    "{context}"
                );
                assert!(
                    journal
                        .into_iter()
                        .eq((0..found).map(|it| Bytes::from(it.to_string())))
                );
                *acknowledged = found;
            }
            assert_eq!(
                db.get_as("total")?,
                Some(acknowledged.iter().sum::<usize>())
            );
        }
    }
    Ok(())
}

#[test]
fn killing_the_process_loses_no_write_that_has_returned() -> Result<()> {
    kill_rounds(4)
}

#[test]
#[ignore = "takes several seconds"]
fn many_more_kills_lose_nothing() -> Result<()> {
    kill_rounds(60)
}

#[cfg(target_os = "linux")]
#[test]
fn no_thread_is_left_after_closing_or_dropping() -> Result<()> {
    let at_first = num_threads::num_threads();
    for is_closed in [true, false] {
        let Some(db) = open_as_child() else {
            let directory = tempdir().unwrap();
            let output = spawn_child(Fsync::EverySec, directory.path())
                .wait_with_output()
                .unwrap();
            assert!(output.status.success() && Keyspace::open(&directory)?.exists("key")?);
            break;
        };
        db.set_ex("key", 1, 60 * MINUTE)?;
        db.bgsave()?;
        assert!(num_threads::num_threads() > at_first);
        let _other_handle = is_closed.then(|| db.clone());
        if is_closed {
            db.close()?
        } else {
            drop(db)
        }
        // The system counts a thread for a moment after it has been joined.
        eventually(|| num_threads::num_threads() == at_first);
    }
    Ok(())
}
