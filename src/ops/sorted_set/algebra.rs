//! Unions, intersections and differences of sorted sets, and of sets, whose members score 1.
//!
//! Sums are rounded at each step, so inputs are combined in Redis's order: the smallest first.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use super::{Members, number, owned, store};
use crate::Result;
use crate::engine::{Event, Key, Shared, Txn};
use crate::ops::repeats::ReadBudget;
use crate::types::object::Kind;
use crate::types::set::Set;
use crate::types::sorted_set::{Scored, SortedSet};

/// How a member's weighted scores in several sets become one. Where that is NaN, it is 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Aggregate {
    /// Their sum.
    #[default]
    Sum,
    /// The lowest.
    Min,
    /// The highest.
    Max,
    /// The sum of the weights alone: without weights, how many sets have the member.
    Count,
}

impl Aggregate {
    fn weigh(self, score: f64, weight: f64) -> f64 {
        if self == Self::Count {
            weight
        } else {
            score * weight
        }
    }

    fn merge(self, so_far: f64, next: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => nan_as_zero(so_far + next),
            Self::Min if next < so_far => next,
            Self::Max if next > so_far => next,
            Self::Min | Self::Max => so_far,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Union,
    Intersection,
    Difference,
}

#[derive(Clone, Copy)]
pub(crate) struct Combination<'a> {
    pub(crate) operator: Operator,
    pub(crate) keys: &'a [Key<'a>],
    /// A key without a weight has 1.
    pub(crate) weights: &'a [f64],
    pub(crate) aggregate: Aggregate,
}

impl Combination<'_> {
    /// Opens the keys, less the repeats that cannot change the result, and limits the others.
    fn inputs(self, txn: &mut Txn) -> Result<Vec<Input>> {
        let opened = open(txn, self.keys, self.weights)?;
        let smallest = opened.iter().map(Input::heap_bytes).min().unwrap_or(0);
        let is_sum = matches!(self.aggregate, Aggregate::Sum | Aggregate::Count);
        let (mut keys, mut weighted_keys) = (BTreeSet::new(), BTreeSet::new());
        let mut budget = ReadBudget::beyond(0);
        let mut inputs = Vec::new();
        for (key, input) in self.keys.iter().zip(opened) {
            // What a difference starts from can also be taken away.
            let is_start = self.operator == Operator::Difference && inputs.is_empty();
            let is_new_weight = weighted_keys.insert((key, input.weight.to_bits()));
            if !is_start && !keys.insert(key) {
                match self.operator {
                    Operator::Difference => continue,
                    _ if !is_sum && !is_new_weight => continue,
                    Operator::Union => budget.spend(input.heap_bytes())?,
                    Operator::Intersection => budget.spend(smallest)?,
                }
            }
            inputs.push(input);
        }
        Ok(inputs)
    }
}

/// The combined members, from the lowest score.
pub(crate) fn combine(txn: &mut Txn, combination: Combination) -> Result<Members> {
    let mut inputs = combination.inputs(txn)?;
    let mut members = evaluate(&mut inputs, combination, txn.engine().collection_seed());
    // Adding zero makes the two zeros one.
    members.sort_unstable_by(|a, b| {
        (a.1 + 0.0)
            .total_cmp(&(b.1 + 0.0))
            .then_with(|| a.0.cmp(b.0))
    });
    Ok(members.into_iter().map(owned).collect())
}

/// Replaces `destination` with the combined members, and returns how many they are.
pub(crate) fn combine_into(
    txn: &mut Txn,
    destination: &Key,
    combination: Combination,
) -> Result<usize> {
    let mut inputs = combination.inputs(txn)?;
    let members = evaluate(&mut inputs, combination, txn.engine().collection_seed());
    let event = Event::sorted_set(match combination.operator {
        Operator::Union => "zunionstore",
        Operator::Intersection => "zinterstore",
        Operator::Difference => "zdiffstore",
    });
    store(txn, destination, members, event)
}

/// The size of the intersection, counted no further than `limit`.
pub(crate) fn zintercard(txn: &mut Txn, keys: &[Key], limit: usize) -> Result<usize> {
    // Scores do not matter, and this way of merging them skips repeats.
    let aggregate = Aggregate::Min;
    let combination = Combination {
        operator: Operator::Intersection,
        keys,
        weights: &[],
        aggregate,
    };
    let mut inputs = combination.inputs(txn)?;
    inputs.sort_by_key(Input::len);
    Ok(intersection(&inputs, aggregate).take(limit).count())
}

/// Refuses a key that cannot be combined.
pub(crate) fn check_inputs(txn: &mut Txn, keys: &[Key]) -> Result<()> {
    open(txn, keys, &[]).map(drop)
}

