//! Operations on lists.

use either::Either::{Left, Right};

use super::collect_sized;
use super::index::{self, IndexRange};
use crate::engine::{Bytes, Change, Event, Key, ListChange, Txn, View, Writer};
use crate::types::list::{End, List};
use crate::types::text::MAX_LEN;
use crate::{Error, Result};

/// Adds `elements` at one end, one after another, and returns the list's length.
#[inline]
pub(crate) fn push(txn: &mut Txn, key: &Key, end: End, elements: &[&[u8]]) -> Result<usize> {
    let mut list = txn.grow::<List>(key, elements.iter().copied())?;
    for element in elements {
        list.push(end, element);
    }
    list.notify_if_any(push_event(end), elements.len());
    Ok(list.len())
}

/// Pushes only to a list that exists. The length of any other is 0.
pub(crate) fn pushx(txn: &mut Txn, key: &Key, end: End, elements: &[&[u8]]) -> Result<usize> {
    if !txn.open(key)?.exists() {
        return Ok(0);
    }
    push(txn, key, end, elements)
}

#[inline]
pub(crate) fn pop(txn: &mut Txn, key: &Key, end: End) -> Result<Option<Bytes>> {
    let Some(mut list) = txn.write::<List>(key)? else {
        return Ok(None);
    };
    let element = list.peek(end).map(Bytes::from);
    hand_out(&mut list, end, 1);
    Ok(element)
}

/// Pops up to `count` elements, if there is a list.
pub(crate) fn pop_many(
    txn: &mut Txn,
    key: &Key,
    end: End,
    count: usize,
) -> Result<Option<Vec<Bytes>>> {
    let Some(mut list) = txn.write::<List>(key)? else {
        return Ok(None);
    };
    let elements = walk(&list, end).take(count).map(Bytes::from).collect();
    hand_out(&mut list, end, count);
    Ok(Some(elements))
}

/// Pops up to `count` elements from the first of `keys` that exists, and names that key.
pub(crate) fn lmpop(
    txn: &mut Txn,
    keys: &[Key],
    end: End,
    count: usize,
) -> Result<Option<(Bytes, Vec<Bytes>)>> {
    super::at_least_one(count)?;
    for key in keys {
        if let Some(elements) = pop_many(txn, key, end, count)? {
            return Ok(Some((key.name.into(), elements)));
        }
    }
    Ok(None)
}

/// Moves an element from an end of one list to an end of another, or of the same, and returns it.
pub(crate) fn lmove(
    txn: &mut Txn,
    source: &Key,
    destination: &Key,
    from: End,
    to: End,
) -> Result<Option<Bytes>> {
    let peeked = txn
        .write::<List>(source)?
        .and_then(|list| list.peek(from).map(Bytes::from));
    let Some(element) = peeked else {
        return Ok(None);
    };
    // Only the push can be refused, so it goes first.
    push(txn, destination, to, &[&element])?;
    if txn.engine().has_sink()
        && let Some(mut list) = txn.write::<List>(destination)?
    {
        let unpush = || ListChange::RemoveMatching(element.clone(), to, 1);
        list.undo_if_not_durable(false, |_| vec![Change::List(unpush())]);
    }
    if let Some(mut list) = txn.write::<List>(source)? {
        hand_out(&mut list, from, 1);
    }
    Ok(Some(element))
}

pub(crate) fn llen(key: View) -> Result<usize> {
    Ok(key.get::<List>()?.map_or(0, List::len))
}

#[inline]
pub(crate) fn lindex(key: View<'_>, index: i64) -> Result<Option<&[u8]>> {
    let list = key.get::<List>()?;
    Ok(list.and_then(|list| list.get(index::position(index, list.len())?)))
}

pub(crate) fn lrange<'a, T>(
    key: View<'a>,
    range: IndexRange,
    convert: impl FnMut(&'a [u8]) -> T,
) -> Result<Vec<T>> {
    Ok(key.get::<List>()?.map_or_else(Vec::new, |list| {
        let indexes = range.within(list.len());
        collect_sized(indexes.len(), list.range(indexes).map(convert))
    }))
}

/// Replaces the element at `index`, which must exist.
pub(crate) fn lset(txn: &mut Txn, key: &Key, index: i64, element: &[u8]) -> Result<()> {
    let list = txn.write::<List>(key)?.ok_or(Error::NoSuchKey)?;
    let position = index::position(index, list.len()).ok_or(Error::IndexOutOfRange)?;
    if element.len() > MAX_LEN {
        return Err(Error::TooLong);
    }
    let old_len = list.get(position).map_or(0, <[u8]>::len);
    let growth = element.get(old_len..).filter(|excess| !excess.is_empty());
    drop(list);
    let mut list = txn.grow::<List>(key, growth)?;
    list.set(position, element);
    list.notify(Event::list("lset"));
    Ok(())
}

