//! `SORT` and `SORT_RO`, whose options decide what they lock.

use std::iter;

use super::prelude::*;
use crate::Error;
use crate::engine::Key;
use crate::keyspace::Few;
use crate::ops::sort::{self, Lookups, SortOptions, Weight};
use crate::types::slot;

pub(super) fn sort(txn: &mut Txn, args: Args) -> Outcome {
    run(txn, parse(args, true)?)
}

pub(super) fn sort_ro(txn: &mut Txn, args: Args) -> Outcome {
    run(txn, parse(args, false)?)
}

pub(super) fn find_destination(argv: &[&[u8]], positions: &mut Few<usize>) {
    positions.extend(operands_of("STORE", argv).last());
}

pub(super) fn looks_up_keys(argv: &[&[u8]]) -> bool {
    let mut patterns = operands_of("BY", argv).chain(operands_of("GET", argv));
    patterns.any(|at| argv[at].contains(&b'*'))
}

/// The position after each use of `option`, which an operand of the same spelling is not.
fn operands_of(option: &str, argv: &[&[u8]]) -> impl Iterator<Item = usize> {
    const OPERANDS: [(&str, usize); 4] = [("LIMIT", 2), ("BY", 1), ("GET", 1), ("STORE", 1)];
    let next_option = |&at: &usize| {
        let word = argv.get(at)?;
        let known = OPERANDS.iter().find(|(name, _)| is_keyword(word, name));
        Some(at + 1 + known.map_or(0, |&(_, operands)| operands))
    };
    iter::successors(Some(2), next_option)
        .filter(move |&at| at + 1 < argv.len() && is_keyword(argv[at], option))
        .map(|at| at + 1)
}

struct Request<'a> {
    key: Key<'a>,
    options: SortOptions,
    lookups: Lookups,
    destination: Option<Key<'a>>,
}

fn parse(mut args: Args<'_>, may_store: bool) -> Outcome<Request<'_>> {
    let key = args.key()?;
    let (mut options, mut lookups, mut destination) = (SortOptions::new(), Lookups::new(), None);
    options.repeatable = args.in_script;
    while !args.is_empty() {
        if let Some(descending) = args.accept_any(&[("ASC", false), ("DESC", true)]) {
            options.descending = descending;
        } else if args.accept("ALPHA") {
            options.alphabetic = true;
        } else if args.accept_with("LIMIT", 2) {
            options.limit = Some((args.lenient_count()?, size(args.integer()?)));
        } else if may_store && args.accept("STORE") {
            destination = Some(args.key()?);
        } else if args.accept("BY") {
            let pattern = args.bytes()?;
            let by = Weight::of(pattern);
            if by != Weight::Nothing {
                check_slot(args, "BY", pattern, &key)?;
            }
            // Once sorting is switched off, no later pattern switches it on.
            if lookups.by != Weight::Nothing {
                lookups.by = by;
            }
        } else if args.accept("GET") {
            let pattern = args.bytes()?;
            if pattern != b"#" {
                check_slot(args, "GET", pattern, &key)?;
            }
            lookups.get.push(pattern.into());
        } else {
            return Err(Refusal::SYNTAX);
        }
    }
    Ok(Request {
        key,
        options,
        lookups,
        destination,
    })
}

/// Under cluster rules, a pattern may name keys only in the slot of the key that is sorted.
fn check_slot(args: Args, option: &str, pattern: &[u8], key: &Key) -> Outcome<()> {
    if args.has_cluster_rules && slot::of_pattern(pattern) != Some(slot::of_key(key.name)) {
        return Err(Refusal::err(format!(
            "{option} option of SORT denied in Cluster mode when keys formed by the pattern may \
             be in different slots."
        )));
    }
    Ok(())
}

fn run(txn: &mut Txn, request: Request) -> Outcome {
    let (key, options, lookups) = (&request.key, request.options, &request.lookups);
    let reply = match &request.destination {
        Some(destination) => sort::store(txn, destination, key, options, lookups).map(Reply::from),
        None => sort::sort(txn, key, options, lookups).map(Reply::from),
    };
    reply.map_err(|error| match error {
        Error::NotAFloat => Refusal::Err("One or more scores can't be converted into double"),
        other => other.into(),
    })
}
