//! The clock, and what happens when it moves.

mod alarm;
mod clock;
mod expiry;

pub(super) use alarm::Alarm;
pub(super) use clock::SystemClock;
pub use clock::{Clock, ClockObserver, ManualClock};
pub(crate) use clock::{Millis, since_epoch, to_millis, to_time};
pub(super) use expiry::Schedule;
