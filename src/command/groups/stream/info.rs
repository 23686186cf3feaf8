//! `XINFO` and `XPENDING`.

use super::{id, lenient_millis, require_group, require_group_of_stream, require_stream};
use crate::command::groups::prelude::*;
use crate::engine::to_millis;
use crate::ops::stream::info::{self, PendingQuery};
use crate::ops::stream::info::{
    ConsumerInfo, GroupDetails, GroupInfo, Moment, PendingEntry, PendingSummary, StreamInfo,
};
use crate::types::stream::StreamId;

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    Command::new("xinfo|consumers", 4, READONLY, Data(consumers)).keys(2, 2, 1),
    Command::new("xinfo|groups", 3, READONLY, Read(groups)).keys(2, 2, 1),
    Command::new("xinfo|help", 2, LOADING | STALE, Session(|_, _| help("XINFO", HELP))),
    Command::new("xinfo|stream", -3, READONLY, Data(stream)).keys(2, 2, 1),
];

#[rustfmt::skip]
const HELP: Help = &[
    ("CONSUMERS <key> <group>", "Describe the group's consumers."),
    ("GROUPS <key>", "Describe the stream's groups."),
    ("STREAM <key> [FULL [COUNT <count>]]", "Describe the stream. FULL adds its entries, groups and consumers."),
];

const DEFAULT_COUNT: usize = 10;

fn stream(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    require_stream(txn, &key)?;
    if args.is_empty() {
        let info = info::stream(txn, &key)?;
        return Ok(Reply::map(overview(&info).into_iter().chain([
            ("groups", info.groups.into()),
            ("first-entry", info.first_entry.into()),
            ("last-entry", info.last_entry.into()),
        ])));
    }
    let count = match (args.accept("FULL"), args.len()) {
        (true, 0) => DEFAULT_COUNT,
        (true, 2) if args.accept("COUNT") => match args.integer()? {
            ..0 => DEFAULT_COUNT,
            count => zero_is_all(size(count)),
        },
        _ => return Err(args.misuse_of("XINFO")),
    };
    let details = info::details(txn, &key, count)?;
    Ok(Reply::map(overview(&details.info).into_iter().chain([
        ("entries", details.entries.into()),
        (
            "groups",
            details.groups.into_iter().map(group_in_full).collect(),
        ),
    ])))
}

