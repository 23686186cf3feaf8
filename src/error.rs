//! What can go wrong, in Rust's terms.

mod rdb;

use std::any::type_name;
use std::error::Error as _;
use std::fmt::Display;
use std::iter::successors;

pub use rdb::{RdbError, RdbFault};

/// The result of a keyspace method.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A call that fails has changed nothing, unless it is an [`Error::Script`]
/// or an [`Error::NotDurable`], or a [`Cache`](crate::Cache) has dropped the old value.
///
/// One failure may reach many callers, so an error can be cloned and compared. It therefore holds
/// no [`source`](std::error::Error::source): its message names the cause, and the cause's sources.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The key holds another type of value than the method works on.
    #[error("the key holds another type of value")]
    WrongType,

    /// The key must exist and does not.
    #[error("no such key")]
    NoSuchKey,

    /// The key must not exist and does.
    #[error("the key exists already")]
    KeyExists,

    /// An RDB file or a `DUMP` payload cannot be read.
    #[error("{0}")]
    Rdb(Box<RdbError>),

    /// The list has no element at that index.
    #[error("the index is out of range")]
    IndexOutOfRange,

    /// The source and the destination must differ.
    #[error("the source and the destination are the same key")]
    SameKey,

    /// Databases are numbered from 0 to 15.
    #[error("no such database: they are numbered from 0 to 15")]
    NoSuchDatabase,

    /// The value is not a 64-bit integer in plain decimal.
    #[error("the value is not a 64-bit integer")]
    NotAnInteger,

    /// The value is not a floating-point number.
    #[error("the value is not a number")]
    NotAFloat,

    /// The result does not fit a 64-bit integer.
    #[error("the result would overflow a 64-bit integer")]
    Overflow,

    /// The result would be infinite or not a number.
    #[error("the result would be infinite or not a number")]
    NotFinite,

    /// Opposite infinities were added, which would make a score NaN.
    #[error("the score would not be a number")]
    UndefinedScore,

    /// The member must exist and does not.
    #[error("no such member")]
    NoSuchMember,

    /// The stream has no consumer group of that name, or there is no stream.
    #[error("no such consumer group")]
    NoSuchGroup,

    /// A new entry's ID is not above the last that its stream has had.
    #[error("the ID must be above the stream's last")]
    IdNotIncreasing,

    /// A position is off the map, or a distance is negative or NaN.
    #[error(
        "longitudes are within ±180°, latitudes within ±85.05112878°, and distances at least 0"
    )]
    InvalidGeometry,

    /// The string is not a HyperLogLog.
    #[error("the string is not a HyperLogLog")]
    NotAHyperLogLog,

    /// The string begins like a HyperLogLog, but its registers are damaged.
    #[error("the HyperLogLog is corrupt")]
    CorruptHyperLogLog,

    /// The stored bytes do not spell a value of the type that was asked for.
    #[error("the value cannot be read as {0}")]
    Conversion(Box<str>),

    /// A [`Serde`](crate::Serde) value refused to be serialized, or nests too deeply.
    #[error("the value cannot be encoded: {0}")]
    Encoding(Box<str>),

    /// A time to live is zero, or a deadline does not fit 64 bits of milliseconds (46 for a field).
    #[error(
        "invalid expiry: it must be positive, and end within 2^63 milliseconds of 1970 (2^46 for a field)"
    )]
    InvalidExpiry,

    /// A key or a string would be longer than 512 MiB.
    #[error("keys and strings are limited to 512 MiB")]
    TooLong,

    /// The same data would be read too often: by [`Picks::Repeating`](crate::data::Picks::Repeating), or
    /// through a field, a sorted set or a stream that is named again and again.
    #[error("repeats may add at most 512 MiB to what a call reads, or 1,048,576 random picks")]
    TooManyRepeats,

    /// A sort would read too much through its [`Lookups`](crate::data::Lookups).
    #[error("a sort may look up at most 1 GiB of keys and values")]
    TooManyLookups,

    /// A glob pattern would take too long to match.
    #[error(
        "the pattern is too complex: a class is limited to 256 bytes, and so is a part between \
         two stars that is not plain text"
    )]
    PatternTooComplex,

    /// The eviction policy does not keep what was asked for.
    #[error("the eviction policy does not track that: LFU has frequencies, the others idle times")]
    NotTracked,

    /// The keyspace is at its limit, and the eviction policy has no key to give up.
    #[error(
        "the keyspace is full and no key may be evicted: delete or unpin keys, raise the limit, \
         or choose a policy such as `.eviction(Eviction::AllKeysLru)`"
    )]
    OutOfMemory,

    /// The write would not fit even if every other key were evicted.
    #[error("the write needs {needed} bytes, and the whole memory limit is {limit}")]
    ExceedsLimit {
        /// The bytes that the write needs, with their bookkeeping.
        needed: u64,
        /// The memory limit.
        limit: u64,
    },

    /// The keyspace was used by code that runs under its locks, where waiting could deadlock.
    #[error(
        "the keyspace was used while this thread holds its locks: inside `atomically`, use the \
         transaction; a borrowed read, a policy and a clock cannot use it"
    )]
    Reentrant,

    /// A transaction used a key that it did not declare.
    #[error("the key \"{0}\" is not among those passed to `atomically`")]
    UndeclaredKey(Box<str>),

    /// A subscriber's buffer was full, and this many of its messages were dropped.
    #[error("the subscriber fell behind and missed {0} messages")]
    Lagged(u64),

    /// The keyspace has been closed or is gone, or the connection is closed.
    #[error("the keyspace or the connection is closed")]
    Closed,

    /// A script or library did not compile, raised an error or returned one. This is Redis's line.
    #[error("{0}")]
    Script(Box<str>),

    /// A script ran past its time limit, and its writes were undone.
    #[error("Script stopped: it ran past its time limit")]
    ScriptOutOfTime,

    /// A script ran past its memory limit, and its writes were undone.
    #[error("Script stopped: it ran past its memory limit")]
    ScriptOutOfMemory,

    /// A cache's loader failed with this message.
    #[error("the load failed: {0}")]
    LoadFailed(Box<str>),

    /// A call of a cache waited longer than its `wait_timeout` for the loads of others.
    #[error("timed out waiting for another caller's load")]
    WaitTimedOut,

    /// A cache's circuit breaker is open, so its source was not asked.
    #[error("the circuit breaker is open: too many loads have failed")]
    CircuitOpen,

    /// A loader asked its cache for a key that it is loading itself.
    #[error("a loader asked for a key that it is loading itself")]
    RecursiveLoad,

    /// A cache has dropped the old value, and has queued the news for its second level.
    #[error("the invalidation is queued, because {0}")]
    Undelivered(Box<str>),

    /// A cache's [`SecondLevel`](crate::cache::SecondLevel) could not be reached, or refused.
    #[error("the second level failed: {0}")]
    SecondLevel(Box<str>),

    /// Real Redis could not be reached, or refused. What was asked of it may have happened.
    #[error("Redis failed: {0}")]
    Redis(Box<str>),

    /// An argument breaks the rule that this states.
    #[error("{0}")]
    InvalidArgument(&'static str),

    /// The log could not be written. The change is in memory, and a crash would lose it. Further
    /// writes are [suspended](Self::WritesSuspended).
    #[error("the write is visible but not durable: {0}")]
    NotDurable(Box<str>),

    /// The log has failed. Writes resume once a snapshot, which is retried by itself, has been saved.
    #[error("writes are refused until a snapshot can be saved, because the log failed: {0}")]
    WritesSuspended(Box<str>),

    /// Reading or writing stored data failed.
    #[error("{message}")]
    Storage {
        /// The kind of the I/O error.
        kind: std::io::ErrorKind,
        /// What failed, and why.
        message: Box<str>,
    },

    /// Another keyspace, in this process or another, has this directory open.
    #[error("{0} is in use: a directory is open in one keyspace at a time")]
    Locked(Box<str>),

    /// Stored data is damaged or missing. Nothing has been changed.
    /// [`Keyspace::repair`](crate::Keyspace::repair) salvages what it can of a directory.
    #[error("{}{}", .0, .0.advice())]
    Damaged(Box<Damage>),

    /// A later release of larder wrote this file.
    #[error("{file} has format version {version}, which needs a newer larder")]
    NewerFormat {
        /// The file's name.
        file: Box<str>,
        /// Its format version.
        version: u32,
    },

    /// The keyspace has no store.
    #[error("the keyspace is only in memory: open a directory, or give the builder a store")]
    NotPersistent,

    /// The keyspace is a replica.
    #[error("the keyspace is a replica, and only its primary can change it")]
    ReadOnly,

    /// The keyspace became a replica while the call was blocked.
    #[error("the keyspace has become a replica")]
    Demoted,

    /// The connection between a primary and a replica is of no further use. A new one mends it.
    #[error("replication broke off: {0}")]
    LinkBroken(Box<str>),

    /// The keyspace has been promoted, or has a newer [`Replica`](crate::replication::Replica).
    #[error("the keyspace no longer follows this primary")]
    NotFollowing,

    /// A setting has a value that it cannot take.
    #[error("{0}")]
    InvalidSetting(Box<str>),
}

