//! A rate limiter: each client gets so many calls in a window that starts with its first.
//!
//! ```sh
//! cargo run --example rate_limiter
//! ```

use std::time::Duration;

use larder::Result;
use larder::prelude::*;

/// Any number of threads can share one. A client's counter expires with its window.
struct RateLimiter {
    db: Keyspace,
    calls: i64,
    window: Duration,
}

enum Verdict {
    Allowed { left: i64 },
    Refused { retry_after: Duration },
}

impl RateLimiter {
    fn check(&self, client: &str) -> Result<Verdict> {
        let key = format!("calls:{client}");
        let within_limit = IncrOptions::new()
            .at_most(self.calls)
            .expiry_if_persistent(self.window);
        let count = self.db.increx(&key, 1, within_limit)?;
        Ok(match count.applied {
            0 => Verdict::Refused {
                retry_after: self.db.ttl(&key)?.expires().unwrap_or_default(),
            },
            _ => Verdict::Allowed {
                left: self.calls - count.value,
            },
        })
    }
}

fn main() -> Result<()> {
    // A manual clock spares this example, and your tests, the wait. Leave it out in production.
    let clock = ManualClock::new();
    let limiter = RateLimiter {
        db: Keyspace::builder().clock(clock.clone()).build()?,
        calls: 3,
        window: Duration::from_secs(60),
    };

    for second in (0..100).step_by(14) {
        match limiter.check("ann")? {
            Verdict::Allowed { left } => println!("{second:2} s: allowed, {left} left"),
            Verdict::Refused { retry_after } => println!("{second:2} s: retry in {retry_after:?}"),
        }
        clock.advance(Duration::from_secs(14));
    }
    Ok(())
}
