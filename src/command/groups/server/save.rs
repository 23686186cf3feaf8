//! The commands that take snapshots. Rewriting the log is taking one.

use std::time::UNIX_EPOCH;

use crate::command::groups::vocabulary::*;
use crate::command::state::seconds_between;
use crate::persist::Persistence;

pub(super) fn save(_: &mut Session, args: Args) -> Outcome {
    Persistence::of(args.engine)?.save(args.engine)?;
    Ok(Reply::ok())
}

pub(super) fn bgsave(_: &mut Session, mut args: Args) -> Outcome {
    let may_schedule = args.accept("schedule");
    args.end()?;
    if !may_schedule && Persistence::of(args.engine)?.stats().saving {
        return Err(Refusal::Err("Background save already in progress"));
    }
    request(
        args,
        ["Background saving started", "Background saving scheduled"],
    )
}

pub(super) fn bgrewriteaof(_: &mut Session, args: Args) -> Outcome {
    let replies = [
        "Background append only file rewriting started",
        "Background append only file rewriting scheduled",
    ];
    request(args, replies)
}

fn request(args: Args, [started, scheduled]: [&'static str; 2]) -> Outcome {
    let persistence = Persistence::of(args.engine)?;
    let has_to_wait = persistence.stats().saving || args.engine.check_usable().is_err();
    persistence.request_save()?;
    Ok(Reply::status(if has_to_wait { scheduled } else { started }))
}

pub(super) fn lastsave(session: &mut Session, args: Args) -> Outcome {
    let saved = Persistence::of(args.engine).map(|it| it.stats().last_save);
    Ok(seconds_between(UNIX_EPOCH, saved.unwrap_or(session.server.started)).into())
}
