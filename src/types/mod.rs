//! Plain data structures and algorithms. They know nothing of locks, clocks, keys or replies.

pub(crate) mod glob;
pub(crate) mod integer;
