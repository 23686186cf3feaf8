//! The commands that add and remove entries.

use std::ops::RangeInclusive;

use super::{id, require_stream};
use crate::Error;
use crate::command::groups::prelude::*;
use crate::ops::stream::add::{self, NewId};
use crate::ops::stream::remove::{Deletion, References, Trim};
use crate::ops::stream::{self, remove};
use crate::types::stream::StreamId;

const REFERENCES: &[(&str, References)] = &[
    ("KEEPREF", References::Keep),
    ("DELREF", References::Delete),
    ("ACKED", References::Acknowledged),
];

fn in_redis_words(error: Error) -> Refusal {
    const WORDS: &[(Error, &str)] = &[
        (
            Error::IdNotIncreasing,
            "The ID specified in XADD is equal or smaller than the target stream top item",
        ),
        (
            add::ZERO_ID,
            "The ID specified in XADD must be greater than 0-0",
        ),
        (
            add::EXHAUSTED,
            "The stream has exhausted the last possible ID, unable to add more items",
        ),
        (add::TOO_LARGE, "Elements are too large to be stored"),
        (add::NO_SUCH_ENTRY, "No such message in stream"),
        (
            add::MESSAGE_TAKEN,
            "IID already exists for this producer with a different stream ID",
        ),
        (
            add::BELOW_DELETED,
            "The ID specified in XSETID is smaller than current max_deleted_entry_id",
        ),
        (
            add::BELOW_ENTRY,
            "The ID specified in XSETID is smaller than the target stream top item",
        ),
        (
            add::BELOW_LENGTH,
            "The entries_added specified in XSETID is smaller than the target stream length",
        ),
    ];
    let known = WORDS.iter().find(|(known, _)| *known == error);
    known.map_or(error.into(), |(_, words)| Refusal::Err(words))
}

/// The options of `XTRIM`, which `XADD` has too.
#[derive(Default)]
struct TrimOptions {
    threshold: Option<Trim>,
    is_approximate: bool,
    limit: Option<usize>,
    references: Option<References>,
}

impl TrimOptions {
    /// Takes the next option if it is one of these.
    fn accept(&mut self, args: &mut Args) -> Outcome<bool> {
        if args.accept_with("MAXLEN", 1) {
            self.begin_threshold(args)?;
            self.threshold = Some(Trim::max_len(count(
                args,
                "The MAXLEN argument must be >= 0.",
            )?));
        } else if args.accept_with("MINID", 1) {
            self.begin_threshold(args)?;
            self.threshold = Some(Trim::min_id(id::exact(args.bytes()?)?));
        } else if args.accept_with("LIMIT", 1) {
            self.limit = Some(count(args, "The LIMIT argument must be >= 0.")?);
        } else {
            return Ok(accept_references(args, &mut self.references));
        }
        Ok(true)
    }

    fn begin_threshold(&mut self, args: &mut Args) -> Outcome<()> {
        if self.threshold.is_some() {
            return Err(Refusal::Err(
                "syntax error, MAXLEN and MINID options at the same time are not compatible",
            ));
        }
        self.is_approximate = args.accept_with("~", 1);
        if !self.is_approximate {
            args.accept_with("=", 1);
        }
        Ok(())
    }

    /// `missing` is the refusal of a command that needs a threshold.
    #[inline]
    fn finish(self, missing: Option<&'static str>) -> Outcome<Option<Trim>> {
        let trim = self
            .threshold
            .map(|it| it.references(self.references.unwrap_or_default()));
        Err(Refusal::Err(match (trim, self.limit, missing) {
            (None, Some(1..), _) => {
                "syntax error, LIMIT cannot be used without specifying a trimming strategy"
            }
            (None, _, Some(missing)) => missing,
            (_, Some(_), _) if !self.is_approximate => {
                "syntax error, LIMIT cannot be used without the special ~ option"
            }
            (_, Some(limit), _) => {
                return Ok(trim.map(|it| it.approximately_up_to(zero_is_all(limit))));
            }
            _ if self.is_approximate => return Ok(trim.map(Trim::approximately)),
            _ => return Ok(trim),
        }))
    }
}