/// Inserts `element` on one side of the first `pivot`. Returns the length, if there is a pivot.
pub(crate) fn linsert(
    txn: &mut Txn,
    key: &Key,
    side: End,
    pivot: &[u8],
    element: &[u8],
) -> Result<Option<usize>> {
    let found = txn
        .write::<List>(key)?
        .and_then(|list| list.iter().position(|it| it == pivot));
    let Some(position) = found else {
        return Ok(None);
    };
    let mut list = txn.grow::<List>(key, [element])?;
    list.insert(position + usize::from(side == End::Back), element);
    list.notify(Event::list("linsert"));
    Ok(Some(list.len()))
}

/// Removes up to `limit` copies of `element`, those nearest to `from`, and returns how many.
pub(crate) fn lrem(
    txn: &mut Txn,
    key: &Key,
    element: &[u8],
    from: End,
    limit: usize,
) -> Result<usize> {
    let Some(mut list) = txn.write::<List>(key)? else {
        return Ok(0);
    };
    let removed = list.remove_matching(element, from, limit);
    Ok(list.notify_if_any(Event::list("lrem"), removed))
}

/// Removes the elements outside `keep`.
pub(crate) fn ltrim(txn: &mut Txn, key: &Key, keep: IndexRange) -> Result<()> {
    if let Some(mut list) = txn.write::<List>(key)? {
        let len = list.len();
        let keep = keep.within(len);
        list.discard(End::Back, len - keep.end);
        list.discard(End::Front, keep.start);
        list.notify(Event::list("ltrim"));
    }
    Ok(())
}

/// The options of [`lpos_with`](crate::data::ListMethods::lpos_with).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct PositionOptions {
    from: End,
    skip: usize,
    count: usize,
    max_len: usize,
}

impl PositionOptions {
    /// Finds every match, from the front.
    pub fn new() -> Self {
        Self {
            from: End::Front,
            skip: 0,
            count: usize::MAX,
            max_len: usize::MAX,
        }
    }

    /// Searches from this end. Positions still count from the front.
    #[doc(alias = "RANK")]
    pub fn starting_at(self, end: End) -> Self {
        Self { from: end, ..self }
    }

    /// Passes over this many matches first.
    #[doc(alias = "RANK")]
    pub fn skip(self, matches: usize) -> Self {
        Self {
            skip: matches,
            ..self
        }
    }

    /// Returns at most this many positions.
    pub fn count(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// Looks at no more than this many elements.
    #[doc(alias = "MAXLEN")]
    pub fn max_len(self, max_len: usize) -> Self {
        Self { max_len, ..self }
    }
}

impl Default for PositionOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// The positions of `element`, in the order in which the search meets them.
pub(crate) fn lpos(key: View, element: &[u8], options: PositionOptions) -> Result<Vec<usize>> {
    let Some(list) = key.get::<List>()? else {
        return Ok(Vec::new());
    };
    let positions = walk(list, options.from)
        .take(options.max_len)
        .enumerate()
        .filter(|(_, candidate)| *candidate == element)
        .map(|(distance, _)| match options.from {
            End::Front => distance,
            End::Back => list.len() - 1 - distance,
        });
    Ok(positions.skip(options.skip).take(options.count).collect())
}

#[inline]
pub(super) fn push_event(end: End) -> Event {
    Event::list(match end {
        End::Front => "lpush",
        End::Back => "rpush",
    })
}

/// Removes elements that the caller gets.
#[inline]
fn hand_out(list: &mut Writer<List>, end: End, count: usize) {
    list.undo_if_not_durable(count >= list.len(), |list| {
        let unpop = |element: &[u8]| Change::List(ListChange::Push(end, element.into()));
        walk(list, end).take(count).map(unpop).collect()
    });
    discard(list, end, count);
}

/// The part of a pop that changes the list.
#[inline]
fn discard(list: &mut Writer<List>, end: End, count: usize) {
    list.discard(end, count);
    let name = match end {
        End::Front => "lpop",
        End::Back => "rpop",
    };
    list.notify_if_any(Event::list(name), count);
}

fn walk(list: &List, from: End) -> impl Iterator<Item = &[u8]> {
    match from {
        End::Front => Left(list.iter()),
        End::Back => Right(list.iter().rev()),
    }
}
