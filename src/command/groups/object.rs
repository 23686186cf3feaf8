//! The subcommands of `OBJECT`.

use super::prelude::*;
use crate::ops::object;

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    Command::new("object|encoding", 3, READONLY, Read(encoding)).keys(2, 2, 1),
    Command::new("object|freq", 3, READONLY, Read(freq)).keys(2, 2, 1),
    Command::new("object|help", 2, LOADING | STALE, Session(|_, _| help("OBJECT", HELP))),
    Command::new("object|idletime", 3, READONLY, Read(idletime)).keys(2, 2, 1),
    Command::new("object|refcount", 3, READONLY, Read(refcount)).keys(2, 2, 1),
];

#[rustfmt::skip]
const HELP: Help = &[
    ("ENCODING <key>", "Redis's name for the form that the value has."),
    ("FREQ <key>", "The logarithmic count of recent uses, under an LFU policy."),
    ("IDLETIME <key>", "The seconds since the last use, under any other policy."),
    ("REFCOUNT <key>", "1, since no two keys are seen to share a value."),
];

fn encoding(key: View, _: Args) -> Outcome {
    Ok(object::encoding(key).into())
}

fn freq(key: View, _: Args) -> Outcome {
    let frequency = object::frequency(key)
        .map_err(|_| wrong_policy("is not selected, access frequency not tracked"))?;
    Ok(frequency.map(i64::from).into())
}

fn idletime(key: View, _: Args) -> Outcome {
    let idle =
        object::idle_time(key).map_err(|_| wrong_policy("is selected, idle time not tracked"))?;
    Ok(idle.map(|idle| idle.as_secs()).into())
}

fn refcount(key: View, _: Args) -> Outcome {
    Ok(key.exists().then_some(1_i64).into())
}

fn wrong_policy(state: &str) -> Refusal {
    Refusal::err(format!(
        "An LFU maxmemory policy {state}. Please note that when switching between policies at \
         runtime LRU and LFU data will take some time to adjust."
    ))
}
