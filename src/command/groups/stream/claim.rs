//! The commands that settle pending entries: acknowledging, claiming and releasing.

use super::{id, lenient_millis, require_group};
use crate::command::groups::prelude::*;
use crate::engine::to_time;
use crate::keyspace::Few;
use crate::ops::stream::claim::{ClaimOptions, Release};
use crate::ops::stream::{self, StreamEntry, claim, group};

const DEFAULT_COUNT: usize = 100;
const MAX_COUNT: i64 = i64::MAX / 16;

pub(super) fn xack(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, group) = (args.key()?, args.bytes()?);
    if !stream::reads_group(txn.view(&key)?, group)? {
        return Ok(0.into());
    }
    Ok(group::xack(txn, &key, group, &id::all_exact(args.rest)?)?.into())
}

pub(super) fn xclaim(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, group, consumer) = (args.key()?, args.bytes()?, args.bytes()?);
    require_group(txn, &key, group, "")?;
    let min_idle = args.any_integer_or("Invalid min-idle-time argument for XCLAIM")?;
    let ids: Few<_> = args
        .rest
        .iter()
        .map_while(|it| id::exact(it).ok())
        .collect();
    args.take(ids.len())?;

    let mut options = ClaimOptions::min_idle(lenient_millis(min_idle));
    let (mut just_id, mut deliveries) = (false, None);
    while !args.is_empty() {
        if args.accept("FORCE") {
            options = options.force();
        } else if args.accept("JUSTID") {
            (options, just_id) = (options.just_id(), true);
        } else if args.accept_with("IDLE", 1) {
            let idle = args.any_integer_or("Invalid IDLE option argument for XCLAIM")?;
            options = options.idle(lenient_millis(idle));
        } else if args.accept_with("TIME", 1) {
            options = match args.any_integer_or("Invalid TIME option argument for XCLAIM")? {
                ..0 => options.idle(lenient_millis(0)),
                time => options.delivered_at(to_time(time)),
            };
        } else if args.accept_with("RETRYCOUNT", 1) {
            let count = args.any_integer_or("Invalid RETRYCOUNT option argument for XCLAIM")?;
            deliveries = count.try_into().ok();
        } else if args.accept_with("LASTID", 1) {
            options = options.last_id(id::exact(args.bytes()?)?);
        } else {
            return Err(Refusal::quoting(
                "Unrecognized XCLAIM option",
                until_nul(args.bytes()?),
            ));
        }
    }
    let options = deliveries.map_or(options, |count| options.deliveries(count));
    let entries = claim::xclaim(txn, &key, group, consumer, &ids, options)?;
    Ok(claimed(entries, just_id))
}

pub(super) fn xautoclaim(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, group, consumer) = (args.key()?, args.bytes()?, args.bytes()?);
    let min_idle = args.any_integer_or("Invalid min-idle-time argument for XAUTOCLAIM")?;
    let start = id::start(args.bytes()?)?;
    let mut options = ClaimOptions::min_idle(lenient_millis(min_idle));
    let (mut just_id, mut count) = (false, DEFAULT_COUNT);
    while !args.is_empty() {
        if args.accept("JUSTID") {
            (options, just_id) = (options.just_id(), true);
        } else if args.accept_with("COUNT", 1) {
            count = size(args.integer_or(1..=MAX_COUNT, "COUNT must be > 0")?);
        } else {
            return Err(Refusal::SYNTAX);
        }
    }
    require_group(txn, &key, group, "")?;
    let step = claim::xautoclaim(txn, &key, group, consumer, (start, count), options)?;
    let next = step.next.unwrap_or_default().into();
    Ok(Reply::Array(vec![
        next,
        claimed(step.entries, just_id),
        step.deleted.into(),
    ]))
}

pub(super) fn xnack(txn: &mut Txn, mut args: Args) -> Outcome {
    const MODES: &[(&str, Release)] = &[
        ("SILENT", Release::Silent),
        ("FAIL", Release::Fail),
        ("FATAL", Release::Fatal),
    ];
    let (key, group) = (args.key()?, args.bytes()?);
    require_group(txn, &key, group, "")?;
    let mut how =
        (args.accept_any(MODES)).ok_or(Refusal::Err("mode must be SILENT, FAIL, or FATAL"))?;
    let (mut ids, mut force) = (None, false);
    while !args.is_empty() {
        if args.accept_with("IDS", 1) {
            let count =
                size(args.integer_or(1..=i32::MAX.into(), "numids must be a positive integer")?);
            ids = Some(
                args.take(count)
                    .or(Err(Refusal::Err("number of IDs doesn't match numids")))?,
            );
        } else if args.accept("FORCE") {
            force = true;
        } else if args.accept_with("RETRYCOUNT", 1) {
            let count = args.integer()?.try_into();
            how = Release::Deliveries(
                count.or(Err(Refusal::Err("Invalid RETRYCOUNT value, must be >= 0")))?,
            );
        } else {
            return Err(Refusal::quoting(
                "Unrecognized XNACK option",
                until_nul(args.bytes()?),
            ));
        }
    }
    let ids = id::all_exact(ids.ok_or(Refusal::Err("syntax error, expected IDS keyword"))?)?;
    Ok(claim::xnack(txn, &key, group, &ids, how, force)?.into())
}

fn claimed(entries: Vec<StreamEntry>, just_id: bool) -> Reply {
    if just_id {
        entries.iter().map(|entry| entry.id).collect()
    } else {
        entries.into()
    }
}