/// Where stored data is damaged, and how.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{file} is damaged at byte {offset}: {problem}")]
#[non_exhaustive]
pub struct Damage {
    /// The file's path, or the name that its store gives it.
    pub file: String,
    /// Where the first part that cannot be trusted begins.
    pub offset: u64,
    /// What is wrong there.
    pub problem: String,
    pub(crate) is_in_directory: bool,
}

impl Damage {
    fn advice(&self) -> &str {
        match self.is_in_directory {
            true => "; restore a backup, or salvage the directory with `Keyspace::repair`",
            false => "",
        }
    }
}

impl Error {
    pub(crate) fn damaged(file: &str, offset: u64, problem: impl ToString) -> Self {
        Self::Damaged(Box::new(Damage {
            file: file.into(),
            offset,
            problem: problem.to_string(),
            is_in_directory: false,
        }))
    }

    pub(crate) fn link(cause: impl ToString) -> Self {
        Self::LinkBroken(cause.to_string().into())
    }

    /// An I/O error that came of `doing` something to `file`.
    pub(crate) fn storage(doing: &str, file: &str, error: &std::io::Error) -> Self {
        let sources = successors(error.source(), |&cause| cause.source());
        let mut message = format!("cannot {doing} {file}: {error}");
        for cause in sources.map(ToString::to_string) {
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::Storage {
            kind: error.kind(),
            message: message.into(),
        }
    }

    pub(crate) fn unencodable(reason: impl Display) -> Self {
        Self::Encoding(reason.to_string().into())
    }

    #[cold]
    pub(crate) fn undecodable<T>(reason: impl Display) -> Self {
        Self::Conversion(format!("{}: {reason}", type_name::<T>()).into())
    }

    #[cfg(feature = "redis")]
    pub(crate) fn redis(cause: impl Display) -> Self {
        Self::Redis(cause.to_string().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storage_error_names_each_source_once() {
        #[derive(Debug, thiserror::Error)]
        #[error("{0}")]
        struct Failure(&'static str, #[source] Option<Box<Self>>);

        let cause = Failure("timed out", None);
        let cause = Failure("no route: timed out", Some(cause.into()));
        let cause = std::io::Error::other(Failure("the upload failed", Some(cause.into())));
        assert_eq!(
            Error::storage("write", "log", &cause).to_string(),
            "cannot write log: the upload failed: no route: timed out"
        );
    }
}
