//! Sorting the elements of a list, a set or a sorted set, by themselves or by other keys.

use std::cmp::Ordering;
use std::ops::Range;

use crate::engine::{Bytes, Event, Key, Txn};
use crate::types::hash::Hash;
use crate::types::list::{End, List};
use crate::types::object::Kind;
use crate::types::set::Set;
use crate::types::sorted_set::SortedSet;
use crate::types::{double, partial_sort};
use crate::{Error, Result};

/// Lookups multiply elements by patterns by values, so the data does not bound them. This does.
const MAX_LOOKUP_BYTES: usize = 1 << 30;
/// What a lookup counts for beside its pattern, its element and its value.
const LOOKUP_OVERHEAD: usize = 64;

/// How to sort, and which part of the result to keep. The default is all, as ascending numbers.
///
/// ```
/// # use larder::prelude::*;
/// let last_ten_words = SortOptions::new().alphabetic().descending().limit(0, 10);
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct SortOptions {
    pub(crate) alphabetic: bool,
    pub(crate) descending: bool,
    pub(crate) limit: Option<(usize, usize)>,
    /// A set that is not to be sorted comes in alphabetical order, as a script needs it.
    pub(crate) repeatable: bool,
}

impl SortOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compares bytes instead of numbers.
    #[doc(alias = "ALPHA")]
    pub fn alphabetic(mut self) -> Self {
        self.alphabetic = true;
        self
    }

    /// Puts the greatest first.
    #[doc(alias = "DESC")]
    pub fn descending(mut self) -> Self {
        self.descending = true;
        self
    }

    /// Skips `offset` elements of the result and keeps at most `count`.
    pub fn limit(mut self, offset: usize, count: usize) -> Self {
        self.limit = Some((offset, count));
        self
    }

    fn window(self, len: usize) -> Range<usize> {
        let (offset, count) = self.limit.unwrap_or((0, len));
        offset.min(len)..offset.saturating_add(count).min(len)
    }
}

/// The other keys that a sort reads for each element.
///
/// A pattern's first `*` stands for the element: `price:*` names a string, and `item:*->price` a
/// field of a hash. One sort may look up 1 GiB, counting for each lookup its pattern, element and
/// value and 64 bytes more. Beyond that it gives [`Error::TooManyLookups`].
///
/// ```
/// # use larder::prelude::*;
/// let names_by_price = Lookups::new().by("price:*").get("item:*->name");
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Lookups {
    pub(crate) by: Weight,
    pub(crate) get: Vec<Bytes>,
}

impl Lookups {
    /// Whether they may read any key at all.
    pub(crate) fn reach_other_keys(&self) -> bool {
        let is_template = |pattern: &Bytes| LookupPattern::parse(pattern).is_some();
        matches!(self.by, Weight::Pattern(_)) || self.get.iter().any(is_template)
    }
}

/// What elements are compared by.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Weight {
    #[default]
    Element,
    Pattern(Bytes),
    Nothing,
}

impl Weight {
    pub(crate) fn of(pattern: &[u8]) -> Self {
        match LookupPattern::parse(pattern) {
            Some(_) => Self::Pattern(pattern.into()),
            None => Self::Nothing,
        }
    }
}

/// The elements in order or, if there are patterns to get, what each gives for each element.
pub(crate) fn sort(
    txn: &mut Txn,
    key: &Key,
    options: SortOptions,
    lookups: &Lookups,
) -> Result<Vec<Option<Bytes>>> {
    Sorter::new(txn, key, false).run(key, options, lookups)
}

/// Stores what [`sort`] gives as a list, with missing values empty, and returns its length.
pub(crate) fn store(
    txn: &mut Txn,
    destination: &Key,
    key: &Key,
    options: SortOptions,
    lookups: &Lookups,
) -> Result<usize> {
    let values = Sorter::new(txn, key, true).run(key, options, lookups)?;
    let values = values.iter().map(|it| it.as_deref().unwrap_or_default());
    let mut destination = txn.open(destination)?;
    destination.check_size(values.clone().map(<[u8]>::len).sum())?;
    let mut list = List::default();
    values.for_each(|value| list.push(End::Back, value));
    let len = list.len();
    destination.set_collection(list, Event::list("sortstore"))?;
    Ok(len)
}

