//! The thread that runs a link's jobs in order, and reconnects when that fails.

use std::convert::Infallible;
use std::time::Duration;

use redis::RedisResult;

use super::hub::{self, Hub, Job};
use super::session::Session;
use crate::sync::{Arc, Instant, entropy};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) fn run(hub: &Arc<Hub>) {
    let mut pause = Duration::ZERO;
    // News from the scout cuts a pause short.
    while pause.is_zero() || hub.next_jobs(Instant::now() + jittered(pause)).is_some() {
        let error = match Session::open(hub) {
            Err(error) => error,
            Ok(mut session) => {
                let opened_at = Instant::now();
                hub.end_outage();
                let Err(error) = serve(hub, &mut session);
                hub.audience.announce(false);
                // A link that has worked for a while gets one attempt that jobs wait for.
                if opened_at.elapsed() >= LONGEST_PAUSE && !hub.is_stopped() {
                    pause = Duration::ZERO;
                    hub.doubt_layout();
                    continue;
                }
                error
            }
        };
        #[cfg(feature = "tracing")]
        if !hub.is_stopped() {
            tracing::warn!(target: "larder::cache", %error, "Redis cannot be reached");
        }
        hub.begin_outage(&error);
        hub.doubt_layout();
        pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    }
}

/// Half to all of `pause`, so that those who wait do not keep in step.
pub(crate) fn jittered(pause: Duration) -> Duration {
    let chance = entropy() as f64 / u64::MAX as f64;
    pause.mul_f64((1.0 + chance) / 2.0)
}

fn serve(hub: &Hub, session: &mut Session) -> RedisResult<Infallible> {
    let mut next_ping = Instant::now();
    loop {
        let jobs = hub.next_jobs(next_ping).ok_or_else(hub::closed)?;
        do_jobs(hub, session, jobs)?;
        if Instant::now() >= next_ping {
            session.ping()?;
            next_ping = Instant::now() + hub.timing.ping_interval;
        }
    }
}

fn do_jobs(hub: &Hub, session: &mut Session, jobs: Vec<Job>) -> RedisResult<()> {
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
        Err(error) => {
            // Whoever hears of the failure finds the local copies dropped already.
            hub.audience.announce(false);
            (jobs.into_iter()).for_each(|job| job.finish(Err(error.clone())));
            Err(error)
        }
    }
}
