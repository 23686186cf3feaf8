//! Refusing a path that was hardly meant as a keyspace, with advice on what it is.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use super::IfMissing;
use crate::persist::header::is_rdb;
use crate::persist::store::file::is_data_file;

const IMPORT_RDB: &str = "open another directory, and pass the RDB file to `Keyspace::import_rdb`";
const IMPORT_AOF: &str = "have Redis write an RDB file with SAVE, open another directory, and pass \
                          that file to `Keyspace::import_rdb`";

pub(super) fn refuse_file(path: &Path) -> io::Result<()> {
    if !path.exists() || path.is_dir() {
        return Ok(());
    }
    let mut start = Vec::new();
    if path.is_file() {
        File::open(path)?.take(8).read_to_end(&mut start)?;
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let problem = if is_rdb(&start) {
        format!("it is an RDB file, not a directory: {IMPORT_RDB}")
    } else if is_append_only_file(&name) {
        format!("it is Redis's append-only file, not a directory: {IMPORT_AOF}")
    } else if start.starts_with(b"LARDER") {
        "it is one of larder's files: open its directory, or pass a backup to `Builder::load_from`"
            .into()
    } else {
        "it is a file, not a directory".into()
    };
    Err(io::Error::new(ErrorKind::NotADirectory, problem))
}

/// Refuses a directory with `names` in it, if starting empty there would hide a mistake.
pub(super) fn check_contents(names: &[String], if_missing: IfMissing) -> io::Result<()> {
    if names.iter().any(|name| is_data_file(name)) {
        return Ok(());
    }
    let rdb = (names.iter()).find(|name| name.to_lowercase().ends_with(".rdb"));
    let aof = names.iter().find(|name| is_append_only_file(name));
    let redis = (rdb.map(|name| (name, IMPORT_RDB))).or(aof.map(|name| (name, IMPORT_AOF)));
    match redis {
        Some((name, advice)) => {
            let problem = format!("it holds Redis's {name}, and no data of larder's: {advice}");
            Err(io::Error::new(ErrorKind::InvalidData, problem))
        }
        None if if_missing == IfMissing::Fail => {
            Err(io::Error::new(ErrorKind::NotFound, "it holds no keyspace"))
        }
        None => Ok(()),
    }
}

fn is_append_only_file(name: &str) -> bool {
    let name = name.to_lowercase();
    name == "appendonlydir" || name.ends_with(".aof") || name.ends_with(".aof.manifest")
}
