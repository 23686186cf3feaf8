//! The typed methods for places on Earth.

use crate::data::{AddIf, AddOutcome, Place, Point, Unit};
use crate::keyspace::{Access, with_members, with_slices};
use crate::ops::geo::{self, Center, Limit, Order, Search, Stored};
use crate::types::geohash::search::Shape;
use crate::{Error, Keyspace, Result, ToBytes, Transaction};

/// Places on Earth, on a [`Keyspace`] or a [`Transaction`].
///
/// They are the members of a [sorted set](crate::data::SortedSetMethods), so `zrem` removes one.
/// Distances take the Earth for a sphere. The examples start with Oslo and Bergen in `"towns"`.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait GeoMethods: Access {
    /// Adds places or moves them, and returns how many were new. O(log n) each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # use larder::data::Point;
    /// assert_eq!(db.geoadd("towns", [(Point::new(10.75, 59.91)?, "Oslo")])?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn geoadd(
        &self,
        key: impl ToBytes,
        places: impl IntoIterator<Item = (Point, impl ToBytes)>,
    ) -> Result<usize> {
        Ok(self.geoadd_if(key, places, AddIf::Always)?.added)
    }

    /// Adds places or moves them where `condition` allows, which compares scores. O(log n) each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # use larder::data::{Point, Unit};
    /// # db.geoadd("towns", [(Point::new(10.75, 59.91)?, "Oslo"), (Point::new(5.32, 60.39)?, "Bergen")])?;
    /// let moved = [(Point::new(10.0, 60.0)?, "Oslo")];
    /// assert_eq!(db.geoadd_if("towns", moved, AddIf::Present)?.updated, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn geoadd_if(
        &self,
        key: impl ToBytes,
        places: impl IntoIterator<Item = (Point, impl ToBytes)>,
        condition: AddIf,
    ) -> Result<AddOutcome> {
        with_members(places, |places| {
            self.write(key, |txn, key| geo::geoadd(txn, key, places, condition))
        })
    }

    /// The positions of members. O(1) each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # use larder::data::{Point, Unit};
    /// # db.geoadd("towns", [(Point::new(10.75, 59.91)?, "Oslo"), (Point::new(5.32, 60.39)?, "Bergen")])?;
    /// let oslo = db.geopos("towns", ["Oslo"])?[0].unwrap();
    /// assert!((oslo.latitude() - 59.91).abs() < 1e-5);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn geopos(
        &self,
        key: impl ToBytes,
        members: impl IntoIterator<Item: ToBytes>,
    ) -> Result<Vec<Option<Point>>> {
        with_slices(members, |members| {
            self.read(key, |key| geo::geopos(key, members))
        })
    }

    /// The standard geohashes of members, in 11 characters. O(1) each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # use larder::data::{Point, Unit};
    /// # db.geoadd("towns", [(Point::new(10.75, 59.91)?, "Oslo"), (Point::new(5.32, 60.39)?, "Bergen")])?;
    /// assert!(db.geohash("towns", ["Oslo"])?[0].as_ref().unwrap().starts_with("u4x"));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn geohash(
        &self,
        key: impl ToBytes,
        members: impl IntoIterator<Item: ToBytes>,
    ) -> Result<Vec<Option<String>>> {
        let points = self.geopos(key, members)?.into_iter();
        Ok(points.map(|point| point.map(Point::geohash)).collect())
    }

    /// The distance between two members, if both exist. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # use larder::data::{Point, Unit};
    /// # db.geoadd("towns", [(Point::new(10.75, 59.91)?, "Oslo"), (Point::new(5.32, 60.39)?, "Bergen")])?;
    /// let distance = db.geodist("towns", "Oslo", "Bergen", Unit::Kilometers)?;
    /// assert_eq!(distance.map(f64::floor), Some(305.0));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn geodist(
        &self,
        key: impl ToBytes,
        from: impl ToBytes,
        to: impl ToBytes,
        unit: Unit,
    ) -> Result<Option<f64>> {
        let (from, to) = (from.to_bytes(), to.to_bytes());
        self.read(key, |key| {
            geo::geodist(key, from.as_ref(), to.as_ref(), unit)
        })
    }

    /// The places in an area. O(log n + m log m), where m counts those in and around it.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # use larder::data::{Point, Unit};
    /// # db.geoadd("towns", [(Point::new(10.75, 59.91)?, "Oslo"), (Point::new(5.32, 60.39)?, "Bergen")])?;
    /// let search = GeoSearch::around_member("Oslo").radius(500.0, Unit::Kilometers);
    /// assert_eq!(db.geosearch("towns", search.farthest_first())?[0].member, "Bergen");
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("GEORADIUS", "GEORADIUSBYMEMBER"))]
    fn geosearch(&self, key: impl ToBytes, search: GeoSearch) -> Result<Vec<Place>> {
        self.read(key, |key| geo::geosearch(key, search.checked()?))
    }

    /// Replaces `destination` with the places in an area, and counts them. O(log n + m log m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # use larder::data::{Point, Unit};
    /// # db.geoadd("towns", [(Point::new(10.75, 59.91)?, "Oslo"), (Point::new(5.32, 60.39)?, "Bergen")])?;
    /// let search = GeoSearch::around_member("Oslo").radius(50.0, Unit::Miles);
    /// assert_eq!(db.geosearchstore("near", "towns", search)?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn geosearchstore(
        &self,
        destination: impl ToBytes,
        source: impl ToBytes,
        search: GeoSearch,
    ) -> Result<usize> {
        store(self, destination, source, &search, Stored::Position)
    }

    /// Like [`geosearchstore`](Self::geosearchstore), with distances for scores. O(log n + m log m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # use larder::data::{Point, Unit};
    /// # db.geoadd("towns", [(Point::new(10.75, 59.91)?, "Oslo"), (Point::new(5.32, 60.39)?, "Bergen")])?;
    /// db.geosearchstore_distances("near", "towns", GeoSearch::around_member("Oslo"))?;
    /// assert_eq!(db.zrange("near", ..)?, ["Oslo", "Bergen"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("STOREDIST"))]
    fn geosearchstore_distances(
        &self,
        destination: impl ToBytes,
        source: impl ToBytes,
        search: GeoSearch,
    ) -> Result<usize> {
        store(self, destination, source, &search, Stored::Distance)
    }
}

