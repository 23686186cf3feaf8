//! Adapters to other crates: redis-rs's connections, and tokio's streams and time.

mod connection_like;
#[cfg(feature = "tokio")]
mod multiplexed;
#[cfg(feature = "tokio")]
mod offload;
mod pubsub;
#[cfg(feature = "tokio")]
mod serve_async;
#[cfg(feature = "tokio")]
mod tokio_clock;
mod value;

pub use pubsub::PubSub;
#[cfg(feature = "tokio")]
pub use tokio_clock::TokioClock;
