//! The settings of a cache that are plain data.

use std::time::Duration;

pub(super) const SHORTEST_TTL: Duration = Duration::from_millis(1);
/// A longer time to live is for ever. Redis refuses one that is close to 2^63 milliseconds.
pub(super) const LONGEST_TTL: Duration = Duration::from_millis(1 << 46);
pub(super) const LONGEST_GRACE: Duration = Duration::from_secs(49 * 24 * 60 * 60);

/// Each field is described at the builder's method of the same name.
#[derive(Debug, Clone)]
pub(super) struct Settings {
    pub(super) version: u32,
    pub(super) max_entries: Option<usize>,
    pub(super) max_weight: Option<usize>,
    pub(super) ttl: Duration,
    pub(super) time_to_idle: Option<Duration>,
    pub(super) jitter: f64,
    pub(super) absent_ttl: Duration,
    pub(super) refresh_ahead: Duration,
    pub(super) serve_stale: Duration,
    pub(super) soft_timeout: Option<Duration>,
    pub(super) wait_timeout: Duration,
    pub(super) max_concurrent_loads: Option<usize>,
    pub(super) circuit_breaker: Option<(u32, Duration)>,
    pub(super) second_delete: Option<Duration>,
    pub(super) lease_ttl: Duration,
    pub(super) lease_wait: Duration,
    pub(super) local_ttl: Option<Duration>,
    pub(super) offline_ttl: Duration,
    pub(super) offline_trust: Duration,
    pub(super) max_queued_invalidations: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: 0,
            max_entries: None,
            max_weight: None,
            time_to_idle: None,
            soft_timeout: None,
            ttl: Duration::from_secs(300),
            jitter: 0.1,
            absent_ttl: Duration::from_secs(10),
            refresh_ahead: Duration::ZERO,
            serve_stale: Duration::ZERO,
            wait_timeout: Duration::from_secs(30),
            max_concurrent_loads: None,
            circuit_breaker: None,
            second_delete: None,
            lease_ttl: Duration::from_secs(60),
            lease_wait: Duration::from_secs(3),
            local_ttl: None,
            offline_ttl: Duration::from_secs(1),
            offline_trust: Duration::ZERO,
            max_queued_invalidations: 10_000,
        }
    }
}

impl Settings {
    /// The first rule that these settings break.
    pub(super) fn flaw(&self) -> Option<&'static str> {
        let refreshes = !self.refresh_ahead.is_zero();
        let shortest = self.ttl.as_secs_f64() * (1.0 - self.jitter);
        #[rustfmt::skip]
        let rules = [
            (self.ttl >= SHORTEST_TTL, "`ttl` must be at least a millisecond"),
            (self.time_to_idle.is_none_or(|it| it >= SHORTEST_TTL), "`time_to_idle` must be at least a millisecond"),
            (self.soft_timeout.is_none() || !self.serve_stale.is_zero(), "`soft_timeout` needs `serve_stale`"),
            ((0.0..=1.0).contains(&self.jitter), "`jitter` must be from 0 to 1"),
            (!refreshes || self.refresh_ahead.as_secs_f64() < shortest, "`refresh_ahead` must be less than `ttl` minus its jitter"),
            (self.serve_stale <= LONGEST_GRACE, "`serve_stale` is limited to 49 days"),
            (self.max_concurrent_loads != Some(0), "`max_concurrent_loads` must be at least 1"),
            (!matches!(self.circuit_breaker, Some((0, _))), "`circuit_breaker` needs at least 1 failure"),
            (self.local_ttl.is_none_or(|it| it >= SHORTEST_TTL), "`local_ttl` must be at least a millisecond"),
            ((SHORTEST_TTL..=LONGEST_TTL).contains(&self.lease_ttl), "`lease_ttl` must be from 1 to 2^46 milliseconds"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|it| it.1)
    }
}
