//! Serde values in MessagePack, with field names.
//!
//! `rmp_serde` reads and writes the scalars, and this module the structure around them, since
//! `rmp_serde` believes any length, has no limit on the depth of options, newtypes and variants, and
//! reads `Some(None)` as `None`.
//!
//! Serde reads `flatten`, `untagged` and `tag` through a buffer of its own, which always expects
//! what JSON would hold. A writer cannot tell where that will happen. So wherever a type has a
//! choice of forms, it is given the one that it has in JSON.

mod read;
mod write;

pub(crate) use read::decode;
pub(crate) use write::{Buffer, encode};

const NIL: u8 = 0xc0;

/// An extension of type `l`. Its last byte follows, and counts the `Some`s around a nil.
const SOME_NULL: &[u8; 9] = b"\xd7lSomeNil";

/// An array of two, and an extension of type `l`. The second element is the value, in which types
/// with two forms, such as `IpAddr`, have the human-readable one. Unmarked, they have the compact one.
const HUMAN_READABLE: &[u8; 4] = b"\x92\xd4lH";

type Name = &'static str;
