//! Reading a directory without owning it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use larder::persistence::{Durability, FileStore, Fsync};
use larder::prelude::*;
use larder::{Builder, Error, Result};

use super::damage::{Sample, journal_len};
use super::directory::{self, Files, changed};

#[test]
fn it_changes_no_file_and_refuses_writes() -> Result<()> {
    for sample in Sample::killed()? {
        let files = changed(&sample.files, sample.last_segment().unwrap(), |it| {
            _ = it.pop()
        });
        let directory = directory::write(&files);
        let db = Keyspace::open_read_only(&directory)?;
        assert!(journal_len(&db) == 3 && db.recovery().unwrap().torn.is_some());
        assert_eq!(db.set("key", 1), Err(Error::OpenedReadOnly));
        assert_eq!(db.flushall(), Err(Error::OpenedReadOnly));
        let reply = db.connect().execute(["DEL", "journal"]);
        assert!(reply.as_error().unwrap().starts_with(b"READONLY"));
        assert!(db.save().is_err() && db.save_to(Vec::new()).is_ok());
        db.close()?;
        assert!(directory::read(&directory) == files);
        assert_eq!(directory.path().read_dir().unwrap().count(), files.len());
    }
    Ok(())
}

#[test]
fn it_sees_one_instant_while_the_owner_writes_saves_and_restarts() -> Result<()> {
    for arrange in [Builder::store, Builder::log_store] {
        let (directory, is_done) = (directory::write(&Files::new()), AtomicBool::new(false));
        let open = || {
            let builder = Keyspace::builder().durability(Durability::default().fsync(Fsync::No));
            arrange(builder.max_keys(100), FileStore::open(&directory)?).build()
        };
        // Opening a log that has no record makes its segment anew, and meanwhile there is no file.
        open()?.set("started", 1)?;
        let write = || -> Result<()> {
            while !is_done.load(Relaxed) {
                let db = open()?;
                for step in 0..10 {
                    db.atomically(["count", "journal"], |tx| {
                        tx.rpush("journal", [tx.incr("count")?])
                    })?;
                    if step % 4 == 0 {
                        db.save()?;
                    }
                }
            }
            Ok(())
        };
        let read = || {
            let (mut seen, mut changes) = (0, 0);
            while changes < 30 {
                let db = Keyspace::builder()
                    .max_keys(100)
                    .open_read_only(&directory)?;
                let count = db.get_as("count")?.unwrap_or(0);
                assert!(count >= seen && db.llen("journal")? == count);
                (changes, seen) = (changes + usize::from(count > seen), count);
            }
            Ok(())
        };
        thread::scope(|scope| {
            let (writer, reader) = (scope.spawn(write), scope.spawn(read).join());
            is_done.store(true, Relaxed);
            writer.join().unwrap().and(reader.unwrap())
        })?;
    }
    Ok(())
}
