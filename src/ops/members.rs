//! Scanning sets, hashes and sorted sets, and picking from them at random.
//!
//! Elements are lent, so each front end copies only the parts that it returns.

use std::iter;

use rand::prelude::*;

use super::repeats::ReadBudget;
use crate::engine::{Millis, View};
use crate::types::glob::Glob;
use crate::types::members::Members;
use crate::{Error, Result};

/// Each pick costs memory even if it is empty.
const MAX_REPEATING_PICKS: usize = 1 << 20;

/// One step of a scan.
#[derive(Debug, Clone)]
pub(crate) struct Step {
    /// 0 to begin.
    pub(crate) cursor: u64,
    /// About how many elements to look at.
    pub(crate) count: usize,
    pub(crate) pattern: Option<Glob>,
}

/// What a step found.
pub(crate) struct Page<T> {
    /// Where to go on, or 0 at the end.
    pub(crate) cursor: u64,
    pub(crate) items: Vec<T>,
}

/// Takes one step, and returns what `read` makes of each element whose name matches.
pub(crate) fn scan<'a, T: Members, R>(
    key: View<'a>,
    step: &Step,
    read: impl Fn(T::Element<'a>) -> R,
) -> Result<Page<R>> {
    let pattern = step.pattern.as_ref();
    let mut items = Vec::with_capacity(step.count.min(16));
    let (collection, now) = (key.get::<T>()?, key.found_at());
    let visit = |element| {
        let is_alive = collection.is_some_and(|it| !it.hides(element, now));
        if is_alive && pattern.is_none_or(|pattern| pattern.matches(T::name(element))) {
            items.push(read(element));
        }
    };
    let cursor = collection.map_or(0, |it| it.scan(step.cursor, step.count, visit));
    Ok(Page { cursor, items })
}

/// How many elements to pick at random, and whether one may come twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Picks {
    /// This many different elements, or all if there are no more. Redis's positive count.
    Distinct(usize),
    /// Exactly this many, each picked from all. Redis's negative count.
    ///
    /// More than 1,048,576 picks, or 512 MiB of them, give [`Error::TooManyRepeats`].
    Repeating(usize),
}

pub(crate) fn random<'a, T: Members>(key: View<'a>) -> Result<Option<T::Element<'a>>> {
    let collection = key.get::<T>()?;
    Ok(collection.and_then(|it| picker(it, key.found_at(), &mut key.rng())()))
}

/// Picks one element that is not due, each time that it is called.
fn picker<'a, T: Members>(
    collection: &'a T,
    now: Millis,
    rng: &mut impl Rng,
) -> impl FnMut() -> Option<T::Element<'a>> {
    const DRAWS: usize = 100;
    let mut alive = None;
    move || {
        let draws = if alive.is_none() { DRAWS } else { 0 };
        let drawn = (0..draws)
            .find_map(|_| (collection.random(rng)).filter(|&it| !collection.hides(it, now)));
        // Nearly all are due, so the others have to be looked for.
        drawn.or_else(|| {
            alive
                .get_or_insert_with(|| sample(collection, usize::MAX, now, rng))
                .choose(rng)
                .copied()
        })
    }
}

fn sample<'a, T: Members>(
    collection: &'a T,
    count: usize,
    now: Millis,
    rng: &mut impl Rng,
) -> Vec<T::Element<'a>> {
    let mut picked = collection.sample(count.saturating_add(collection.count_due(now)), rng);
    picked.retain(|&it| !collection.hides(it, now));
    if picked.len() > count {
        picked.shuffle(rng);
        picked.truncate(count);
    }
    picked
}

/// Picks elements. `size` tells how many bytes the caller will copy out of one.
pub(crate) fn random_many<'a, T: Members>(
    key: View<'a>,
    picks: Picks,
    size: impl Fn(T::Element<'a>) -> usize,
) -> Result<Vec<T::Element<'a>>> {
    let Some(collection) = key.get::<T>()? else {
        return Ok(Vec::new());
    };
    let rng = &mut key.rng();
    match picks {
        Picks::Distinct(count) => Ok(sample(collection, count, key.found_at(), rng)),
        Picks::Repeating(count @ ..=MAX_REPEATING_PICKS) => {
            let mut budget = ReadBudget::beyond(0);
            let picked = iter::from_fn(picker(collection, key.found_at(), rng)).take(count);
            picked
                .map(|element| budget.spend(size(element)).map(|()| element))
                .collect()
        }
        Picks::Repeating(_) => Err(Error::TooManyRepeats),
    }
}
