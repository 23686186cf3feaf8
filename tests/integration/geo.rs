//! The typed methods for places.

use larder::data::{Point, Unit};
use larder::prelude::*;
use larder::{Error, Result};

/// Places named for their longitude, 111 km apart along the equator.
fn equator() -> Result<Keyspace> {
    let db = Keyspace::new();
    for degrees in [0, 1, 2, 3, 179] {
        db.geoadd("places", [(Point::new(degrees.into(), 0.0)?, degrees)])?;
    }
    Ok(db)
}

#[test]
fn a_search_keeps_to_its_shape_order_and_limit() -> Result<()> {
    let db = equator()?;
    let find = |search| -> Result<Vec<u32>> {
        db.geosearch("places", search)?
            .iter()
            .map(|place| place.member.parse())
            .collect()
    };
    let around = GeoSearch::around(Point::new(0.9, 0.0)?).nearest_first();
    assert_eq!(find(around.clone())?, [1, 0, 2, 3, 179]);
    assert_eq!(
        find(around.clone().radius(110.0, Unit::Kilometers))?,
        [1, 0]
    );
    assert_eq!(
        find(around.clone().rectangle(110.0, 1.0, Unit::Kilometers))?,
        [1]
    );
    assert_eq!(find(around.clone().farthest_first().limit(2))?, [179, 3]);
    assert_eq!(find(around.clone().any(3))?.len(), 3);
    assert_eq!(find(around.limit(0))?.len(), 0);
    Ok(())
}

#[test]
fn a_search_crosses_the_date_line() -> Result<()> {
    let search = GeoSearch::around(Point::new(-179.0, 0.0)?).radius(200.0, Unit::Miles);
    let found = equator()?.geosearch("places", search)?;
    assert_eq!((found.len(), found[0].distance.round()), (1, 138.0));
    Ok(())
}

#[test]
fn stored_distances_are_in_the_unit_of_the_search() -> Result<()> {
    let db = equator()?;
    let search = GeoSearch::around_member(0).radius(150.0, Unit::Kilometers);
    assert_eq!(db.geosearchstore_distances("near", "places", search)?, 2);
    assert_eq!(
        db.zscore("near", 1)?,
        db.geodist("places", 0, 1, Unit::Kilometers)?
    );
    Ok(())
}

#[test]
fn a_bad_search_leaves_the_destination_alone() -> Result<()> {
    let db = equator()?;
    let store = |search| db.geosearchstore("places", "places", search);
    assert_eq!(
        store(GeoSearch::around_member("nowhere")),
        Err(Error::NoSuchMember)
    );
    for length in [-1.0, f64::NAN] {
        let around = GeoSearch::around_member(0);
        assert_eq!(
            store(around.clone().radius(length, Unit::Feet)),
            Err(Error::InvalidGeometry)
        );
        assert_eq!(
            store(around.rectangle(1.0, length, Unit::Feet)),
            Err(Error::InvalidGeometry)
        );
    }
    assert_eq!(db.zcard("places")?, 5);
    Ok(())
}

#[test]
fn a_failed_transaction_moves_a_place_back() -> Result<()> {
    let db = equator()?;
    let before = db.geopos("places", [0])?;
    let outcome = db.atomically(["places"], |tx| {
        tx.geoadd("places", [(Point::new(5.0, 5.0)?, 0)])?;
        tx.geoadd("places", [(Point::new(0.0, 90.0)?, "pole")])
    });
    assert_eq!(outcome, Err(Error::InvalidGeometry));
    assert_eq!(db.geopos("places", [0])?, before);
    Ok(())
}
