//! Operations on places, which are members of a sorted set with a geohash for a score.

use std::ops::Bound;

use smallvec::SmallVec;

use super::sorted_set::{self, AddIf, AddOutcome};
use crate::engine::{Bytes, Event, Key, Txn, View};
use crate::types::geohash::search::{Area, Shape};
use crate::types::geohash::{Point, Unit};
use crate::types::partial_sort::sort_front;
use crate::types::sorted_set::SortedSet;
use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Center {
    Member(Bytes),
    Point(Point),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    NearestFirst,
    FarthestFirst,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Limit {
    All,
    /// The first in the order, which is nearest first unless one is given.
    First(usize),
    /// The first that are found.
    Any(usize),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Search {
    pub(crate) center: Center,
    pub(crate) shape: Shape,
    pub(crate) unit: Unit,
    pub(crate) order: Option<Order>,
    pub(crate) limit: Limit,
}

/// A place that a search found.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Place {
    /// Its name.
    pub member: Bytes,
    /// Where it is (`WITHCOORD`).
    pub position: Point,
    /// How far it is from the centre, in the search's unit (`WITHDIST`).
    pub distance: f64,
    /// Its score in the sorted set, which is a 52-bit geohash (`WITHHASH`).
    pub score: f64,
}

pub(crate) const SEARCH_STORED: Event = Event::sorted_set("geosearchstore");
pub(crate) const RADIUS_STORED: Event = Event::sorted_set("georadiusstore");

/// What a search stores as each place's score.
#[derive(Clone, Copy)]
pub(crate) enum Stored {
    Position,
    Distance,
}

pub(crate) fn geoadd(
    txn: &mut Txn,
    key: &Key,
    places: &[(&[u8], Point)],
    condition: AddIf,
) -> Result<AddOutcome> {
    let members = places
        .iter()
        .map(|&(member, point)| (member, point.score()));
    sorted_set::zadd(txn, key, &SmallVec::<[_; 4]>::from_iter(members), condition)
}

pub(crate) fn geopos(key: View, members: &[&[u8]]) -> Result<Vec<Option<Point>>> {
    let set = key.get::<SortedSet>()?;
    Ok(members
        .iter()
        .map(|member| locate(set?, member).ok())
        .collect())
}

pub(crate) fn geodist(key: View, from: &[u8], to: &[u8], unit: Unit) -> Result<Option<f64>> {
    Ok(key.get::<SortedSet>()?.and_then(|set| {
        let meters = locate(set, from).ok()?.meters_to(locate(set, to).ok()?);
        Some(meters / unit.meters())
    }))
}

pub(crate) fn geosearch(key: View, search: &Search) -> Result<Vec<Place>> {
    let Some(set) = key.get::<SortedSet>()? else {
        return Ok(Vec::new());
    };
    let place = |hit: Hit| Place {
        member: hit.member.into(),
        position: Point::from_score(hit.score),
        distance: hit.meters / search.unit.meters(),
        score: hit.score,
    };
    Ok(find(set, search)?.into_iter().map(place).collect())
}

/// Replaces `destination` with what a search finds, and returns how many places those are.
pub(crate) fn geosearchstore(
    txn: &mut Txn,
    destination: &Key,
    source: &Key,
    search: &Search,
    stored: Stored,
    event: Event,
) -> Result<usize> {
    let source = txn.share::<SortedSet>(source)?;
    let hits = source
        .as_deref()
        .map_or(Ok(Vec::new()), |set| find(set, search))?;
    let members = hits.into_iter().map(|hit| match stored {
        Stored::Position => (hit.member, hit.score),
        Stored::Distance => (hit.member, hit.meters / search.unit.meters()),
    });
    sorted_set::store(txn, destination, members.collect(), event)
}

pub(crate) fn locate(set: &SortedSet, member: &[u8]) -> Result<Point> {
    set.score(member)
        .map(Point::from_score)
        .ok_or(Error::NoSuchMember)
}

struct Hit<'a> {
    member: &'a [u8],
    score: f64,
    meters: f64,
}

fn find<'a>(set: &'a SortedSet, search: &Search) -> Result<Vec<Hit<'a>>> {
    let center = match &search.center {
        Center::Member(member) => locate(set, member)?,
        Center::Point(point) => *point,
    };
    let area = Area {
        center,
        shape: search.shape,
        unit: search.unit,
    };
    let (enough, count, order) = match search.limit {
        Limit::All => (usize::MAX, usize::MAX, search.order),
        Limit::First(count) => (
            usize::MAX,
            count,
            search.order.or(Some(Order::NearestFirst)),
        ),
        Limit::Any(count) => (count, count, search.order),
    };
    let mut hits = first_inside(set, &area, enough);
    if let Some(order) = order {
        keep_first(&mut hits, count, order);
    }
    Ok(hits)
}

/// Up to `limit` of the places in `area`, in the order in which Redis finds them.
fn first_inside<'a>(set: &'a SortedSet, area: &Area, limit: usize) -> Vec<Hit<'a>> {
    let (mut hits, may_be_inside) = (Vec::new(), area.sieve());
    for scores in area.score_ranges() {
        let ranks = set.ranks_by_score(Bound::Included(scores.start), Bound::Excluded(scores.end));
        for (member, score) in set.range(ranks) {
            if hits.len() == limit {
                return hits;
            }
            let point = Point::from_score(score);
            if may_be_inside(point)
                && let Some(meters) = area.meters_if_inside(point)
            {
                hits.push(Hit {
                    member,
                    score,
                    meters,
                });
            }
        }
    }
    hits
}

/// Redis has two ways to sort, which leave equal distances in different orders.
fn keep_first(hits: &mut Vec<Hit>, count: usize, order: Order) {
    let compare = |a: &Hit, b: &Hit| match order {
        Order::NearestFirst => a.meters.total_cmp(&b.meters),
        Order::FarthestFirst => b.meters.total_cmp(&a.meters),
    };
    if count < hits.len() {
        sort_front(hits, count, compare);
        hits.truncate(count);
    } else {
        hits.sort_by(compare);
    }
}
