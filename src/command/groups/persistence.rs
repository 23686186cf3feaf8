//! The commands that take snapshots or wait for the log, and what `INFO` says of both.
//!
//! Rewriting the log is taking a snapshot.

use std::time::Duration;

use super::blocking::milliseconds;
use super::prelude::*;
use super::report::Report;
use crate::command::session::BlockedCommand;
use crate::engine::{Engine, since_epoch};
use crate::persist::{Completion, Persistence, PersistenceStats};
use crate::sync::{Arc, OnceLock};

const SAVES: Flags = ADMIN | NOSCRIPT | NO_ASYNC_LOADING;

pub(super) const GENERIC_COMMANDS: &[Command] =
    &[Command::new("waitaof", 4, BLOCKING, Session(waitaof))];

pub(super) const SERVER_COMMANDS: &[Command] = &[
    Command::new("bgrewriteaof", 1, SAVES, Session(bgrewriteaof)),
    Command::new("bgsave", -1, SAVES, Session(bgsave)),
    Command::new("lastsave", 1, LOADING | STALE | FAST, Session(lastsave)),
    Command::new("save", 1, SAVES | NO_MULTI, Session(save)),
];

fn save(session: &mut Session, args: Args) -> Outcome {
    let reply = |is_saved: bool| {
        let cut_short = Refusal::Err("the wait for the snapshot was cut short");
        is_saved.then(Reply::ok).ok_or(cut_short)
    };
    let persistence = session.instance.persistence()?;
    let blocked = wait_for_disk(persistence, args, None, Persistence::save_for, reply)?;
    Ok(session.block(blocked))
}

fn bgsave(session: &mut Session, mut args: Args) -> Outcome {
    let may_schedule = args.accept("schedule");
    args.end()?;
    if !may_schedule && session.instance.persistence()?.stats().saving {
        return Err(Refusal::Err("Background save already in progress"));
    }
    request(session, "Background saving")
}

fn bgrewriteaof(session: &mut Session, _: Args) -> Outcome {
    request(session, "Background append only file rewriting")
}

fn request(session: &Session, work: &str) -> Outcome {
    let persistence = session.instance.persistence()?;
    let has_to_wait = persistence.stats().saving || session.is_nested();
    persistence.request_save()?;
    let state = if has_to_wait { "scheduled" } else { "started" };
    Ok(Reply::status(format!("{work} {state}")))
}

fn lastsave(session: &mut Session, _: Args) -> Outcome {
    let saved = session
        .instance
        .persistence()
        .map(|it| it.stats().last_save);
    Ok(since_epoch(saved.unwrap_or(session.server.started))
        .as_secs()
        .into())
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
    let blocked = wait_for_disk(persistence, args, timeout, Persistence::sync_for, reply)?;
    Ok(session.block(blocked))
}

/// A command for which `order` has a background thread use the disk. `reply` is told whether that
/// was done when the wait ended.
fn wait_for_disk(
    persistence: &Persistence,
    args: Args,
    timeout: Option<Duration>,
    order: fn(&Persistence, Completion) -> crate::Result<()>,
    reply: fn(bool) -> Outcome,
) -> crate::Result<BlockedCommand> {
    let wait = args.engine.sleep(timeout.unwrap_or(Duration::MAX))?;
    let (waiter, outcome) = (wait.waiter(), Arc::new(OnceLock::new()));
    let told = outcome.clone();
    order(persistence, Completion { waiter, outcome })?;
    let default = move |_: &Engine| reply(told.get().cloned().transpose()?.is_some());
    Ok(BlockedCommand {
        is_for_disk: true,
        ..BlockedCommand::new(wait, default)
    })
}

pub(super) fn section(report: &mut Report, txn: &mut Txn) {
    report.field("loading", 0);
    report.field("async_loading", 0);
    let persistence = report.instance.persistence().ok();
    let stats = persistence.map(Persistence::stats);
    let flag = |is: fn(&PersistenceStats) -> bool| u8::from(stats.as_ref().is_some_and(is));
    let status = |has_failed| if flag(has_failed) == 0 { "ok" } else { "err" };
    let last_save = stats
        .as_ref()
        .map_or(report.state.started, |it| it.last_save);
    let changes = (stats.as_ref()).map_or_else(|| txn.count_changes(), |it| it.changes_since_save);
    report.field("rdb_changes_since_last_save", changes);
    report.field("rdb_bgsave_in_progress", flag(|it| it.saving));
    report.field("rdb_last_save_time", since_epoch(last_save).as_secs());
    report.field(
        "rdb_last_bgsave_status",
        status(|it| it.save_error.is_some()),
    );
    report.field("aof_enabled", flag(|it| it.logging));
    report.field(
        "aof_rewrite_in_progress",
        flag(|it| it.logging && it.saving),
    );
    report.field("aof_rewrite_scheduled", 0);
    let rewrite_status = status(|it| it.logging && it.save_error.is_some());
    report.field("aof_last_bgrewrite_status", rewrite_status);
    report.field("aof_last_write_status", status(|it| it.log_error.is_some()));
    let Some((recovery, stats)) = report.instance.recovery.get().zip(stats) else {
        return;
    };
    report.field("rdb_saves", stats.saves);
    report.field("rdb_last_load_keys_expired", recovery.expired);
    report.field(
        "rdb_last_load_keys_loaded",
        recovery.keys as u64 - recovery.expired,
    );
    if stats.logging {
        report.field("aof_rewrites", stats.saves);
        report.field("aof_current_size", stats.snapshot_bytes + stats.log_bytes);
        report.field("aof_base_size", stats.snapshot_bytes);
    }
}
