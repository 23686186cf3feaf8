//! What sets, hashes and sorted sets do alike: scanning and picking at random.
//!
//! Elements are lent, so each front end copies only the parts that it returns.

use rand::Rng;

use super::repeats::Allowance;
use crate::engine::View;
use crate::types::glob::Glob;
use crate::types::hash::Hash;
use crate::types::object::Collection;
use crate::types::set::Set;
use crate::types::sorted_set::SortedSet;
use crate::{Error, Result};

/// Each pick costs memory even if it is empty.
const MAX_REPEATING_PICKS: usize = 1 << 20;

/// A collection whose elements have distinct names.
pub(crate) trait Members: Collection + 'static {
    type Element<'a>: Copy;

    fn name<'a>(element: Self::Element<'a>) -> &'a [u8];
    fn pick(&self, rng: &mut impl Rng) -> Option<Self::Element<'_>>;
    fn pick_distinct(&self, count: usize, rng: &mut impl Rng) -> Vec<Self::Element<'_>>;
    fn walk<'a>(&'a self, cursor: u64, count: usize, visit: impl FnMut(Self::Element<'a>)) -> u64;
}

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
    let mut items = Vec::new();
    let visit = |element| {
        if pattern.is_none_or(|pattern| pattern.matches(T::name(element))) {
            items.push(read(element));
        }
    };
    let collection = key.get::<T>()?;
    let cursor = collection.map_or(0, |it| it.walk(step.cursor, step.count, visit));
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
    Ok(key.get::<T>()?.and_then(|it| it.pick(&mut key.rng())))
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
        Picks::Distinct(count) => Ok(collection.pick_distinct(count, rng)),
        Picks::Repeating(count @ ..=MAX_REPEATING_PICKS) => {
            let mut allowance = Allowance::beyond(0);
            let picked = (0..count).filter_map(|_| collection.pick(rng));
            picked
                .map(|element| allowance.spend(size(element)).map(|()| element))
                .collect()
        }
        Picks::Repeating(_) => Err(Error::TooManyRepeats),
    }
}

impl Members for Set {
    type Element<'a> = &'a [u8];

    fn name<'a>(member: Self::Element<'a>) -> &'a [u8] {
        member
    }

    fn pick(&self, rng: &mut impl Rng) -> Option<Self::Element<'_>> {
        self.random(rng)
    }

    fn pick_distinct(&self, count: usize, rng: &mut impl Rng) -> Vec<Self::Element<'_>> {
        self.sample(count, rng)
    }

    fn walk<'a>(&'a self, cursor: u64, count: usize, visit: impl FnMut(Self::Element<'a>)) -> u64 {
        self.scan(cursor, count, visit)
    }
}

impl Members for Hash {
    type Element<'a> = (&'a [u8], &'a [u8]);

    fn name<'a>((field, _): Self::Element<'a>) -> &'a [u8] {
        field
    }

    fn pick(&self, rng: &mut impl Rng) -> Option<Self::Element<'_>> {
        self.random(rng)
    }

    fn pick_distinct(&self, count: usize, rng: &mut impl Rng) -> Vec<Self::Element<'_>> {
        self.sample(count, rng)
    }

    fn walk<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(Self::Element<'a>),
    ) -> u64 {
        self.scan(cursor, count, |field, value| visit((field, value)))
    }
}

impl Members for SortedSet {
    type Element<'a> = (&'a [u8], f64);

    fn name<'a>((member, _): Self::Element<'a>) -> &'a [u8] {
        member
    }

    fn pick(&self, rng: &mut impl Rng) -> Option<Self::Element<'_>> {
        self.random(rng)
    }

    fn pick_distinct(&self, count: usize, rng: &mut impl Rng) -> Vec<Self::Element<'_>> {
        self.sample(count, rng)
    }

    fn walk<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(Self::Element<'a>),
    ) -> u64 {
        self.scan(cursor, count, |member, score| visit((member, score)))
    }
}
