//! Numbers as Redis reads and prints them.

pub(crate) mod decimal;
pub(crate) mod double;
mod float_literal;
mod grisu;
pub(crate) mod integer;
pub(crate) mod long_double;
