//! Waiting for replicas and for the log.

use super::blocking::milliseconds;
use super::vocabulary::*;
use crate::command::blocking::Parked;
use crate::engine::Engine;
use crate::persist::Persistence;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("wait", 3, BLOCKING, Session(wait)),
    Command::new("waitaof", 4, BLOCKING, Session(waitaof)),
];

fn wait(session: &mut Session, mut args: Args) -> Outcome {
    let engine = args.engine;
    if engine.is_replica() {
        return Err(Refusal::Err(
            "WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if \
             a replica is configured to be writable (which is not the default) writes to replicas \
             are just local and are not propagated.",
        ));
    }
    let wanted = args.lenient_count()?;
    let (timeout, offset) = (milliseconds(&mut args)?, engine.offset());
    let count = engine.count_acknowledged(offset);
    if count >= wanted || session.is_nested() {
        return Ok(count.into());
    }
    let wait = engine.wait_for_replicas(offset, wanted, timeout, Reply::from)?;
    let count = move |engine: &Engine| Ok(engine.count_acknowledged(offset).into());
    Ok(session.park(Parked::or_else(wait, args, count)))
}

fn waitaof(session: &mut Session, mut args: Args) -> Outcome {
    let local = args.integer_in(0..=1)?;
    args.integer_or(0..=i64::MAX, "value is out of range, must be positive")?;
    let timeout = milliseconds(&mut args)?;
    if args.engine.is_replica() {
        return Err(Refusal::Err(
            "WAITAOF cannot be used with replica instances. Please also note that writes to \
             replicas are just local and are not propagated.",
        ));
    }
    let logging = session.instance.persistence().ok();
    let Some(persistence) = logging.filter(|it| it.durability().log) else {
        let disabled = "WAITAOF cannot be used when numlocal is set but appendonly is disabled.";
        return (local == 0)
            .then(|| (0, 0).into())
            .ok_or(Refusal::Err(disabled));
    };
    let reply = |is_synced: bool| Ok((is_synced, 0).into());
    let is_synced = persistence.is_synced();
    if is_synced || local == 0 || session.is_nested() {
        return reply(is_synced);
    }
    let parked = Parked::for_disk(persistence, args, timeout, Persistence::sync_for, reply)?;
    Ok(session.park(parked))
}