struct Sorter<'s, 't, 'e> {
    txn: &'s mut Txn<'t, 'e>,
    db: u8,
    /// A stored result has to be the same everywhere, so Redis orders it more strictly.
    for_storing: bool,
    lookup_room: usize,
}

impl<'s, 't, 'e> Sorter<'s, 't, 'e> {
    fn new(txn: &'s mut Txn<'t, 'e>, key: &Key, for_storing: bool) -> Self {
        Self {
            txn,
            db: key.db,
            for_storing,
            lookup_room: MAX_LOOKUP_BYTES,
        }
    }

    fn run(
        mut self,
        key: &Key,
        options: SortOptions,
        lookups: &Lookups,
    ) -> Result<Vec<Option<Bytes>>> {
        let source = self.txn.view(key)?;
        match source.kind() {
            Some(Kind::Set) => {
                let set = source.share::<Set>()?;
                let members = set.iter().flat_map(|it| it.iter());
                if lookups.by != Weight::Nothing {
                    self.sorted(members.collect(), options, lookups)
                } else if self.for_storing || options.repeatable {
                    self.sorted(members.collect(), options.alphabetic(), lookups)
                } else {
                    let window = options.window(set.as_deref().map_or(0, Set::len));
                    let kept = members.skip(window.start).take(window.len());
                    self.fetch(&Vec::from_iter(kept), &lookups.get)
                }
            }
            Some(Kind::SortedSet) => {
                let set = source.share::<SortedSet>()?;
                let range = |ranks: Range<usize>| {
                    let scored = set.iter().flat_map(|it| it.range(ranks.clone()));
                    scored.map(|(member, _)| member).collect()
                };
                let len = set.as_deref().map_or(0, SortedSet::len);
                self.run_on_sequence(len, range, options, lookups)
            }
            _ => {
                let list = source.share::<List>()?;
                let range = |indexes: Range<usize>| {
                    let elements = list.iter().flat_map(|it| it.range(indexes.clone()));
                    elements.collect()
                };
                let len = list.as_deref().map_or(0, List::len);
                self.run_on_sequence(len, range, options, lookups)
            }
        }
    }

