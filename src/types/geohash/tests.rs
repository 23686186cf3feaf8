//! The expected values are replies of Redis 8.8.0.

use rand::prelude::*;

use super::search::{Area, Shape};
use super::*;

const PLACES: [(&str, f64, f64); 8] = [
    ("origin", -180.0, -MAX_LATITUDE),
    ("sw", -179.9, -0.1),
    ("nw", -179.9, 0.1),
    ("se", 179.9, -0.1),
    ("palermo", 13.361389, 38.115556),
    ("catania", 15.087269, 37.502669),
    ("ne", 179.9, 0.1),
    ("corner", 180.0, MAX_LATITUDE),
];

fn score(name: &str) -> f64 {
    let &(_, longitude, latitude) = PLACES.iter().find(|place| place.0 == name).unwrap();
    Point::new(longitude, latitude).unwrap().score()
}

fn stored(name: &str) -> Point {
    Point::from_score(score(name))
}

/// The places that a search finds, in order. `PLACES` is in order of score.
fn search(longitude: f64, latitude: f64, shape: Shape) -> Vec<&'static str> {
    let center = Point::new(longitude, latitude).unwrap();
    let area = Area {
        center,
        shape,
        unit: Unit::Kilometers,
    };
    let names = PLACES.map(|place| place.0);
    (area.score_ranges().into_iter())
        .flat_map(|scores| {
            names
                .into_iter()
                .filter(move |name| scores.contains(&score(name)))
        })
        .filter(|name| area.meters_if_inside(stored(name)).is_some())
        .collect()
}

#[test]
fn encodes_and_decodes_as_redis_does() {
    for (name, bits, position, geohash) in [
        (
            "palermo",
            3479099956230698.0,
            (13.361389338970184, 38.1155563954963),
            "sqc8b49rny0",
        ),
        (
            "corner",
            13510798882111488.0,
            (180.0, 85.05112878),
            "bp05b5048p0",
        ),
        (
            "origin",
            0.0,
            (-179.99999731779099, -85.05112751263943),
            "00bh0hbj200",
        ),
    ] {
        let point = stored(name);
        assert_eq!(score(name), bits);
        assert_eq!((point.longitude(), point.latitude()), position);
        assert_eq!(point.geohash(), geohash);
    }
}

#[test]
fn any_score_decodes_to_a_position() {
    assert_eq!(Point::from_score(-1.5), stored("corner"));
    assert_eq!(Point::from_score(f64::INFINITY), stored("origin"));
}

#[test]
fn refuses_positions_past_the_limits() {
    for (longitude, latitude) in [(180.001, 0.0), (0.0, -85.06), (f64::NAN, 0.0)] {
        assert_eq!(Point::new(longitude, latitude).ok(), None);
    }
}

#[test]
fn measures_distances_in_any_unit() {
    let meters = stored("palermo").meters_to(stored("catania"));
    // The last bits depend on the platform's trigonometry, for Redis too.
    assert!((meters / 1000.0 - 166.27415156960032).abs() < 1e-11);
    assert_eq!(format_distance(meters / Unit::Miles.meters()), "103.3182");
    assert_eq!(format_distance(0.0), "0.0000");
}

#[test]
fn searches_across_the_antimeridian_in_redis_order() {
    assert_eq!(
        search(179.95, -0.05, Shape::Circle { radius: 50.0 }),
        ["se", "ne", "sw", "nw"]
    );
    assert_eq!(
        search(
            -179.95,
            0.05,
            Shape::Box {
                width: 50.0,
                height: 20.0
            }
        ),
        ["nw", "ne"]
    );
}

#[test]
fn a_search_of_the_whole_earth_visits_each_cell_once() {
    for radius in [30_000.0, f64::INFINITY] {
        let found = search(0.0, 0.0, Shape::Circle { radius });
        assert_eq!(
            found,
            ["palermo", "catania", "ne", "se", "nw", "origin", "sw"]
        );
    }
}

#[test]
fn the_sieve_passes_every_point_that_is_inside() {
    let (mut rng, mut inside) = (SmallRng::seed_from_u64(1), 0);
    for _ in 0..50_000 {
        let degrees = 10_f64.powf(rng.random_range(-5.0..2.5));
        let mut near = |from: Point, degrees: f64| {
            let [east, north] = [(); 2].map(|()| rng.random_range(-degrees..degrees));
            Point {
                longitude: (from.longitude + 6.0 * east + 180.0).rem_euclid(360.0) - 180.0,
                latitude: (from.latitude + north).clamp(-MAX_LATITUDE, MAX_LATITUDE),
            }
        };
        let center = near(stored("se"), 90.0);
        let (point, radius) = (near(center, degrees), degrees * 100.0);
        let (width, height) = (radius * 3.0, radius);
        for shape in [Shape::Circle { radius }, Shape::Box { width, height }] {
            let area = Area {
                center,
                shape,
                unit: Unit::Kilometers,
            };
            if area.meters_if_inside(point).is_some() {
                inside += 1;
                assert!(area.sieve()(point), "{area:?} {point:?}");
            }
        }
    }
    assert!(inside > 10_000);
}
