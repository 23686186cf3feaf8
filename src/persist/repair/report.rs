//! What a repair tells its caller.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use crate::error::Damage;

/// What [`Keyspace::repair`](crate::Keyspace::repair) did. It displays as a report for people.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// What kept the directory from opening. With `None`, nothing was changed.
    pub damage: Option<Damage>,
    /// The subdirectory that has the files as they were.
    pub originals: Option<PathBuf>,
    /// The keys that the directory now holds.
    pub keys: usize,
    /// What could not be recovered, file by file.
    pub losses: Vec<Loss>,
    /// The changes in the log that were left out, since they built on a key that is lost. A key
    /// that one of them would have overwritten is lost too.
    pub dropped_changes: u64,
}

/// The parts of one file that a [`Repair`] could not use.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// The file's path.
    pub file: String,
    /// Where they lie in the original. A file that is missing, or was cut between two frames, has
    /// an empty range where it ends.
    pub bytes: Vec<Range<u64>>,
    /// How many of a snapshot's keys they held, if that is known.
    pub keys: Option<u64>,
    /// How many of a log's transactions they held, if that is known.
    pub transactions: Option<u64>,
    /// What is wrong with the first of them.
    pub problem: String,
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(damage) = &self.damage else {
            return write!(f, "nothing needs repair; keys: {}", self.keys);
        };
        write!(f, "{damage}\nkeys salvaged: {}", self.keys)?;
        for loss in &self.losses {
            write!(f, "\n{loss}")?;
        }
        if self.dropped_changes > 0 {
            write!(f, "\nchanges to lost keys: {}", self.dropped_changes)?;
        }
        (self.originals.iter()).try_for_each(|it| write!(f, "\noriginals: {}", it.display()))
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "lost bytes {:?} of {}: {}",
            self.bytes, self.file, self.problem
        )?;
        match (self.keys, self.transactions) {
            (Some(keys), _) => write!(f, " (keys: {keys})"),
            (_, Some(transactions)) => write!(f, " (transactions: {transactions})"),
            (None, None) => f.write_str(" (how much they held is not known)"),
        }
    }
}
