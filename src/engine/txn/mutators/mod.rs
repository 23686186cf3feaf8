//! The write guard's mutators, a file for each type, and the changes that they record.

mod hash;
mod list;
mod set;
mod sorted_set;
mod stream;
mod text;

pub(crate) use hash::HashChange;
pub(crate) use list::ListChange;
pub(crate) use set::SetChange;
pub(crate) use sorted_set::SortedSetChange;
