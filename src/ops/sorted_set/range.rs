//! Operations on a range of a sorted set. Every kind of range is first turned into ranks.

use std::ops::{Bound, Range};

use super::{number, store};
use crate::Result;
use crate::engine::{Event, Key, Txn, View};
use crate::ops::index::IndexRange;
use crate::types::sorted_set::{LexBound, Scored, SortedSet};

/// Adjacent members. Scores and members are given from low to high.
#[derive(Clone, Copy)]
pub(crate) enum Span<'a> {
    Ranks(IndexRange),
    Scores(Bound<f64>, Bound<f64>),
    Members(LexBound<'a>, LexBound<'a>),
}

impl Span<'_> {
    pub(crate) fn scores(min: Bound<f64>, max: Bound<f64>) -> Result<Self> {
        for bound in [min, max] {
            if let Bound::Included(score) | Bound::Excluded(score) = bound {
                number(score)?;
            }
        }
        Ok(Self::Scores(min, max))
    }

    fn ranks(self, set: &SortedSet) -> Range<usize> {
        match self {
            Self::Ranks(indexes) => indexes.within(set.len()),
            Self::Scores(min, max) => set.ranks_by_score(min, max),
            Self::Members(min, max) => set.ranks_by_lex(min, max),
        }
    }
}

/// A page of a span, in either direction.
#[derive(Clone, Copy)]
pub(crate) struct Selection<'a> {
    pub(crate) span: Span<'a>,
    /// Lists the highest first, and counts ranks from there.
    pub(crate) from_top: bool,
    pub(crate) skip: usize,
    pub(crate) take: usize,
}

impl Selection<'_> {
    fn members(self, set: &SortedSet) -> impl ExactSizeIterator<Item = Scored<'_>> + use<'_> {
        let mut ranks = self.span.ranks(set);
        if self.from_top && matches!(self.span, Span::Ranks(_)) {
            ranks = window(0..set.len(), true, ranks.start, ranks.len());
        }
        walk(
            set,
            window(ranks, self.from_top, self.skip, self.take),
            self.from_top,
        )
    }
}

pub(crate) fn zcount(key: View, span: Span) -> Result<usize> {
    Ok(key
        .get::<SortedSet>()?
        .map_or(0, |set| span.ranks(set).len()))
}

/// The selected members, each in the form that `convert` gives it.
pub(crate) fn zrange<T>(
    key: View,
    selection: Selection,
    convert: impl FnMut(Scored) -> T,
) -> Result<Vec<T>> {
    let set = key.get::<SortedSet>()?;
    Ok(set.map_or_else(Vec::new, |set| {
        selection.members(set).map(convert).collect()
    }))
}

/// Replaces `destination` with the selected members, and returns how many they are.
pub(crate) fn zrangestore(
    txn: &mut Txn,
    destination: &Key,
    source: &Key,
    selection: Selection,
) -> Result<usize> {
    let source = txn.share::<SortedSet>(source)?;
    let mut members: Vec<_> = source
        .iter()
        .flat_map(|set| selection.members(set))
        .collect();
    // Redis adds them one by one, and knows their number only for a range of ranks.
    SortedSet::unsign_early_zeros(&mut members, matches!(selection.span, Span::Ranks(_)));
    store(txn, destination, members, Event::sorted_set("zrangestore"))
}

/// Removes a span and returns how many members it had.
pub(crate) fn zremrange(txn: &mut Txn, key: &Key, span: Span) -> Result<usize> {
    let Some(mut set) = txn.write::<SortedSet>(key)? else {
        return Ok(0);
    };
    let ranks = span.ranks(&set);
    let removed = set.remove_ranks(ranks);
    let event = Event::sorted_set(match span {
        Span::Ranks(_) => "zremrangebyrank",
        Span::Scores(..) => "zremrangebyscore",
        Span::Members(..) => "zremrangebylex",
    });
    Ok(set.notify_if_any(event, removed))
}

/// Up to `take` of `ranks`, after `skip` of them at one end.
pub(super) fn window(
    ranks: Range<usize>,
    from_top: bool,
    skip: usize,
    take: usize,
) -> Range<usize> {
    let skip = skip.min(ranks.len());
    let take = take.min(ranks.len() - skip);
    let start = if from_top {
        ranks.end - skip - take
    } else {
        ranks.start + skip
    };
    start..start + take
}

/// The members at `ranks`, which all exist.
pub(super) fn walk(
    set: &SortedSet,
    ranks: Range<usize>,
    from_top: bool,
) -> impl ExactSizeIterator<Item = Scored<'_>> {
    let mut members = set.range(ranks.clone());
    ranks.map(move |_| {
        let member = if from_top {
            members.next_back()
        } else {
            members.next()
        };
        member.expect("the ranks exist")
    })
}