    /// Elements that keep the order they have are read only as far as they are returned.
    fn run_on_sequence<'a>(
        mut self,
        len: usize,
        range: impl FnOnce(Range<usize>) -> Vec<&'a [u8]>,
        options: SortOptions,
        lookups: &Lookups,
    ) -> Result<Vec<Option<Bytes>>> {
        if lookups.by != Weight::Nothing {
            return self.sorted(range(0..len), options, lookups);
        }
        let window = options.window(len);
        let kept = match options.descending {
            false => range(window),
            true => Vec::from_iter(
                range(len - window.end..len - window.start)
                    .into_iter()
                    .rev(),
            ),
        };
        self.fetch(&kept, &lookups.get)
    }

    fn sorted(
        mut self,
        mut elements: Vec<&[u8]>,
        options: SortOptions,
        lookups: &Lookups,
    ) -> Result<Vec<Option<Bytes>>> {
        let by = match &lookups.by {
            Weight::Pattern(pattern) => Some(&pattern[..]),
            Weight::Element | Weight::Nothing => None,
        };
        self.order(&mut elements, by, options)?;
        self.fetch(&elements[options.window(elements.len())], &lookups.get)
    }

    fn order(
        &mut self,
        elements: &mut [&[u8]],
        by: Option<&[u8]>,
        options: SortOptions,
    ) -> Result<()> {
        // Whole texts tie only if they are the same, so they need no ranks and no stable sort.
        let is_whole = |element: &&[u8]| c_string(element).len() == element.len();
        if by.is_none() && options.alphabetic && elements.iter().all(is_whole) {
            elements.sort_unstable();
            if options.descending {
                elements.reverse();
            }
            return Ok(());
        }
        let mut weights = Vec::new();
        if let Some(by) = by {
            self.check_lookups(elements.len(), by.len() + LOOKUP_OVERHEAD)?;
            let looked_up = elements.iter().map(|element| self.look_up(by, element));
            weights = looked_up.collect::<Result<_>>()?;
        }
        let weigh = |(at, &element)| {
            let weight = weights.get(at).map_or(Some(element), Option::as_deref);
            Ok((self.rank(element, weight, options)?, element))
        };
        let ranked = elements.iter().enumerate().map(weigh);
        let mut ranked: Vec<(Rank, _)> = ranked.collect::<Result<_>>()?;

        let compare = |(a, _): &(Rank, _), (b, _): &(Rank, _)| {
            let (a, b) = if options.descending { (b, a) } else { (a, b) };
            a.partial_cmp(b).unwrap_or(Ordering::Equal)
        };
        let window = options.window(ranked.len());
        // Ties show which algorithm ran, so this follows Redis's choice.
        if by.is_some() && window.len() < ranked.len() {
            partial_sort::sort_front(&mut ranked, window.end, compare);
        } else {
            ranked.sort_by(compare);
        }
        for (place, (_, element)) in elements.iter_mut().zip(ranked) {
            *place = element;
        }
        Ok(())
    }

    fn rank<'a>(
        &self,
        element: &'a [u8],
        weight: Option<&'a [u8]>,
        options: SortOptions,
    ) -> Result<Rank<'a>> {
        Ok(if !options.alphabetic {
            let number = weight.map_or(Some(0.0), double::parse);
            Rank::Number(number.ok_or(Error::NotAFloat)?, element)
        } else if self.for_storing {
            Rank::Text(weight)
        } else {
            Rank::Text(weight.map(c_string))
        })
    }

    fn fetch(&mut self, elements: &[&[u8]], patterns: &[Bytes]) -> Result<Vec<Option<Bytes>>> {
        if patterns.is_empty() {
            return Ok(elements.iter().map(|&it| Some(it.into())).collect());
        }
        let costs = patterns.iter().map(|it| it.len() + LOOKUP_OVERHEAD);
        self.check_lookups(elements.len(), costs.fold(0, usize::saturating_add))?;
        let pairs = elements
            .iter()
            .flat_map(|element| patterns.iter().map(move |pattern| (pattern, element)));
        pairs
            .map(|(pattern, element)| self.look_up(pattern, element))
            .collect()
    }

    /// Refuses at once what would only run out of room later.
    fn check_lookups(&self, elements: usize, least_cost: usize) -> Result<()> {
        let fits = elements.saturating_mul(least_cost) <= self.lookup_room;
        fits.then_some(()).ok_or(Error::TooManyLookups)
    }

    /// A key of the wrong type counts as missing.
    fn look_up(&mut self, pattern: &[u8], element: &[u8]) -> Result<Option<Bytes>> {
        let value = if c_string(pattern) == b"#" {
            Some(element.into())
        } else if let Some(template) = LookupPattern::parse(pattern) {
            let name = [template.prefix, element, template.suffix].concat();
            let key = self.txn.key(self.db, &name);
            let key = self.txn.view(&key)?;
            match template.field {
                None => key.shared_text().unwrap_or_default(),
                Some(field) => {
                    let hash = key.get::<Hash>().unwrap_or_default();
                    hash.and_then(|it| it.get_at(field, key.found_at()))
                        .map(Bytes::from)
                }
            }
        } else {
            None
        };
        let value_len = value.as_ref().map_or(0, |it| it.len());
        let cost = pattern.len() + element.len() + value_len + LOOKUP_OVERHEAD;
        let room = self.lookup_room.checked_sub(cost);
        self.lookup_room = room.ok_or(Error::TooManyLookups)?;
        Ok(value)
    }
}

/// Equal numbers are ordered by their elements. A missing text comes first.
#[derive(PartialEq, PartialOrd)]
enum Rank<'a> {
    Number(f64, &'a [u8]),
    Text(Option<&'a [u8]>),
}

/// A pattern taken apart: `prefix*suffix->field`.
struct LookupPattern<'a> {
    prefix: &'a [u8],
    suffix: &'a [u8],
    field: Option<&'a [u8]>,
}

impl<'a> LookupPattern<'a> {
    fn parse(pattern: &'a [u8]) -> Option<Self> {
        let star = c_string(pattern).iter().position(|&byte| byte == b'*')?;
        let (prefix, rest) = (&pattern[..star], &pattern[star + 1..]);
        let is_arrow = |window: &[u8]| window.starts_with(b"->");
        let (suffix, field) = match c_string(rest).windows(3).position(is_arrow) {
            Some(arrow) => (&rest[..arrow], Some(&rest[arrow + 2..])),
            None => (rest, None),
        };
        Some(Self {
            prefix,
            suffix,
            field,
        })
    }
}

/// Redis searches patterns and collates text only up to a zero byte.
fn c_string(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}
