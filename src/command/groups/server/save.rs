//! The commands that take snapshots. Rewriting the log is taking one.

use crate::command::blocking::Parked;
use crate::command::groups::vocabulary::*;
use crate::engine::since_epoch;
use crate::persist::Persistence;

pub(super) fn save(session: &mut Session, args: Args) -> Outcome {
    let reply = |is_saved: bool| {
        let cut_short = Refusal::Err("the wait for the snapshot was cut short");
        is_saved.then(Reply::ok).ok_or(cut_short)
    };
    let persistence = session.instance.persistence()?;
    let parked = Parked::for_disk(persistence, args, None, Persistence::save_for, reply)?;
    Ok(session.park(parked))
}

pub(super) fn bgsave(session: &mut Session, mut args: Args) -> Outcome {
    let may_schedule = args.accept("schedule");
    args.end()?;
    if !may_schedule && session.instance.persistence()?.stats().saving {
        return Err(Refusal::Err("Background save already in progress"));
    }
    request(session, "Background saving")
}

pub(super) fn bgrewriteaof(session: &mut Session, _: Args) -> Outcome {
    request(session, "Background append only file rewriting")
}

fn request(session: &Session, work: &str) -> Outcome {
    let persistence = session.instance.persistence()?;
    let has_to_wait = persistence.stats().saving || session.is_nested();
    persistence.request_save()?;
    let state = if has_to_wait { "scheduled" } else { "started" };
    Ok(Reply::status(format!("{work} {state}")))
}

pub(super) fn lastsave(session: &mut Session, _: Args) -> Outcome {
    let saved = session
        .instance
        .persistence()
        .map(|it| it.stats().last_save);
    Ok(since_epoch(saved.unwrap_or(session.server.started))
        .as_secs()
        .into())
}
