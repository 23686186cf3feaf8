//! A log store of one's own, in a table of an SQLite database.
//!
//! With no snapshot store beside it, rewrites put the full state into the same table.
//!
//! ```sh
//! cargo run --example sqlite_store -- visits.db
//! ```

use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Mutex;

use larder::persistence::LogStore;
use larder::prelude::*;

/// Each append is a row, and an SQLite transaction of its own.
struct SqliteLog(Mutex<rusqlite::Connection>);

impl SqliteLog {
    fn open(path: &Path) -> rusqlite::Result<Self> {
        let database = rusqlite::Connection::open(path)?;
        // A second keyspace on the same log would ruin it, so the file stays locked.
        database.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE;
             BEGIN EXCLUSIVE;
             CREATE TABLE IF NOT EXISTS log (segment INTEGER, start INTEGER, bytes BLOB,
                                             PRIMARY KEY (segment, start));
             COMMIT;",
        )?;
        Ok(Self(Mutex::new(database)))
    }

    fn run<T: rusqlite::types::FromSql>(
        &self,
        statement: &str,
        parameters: impl rusqlite::Params,
    ) -> io::Result<Vec<T>> {
        let database = self.0.lock().expect("no holder panics");
        let rows = (database.prepare(statement))
            .and_then(|mut it| it.query_map(parameters, |row| row.get(0))?.collect());
        rows.map_err(io::Error::other)
    }

    fn change(&self, statement: &str, parameters: impl rusqlite::Params) -> io::Result<()> {
        self.run::<i64>(statement, parameters).map(drop)
    }
}

impl LogStore for SqliteLog {
    fn segments(&self) -> io::Result<Vec<u64>> {
        let segments = self.run("SELECT DISTINCT segment FROM log", ())?;
        Ok(segments.into_iter().map(i64::cast_unsigned).collect())
    }

    fn read(&self, segment: u64) -> io::Result<Box<dyn Read + '_>> {
        let select = "SELECT bytes FROM log WHERE segment = ? ORDER BY start";
        let rows: Vec<Vec<u8>> = self.run(select, [segment.cast_signed()])?;
        Ok(Box::new(Cursor::new(rows.concat())))
    }

    fn append(&self, segment: u64, bytes: &[u8]) -> io::Result<()> {
        let insert = "INSERT INTO log VALUES (?1, coalesce(
            (SELECT start + length(bytes) FROM log WHERE segment = ?1 ORDER BY start DESC), 0), ?2)";
        self.change(insert, (segment.cast_signed(), bytes))
    }

    /// SQLite has synced each append already.
    fn sync(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn truncate(&self, segment: u64, len: u64) -> io::Result<()> {
        let place = [segment.cast_signed(), len.cast_signed()];
        self.change("DELETE FROM log WHERE segment = ? AND start >= ?", place)?;
        let cut = "UPDATE log SET bytes = substr(bytes, 1, ?2 - start)
                   WHERE segment = ?1 AND start + length(bytes) > ?2";
        self.change(cut, place)
    }

    fn remove(&self, segment: u64) -> io::Result<()> {
        self.change("DELETE FROM log WHERE segment = ?", [segment.cast_signed()])
    }
}

fn open(path: &Path) -> anyhow::Result<Keyspace> {
    Ok(Keyspace::builder()
        .log_store(SqliteLog::open(path)?)
        .build()?)
}

fn main() -> anyhow::Result<()> {
    let path = std::env::args_os().nth(1).unwrap_or("visits.db".into());
    let db = open(path.as_ref())?;
    println!("this is visit number {}", db.incr("visits")?);
    Ok(db.close()?)
}

#[test]
fn visits_are_counted_across_restarts_and_rewrites() -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    for visit in 1..=4 {
        let db = open(&directory.path().join("visits.db"))?;
        assert_eq!(db.incr("visits")?, visit);
        if visit == 2 {
            db.close()?;
        }
    }
    Ok(())
}

#[test]
fn a_segment_is_cut_inside_a_row() -> anyhow::Result<()> {
    let log = SqliteLog::open(":memory:".as_ref())?;
    ["ab", "cd", "ef"]
        .iter()
        .try_for_each(|it| log.append(1, it.as_bytes()))?;
    log.truncate(1, 3)?;
    log.append(1, b"x")?;
    assert_eq!(io::read_to_string(log.read(1)?)?, "abcx");
    Ok(())
}
