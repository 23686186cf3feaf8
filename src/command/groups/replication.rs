//! `ROLE`, `REPLICAOF`, `WAIT`, and what `INFO` says of replication.

use std::net::SocketAddr;

use super::blocking::milliseconds;
use super::prelude::*;
use super::report::Report;
use crate::command::session::BlockedCommand;
use crate::engine::{Engine, Link, ReplicaStats, Role};

const CHANGES_ROLE: Flags = ADMIN | NOSCRIPT | STALE | NO_ASYNC_LOADING;

pub(super) const GENERIC_COMMANDS: &[Command] = &[Command::new("wait", 3, BLOCKING, Session(wait))];

pub(super) const SERVER_COMMANDS: &[Command] = &[
    Command::new("replicaof", 3, CHANGES_ROLE, Session(replicaof)),
    Command::new("role", 1, NOSCRIPT | LOADING | STALE | FAST, Session(role)),
    Command::new("slaveof", 3, CHANGES_ROLE, Session(replicaof)),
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
    Ok(session.block(BlockedCommand::new(wait, count)))
}

fn role(_: &mut Session, args: Args) -> Outcome {
    let stats = args.engine.replication();
    let offset = stats.offset as i64;
    let Role::Replica { link, primary } = stats.role else {
        let online = stats.replicas.iter().filter_map(|replica| {
            let (host, port) = host_and_port(replica.address);
            Some(Reply::array([
                host,
                port.to_string(),
                replica.offset?.to_string(),
            ]))
        });
        let replicas = Reply::Array(online.collect());
        return Ok(Reply::array(["master".into(), offset.into(), replicas]));
    };
    let (state, offset) = match link {
        Link::Down => ("connect", -1),
        Link::Connecting => ("handshake", -1),
        Link::Syncing => ("sync", -1),
        Link::Up => ("connected", offset),
    };
    let (host, port) = host_and_port(primary);
    Ok(Reply::array([
        Reply::from("slave"),
        host.into(),
        i64::from(port).into(),
        state.into(),
        offset.into(),
    ]))
}

fn replicaof(session: &mut Session, mut args: Args) -> Outcome {
    let engine = args.engine;
    if args.has_cluster_rules {
        return Err(Refusal::Err("REPLICAOF not allowed in cluster mode."));
    } else if session.is_nested() {
        return Err(Refusal::Err("Command not allowed inside a transaction"));
    }
    let host = args.bytes()?;
    if is_keyword(host, "no") && args.accept("one") {
        engine.promote()?;
        return Ok(Reply::ok());
    }
    let port = args.integer_or(0..=u16::MAX.into(), "Invalid master port")? as u16;
    let follow = engine
        .replication_log
        .redirect
        .lock()
        .clone()
        .ok_or(Refusal::Err(
            "larder has no network layer: connect a Replica, or see Keyspace::on_replicaof",
        ))?;
    follow(&String::from_utf8_lossy(host), port)?;
    Ok(Reply::ok())
}

pub(super) fn section(report: &mut Report, _: &mut Txn) {
    let stats = report.engine.replication();
    if let Role::Replica { link, primary } = stats.role {
        let (host, port) = host_and_port(primary);
        let status = if link == Link::Up { "up" } else { "down" };
        report.field("role", "slave");
        report.field("master_host", host);
        report.field("master_port", port);
        report.field("master_link_status", status);
        report.field("master_sync_in_progress", u8::from(link == Link::Syncing));
        report.field("slave_repl_offset", stats.offset);
        report.field("slave_read_only", 1);
    } else {
        report.field("role", "master");
    }
    report.field("connected_slaves", stats.replicas.len());
    for (index, replica) in stats.replicas.iter().enumerate() {
        report.field(format!("slave{index}"), describe(replica));
    }
    // Redis numbers the bytes of a history from 1.
    let (previous, branch) =
        (stats.previous_history).map_or((0, -1), |(id, at)| (id, at as i64 + 1));
    let (first, len) =
        (stats.backlog.as_ref()).map_or((0, 0), |it| (it.start + 1, it.end - it.start));
    report.field("master_replid", format!("{:040x}", stats.history));
    report.field("master_replid2", format!("{previous:040x}"));
    report.field("master_repl_offset", stats.offset);
    report.field("second_repl_offset", branch);
    report.field("repl_backlog_active", u8::from(stats.backlog.is_some()));
    report.field(
        "repl_backlog_size",
        report.engine.replication_log.backlog_size(),
    );
    report.field("repl_backlog_first_byte_offset", first);
    report.field("repl_backlog_histlen", len);
}

/// The part of the section on stats.
pub(super) fn counters(report: &mut Report) {
    let stats = report.engine.replication();
    report.field("sync_full", stats.full_syncs);
    report.field("sync_partial_ok", stats.partial_syncs);
    report.field("sync_partial_err", stats.refused_partial_syncs);
}

fn describe(replica: &ReplicaStats) -> String {
    let (host, port) = host_and_port(replica.address);
    let (state, offset) = (replica.offset).map_or(("send_bulk", 0), |offset| ("online", offset));
    let lag = replica.silence.as_secs();
    format!("ip={host},port={port},state={state},offset={offset},lag={lag}")
}

/// The value of the parameter `replicaof`.
pub(super) fn primary(engine: &Engine) -> String {
    let Role::Replica { primary, .. } = engine.replication().role else {
        return String::new();
    };
    let (host, port) = host_and_port(primary);
    format!("{host} {port}")
}

/// An address as Redis shows it, even one that it does not know.
fn host_and_port(address: Option<SocketAddr>) -> (String, u16) {
    address.map_or(("?".into(), 0), |it| (it.ip().to_string(), it.port()))
}
