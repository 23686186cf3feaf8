//! How many bytes and keys are in use, and how many may be.

mod account;
mod ledger;
mod usage;

pub(super) use account::Account;
pub(crate) use account::Resource;
pub(super) use ledger::Ledger;
pub(super) use usage::Usage;
