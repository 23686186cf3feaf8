//! What can be wrong with an RDB file or a `DUMP` payload.

use std::{error, fmt};

use super::Error;

/// Why and where reading stopped.
///
/// ```
/// use larder::rdb::RdbFault;
/// use larder::{Error, Keyspace};
///
/// let Err(Error::Rdb(error)) = Keyspace::new().import_rdb(&b"REDIS0011\xfe"[..]) else { panic!() };
/// assert_eq!((error.fault, error.offset), (RdbFault::Truncated, 10));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RdbError {
    /// What is wrong.
    pub fault: RdbFault,
    /// Where the record or field at fault begins, or where truncated data ends.
    pub offset: u64,
}

impl fmt::Display for RdbError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fault, offset } = self;
        write!(f, "cannot read the RDB data at byte {offset}: {fault}")
    }
}

impl error::Error for RdbError {}

/// The cause of an [`RdbError`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum RdbFault {
    /// It is some other kind of file, which this describes.
    NotRdb(&'static str),

    /// It has this version, which came after those that larder knows.
    NewerVersion(u16),

    /// It ends too soon.
    Truncated,

    /// Some byte has changed since it was written.
    WrongChecksum,

    /// It breaks a rule of the format, as this describes.
    Malformed(&'static str),

    /// It has a key that larder cannot hold. See [`ImportOptions`](crate::rdb::ImportOptions).
    UnsupportedKey {
        /// The key's name.
        key: Vec<u8>,
        /// What it is, such as `an array`.
        reason: String,
    },
}

impl fmt::Display for RdbFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotRdb(what) => write!(f, "not an RDB file: {what}"),
            Self::NewerVersion(version) => write!(
                f,
                "version {version} is newer than larder knows, which is Redis's 14 and Valkey's 80"
            ),
            Self::Truncated => write!(f, "it is cut short"),
            Self::WrongChecksum => write!(f, "the checksum is wrong, so it is damaged"),
            Self::Malformed(how) => write!(f, "{how}"),
            Self::UnsupportedKey { key, reason } => {
                let key = key.escape_ascii();
                write!(f, "the key \"{key}\" is {reason}, which larder lacks")
            }
        }
    }
}

impl error::Error for RdbFault {}

impl RdbFault {
    pub(crate) fn at(self, offset: u64) -> Error {
        Error::Rdb(Box::new(RdbError {
            fault: self,
            offset,
        }))
    }
}