impl GeoMethods for Keyspace {}
impl GeoMethods for Transaction<'_> {}

fn store(
    db: &impl Access,
    destination: impl ToBytes,
    source: impl ToBytes,
    search: &GeoSearch,
    stored: Stored,
) -> Result<usize> {
    db.write_two(destination, source, |txn, destination, source| {
        geo::geosearchstore(
            txn,
            destination,
            source,
            search.checked()?,
            stored,
            geo::SEARCH_STORED,
        )
    })
}

/// What [`geosearch`](GeoMethods::geosearch) looks for. Of two shapes, orders or limits, the later
/// holds. Without a shape it covers the whole Earth, in meters.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct GeoSearch(Search);

impl GeoSearch {
    /// Searches around a position.
    #[doc(alias = "FROMLONLAT")]
    pub fn around(center: Point) -> Self {
        Self::new(Center::Point(center))
    }

    /// Searches around a member. A set that lacks it gives [`Error::NoSuchMember`].
    #[doc(alias = "FROMMEMBER")]
    pub fn around_member(member: impl ToBytes) -> Self {
        Self::new(Center::Member(member.to_bytes().as_ref().into()))
    }

    /// Searches a circle. Distances come back in the same unit.
    #[doc(alias = "BYRADIUS")]
    pub fn radius(self, radius: f64, unit: Unit) -> Self {
        let shape = Shape::Circle { radius };
        Self(Search {
            shape,
            unit,
            ..self.0
        })
    }

    /// Searches a box. Distances come back in the same unit.
    #[doc(alias = "BYBOX")]
    pub fn rectangle(self, width: f64, height: f64, unit: Unit) -> Self {
        let shape = Shape::Box { width, height };
        Self(Search {
            shape,
            unit,
            ..self.0
        })
    }

    /// Sorts by rising distance.
    #[doc(alias = "ASC")]
    pub fn nearest_first(mut self) -> Self {
        self.0.order = Some(Order::NearestFirst);
        self
    }

    /// Sorts by falling distance.
    #[doc(alias = "DESC")]
    pub fn farthest_first(mut self) -> Self {
        self.0.order = Some(Order::FarthestFirst);
        self
    }

    /// Keeps the nearest `count` places, or the farthest if those come first.
    #[doc(alias = "COUNT")]
    pub fn limit(mut self, count: usize) -> Self {
        self.0.limit = Limit::First(count);
        self
    }

    /// Stops at the first `count` places that it finds, which may not be the nearest.
    #[doc(alias = "ANY")]
    pub fn any(mut self, count: usize) -> Self {
        self.0.limit = Limit::Any(count);
        self
    }

    fn new(center: Center) -> Self {
        Self(Search {
            center,
            shape: Shape::Circle {
                radius: f64::INFINITY,
            },
            unit: Unit::Meters,
            order: None,
            limit: Limit::All,
        })
    }

    fn checked(&self) -> Result<&Search> {
        let is_valid = match self.0.shape {
            Shape::Circle { radius } => radius >= 0.0,
            Shape::Box { width, height } => width >= 0.0 && height >= 0.0,
        };
        is_valid.then_some(&self.0).ok_or(Error::InvalidGeometry)
    }
}
