//! The data structures behind Redis's types. They know nothing of locks, clocks or keys.
//!
//! A small collection is packed into one allocation. A large one is made of shared chunks, so a
//! clone is shallow and a write copies only what it touches.
//!
//! All of a value lies in the [heap](crate::heap). Each type has two methods for that: `heap_bytes`
//! says in O(1) what its blocks take, and `relocate` moves those that a compaction wants and no
//! clone shares, which changes nothing else.

mod container;
pub(crate) mod geohash;
pub(crate) mod hash;
pub(crate) mod hyperloglog;
pub(crate) mod list;
pub(crate) mod members;
mod number;
pub(crate) mod object;
pub(crate) mod partial_sort;
pub(crate) mod set;
pub(crate) mod sorted_set;
pub(crate) mod stream;
mod string;
mod syntax;

pub(crate) use container::{equality, footprint};
pub(crate) use number::{decimal::Decimal, double, integer, long_double};
pub(crate) use string::{bitfield, bitmap, lcs, patch, span, text};
#[cfg(feature = "commands")]
pub(crate) use syntax::slot;
pub(crate) use syntax::{glob, quoting, shebang, word};

use container::{deque, dict, ordered_map, packed, rank_tree};

/// What storing a value under a name did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Written {
    Added,
    Replaced,
    /// The name already had that value.
    Unchanged,
}
