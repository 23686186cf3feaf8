//! The commands that read entries.
//!
//! [`Read`] and [`GroupRead`] are requests that have passed every check. Each can be tried again
//! for as long as it finds nothing.

use std::time::Duration;

use super::super::blocking::milliseconds;
use super::super::vocabulary::{Args, Outcome, Refusal, Reply, Txn, View};
use super::{fields_reply, id, require_group};
use crate::command::args::{is_keyword, zero_is_all};
use crate::engine::Key;
use crate::keyspace::Few;
use crate::ops::stream::{self, read};
use crate::{Backlog, Delivery, ReadFrom, ReadGroupOptions, StreamId};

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

pub(super) fn xread(txn: &mut Txn, args: Args) -> Outcome {
    let options = Options::parse(args, false)?;
    let found = Read::new(txn, &options)?.attempt(txn)?;
    Ok(found.unwrap_or(Reply::NullArray))
}

pub(super) fn xreadgroup(txn: &mut Txn, args: Args) -> Outcome {
    let options = Options::parse(args, true)?;
    let found = GroupRead::new(txn, &options)?.attempt(txn)?;
    Ok(found.unwrap_or(Reply::NullArray))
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
    /// Whether to wait for entries, and the timeout if there is one.
    block: Option<Option<Duration>>,
    member: Option<(&'a [u8], &'a [u8])>,
    no_ack: bool,
    claim: Option<Duration>,
    streams: Few<(Key<'a>, &'a [u8])>,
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
        let mut options = Self::default();
        while !args.accept_with("STREAMS", 1) {
            if args.accept_with("COUNT", 1) {
                options.count = args.lenient_count()?;
            } else if args.accept_with("BLOCK", 1) {
                options.block = Some(milliseconds(&mut args)?);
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
        let keys = args.keys(args.len() / 2)?;
        options.streams = keys.into_iter().zip(args.rest.iter().copied()).collect();
        Ok(options)
    }
}

struct Read<'a> {
    streams: Few<(Key<'a>, StreamId)>,
    count: usize,
}

impl<'a> Read<'a> {
    fn new(txn: &mut Txn, options: &Options<'a>) -> Outcome<Self> {
        let mut streams = Few::new();
        for &(key, word) in &options.streams {
            stream::exists(txn, &key)?;
            let from = match id::symbol(word) {
                Some(b'$') => ReadFrom::End,
                Some(b'+') => ReadFrom::Last,
                Some(b'>') => {
                    return Err(Refusal::Err(
                        "The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
                    ));
                }
                _ => ReadFrom::After(id::exact(word)?),
            };
            streams.push((key, read::resolve(txn, &key, from)?));
        }
        Ok(Self {
            streams,
            count: zero_is_all(options.count),
        })
    }

    /// The reply, if any stream has entries.
    fn attempt(&self, txn: &mut Txn) -> Outcome<Option<Reply>> {
        let found = self
            .streams
            .iter()
            .zip(read::xread(txn, &self.streams, self.count)?);
        let found = found.filter(|(_, entries)| !entries.is_empty());
        Ok(by_stream(
            found.map(|((key, _), entries)| (key, entries.into())),
        ))
    }
}

struct GroupRead<'a> {
    streams: Few<(Key<'a>, Backlog)>,
    group: &'a [u8],
    consumer: &'a [u8],
    options: ReadGroupOptions,
    claims: bool,
}

impl<'a> GroupRead<'a> {
    fn new(txn: &mut Txn, given: &Options<'a>) -> Outcome<Self> {
        let (group, consumer) = given
            .member
            .ok_or(Refusal::Err("Missing GROUP option for XREADGROUP"))?;
        let mut streams = Few::new();
        for &(key, word) in &given.streams {
            require_group(txn, &key, group, " in XREADGROUP with GROUP option")?;
            streams.push((key, backlog(word)?));
        }
        let mut options = ReadGroupOptions::new().count(zero_is_all(given.count));
        if given.no_ack {
            options = options.no_ack();
        }
        if let Some(min_idle) = given.claim {
            options = options.claim(min_idle);
        }
        Ok(Self {
            streams,
            group,
            consumer,
            options,
            claims: given.claim.is_some(),
        })
    }

    /// The reply, if any stream has entries or was asked for pending ones.
    fn attempt(&self, txn: &mut Txn) -> Outcome<Option<Reply>> {
        let found = read::xreadgroup(txn, &self.streams, self.group, self.consumer, self.options)?;
        let found = self
            .streams
            .iter()
            .zip(found)
            .filter_map(|((key, backlog), deliveries)| {
                let is_new = *backlog == Backlog::New;
                let reply = |it: Delivery| {
                    if self.claims && is_new {
                        with_history(it)
                    } else {
                        it.entry.into()
                    }
                };
                (!is_new || !deliveries.is_empty())
                    .then(|| (key, deliveries.into_iter().map(reply).collect()))
            });
        Ok(by_stream(found))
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

fn by_stream<'a>(found: impl Iterator<Item = (&'a Key<'a>, Reply)>) -> Option<Reply> {
    let found: Vec<_> = found
        .map(|(key, entries)| (key.name.into(), entries))
        .collect();
    (!found.is_empty()).then_some(Reply::NestedMap(found))
}
