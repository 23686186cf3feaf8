//! The typed methods, one module for each type of value.
//!
//! Each is written once, in a trait that both a keyspace and a transaction implement. It converts
//! its arguments and calls one function of `ops`.

mod bitmaps;
mod blocking;
mod element_scan;
mod geo;
mod hashes;
mod hyperloglogs;
mod keys;
mod lists;
mod scan;
mod sets;
mod sort;
mod sorted_sets;
mod streams;
mod strings;

pub use bitmaps::BitmapMethods;
pub use blocking::{Blocked, BlockingMethods};
pub use element_scan::ElementScan;
pub use geo::{GeoMethods, GeoSearch};
pub use hashes::{HashExpiryMethods, HashMethods, HsetOptions};
pub use hyperloglogs::HyperLogLogMethods;
pub use keys::{CopyOptions, Expiry, KeyExpiryMethods, KeyMethods, RestoreOptions};
pub use lists::ListMethods;
pub use scan::Scan;
pub use sets::SetMethods;
pub use sort::SortMethods;
pub use sorted_sets::{
    SortedSetAlgebraMethods, SortedSetMethods, SortedSetRangeMethods, ZInputs, ZRange,
};
pub use streams::{StreamGroupMethods, StreamMethods, XaddOptions};
pub use strings::{CounterMethods, IncrOptions, SetOptions, StringMethods};

use super::{Keyspace, PublishMethods, Transaction};

/// All the typed methods in one bound, for code that takes a [`Keyspace`] or a [`Transaction`].
///
/// ```
/// use larder::prelude::*;
///
/// fn visit(db: &impl AllMethods, page: &str) -> larder::Result<i64> {
///     db.sadd("pages", [page])?;
///     db.incr("visits")
/// }
///
/// let db = Keyspace::new();
/// visit(&db, "/")?;
/// assert_eq!(db.atomically(["pages", "visits"], |tx| visit(tx, "/about"))?, 2);
/// # Ok::<(), larder::Error>(())
/// ```
pub trait AllMethods:
    KeyMethods
    + KeyExpiryMethods
    + StringMethods
    + CounterMethods
    + ListMethods
    + SetMethods
    + SortMethods
    + HashMethods
    + HashExpiryMethods
    + SortedSetMethods
    + SortedSetRangeMethods
    + SortedSetAlgebraMethods
    + BitmapMethods
    + HyperLogLogMethods
    + GeoMethods
    + BlockingMethods
    + StreamMethods
    + StreamGroupMethods
    + PublishMethods
{
}

impl AllMethods for Keyspace {}
impl AllMethods for Transaction<'_> {}
