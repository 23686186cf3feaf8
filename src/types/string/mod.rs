//! Redis's string, and the ways to read and change a part of one.

pub(crate) mod bitfield;
pub(crate) mod bitmap;
pub(crate) mod lcs;
pub(crate) mod patch;
pub(crate) mod span;
pub(crate) mod text;
