//! Plain data structures and algorithms. They know nothing of locks, clocks, keys or replies.

mod float_literal;
pub(crate) mod glob;
pub(crate) mod integer;
pub(crate) mod long_double;
pub(crate) mod object;
pub(crate) mod text;
