//! Waiting for replicas and for the log. There are none, so these answer at once.

use super::vocabulary::*;
use crate::command::session::Session;
use crate::engine::to_millis;
use crate::persist::Persistence;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("wait", 3, BLOCKING, Session(wait)),
    Command::new("waitaof", 4, BLOCKING, Session(waitaof)),
];

fn wait(_: &mut Session, mut args: Args) -> Outcome {
    args.integer()?;
    check_timeout(args)?;
    Ok(0.into())
}

fn waitaof(_: &mut Session, mut args: Args) -> Outcome {
    let local = args.integer_in(0..=1)?;
    args.integer_or(0..=i64::MAX, "value is out of range, must be positive")?;
    check_timeout(args)?;
    let logging = Persistence::of(args.engine).ok();
    let Some(persistence) = logging.filter(|it| it.durability().log) else {
        let disabled = "WAITAOF cannot be used when numlocal is set but appendonly is disabled.";
        return (local == 0)
            .then(|| (0, 0).into())
            .ok_or(Refusal::Err(disabled));
    };
    // Inside a transaction or a script, nothing blocks.
    let is_synced = match local > 0 && args.engine.check_usable().is_ok() {
        true => persistence.sync(args.engine).map(|()| true)?,
        false => persistence.stats().unsynced_bytes == 0,
    };
    Ok((i64::from(is_synced), 0).into())
}

fn check_timeout(mut args: Args) -> Outcome<()> {
    let timeout = args.integer_or(
        i64::MIN..=i64::MAX,
        "timeout is not an integer or out of range",
    )?;
    if timeout < 0 {
        return Err(Refusal::Err("timeout is negative"));
    }
    let deadline = to_millis(args.engine.time()).and_then(|now| now.checked_add(timeout));
    deadline
        .map(drop)
        .ok_or(Refusal::Err("timeout is out of range"))
}
