//! How many bytes and keys are in use, and how many may be.

mod ledger;
mod usage;

pub(crate) use ledger::Resource;
pub(super) use ledger::{Account, Ledger};
pub(super) use usage::Usage;