/// At most one of the two collections is there.
struct Input {
    sorted: Option<Shared<SortedSet>>,
    plain: Option<Shared<Set>>,
    weight: f64,
}

impl Input {
    fn len(&self) -> usize {
        self.sorted.as_deref().map_or(0, SortedSet::len) + self.plain.as_deref().map_or(0, Set::len)
    }

    fn heap_bytes(&self) -> usize {
        let sorted = self.sorted.as_deref().map_or(0, SortedSet::heap_bytes);
        sorted + self.plain.as_deref().map_or(0, Set::heap_bytes)
    }

    fn score(&self, member: &[u8]) -> Option<f64> {
        match &self.sorted {
            Some(set) => set.score(member),
            None => self.plain.as_ref()?.contains(member).then_some(1.0),
        }
    }

    fn members(&self) -> impl Iterator<Item = Scored<'_>> {
        let sorted = self.sorted.iter().flat_map(|set| set.iter());
        let plain = self.plain.iter().flat_map(|set| set.iter());
        sorted.chain(plain.map(|member| (member, 1.0)))
    }

    /// Visits the [`members`](Self::members), at less cost.
    fn for_each<'a>(&'a self, visit: impl FnMut(Scored<'a>)) {
        match &self.sorted {
            Some(set) => set.for_each(visit),
            None => self.members().for_each(visit),
        }
    }

    fn weigh(&self, score: f64, aggregate: Aggregate) -> f64 {
        nan_as_zero(aggregate.weigh(score, self.weight))
    }
}

fn open(txn: &mut Txn, keys: &[Key], weights: &[f64]) -> Result<Vec<Input>> {
    let input = |(index, key)| {
        let weight = number(weights.get(index).copied().unwrap_or(1.0))?;
        let key = txn.view(key)?;
        let (sorted, plain) = match key.kind() {
            Some(Kind::Set) => (None, key.share()?),
            _ => (key.share()?, None),
        };
        Ok(Input {
            sorted,
            plain,
            weight,
        })
    };
    keys.iter().enumerate().map(input).collect()
}

/// The combined members, in no order.
fn evaluate<'a>(inputs: &'a mut [Input], combination: Combination, seed: u64) -> Vec<Scored<'a>> {
    if combination.operator != Operator::Difference {
        inputs.sort_by_key(Input::len);
    }
    match combination.operator {
        Operator::Union => union(inputs, combination.aggregate, seed),
        Operator::Intersection => intersection(inputs, combination.aggregate).collect(),
        Operator::Difference => difference(inputs, seed),
    }
}

fn union(inputs: &[Input], aggregate: Aggregate, seed: u64) -> Vec<Scored<'_>> {
    // Room for the two largest inputs is at most twice what is needed.
    let mut scores = table(inputs.iter().rev().take(2).map(Input::len).sum(), seed);
    for input in inputs {
        input.for_each(|(member, score)| {
            let score = input.weigh(score, aggregate);
            scores
                .entry(member)
                .and_modify(|so_far| *so_far = aggregate.merge(*so_far, score))
                .or_insert(score);
        });
    }
    scores.into_iter().collect()
}

fn intersection(inputs: &[Input], aggregate: Aggregate) -> impl Iterator<Item = Scored<'_>> {
    let candidates = inputs.iter().take(1).flat_map(Input::members);
    candidates.filter_map(move |(member, score)| {
        let score = inputs[0].weigh(score, aggregate);
        let score = inputs[1..].iter().try_fold(score, |so_far, input| {
            Some(aggregate.merge(so_far, aggregate.weigh(input.score(member)?, input.weight)))
        })?;
        Some((member, score))
    })
}

/// Looks each member up in the other inputs, or strikes theirs out, whichever is less work.
fn difference(inputs: &[Input], seed: u64) -> Vec<Scored<'_>> {
    let Some((first, others)) = inputs.split_first() else {
        return Vec::new();
    };
    let lookups = first.len().saturating_mul(others.len());
    if lookups <= inputs.iter().map(Input::len).fold(0, usize::saturating_add) {
        let is_only_here =
            |(member, _): &Scored| others.iter().all(|other| other.score(member).is_none());
        return first.members().filter(is_only_here).collect();
    }
    let mut scores = table(first.len(), seed);
    scores.extend(first.members());
    for (member, _) in others.iter().flat_map(Input::members) {
        scores.remove(member);
    }
    scores.into_iter().collect()
}

fn table<'a>(capacity: usize, seed: u64) -> HashMap<&'a [u8], f64, ahash::RandomState> {
    let hasher = ahash::RandomState::with_seeds(seed, seed, seed, seed);
    HashMap::with_capacity_and_hasher(capacity, hasher)
}

fn nan_as_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}
