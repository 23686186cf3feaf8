//! The eviction policies, and the trait through which they rank keys.

mod adaptive;
mod dispatch;
mod frequency;
mod named;
mod past_use;
mod policy;
mod pool;
mod recency;
mod timeline;

pub(super) use adaptive::{AdaptiveShard, Inserts, KEY_OVERHEAD, Thresholds};
pub(super) use dispatch::Policy;
pub use named::Eviction;
pub(crate) use past_use::PastUse;
pub use policy::{Candidate, Evictable, EvictionPolicy, Turnover};
pub use pool::Samples;
pub(super) use pool::{BATCH, Pool, Victim};
pub(super) use recency::UseClock;
