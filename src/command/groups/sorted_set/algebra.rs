//! The commands that combine sorted sets. A key of the wrong type is refused before a bad option.

use super::listing;
use crate::command::groups::prelude::*;
use crate::engine::Key;
use crate::keyspace::Few;
use crate::ops::sorted_set::algebra::{self, Aggregate, Combination, Operator};
use crate::types::double;

const AGGREGATES: &[(&str, Aggregate)] = &[
    ("SUM", Aggregate::Sum),
    ("MIN", Aggregate::Min),
    ("MAX", Aggregate::Max),
    ("COUNT", Aggregate::Count),
];

pub(super) fn combine(txn: &mut Txn, args: Args, operator: Operator) -> Outcome {
    let (keys, options) = parse(txn, args, |args, keys| {
        Options::parse(args, keys, operator, true)
    })?;
    let members = algebra::combine(txn, options.applied_to(&keys, operator))?;
    Ok(listing(members, options.with_scores))
}

pub(super) fn combine_into(txn: &mut Txn, mut args: Args, operator: Operator) -> Outcome {
    let destination = args.key()?;
    let (keys, options) = parse(txn, args, |args, keys| {
        Options::parse(args, keys, operator, false)
    })?;
    Ok(algebra::combine_into(txn, &destination, options.applied_to(&keys, operator))?.into())
}

pub(super) fn zintercard(txn: &mut Txn, args: Args) -> Outcome {
    let (keys, limit) = parse(txn, args, |args, _| args.cardinality_limit())?;
    Ok(algebra::zintercard(txn, &keys, limit)?.into())
}

/// Reads the keys, and has `options` read the rest, given how many keys there are.
fn parse<'a, T>(
    txn: &mut Txn,
    mut args: Args<'a>,
    options: impl FnOnce(Args, usize) -> Outcome<T>,
) -> Outcome<(Few<Key<'a>>, T)> {
    let count = args.integer()?;
    if count < 1 {
        let name = String::from_utf8_lossy(args.name).to_lowercase();
        return Err(Refusal::err(format!(
            "at least 1 input key is needed for '{name}' command"
        )));
    }
    let keys = args.keys(size(count))?;
    let options = options(args, keys.len());
    if options.is_err() {
        algebra::check_inputs(txn, &keys)?;
    }
    Ok((keys, options?))
}

#[derive(Default)]
struct Options {
    weights: Few<f64>,
    aggregate: Aggregate,
    with_scores: bool,
}

impl Options {
    fn parse(mut args: Args, keys: usize, operator: Operator, is_listed: bool) -> Outcome<Self> {
        let merges_scores = operator != Operator::Difference;
        let mut options = Self::default();
        while !args.is_empty() {
            if merges_scores && args.accept("WEIGHTS") {
                let weights = args.take(keys)?.iter().map(|weight| double::parse(weight));
                options.weights = weights
                    .collect::<Option<_>>()
                    .ok_or(Refusal::Err("weight value is not a float"))?;
            } else if merges_scores && args.accept("AGGREGATE") {
                options.aggregate = args.one_of(AGGREGATES)?;
            } else if is_listed && args.accept("WITHSCORES") {
                options.with_scores = true;
            } else {
                return Err(Refusal::SYNTAX);
            }
        }
        Ok(options)
    }

    fn applied_to<'a>(&'a self, keys: &'a [Key], operator: Operator) -> Combination<'a> {
        Combination {
            operator,
            keys,
            weights: &self.weights,
            aggregate: self.aggregate,
        }
    }
}
