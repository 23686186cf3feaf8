//! `INFO`: those of Redis's figures that are true of a keyspace. The others are left out.

use std::env::consts::{ARCH, OS};
use std::fmt::Display;

use crate::command::groups::vocabulary::*;
use crate::command::state::{REDIS_VERSION, ServerState, seconds_between};
use crate::command::table;
use crate::engine::{DATABASES, Engine, Resource, since_epoch};
use crate::keyspace::Instance;
use crate::persist::{Persistence, PersistenceStats};

type Section = fn(&mut Report, &mut Txn);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence),
    ("Stats", stats),
    ("Replication", super::replication::section),
    ("Modules", |_, _| ()),
    ("Commandstats", commandstats),
    ("Errorstats", errorstats),
    ("Cluster", |report, _| report.field("cluster_enabled", 0)),
    ("Keyspace", keyspace),
];

pub(super) struct Report<'a> {
    pub(super) engine: &'a Engine,
    instance: &'a Instance,
    state: &'a ServerState,
    text: String,
}

impl Report<'_> {
    pub(super) fn field(&mut self, name: impl Display, value: impl Display) {
        self.text += &format!("{name}:{value}\r\n");
    }
}

pub(super) fn info(session: &mut Session, txn: &mut Txn, args: Args) -> Outcome {
    let asked = |name| args.rest.iter().any(|word| is_keyword(word, name));
    let (all, default) = (
        asked("all") || asked("everything"),
        args.is_empty() || asked("default"),
    );
    let mut report = Report {
        engine: args.engine,
        instance: &session.instance,
        state: &session.server,
        text: String::new(),
    };
    for &(title, section) in SECTIONS {
        if all || asked(title) || (default && title != "Commandstats") {
            let gap = if report.text.is_empty() { "" } else { "\r\n" };
            report.text += &format!("{gap}# {title}\r\n");
            section(&mut report, txn);
        }
    }
    Ok(Reply::text(report.text))
}

fn server(report: &mut Report, _: &mut Txn) {
    let now = report.engine.time();
    let uptime = seconds_between(report.state.started, now);
    report.field("redis_version", REDIS_VERSION);
    report.field("larder_version", env!("CARGO_PKG_VERSION"));
    report.field("redis_mode", "standalone");
    report.field("os", format!("{OS} {ARCH}"));
    report.field("arch_bits", usize::BITS);
    report.field("process_id", std::process::id());
    report.field("run_id", format!("{:040x}", report.state.run_id));
    report.field("tcp_port", 0);
    report.field("server_time_usec", since_epoch(now).as_micros());
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / (24 * 60 * 60));
}

fn clients(report: &mut Report, txn: &mut Txn) {
    report.field("connected_clients", report.state.clients.count());
    report.field("watching_clients", report.state.clients.count_watching());
    report.field("total_watched_keys", txn.count_watched_keys());
    report.field("blocked_clients", report.engine.stats().blocked);
    let clients = report.state.clients.all();
    let subscribed = clients.iter().filter(|client| client.is_subscribed());
    report.field("pubsub_clients", subscribed.count());
}

fn memory(report: &mut Report, _: &mut Txn) {
    let engine = report.engine;
    let used = engine.stats().used_memory;
    let limit = engine.limit(Resource::Bytes).unwrap_or(0);
    report.field("used_memory", used);
    report.field("used_memory_human", human(used));
    #[cfg(feature = "lua")]
    scripts(report);
    report.field("maxmemory", limit);
    report.field("maxmemory_human", human(limit));
    report.field("maxmemory_policy", engine.policy_name().escape_debug());
    report.field("maxkeys", engine.limit(Resource::Keys).unwrap_or(0));
}

#[cfg(feature = "lua")]
fn scripts(report: &mut Report) {
    let mut runtime = report.state.lua.lock();
    let (libraries, functions) = runtime.functions(report.engine).counts();
    report.field("number_of_cached_scripts", runtime.scripts.len());
    report.field("number_of_functions", functions);
    report.field("number_of_libraries", libraries);
}

fn human(bytes: usize) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0) {
        power @ 1..=5 => {
            let unit = ["K", "M", "G", "T", "P"][power as usize - 1];
            format!("{:.2}{unit}", bytes as f64 / 1024_u64.pow(power) as f64)
        }
        _ => format!("{bytes}B"),
    }
}

fn persistence(report: &mut Report, _: &mut Txn) {
    report.field("loading", 0);
    report.field("async_loading", 0);
    let persistence = report.instance.persistence().ok();
    let stats = persistence.map(Persistence::stats);
    let flag = |is: fn(&PersistenceStats) -> bool| u8::from(stats.as_ref().is_some_and(is));
    let status = |has_failed| if flag(has_failed) == 0 { "ok" } else { "err" };
    let last_save = stats
        .as_ref()
        .map_or(report.state.started, |it| it.last_save);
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
    let Some((persistence, stats)) = persistence.zip(stats) else {
        return;
    };
    let recovery = persistence.recovery.lock().clone();
    report.field("rdb_changes_since_last_save", stats.changes_since_save);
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

fn stats(report: &mut Report, _: &mut Txn) {
    let (totals, keys) = (report.state.counters.totals(), report.engine.stats());
    let commands: i64 = totals.calls.iter().map(|calls| calls.made).sum();
    report.field("total_connections_received", totals.traffic.connections);
    report.field("total_commands_processed", commands);
    report.field("total_net_input_bytes", totals.traffic.bytes_in);
    report.field("total_net_output_bytes", totals.traffic.bytes_out);
    report.field("rejected_connections", 0);
    super::replication::counters(report);
    report.field("expired_keys", keys.expired);
    report.field("evicted_keys", keys.evicted);
    report.field("keyspace_hits", keys.hits);
    report.field("keyspace_misses", keys.misses);
    let topics = report.engine.broker.counts();
    report.field("pubsub_channels", topics.channels);
    report.field("pubsub_patterns", topics.patterns);
    report.field("pubsubshard_channels", topics.shard_channels);
    report.field("total_error_replies", totals.traffic.errors);
}

fn commandstats(report: &mut Report, _: &mut Txn) {
    let rows = table::rows()
        .iter()
        .zip(report.state.counters.totals().calls);
    for (row, calls) in rows.filter(|(_, calls)| calls.made + calls.rejected > 0) {
        let (made, rejected, failed) = (calls.made, calls.rejected, calls.failed);
        let usec = calls.nanoseconds / 1000;
        let mean = calls.nanoseconds as f64 / 1000.0 / made.max(1) as f64;
        let figures = format!(
            "calls={made},usec={usec},usec_per_call={mean:.2},\
             rejected_calls={rejected},failed_calls={failed}"
        );
        report.field(format!("cmdstat_{}", row.name), figures);
    }
}

fn errorstats(report: &mut Report, _: &mut Txn) {
    for (code, count) in report.state.counters.error_codes() {
        report.field(
            format!("errorstat_{}", code.escape_ascii()),
            format!("count={count}"),
        );
    }
}

fn keyspace(report: &mut Report, txn: &mut Txn) {
    for db in 0..DATABASES {
        let keys = txn.len(db);
        if keys > 0 {
            let (expires, ttl) = (txn.count_deadlines(db), txn.sample_mean_ttl(db));
            report.field(
                format!("db{db}"),
                format!("keys={keys},expires={expires},avg_ttl={ttl}"),
            );
        }
    }
}
