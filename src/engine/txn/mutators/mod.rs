//! The methods of [`Writer`](super::Writer) for each collection. Each records the change that it made.

mod hash;
mod list;
mod set;
mod sorted_set;
mod stream;
