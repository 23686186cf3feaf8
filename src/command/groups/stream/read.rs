//! The commands that read entries.

use std::time::Duration;

use super::{fields_reply, id, require_group};
use crate::Bytes;
use crate::command::groups::blocking::milliseconds;
use crate::command::groups::prelude::*;
use crate::command::session::BlockingCall;
use crate::engine::Key;
use crate::keyspace::Few;
use crate::ops::stream::read::{Backlog, Delivery, ReadFrom, ReadGroupOptions};
use crate::ops::stream::{self, StreamEntry, blocking, read};
use crate::types::stream::StreamId;

pub(super) fn xlen(key: View, _: Args) -> Outcome {
    Ok(read::xlen(key)?.into())
}

pub(super) fn xrange<const REVERSE: bool>(key: View, mut args: Args) -> Outcome {
    let (from, to) = (args.bytes()?, args.bytes()?);
    let ids = if REVERSE {
        id::range(to, from)?
    } else {
        id::range(from, to)?
    };
    let mut count = usize::MAX;
    while args.accept("COUNT") {
        count = args.lenient_count()?;
    }
    args.end()?;
    let entries = read::xrange(key, ids, REVERSE)?;
    if count == 0 && key.exists() {
        return Ok(Reply::NullArray);
    }
    Ok(entries
        .take(count)
        .map(|(id, fields)| (id, fields_reply(fields)))
        .collect())
}

pub(super) fn xread(txn: &mut Txn, args: Args) -> Outcome<BlockingCall> {
    let given = Options::parse(args, false)?;
    let mut starts = Vec::new();
    for (key, word) in given.keys.iter().zip(given.ids) {
        stream::exists(txn, key)?;
        starts.push(start(word)?);
    }
    let names = given.names();
    let request = blocking::xread(txn, &given.keys, starts, zero_is_all(given.count))?;
    let reply = move |found: Vec<Vec<StreamEntry>>| {
        let found = names.iter().zip(found).filter(|(_, it)| !it.is_empty());
        Reply::NestedMap(found.map(|(name, it)| (name.clone(), it.into())).collect())
    };
    Ok(BlockingCall::new(request.map(reply), given.timeout))
}

pub(super) fn xreadgroup(txn: &mut Txn, args: Args) -> Outcome<BlockingCall> {
    const CONTEXT: &str = " in XREADGROUP with GROUP option";
    let given = Options::parse(args, true)?;
    let (group, consumer) = given
        .member
        .ok_or(Refusal::Err("Missing GROUP option for XREADGROUP"))?;
    let mut backlogs = Vec::new();
    for (key, word) in given.keys.iter().zip(given.ids) {
        require_group(txn, key, group, CONTEXT)?;
        backlogs.push(backlog(word)?);
    }
    let streams = Vec::from_iter(given.names().into_iter().zip(backlogs.clone()));
    let request = blocking::xreadgroup(&given.keys, backlogs, group, consumer, given.for_group());
    let (group, claims) = (Bytes::from(group), given.claim.is_some());
    let request = request
        .map(move |found| deliveries_reply(&streams, found, claims))
        .or_else(move |txn, keys, error| {
            let lost = keys
                .iter()
                .find_map(|key| require_group(txn, key, &group, CONTEXT).err());
            Ok(lost.ok_or(error)?.into_reply("xreadgroup"))
        });
    Ok(BlockingCall::new(request, given.timeout))
}

/// The keys are the first half of what follows `STREAMS`.
pub(super) fn find_keys(argv: &[&[u8]], positions: &mut Few<usize>) {
    const VALUES: &[(&str, usize)] = &[("BLOCK", 1), ("COUNT", 1), ("CLAIM", 1), ("GROUP", 2)];
    let mut next = 1;
    while let Some(word) = argv.get(next) {
        next += 1;
        if is_keyword(word, "STREAMS") {
            return positions.extend(next..next + (argv.len() - next) / 2);
        }
        let option = VALUES.iter().find(|(name, _)| is_keyword(word, name));
        next += option.map_or(0, |(_, values)| *values);
    }
}

/// The arguments of `XREAD` or `XREADGROUP`, with the IDs still as words.
#[derive(Default)]
struct Options<'a> {
    count: usize,
    timeout: Option<Duration>,
    member: Option<(&'a [u8], &'a [u8])>,
    no_ack: bool,
    claim: Option<Duration>,
    keys: Few<Key<'a>>,
    ids: &'a [&'a [u8]],
}

