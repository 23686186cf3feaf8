//! The crate's error type. Only the command layer turns it into Redis's error text.

mod cause;
mod message;
mod rdb;

use std::any::type_name;
use std::{error, fmt, io};

pub use cause::Cause;
use cause::Source;
pub use rdb::{RdbError, RdbFault};

/// The result of a keyspace method.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A call that fails has changed nothing, unless it is an [`Error::Script`]
/// or an [`Error::NotDurable`], or a [`Cache`](crate::Cache) has dropped the old value.
///
/// One failure may reach many callers, so an error can be cloned and compared. Its message is
/// whole, and names the cause. If another error caused it, that is its
/// [`source`](error::Error::source): see [`Cause`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The key holds another type of value than the method works on.
    WrongType,

    /// The key must exist and does not.
    NoSuchKey,

    /// The key must not exist and does.
    KeyExists,

    /// An RDB file or a `DUMP` payload cannot be read.
    Rdb(Box<RdbError>),

    /// The list has no element at that index.
    IndexOutOfRange,

    /// The source and the destination must differ.
    SameKey,

    /// Databases are numbered from 0 to 15.
    NoSuchDatabase,

    /// The value is not a 64-bit integer in plain decimal.
    NotAnInteger,

    /// The value is not a floating-point number.
    NotAFloat,

    /// The result does not fit a 64-bit integer.
    Overflow,

    /// The result would be infinite or not a number.
    NotFinite,

    /// Opposite infinities were added, which would make a score NaN.
    UndefinedScore,

    /// The member must exist and does not.
    NoSuchMember,

    /// The stream has no consumer group of that name, or there is no stream.
    NoSuchGroup,

    /// A new entry's ID is not above the last that its stream has had.
    IdNotIncreasing,

    /// A position is off the map, or a distance is negative or NaN.
    InvalidGeometry,

    /// The string is not a HyperLogLog.
    NotAHyperLogLog,

    /// The string begins like a HyperLogLog, but its registers are damaged.
    CorruptHyperLogLog,

    /// The stored bytes do not spell a value of the type that was asked for.
    Conversion(Cause),

    /// A [`Serde`](crate::Serde) value refused to be serialized, or nests too deeply.
    Encoding(Cause),

    /// A time to live is zero, or a deadline does not fit 64 bits of milliseconds (46 for a field).
    InvalidExpiry,

    /// A key or a string would be longer than 512 MiB.
    TooLong,

    /// The same data would be read too often: by [`Picks::Repeating`](crate::data::Picks::Repeating), or
    /// through a field, a sorted set or a stream that is named again and again.
    TooManyRepeats,

    /// A sort would read too much through its [`Lookups`](crate::data::Lookups).
    TooManyLookups,

    /// A glob pattern would take too long to match.
    PatternTooComplex,

    /// The eviction policy does not keep what was asked for.
    NotTracked,

    /// The keyspace is at its limit, and the eviction policy has no key to give up.
    OutOfMemory,

    /// The write would not fit even if every other key were evicted.
    ExceedsLimit {
        /// The bytes that the write needs, with their bookkeeping.
        needed: u64,
        /// The memory limit.
        limit: u64,
    },

    /// The keyspace was used by code that runs under its locks, where waiting could deadlock.
    Reentrant,

    /// A transaction used a key that it did not declare.
    UndeclaredKey(Box<str>),

    /// A subscriber's buffer was full, and this many of its messages were dropped.
    Lagged(u64),

    /// The keyspace has been closed or is gone, or the connection is closed.
    Closed,

    /// A script or library did not compile, raised an error or returned one. This is Redis's line.
    Script(Box<str>),

    /// A script ran past its time limit, and its writes were undone.
    ScriptOutOfTime,

    /// A script ran past its memory limit, and its writes were undone.
    ScriptOutOfMemory,

    /// A cache's loader failed with this message.
    LoadFailed(Cause),

    /// A call of a cache waited longer than its `wait_timeout` for the loads of others.
    WaitTimedOut,

    /// A cache's circuit breaker is open, so its source was not asked.
    CircuitOpen,

    /// A loader asked its cache for a key that it is loading itself.
    RecursiveLoad,

    /// A cache has dropped the old value, and has queued the news for its second level.
    Undelivered(Cause),

    /// A cache's [`SecondLevel`](crate::cache::SecondLevel) could not be reached, or refused.
    SecondLevel(Cause),

    /// Real Redis could not be reached, or refused. What was asked of it may have happened.
    Redis(Cause),

    /// An argument breaks the rule that this states.
    InvalidArgument(&'static str),

    /// The log could not be written, and further writes are [suspended](Self::WritesSuspended).
    ///
    /// A call that was to hand data out, such as a pop, a script or `atomically`, has been undone.
    /// Any other change is in memory, and a crash may lose it.
    NotDurable(Cause),

    /// The log has failed, or its disk is full. Writes resume once a snapshot, which is retried by
    /// itself, has been saved. A full disk still takes removals.
    WritesSuspended(Cause),

    /// Reading or writing stored data failed.
    Storage {
        /// The kind of the I/O error.
        kind: io::ErrorKind,
        /// What failed, and why.
        message: Cause,
    },

    /// Another keyspace, in this process or another, has this directory open.
    Locked(Box<str>),

    /// Stored data is damaged or missing. Nothing has been changed.
    /// [`Keyspace::repair`](crate::Keyspace::repair) salvages what it can of a directory.
    Damaged(Box<Damage>),

    /// A later release of larder wrote this file.
    NewerFormat {
        /// The file's name.
        file: Box<str>,
        /// Its format version.
        version: u32,
    },

    /// The keyspace has no store.
    NotPersistent,

    /// The keyspace is from [`Keyspace::open_read_only`](crate::Keyspace::open_read_only).
    OpenedReadOnly,

    /// This process is a forked child, and the keyspace or store is its parent's. It can only be
    /// dropped. The child may make keyspaces of its own.
    Forked,

    /// The keyspace is a replica.
    ReadOnly,

    /// The keyspace became a replica while the call was blocked.
    Demoted,

    /// The connection between a primary and a replica is of no further use. A new one mends it.
    LinkBroken(Cause),

    /// The keyspace has been promoted, or has a newer [`Replica`](crate::replication::Replica).
    NotFollowing,

    /// A setting has a value that it cannot take.
    InvalidSetting(Box<str>),
}

