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