impl<'a> Options<'a> {
    fn parse(mut args: Args<'a>, in_group: bool) -> Outcome<Self> {
        let for_groups = |option| {
            let words = || {
                format!(
                    "The {option} option is only supported by XREADGROUP. You called XREAD instead."
                )
            };
            in_group.then_some(()).ok_or_else(|| Refusal::err(words()))
        };
        let mut options = Self {
            timeout: Some(Duration::ZERO),
            ..Self::default()
        };
        while !args.accept_with("STREAMS", 1) {
            if args.accept_with("COUNT", 1) {
                options.count = args.lenient_count()?;
            } else if args.accept_with("BLOCK", 1) {
                options.timeout = milliseconds(&mut args)?;
            } else if args.accept_with("GROUP", 2) {
                for_groups("GROUP")?;
                options.member = Some((args.bytes()?, args.bytes()?));
            } else if args.accept_with("CLAIM", 1) {
                for_groups("CLAIM")?;
                let millis =
                    args.any_integer_or("min-idle-time is not an integer or out of range")?;
                let millis = u64::try_from(millis).or(Err(Refusal::Err(
                    "min-idle-time must be a positive integer",
                )))?;
                options.claim = Some(Duration::from_millis(millis));
            } else if args.accept("NOACK") {
                for_groups("NOACK")?;
                options.no_ack = true;
            } else {
                return Err(Refusal::SYNTAX);
            }
        }
        if args.len() % 2 == 1 {
            return Err(Refusal::Err(if in_group {
                "Unbalanced 'xreadgroup' list of streams: for each stream key an ID or '>' must be specified."
            } else {
                "Unbalanced 'xread' list of streams: for each stream key an ID, '+', or '$' must be specified."
            }));
        }
        options.keys = args.keys(args.len() / 2)?;
        options.ids = args.rest;
        Ok(options)
    }

    fn names(&self) -> Vec<Reply> {
        self.keys.iter().map(|key| key.name.into()).collect()
    }

    fn for_group(&self) -> ReadGroupOptions {
        let mut options = ReadGroupOptions::new().count(zero_is_all(self.count));
        if self.no_ack {
            options = options.no_ack();
        }
        self.claim
            .map_or(options, |min_idle| options.claim(min_idle))
    }
}

fn start(word: &[u8]) -> Outcome<ReadFrom> {
    match id::symbol(word) {
        Some(b'$') => Ok(ReadFrom::End),
        Some(b'+') => Ok(ReadFrom::Last),
        Some(b'>') => Err(Refusal::Err(
            "The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
        )),
        _ => Ok(ReadFrom::After(id::exact(word)?)),
    }
}

fn backlog(word: &[u8]) -> Outcome<Backlog> {
    match id::symbol(word) {
        Some(b'>') => Ok(Backlog::New),
        Some(symbol @ (b'$' | b'+')) => Err(Refusal::err(format!(
            "The {0} ID is meaningless in the context of XREADGROUP: you want to read the history of \
             this consumer by specifying a proper ID, or use the > ID to get new messages. The {0} ID \
             would just return an empty result set.",
            char::from(symbol)
        ))),
        // Redis writes `>` as the greatest ID, so that means the same.
        _ => Ok(match id::exact(word)? {
            StreamId::MAX => Backlog::New,
            id => Backlog::PendingAfter(id),
        }),
    }
}

fn with_history(
    Delivery {
        entry,
        idle,
        earlier_deliveries,
    }: Delivery,
) -> Reply {
    Reply::Array(vec![
        entry.id.into(),
        fields_reply(entry.fields.into_iter()),
        (idle.as_millis() as u64).into(),
        earlier_deliveries.into(),
    ])
}

/// A stream is listed if it has entries, or was asked for pending ones.
fn deliveries_reply(
    streams: &[(Reply, Backlog)],
    found: Vec<Vec<Delivery>>,
    claims: bool,
) -> Reply {
    let listed = streams
        .iter()
        .zip(found)
        .filter_map(|((name, backlog), deliveries)| {
            let is_new = *backlog == Backlog::New;
            let reply = |it: Delivery| match claims && is_new {
                true => with_history(it),
                false => it.entry.into(),
            };
            (!is_new || !deliveries.is_empty())
                .then(|| (name.clone(), deliveries.into_iter().map(reply).collect()))
        });
    Reply::NestedMap(listed.collect())
}
