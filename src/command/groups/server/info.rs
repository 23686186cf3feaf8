//! `INFO`: those of Redis's figures that are true of a keyspace. The others are left out.

use std::env::consts::{ARCH, OS};

use crate::command::groups::prelude::*;
use crate::command::groups::report::Report;
use crate::command::groups::{cluster, persistence, replication};
use crate::command::resp::REDIS_VERSION;
use crate::command::state::{Client, seconds_between};
use crate::engine::{DATABASES, Resource, since_epoch};

type Section = fn(&mut Report, &mut Txn);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence::section),
    ("Stats", stats),
    ("Replication", replication::section),
    ("Modules", |_, _| ()),
    ("Commandstats", commandstats),
    ("Errorstats", errorstats),
    ("Cluster", cluster::section),
    ("Keyspace", keyspace),
];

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
        port: session.client.socket.map_or(0, |it| it.local.port()),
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
    report.field("redis_mode", cluster::mode(report.instance));
    report.field("os", format!("{OS} {ARCH}"));
    report.field("arch_bits", usize::BITS);
    report.field("process_id", std::process::id());
    report.field("run_id", format!("{:040x}", report.state.run_id));
    report.field("tcp_port", report.port);
    report.field("server_time_usec", since_epoch(now).as_micros());
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / (24 * 60 * 60));
}

fn clients(report: &mut Report, txn: &mut Txn) {
    let clients = report.state.clients.all();
    let count = |is: fn(&Client) -> bool| clients.iter().filter(|it| is(it)).count();
    report.field("connected_clients", clients.len());
    report.field("blocked_clients", report.engine.stats().blocked);
    report.field("tracking_clients", report.state.tracking.counts().clients);
    report.field("pubsub_clients", count(Client::is_subscribed));
    report.field("watching_clients", count(|it| it.watched_keys() > 0));
    report.field("total_watched_keys", txn.count_watched_keys());
    let (awaited, on_removal) = txn.count_awaited_keys();
    report.field("total_blocking_keys", awaited);
    report.field("total_blocking_keys_on_nokey", on_removal);
}

fn memory(report: &mut Report, _: &mut Txn) {
    let engine = report.engine;
    report.bytes("used_memory", engine.stats().used_memory);
    #[cfg(feature = "lua")]
    scripts(report);
    report.bytes("maxmemory", engine.limit(Resource::Bytes).unwrap_or(0));
    report.field("maxmemory_policy", engine.policy_name().escape_debug());
    report.field("maxkeys", engine.limit(Resource::Keys).unwrap_or(0));
    let (pending, freed) = engine.lazy_frees();
    report.field("lazyfree_pending_objects", pending);
    report.field("lazyfreed_objects", freed);
}

#[cfg(feature = "lua")]
fn scripts(report: &mut Report) {
    let mut runtime = report.state.lua.lock();
    let (scripts_vm, scripts) = runtime.scripts.memory();
    report.bytes("used_memory_lua", scripts_vm);
    report.field("used_memory_vm_eval", scripts_vm);
    report.field("used_memory_scripts_eval", scripts);
    report.field("number_of_cached_scripts", runtime.scripts.len());
    let loaded = runtime.functions(report.engine);
    let ((libraries, functions), (functions_vm, sources)) = (loaded.counts(), loaded.memory());
    report.field("number_of_functions", functions);
    report.field("number_of_libraries", libraries);
    report.field("used_memory_vm_functions", functions_vm);
    report.bytes("used_memory_vm_total", scripts_vm + functions_vm);
    report.field("used_memory_functions", sources);
    report.bytes("used_memory_scripts", scripts + sources);
}

fn stats(report: &mut Report, _: &mut Txn) {
    let (totals, keys) = (report.state.counters.totals(), report.engine.stats());
    let commands: i64 = totals.calls.iter().map(|calls| calls.made).sum();
    report.field("total_connections_received", totals.traffic.connections);
    report.field("total_commands_processed", commands);
    report.field("total_net_input_bytes", totals.traffic.bytes_in);
    report.field("total_net_output_bytes", totals.traffic.bytes_out);
    report.field("rejected_connections", 0);
    replication::counters(report);
    report.field("expired_keys", keys.expired);
    report.field("evicted_keys", keys.evicted);
    report.field("keyspace_hits", keys.hits);
    report.field("keyspace_misses", keys.misses);
    let topics = report.engine.broker.counts();
    report.field("pubsub_channels", topics.channels);
    report.field("pubsub_patterns", topics.patterns);
    report.field("pubsubshard_channels", topics.shard_channels);
    let tracked = report.state.tracking.counts();
    report.field("tracking_total_keys", tracked.keys);
    report.field("tracking_total_items", tracked.items);
    report.field("tracking_total_prefixes", tracked.prefixes);
    report.field("total_error_replies", totals.traffic.errors);
}

fn commandstats(report: &mut Report, _: &mut Txn) {
    let rows = report
        .state
        .table
        .rows()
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
