//! What keeps loads from a source: too many at once, after it has failed, or for keys that it lacks.

pub(super) mod breaker;
pub(super) mod filter;
pub(super) mod limiter;