impl error::Error for Error {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        match self {
            Self::Conversion(cause)
            | Self::Encoding(cause)
            | Self::LoadFailed(cause)
            | Self::Undelivered(cause)
            | Self::SecondLevel(cause)
            | Self::Redis(cause)
            | Self::NotDurable(cause)
            | Self::WritesSuspended(cause)
            | Self::Storage { message: cause, .. }
            | Self::LinkBroken(cause) => cause.source(),
            Self::Rdb(error) => Some(&**error),
            Self::Damaged(damage) => Some(&**damage),
            _ => None,
        }
    }
}

/// Where stored data is damaged, and how.
#[derive(Debug, Clone, PartialEq, Eq)]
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

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, offset, problem) = (&self.file, self.offset, &self.problem);
        write!(f, "{file} is damaged at byte {offset}: {problem}")
    }
}

impl error::Error for Damage {}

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
    pub(crate) fn io(doing: &str, file: &str, error: io::Error) -> Self {
        Self::Storage {
            kind: error.kind(),
            message: Cause::after(format_args!("cannot {doing} {file}"), error),
        }
    }

    pub(crate) fn unencodable(reason: impl Into<Source>) -> Self {
        Self::Encoding(Cause::new(reason))
    }

    #[cold]
    pub(crate) fn undecodable<T>(reason: impl Into<Source>) -> Self {
        Self::Conversion(Cause::after(type_name::<T>(), reason))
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
        let cause = io::Error::other(Failure("the upload failed", Some(cause.into())));
        assert_eq!(
            Error::io("write", "log", cause).to_string(),
            "cannot write log: the upload failed: no route: timed out"
        );
    }
}
