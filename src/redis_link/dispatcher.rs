//! The thread that runs a link's jobs in order, and reconnects when that fails.

use std::convert::Infallible;
use std::time::Duration;

use super::LinkResult;
use super::session::{ReplicationIds, Session};
use super::shared::{Job, Shared, closed};
use crate::sync::{Arc, Instant, entropy};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The most jobs that are sent before their replies are read.
const PIPELINED_JOBS: usize = 64;

pub(super) fn run(shared: &Arc<Shared>) {
    let (mut pause, mut written_to) = (Duration::ZERO, ReplicationIds::new());
    shared.await_first_lookup();
    // No job is queued during a pause, and a new topology cuts it short.
    let sleep = |pause| shared.jobs.take(0, Some(Instant::now() + jittered(pause)));
    while pause.is_zero() || sleep(pause).is_some() {
        let cause = match Session::open(shared, &mut written_to) {
            Err(cause) => cause,
            Ok(mut session) => {
                let opened_at = Instant::now();
                shared.end_outage();
                let Err(cause) = serve(shared, &mut session);
                shared.subscribers.announce(false);
                // A link that has worked for a while gets one attempt that jobs wait for.
                if opened_at.elapsed() >= LONGEST_PAUSE && !shared.is_stopped() {
                    pause = Duration::ZERO;
                    shared.doubt_topology();
                    continue;
                }
                cause
            }
        };
        #[cfg(feature = "tracing")]
        if !shared.is_stopped() {
            tracing::warn!(target: "larder::cache", error = %cause, "Redis cannot be reached");
        }
        shared.begin_outage(&cause);
        shared.doubt_topology();
        pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    }
}

/// Half to all of `pause`, so that those who wait do not keep in step.
pub(crate) fn jittered(pause: Duration) -> Duration {
    let chance = entropy() as f64 / u64::MAX as f64;
    pause.mul_f64((1.0 + chance) / 2.0)
}

fn serve(shared: &Shared, session: &mut Session) -> LinkResult<Infallible> {
    let mut pinged_at = Instant::now();
    session.catch_up()?;
    loop {
        let next_ping = pinged_at + session.ping_interval();
        let jobs = shared.jobs.take(PIPELINED_JOBS, Some(next_ping));
        do_jobs(shared, session, jobs.ok_or_else(closed)?)?;
        if Instant::now() >= next_ping {
            session.ping()?;
            pinged_at = Instant::now();
        }
    }
}

fn do_jobs(shared: &Shared, session: &mut Session, jobs: Vec<Job>) -> LinkResult<()> {
    let requests: Vec<_> = jobs.iter().flat_map(|job| &job.requests).collect();
    match (session.catch_up()).and_then(|()| session.exchange(&requests)) {
        Ok(replies) => {
            let mut replies = replies.into_iter();
            for job in jobs {
                let own = replies.by_ref().take(job.requests.len()).collect();
                job.finish(Ok(own));
            }
            Ok(())
        }
        Err(cause) => {
            // Whoever hears of the failure finds that the caches know of it already.
            shared.subscribers.announce(false);
            (jobs.into_iter()).for_each(|job| job.finish(Err(cause.clone())));
            Err(cause)
        }
    }
}
