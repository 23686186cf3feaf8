//! The time by which a lease in Redis is counted. Unlike `Instant`, it goes on while the machine is
//! suspended, as Redis's clock does.

use std::time::Duration;

/// The time since some fixed moment.
#[cfg(unix)]
pub(super) fn now() -> Duration {
    use rustix::time::{ClockId, clock_gettime};

    #[cfg(any(target_os = "linux", target_os = "android"))]
    let time = clock_gettime(ClockId::Boottime);
    // On Apple's systems, this one counts sleep.
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The time since some fixed moment. On Windows, an `Instant` counts sleep.
#[cfg(not(unix))]
pub(super) fn now() -> Duration {
    use crate::sync::{Instant, OnceLock};

    static ORIGIN: OnceLock<Instant> = OnceLock::new();
    ORIGIN.get_or_init(Instant::now).elapsed()
}
