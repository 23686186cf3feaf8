//! The data structures behind Redis's types. They know nothing of locks, clocks or keys.
//!
//! A small collection is packed into one allocation. A large one is made of shared chunks, so a
//! clone is shallow and a write copies only what it touches. Each knows its heap bytes in O(1).

pub(crate) mod bitfield;
pub(crate) mod bitmap;
mod dict;
pub(crate) mod double;
pub(crate) mod equality;
mod float_literal;
pub(crate) mod footprint;
pub(crate) mod geohash;
pub(crate) mod glob;
mod grisu;
pub(crate) mod hash;
pub(crate) mod hyperloglog;
pub(crate) mod integer;
pub(crate) mod lcs;
pub(crate) mod list;
pub(crate) mod long_double;
pub(crate) mod object;
mod ordered_map;
mod packed;
pub(crate) mod partial_sort;
pub(crate) mod patch;
pub(crate) mod quoting;
mod rank_tree;
pub(crate) mod set;
mod sharing;
pub(crate) mod shebang;
pub(crate) mod slot;
pub(crate) mod sorted_set;
pub(crate) mod span;
pub(crate) mod stream;
pub(crate) mod text;
pub(crate) mod word;

use sharing::{ARC_HEADER, Arc, shared_size, unshared, unshared_slice};

/// What storing a value under a name did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Written {
    Added,
    Replaced,
    /// The name already had that value.
    Unchanged,
}
