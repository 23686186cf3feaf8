//! Redis's small languages: patterns, quoted words, hash tags and a script's first line.

pub(crate) mod glob;
pub(crate) mod quoting;
pub(crate) mod shebang;
#[cfg(feature = "commands")]
pub(crate) mod slot;
pub(crate) mod word;
