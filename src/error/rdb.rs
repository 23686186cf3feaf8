//! What can be wrong with an RDB file or a `DUMP` payload.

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
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("cannot read the RDB data at byte {offset}: {fault}")]
#[non_exhaustive]
pub struct RdbError {
    /// What is wrong.
    pub fault: RdbFault,
    /// Where the record or field at fault begins, or where truncated data ends.
    pub offset: u64,
}

/// The cause of an [`RdbError`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RdbFault {
    /// It is some other kind of file, which this describes.
    #[error("not an RDB file: {0}")]
    NotRdb(&'static str),

    /// It has this version, which came after those that larder knows.
    #[error("version {0} is newer than larder knows, which is Redis's 14 and Valkey's 80")]
    NewerVersion(u16),

    /// It ends too soon.
    #[error("it is cut short")]
    Truncated,

    /// Some byte has changed since it was written.
    #[error("the checksum is wrong, so it is damaged")]
    WrongChecksum,

    /// It breaks a rule of the format, as this describes.
    #[error("{0}")]
    Malformed(&'static str),

    /// It has a key that larder cannot hold. See [`ImportOptions`](crate::rdb::ImportOptions).
    #[error("the key \"{}\" is {reason}, which larder lacks", key.escape_ascii())]
    UnsupportedKey {
        /// The key's name.
        key: Vec<u8>,
        /// What it is, such as `an array`.
        reason: String,
    },
}

impl RdbFault {
    pub(crate) fn at(self, offset: u64) -> Error {
        Error::Rdb(Box::new(RdbError {
            fault: self,
            offset,
        }))
    }
}
