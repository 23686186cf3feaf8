//! Looks into a keyspace's directory, even while a program has it open. It changes nothing there.
//!
//! ```sh
//! cargo run --release --example inspect -- data
//! cargo run --release --example inspect -- data --largest 50
//! cargo run --release --example inspect -- data --rdb dump.rdb
//! ```
//!
//! It reads every byte and verifies every checksum, so it fails if the directory would not open.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Parser;
use larder::prelude::*;

/// Checks a keyspace's directory, and prints its summary and its largest keys.
#[derive(Parser)]
struct Arguments {
    /// The directory. Another program may have it open.
    directory: PathBuf,
    /// How many of the largest keys to list.
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    largest: usize,
    /// Also export the data to this new file, in Redis's RDB format.
    #[arg(long, value_name = "FILE")]
    rdb: Option<PathBuf>,
}

fn main() -> ExitCode {
    let mut report = Vec::new();
    let inspected = inspect(&Arguments::parse(), &mut report);
    // A reader such as `head` may have stopped listening.
    let _ = io::stdout().write_all(&report);
    match inspected {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn inspect(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let db = Keyspace::open_read_only(&arguments.directory)?;
    let found = db.recovery().context("nothing was read")?;
    writeln!(out, "{}: no damage", arguments.directory.display())?;
    writeln!(out, "keys: {}", db.stats().keys)?;
    writeln!(out, "keys past their deadline: {}", found.expired)?;
    writeln!(out, "bytes of memory: {}", db.stats().used_memory)?;
    writeln!(out, "transactions in the log: {}", found.transactions)?;
    if let Some(torn) = found.torn {
        let (bytes, file) = (torn.bytes, torn.file);
        writeln!(out, "unfinished bytes at the end of {file}: {bytes}")?;
    }
    print_keys(&db, arguments.largest, out)?;
    if let Some(path) = &arguments.rdb {
        let keys = export(&db, path)?;
        writeln!(out, "\nkeys exported to {}: {keys}", path.display())?;
    }
    Ok(())
}

fn print_keys(db: &Keyspace, count: usize, out: &mut impl Write) -> Result<()> {
    let (mut totals, mut largest) = (BTreeMap::new(), BinaryHeap::new());
    for number in 0..16 {
        let db = db.select(number)?;
        let mut connection = db.connect();
        for key in db.scan() {
            let key = key?;
            let usage = connection.execute([&b"MEMORY"[..], b"USAGE", &key]);
            // It may have expired since the scan saw it.
            let (Some(kind), Some(bytes)) = (db.kind(&key)?, usage.as_integer()) else {
                continue;
            };
            let (keys, all_bytes) = totals.entry((number, kind.name())).or_insert((0, 0));
            (*keys, *all_bytes) = (*keys + 1, *all_bytes + bytes);
            largest.push((Reverse(bytes), number, kind.name(), key));
            if largest.len() > count {
                largest.pop();
            }
        }
    }
    if !totals.is_empty() {
        writeln!(out, "\ndb  type           bytes  keys")?;
    }
    for ((number, kind), (keys, bytes)) in totals {
        writeln!(out, "{number:>2}  {kind:<6}  {bytes:>12}  {keys}")?;
    }
    if !largest.is_empty() {
        writeln!(out, "\ndb  type           bytes  largest keys")?;
    }
    for (Reverse(bytes), number, kind, key) in largest.into_sorted_vec() {
        writeln!(out, "{number:>2}  {kind:<6}  {bytes:>12}  {}", quote(&key))?;
    }
    Ok(())
}

/// A key may be long, and hold anything, even what a terminal would obey.
fn quote(key: &[u8]) -> String {
    let shown = &key[..key.len().min(100)];
    let rest = if shown.len() < key.len() { "..." } else { "" };
    match str::from_utf8(shown) {
        Ok(text) => format!("{text:?}{rest}"),
        Err(_) => format!("\"{}\"{rest}", shown.escape_ascii()),
    }
}

/// Returns the number of keys. It overwrites no file, and leaves none that is unfinished.
fn export(db: &Keyspace, path: &Path) -> Result<usize> {
    let name = path.display();
    let file = match File::create_new(path) {
        Ok(file) => file,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{name} exists already: give --rdb the name of a new file")
        }
        Err(error) => bail!("cannot create {name}: {error}"),
    };
    let write = || -> Result<usize> {
        let exported = db.export_rdb(&file)?;
        file.sync_all()?;
        Ok(exported.keys)
    };
    write().or_else(|error| {
        let _ = std::fs::remove_file(path);
        bail!("cannot export to {name}: {error}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(words: &[&Path]) -> Result<String> {
        let words = [Path::new("inspect")].into_iter().chain(words.to_vec());
        let mut report = Vec::new();
        inspect(&Arguments::try_parse_from(words)?, &mut report)?;
        Ok(String::from_utf8(report)?)
    }

    #[test]
    fn an_open_directory_is_summed_up_and_exported() -> Result<()> {
        let parent = tempfile::tempdir()?;
        let (data, rdb) = (parent.path().join("data"), parent.path().join("dump.rdb"));
        let db = Keyspace::open(&data)?;
        db.set("small", 1)?;
        db.select(2)?.rpush("large\n", [[0; 1000]])?;

        let arguments = [&data, Path::new("--largest=1"), Path::new("--rdb"), &rdb];
        let report = run(&arguments)?;
        assert!(report.contains("keys: 2\n") && report.contains(r#""large\n""#));
        assert!(!report.contains("small"), "{report}");
        assert_eq!(Keyspace::new().import_rdb(File::open(&rdb)?)?.keys, 2);
        let again = run(&arguments).unwrap_err().to_string();
        assert!(again.contains("exists already"), "{again}");
        Ok(())
    }

    #[test]
    fn a_path_without_a_sound_keyspace_is_explained() -> Result<()> {
        let directory = tempfile::tempdir()?;
        let problem = || run(&[directory.path()]).unwrap_err().to_string();
        assert!(problem().contains("it holds no keyspace"));
        std::fs::write(directory.path().join("larder.snapshot"), "scribble")?;
        assert!(problem().contains("is damaged at byte 0"));
        Ok(())
    }
}