fn overview(info: &StreamInfo) -> [(&'static str, Reply); 13] {
    let first_id = info.first_entry.as_ref().map_or(StreamId::MIN, |it| it.id);
    let idempotence = &info.idempotence;
    [
        ("length", info.len.into()),
        ("radix-tree-keys", info.blocks.into()),
        ("radix-tree-nodes", (info.blocks + 1).into()),
        ("last-generated-id", info.last_id.into()),
        (
            "max-deleted-entry-id",
            info.max_deleted_id.unwrap_or_default().into(),
        ),
        ("entries-added", info.entries_added.into()),
        ("recorded-first-entry-id", first_id.into()),
        ("idmp-duration", idempotence.duration.as_secs().into()),
        ("idmp-maxsize", idempotence.max_per_producer.into()),
        ("pids-tracked", idempotence.producers.into()),
        ("iids-tracked", idempotence.messages.into()),
        ("iids-added", idempotence.added.into()),
        ("iids-duplicates", idempotence.duplicates.into()),
    ]
}

fn group_in_full(
    GroupDetails {
        info,
        pending,
        consumers,
    }: GroupDetails,
) -> Reply {
    let pending = pending.into_iter().map(|entry| pending_row(entry, time, 0));
    Reply::map([
        ("name", Reply::from(info.name)),
        ("last-delivered-id", info.last_delivered_id.into()),
        ("entries-read", info.entries_read.into()),
        ("lag", info.lag.into()),
        ("pel-count", info.pending.into()),
        ("nacked-count", info.released.into()),
        ("pending", pending.collect()),
        (
            "consumers",
            consumers.into_iter().map(consumer_in_full).collect(),
        ),
    ])
}

fn consumer_in_full((info, pending): (ConsumerInfo, Vec<PendingEntry>)) -> Reply {
    let row = |entry: PendingEntry| {
        let delivered = entry.holder.map(|(_, since)| time(since));
        Reply::Array(vec![
            entry.id.into(),
            delivered.into(),
            entry.deliveries.into(),
        ])
    };
    Reply::map([
        ("name", Reply::from(info.name)),
        ("seen-time", time(info.seen).into()),
        ("active-time", info.active.map_or(-1, time).into()),
        ("pel-count", info.pending.into()),
        ("pending", pending.into_iter().map(row).collect()),
    ])
}

fn groups(key: View, _: Args) -> Outcome {
    let reply = |info: GroupInfo| {
        Reply::map([
            ("name", Reply::from(info.name)),
            ("consumers", info.consumers.into()),
            ("pending", info.pending.into()),
            ("last-delivered-id", info.last_delivered_id.into()),
            ("entries-read", info.entries_read.into()),
            ("lag", info.lag.into()),
        ])
    };
    Ok(info::groups(key)?.into_iter().map(reply).collect())
}

fn consumers(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, group) = (args.key()?, args.bytes()?);
    require_stream(txn, &key)?;
    require_group_of_stream(txn, &key, group)?;
    let reply = |info: ConsumerInfo| {
        Reply::map([
            ("name", Reply::from(info.name)),
            ("pending", info.pending.into()),
            ("idle", age(info.seen).into()),
            ("inactive", info.active.map_or(-1, age).into()),
        ])
    };
    Ok(info::consumers(txn, &key, group)?
        .into_iter()
        .map(reply)
        .collect())
}

pub(super) fn xpending(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, group) = (args.key()?, args.bytes()?);
    let query = (!args.is_empty())
        .then(|| pending_query(args))
        .transpose()?;
    require_group(txn, &key, group, "")?;
    let Some(query) = query else {
        return Ok(summary(info::pending_summary(txn.view(&key)?, group)?));
    };
    let entries = info::pending(txn, &key, group, query)?.into_iter();
    Ok(entries.map(|entry| pending_row(entry, age, -1)).collect())
}

fn pending_query(mut args: Args<'_>) -> Outcome<PendingQuery<'_>> {
    if !(3..=6).contains(&args.len()) {
        return Err(Refusal::SYNTAX);
    }
    let min_idle = if args.accept("IDLE") {
        args.integer()?
    } else {
        0
    };
    let (start, end, count) = (args.bytes()?, args.bytes()?, args.lenient_count()?);
    Ok(PendingQuery {
        ids: id::range(start, end)?,
        count,
        min_idle: lenient_millis(min_idle),
        consumer: args.optional(),
    })
}

fn summary(
    PendingSummary {
        count,
        ids,
        consumers,
    }: PendingSummary,
) -> Reply {
    let (first, last) = ids.map(|ids| ids.into_inner()).unzip();
    let consumers = match count {
        0 => Reply::NullArray,
        _ => consumers
            .into_iter()
            .map(|(name, count)| (name, count.to_string()))
            .collect(),
    };
    Reply::Array(vec![count.into(), first.into(), last.into(), consumers])
}

/// `released` stands for the time of an entry that has no consumer.
fn pending_row(entry: PendingEntry, show: fn(Moment) -> i64, released: i64) -> Reply {
    let (consumer, time) = entry
        .holder
        .map_or(("".into(), released), |(name, since)| (name, show(since)));
    Reply::Array(vec![
        entry.id.into(),
        consumer.into(),
        time.into(),
        entry.deliveries.into(),
    ])
}

fn time(moment: Moment) -> i64 {
    to_millis(moment.at)
}

fn age(moment: Moment) -> i64 {
    moment.ago.as_millis() as i64
}