pub(super) fn xadd(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    let (mut options, mut creates, mut once) = (TrimOptions::default(), true, None);
    let mut id = loop {
        // The commonest case comes first, to spare it the comparisons with every keyword.
        if args.is_empty() || args.accept("*") {
            break NewId::Generated;
        } else if args.accept("NOMKSTREAM") {
            creates = false;
        } else if !options.accept(&mut args)? && !accept_producer(&mut args, &mut once)? {
            break id::new(args.bytes()?)?;
        }
    };
    if let Some(once) = once {
        let NewId::Generated = id else {
            return Err(Refusal::Err(
                "syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs",
            ));
        };
        id = once;
    }
    let trim = options.finish(None)?;
    if args.is_empty() || args.len() % 2 == 1 {
        return Err(Refusal::Arity);
    }
    Ok(add::xadd(txn, &key, id, args.rest, trim, creates)
        .map_err(in_redis_words)?
        .into())
}

/// Takes `IDMP` or `IDMPAUTO` if it comes next.
fn accept_producer<'a>(args: &mut Args<'a>, once: &mut Option<NewId<'a>>) -> Outcome<bool> {
    let (producer, message) = if args.accept_with("IDMPAUTO", 1) {
        (args.bytes()?, None)
    } else if args.accept_with("IDMP", 2) {
        (args.bytes()?, args.optional())
    } else {
        return Ok(false);
    };
    let earlier = once.replace(NewId::Once { producer, message });
    Err(Refusal::Err(match (producer, message) {
        _ if earlier.is_some() => "syntax error, IDMP/IDMPAUTO specified multiple times",
        ([], None) => "syntax error, IDMPAUTO requires a non-empty producer ID",
        ([], Some(_)) => "syntax error, IDMP requires a non-empty producer ID",
        (_, Some([])) => "syntax error, IDMP requires a non-empty idempotent ID",
        _ => return Ok(true),
    }))
}

pub(super) fn xtrim(txn: &mut Txn, mut args: Args) -> Outcome {
    const MISSING: &str = "syntax error, XTRIM must be called with a trimming strategy";
    let (key, mut options) = (args.key()?, TrimOptions::default());
    while options.accept(&mut args)? {}
    args.end()?;
    let trim = options
        .finish(Some(MISSING))?
        .ok_or(Refusal::Err(MISSING))?;
    Ok(remove::xtrim(txn, &key, trim)?.into())
}

pub(super) fn xdel(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    if !stream::exists(txn, &key)? {
        return Ok(0.into());
    }
    Ok(remove::xdel(txn, &key, &id::all_exact(args.rest)?)?.into())
}

pub(super) fn xdelex(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    let exists = stream::exists(txn, &key)?;
    delete(args, exists, |ids, references| {
        remove::xdelex(txn, &key, ids, references)
    })
}

pub(super) fn xackdel(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, group) = (args.key()?, args.bytes()?);
    let exists = stream::reads_group(txn.view(&key)?, group)?;
    delete(args, exists, |ids, references| {
        remove::xackdel(txn, &key, group, ids, references)
    })
}

/// Reads the options of `XDELEX` and `XACKDEL`. The IDs are checked only if their target `exists`.
fn delete(
    mut args: Args,
    exists: bool,
    run: impl FnOnce(&[StreamId], References) -> crate::Result<Vec<Deletion>>,
) -> Outcome {
    let (mut references, mut ids) = (None, None);
    while !args.is_empty() {
        if args.accept_with("IDS", 1) {
            let count = args.count_or(1, "Number of IDs must be a positive integer")?;
            let mismatch =
                Refusal::Err("The `numids` parameter must match the number of arguments");
            ids = Some(args.take(count).or(Err(mismatch))?);
        } else if !accept_references(&mut args, &mut references) {
            return Err(Refusal::SYNTAX);
        }
    }
    let ids = ids.ok_or(Refusal::Err("IDS option is required"))?;
    let outcomes = if exists {
        run(&id::all_exact(ids)?, references.unwrap_or_default())?
    } else {
        vec![Deletion::Missing; ids.len()]
    };
    let code = |outcome| match outcome {
        Deletion::Missing => -1,
        Deletion::Deleted => 1,
        Deletion::Awaited => 2,
    };
    Ok(outcomes.into_iter().map(code).collect())
}

