//! What each command means, once, for every front end.
//!
//! A read of one key takes a [`View`](crate::engine::View); anything else takes a
//! [`Txn`](crate::engine::Txn). An operation checks everything before its first change, so an
//! error leaves the keyspace as it was, and it does no bookkeeping: that is the engine's.

pub(crate) mod bitmap;
pub(crate) mod blocking;
pub(crate) mod comparison;
pub(crate) mod expiry;
pub(crate) mod geo;
pub(crate) mod hash;
pub(crate) mod hyperloglog;
pub(crate) mod increx;
pub(crate) mod index;
pub(crate) mod key;
pub(crate) mod lcs;
pub(crate) mod list;
pub(crate) mod members;
pub(crate) mod number;
pub(crate) mod object;
mod repeats;
pub(crate) mod set;
pub(crate) mod sort;
pub(crate) mod sorted_set;
pub(crate) mod stream;
pub(crate) mod string;

use crate::{Error, Result};

/// Refuses a count of nothing, where the result could not be told from having found nothing.
pub(crate) fn at_least_one(count: usize) -> Result<usize> {
    match count {
        0 => Err(Error::InvalidArgument("the count must be at least 1")),
        _ => Ok(count),
    }
}

/// Collects into room for `len` items. The iterators of collections are nested, so they know no length,
/// and run much faster from the inside than by `next`.
#[inline]
fn collect_sized<T>(len: usize, items: impl Iterator<Item = T>) -> Vec<T> {
    let mut all = Vec::with_capacity(len);
    items.for_each(|item| all.push(item));
    all
}
