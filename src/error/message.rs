//! The message of each [`Error`].

use std::fmt;

use super::Error;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WrongType => write!(f, "the key holds another type of value"),
            Self::NoSuchKey => write!(f, "no such key"),
            Self::KeyExists => write!(f, "the key exists already"),
            Self::Rdb(error) => write!(f, "{error}"),
            Self::IndexOutOfRange => write!(f, "the index is out of range"),
            Self::SameKey => write!(f, "the source and the destination are the same key"),
            Self::NoSuchDatabase => write!(f, "no such database: they are numbered from 0 to 15"),
            Self::NotAnInteger => write!(f, "the value is not a 64-bit integer"),
            Self::NotAFloat => write!(f, "the value is not a number"),
            Self::Overflow => write!(f, "the result would overflow a 64-bit integer"),
            Self::NotFinite => write!(f, "the result would be infinite or not a number"),
            Self::UndefinedScore => write!(f, "the score would not be a number"),
            Self::NoSuchMember => write!(f, "no such member"),
            Self::NoSuchGroup => write!(f, "no such consumer group"),
            Self::IdNotIncreasing => write!(f, "the ID must be above the stream's last"),
            Self::InvalidGeometry => write!(
                f,
                "longitudes are within ±180°, latitudes within ±85.05112878°, and distances at least 0"
            ),
            Self::NotAHyperLogLog => write!(f, "the string is not a HyperLogLog"),
            Self::CorruptHyperLogLog => write!(f, "the HyperLogLog is corrupt"),
            Self::Conversion(cause) => write!(f, "the value cannot be read as {cause}"),
            Self::Encoding(cause) => write!(f, "the value cannot be encoded: {cause}"),
            Self::InvalidExpiry => write!(
                f,
                "invalid expiry: it must be positive, and end within 2^63 milliseconds of 1970 (2^46 for a field)"
            ),
            Self::TooLong => write!(f, "keys and strings are limited to 512 MiB"),
            Self::TooManyRepeats => write!(
                f,
                "repeats may add at most 512 MiB to what a call reads, or 1,048,576 random picks"
            ),
            Self::TooManyLookups => {
                write!(f, "a sort may look up at most 1 GiB of keys and values")
            }
            Self::PatternTooComplex => write!(
                f,
                "the pattern is too complex: a class is limited to 256 bytes, and so is a part between \
                 two stars that is not plain text"
            ),
            Self::NotTracked => write!(
                f,
                "the eviction policy does not track that: LFU has frequencies, the others idle times"
            ),
            Self::OutOfMemory => write!(
                f,
                "the keyspace is full and no key may be evicted: delete or unpin keys, raise the limit, \
                 or choose a policy such as `.eviction(Eviction::AllKeysLru)`"
            ),
            Self::ExceedsLimit { needed, limit } => write!(
                f,
                "the write needs {needed} bytes, and the whole memory limit is {limit}"
            ),
            Self::Reentrant => write!(
                f,
                "the keyspace was used while this thread holds its locks: inside `atomically`, use the \
                 transaction; a borrowed read, a policy and a clock cannot use it"
            ),
            Self::UndeclaredKey(key) => write!(
                f,
                "the key \"{key}\" is not among those passed to `atomically`"
            ),
            Self::Lagged(count) => {
                write!(f, "the subscriber fell behind and missed {count} messages")
            }
            Self::Closed => write!(f, "the keyspace or the connection is closed"),
            Self::Script(line) => write!(f, "{line}"),
            Self::ScriptOutOfTime => write!(f, "Script stopped: it ran past its time limit"),
            Self::ScriptOutOfMemory => write!(f, "Script stopped: it ran past its memory limit"),
            Self::LoadFailed(cause) => write!(f, "the load failed: {cause}"),
            Self::WaitTimedOut => write!(f, "timed out waiting for another caller's load"),
            Self::CircuitOpen => {
                write!(f, "the circuit breaker is open: too many loads have failed")
            }
            Self::RecursiveLoad => write!(f, "a loader asked for a key that it is loading itself"),
            Self::Undelivered(cause) => write!(f, "the invalidation is queued, because {cause}"),
            Self::SecondLevel(cause) => write!(f, "the second level failed: {cause}"),
            Self::Redis(cause) => write!(f, "Redis failed: {cause}"),
            Self::InvalidArgument(rule) => write!(f, "{rule}"),
            Self::NotDurable(cause) => write!(f, "the write is not durable: {cause}"),
            Self::WritesSuspended(cause) => write!(
                f,
                "writes are refused until a snapshot can be saved: {cause}"
            ),
            Self::Storage { message, .. } => write!(f, "{message}"),
            Self::Locked(directory) => write!(
                f,
                "{directory} is in use: a directory is open in one keyspace at a time"
            ),
            Self::Damaged(damage) => write!(f, "{damage}{}", damage.advice()),
            Self::NewerFormat { file, version } => write!(
                f,
                "{file} has format version {version}, which needs a newer larder"
            ),
            Self::NotPersistent => write!(
                f,
                "the keyspace is only in memory: open a directory, or give the builder a store"
            ),
            Self::OpenedReadOnly => write!(f, "the keyspace was opened read-only"),
            Self::Forked => write!(
                f,
                "the keyspace belongs to the process that this one was forked from: make or open \
                 one after the fork"
            ),
            Self::ReadOnly => write!(
                f,
                "the keyspace is a replica, and only its primary can change it"
            ),
            Self::Demoted => write!(f, "the keyspace has become a replica"),
            Self::LinkBroken(cause) => write!(f, "replication broke off: {cause}"),
            Self::NotFollowing => write!(f, "the keyspace no longer follows this primary"),
            Self::InvalidSetting(problem) => write!(f, "{problem}"),
        }
    }
}
