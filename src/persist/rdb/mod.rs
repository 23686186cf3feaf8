//! Redis's own format: RDB files, and the payloads of `DUMP` and `FUNCTION DUMP`.
//!
//! Reading takes every encoding that Redis or Valkey has written, and trusts none of it: a length
//! is believed only as far as bytes arrive, and values are rebuilt element by element. Writing uses
//! the oldest encoding that loses nothing.

mod compact;
mod decode;
mod encode;
mod export;
mod format;
mod header;
mod import;
mod input;
mod listpack;
mod output;
pub(crate) mod payload;
mod strings;
#[cfg(test)]
mod tests;

pub use export::Exported;
pub(crate) use export::export;
pub(crate) use format::Dialect;
pub(crate) use import::import;
pub use import::{ImportOptions, Imported, SkippedKey};
