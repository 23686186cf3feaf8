//! What several targets share.

pub mod checks;
pub mod edges;
pub mod episodes;
pub mod frames;
pub mod logs;
pub mod seeds;
pub mod usage;
pub mod values;

use std::time::{Duration, UNIX_EPOCH};

use larder::script::ScriptLimits;
use larder::{Builder, Eviction, Keyspace, ManualClock};

/// A clock that reads the same in every run.
pub fn clock() -> ManualClock {
    let clock = ManualClock::new();
    clock.set(UNIX_EPOCH + Duration::from_secs(1_800_000_000));
    clock
}

/// A keyspace that behaves alike in every run. Its limit is not reached, and leaves few shards.
pub fn builder(clock: &ManualClock) -> Builder {
    let builder = Keyspace::builder().seed(1).clock(clock.clone());
    builder.max_keys(2000).eviction(Eviction::NoEviction)
}

/// An empty keyspace from [`builder`], whose scripts are stopped early.
pub fn keyspace(clock: &ManualClock) -> Keyspace {
    let db = builder(clock).build().unwrap();
    limit_scripts(&db);
    db
}

/// Keeps scripts well within the fuzzer's time and memory.
pub fn limit_scripts(db: &Keyspace) {
    let mut limits = ScriptLimits::default();
    (limits.time, limits.memory) = (Duration::from_millis(200), 8 << 20);
    db.set_script_limits(limits).unwrap();
}

/// Cuts `input` at each `separator`.
pub fn split<'a>(input: &'a [u8], separator: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let text = rest?;
        let end = memchr::memmem::find(text, separator);
        rest = end.map(|end| &text[end + separator.len()..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}