pub(super) fn xsetid(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, last_id) = (args.key()?, id::exact(args.bytes()?)?);
    let (mut entries_added, mut max_deleted_id) = (None, StreamId::MIN);
    while !args.is_empty() {
        if args.accept_with("ENTRIESADDED", 1) {
            let count = u64::try_from(args.integer()?);
            entries_added = Some(count.or(Err(Refusal::Err("entries_added must be positive")))?);
        } else if args.accept_with("MAXDELETEDID", 1) {
            max_deleted_id = id::exact(args.bytes()?)?;
            if last_id < max_deleted_id {
                return Err(Refusal::Err(
                    "The ID specified in XSETID is smaller than the provided max_deleted_entry_id",
                ));
            }
        } else {
            return Err(Refusal::SYNTAX);
        }
    }
    add::xsetid(txn, &key, last_id, entries_added, max_deleted_id).map_err(in_redis_words)?;
    Ok(Reply::ok())
}

pub(super) fn xcfgset(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    require_stream(txn, &key)?;
    if args.is_empty() {
        return Err(Refusal::Err("At least one parameter must be specified"));
    }
    let (mut seconds, mut count) = (None, None);
    while !args.is_empty() {
        if !accept_setting(
            &mut args,
            "IDMP-DURATION",
            add::RETENTION_SECONDS,
            "seconds",
            &mut seconds,
        )? && !accept_setting(
            &mut args,
            "IDMP-MAXSIZE",
            add::RETENTION_COUNT,
            "entries",
            &mut count,
        )? {
            return Err(Refusal::SYNTAX);
        }
    }
    Ok(add::xcfgset(txn, &key, seconds, count)?.into())
}

fn accept_setting(
    args: &mut Args,
    name: &str,
    range: RangeInclusive<u64>,
    unit: &str,
    setting: &mut Option<u64>,
) -> Outcome<bool> {
    if !args.accept(name) {
        return Ok(false);
    }
    if setting.is_some() {
        return Err(Refusal::err(format!("{name} specified multiple times")));
    }
    *setting = u64::try_from(args.integer()?)
        .ok()
        .filter(|it| range.contains(it));
    let (min, max) = range.into_inner();
    let refusal = || Refusal::err(format!("{name} must be between {min} and {max} {unit}"));
    setting.map(|_| true).ok_or_else(refusal)
}

pub(super) fn xidmprecord(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, producer, message) = (args.key()?, args.bytes()?, args.bytes()?);
    let id = id::exact(args.bytes()?)?;
    if producer.is_empty() {
        return Err(Refusal::Err("producer ID must be non-empty"));
    }
    if message.is_empty() {
        return Err(Refusal::Err("idempotent ID must be non-empty"));
    }
    add::xidmprecord(txn, &key, producer, message, id).map_err(in_redis_words)?;
    Ok(Reply::ok())
}

/// Takes a policy for references if it comes next, and is the first.
fn accept_references(args: &mut Args, references: &mut Option<References>) -> bool {
    references.is_none() && {
        *references = args.accept_any(REFERENCES);
        references.is_some()
    }
}

/// A count. A negative one is refused with `message`.
fn count(args: &mut Args, message: &'static str) -> Outcome<usize> {
    match args.integer()? {
        ..0 => Err(Refusal::Err(message)),
        count => Ok(size(count)),
    }
}
