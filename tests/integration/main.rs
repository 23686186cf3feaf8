//! Behaviour tests through the public interface, with a module for each topic.

mod eviction;
mod expiry;
mod fixtures;
mod hit_ratio;
mod keys;
mod limits;
mod listener;
mod policy;
mod scan;
mod strings;
mod threads;
mod transactions;
