//! Which scores to visit for a circle or a box, and which of their points are inside it.
//!
//! A search covers the centre's cell and up to eight around it. They are Redis's cells in Redis's
//! order, which decides the order of an unsorted reply and what `ANY` returns.

use std::f64::consts::PI;
use std::ops::Range;

use super::cell::{Bounds, Cell, FINEST_STEP};
use super::{EARTH_RADIUS_METERS, MAX_LATITUDE, Point, Unit};

/// Half the equator in the Mercator projection.
const HALF_EQUATOR_METERS: f64 = 20_037_726.37;

/// The moves east and north from the centre's cell.
const VISITING_ORDER: [(i32, i32); 9] = [
    (0, 0),
    (0, 1),
    (0, -1),
    (1, 0),
    (-1, 0),
    (1, 1),
    (-1, 1),
    (1, -1),
    (-1, -1),
];

/// The outline of an [`Area`], in the area's unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
}

/// A part of the Earth's surface to search.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Area {
    pub(crate) center: Point,
    pub(crate) shape: Shape,
    pub(crate) unit: Unit,
}

impl Area {
    /// The ranges of scores to visit, in order. Their points still need [`Self::meters_if_inside`].
    pub(crate) fn score_ranges(&self) -> Vec<Range<f64>> {
        let wanted = self.bounds();
        let (center, step) = self.center_cell(&wanted);
        let covered = center.bounds();
        let is_needless = |east: i32, north: i32| {
            (north < 0 && covered.south < wanted.south)
                || (north > 0 && covered.north > wanted.north)
                || (east < 0 && covered.west < wanted.west)
                || (east > 0 && covered.east > wanted.east)
        };
        let mut cells: Vec<Cell> = VISITING_ORDER
            .into_iter()
            .filter(|&(east, north)| step == 1 || !is_needless(east, north))
            .map(|(east, north)| center.moved(east, north))
            .collect();
        // On the coarsest grid, opposite neighbours are the same cell.
        cells.dedup();
        cells.into_iter().map(Cell::scores).collect()
    }

    /// A quick test that fails for most points outside the area, and for none inside.
    pub(crate) fn sieve(&self) -> impl Fn(Point) -> bool + use<> {
        // The margins are for rounding.
        let widened = |radians: f64| radians.to_degrees() * 1.001 + 1e-9;
        let (center, unit) = (self.center, self.unit.meters());
        let (rise, run) = match self.shape {
            Shape::Circle { radius } => {
                let angle = radius * unit / EARTH_RADIUS_METERS;
                // A circle that comes near a pole may reach any longitude.
                let sine = angle.min(PI / 2.0).sin() / center.latitude.to_radians().cos();
                (angle, if sine < 0.9 { sine.asin() } else { PI })
            }
            Shape::Box { height, .. } => (height * unit / 2.0 / EARTH_RADIUS_METERS, PI),
        };
        let (rise, run) = (widened(rise), widened(run));
        move |point| {
            let across = (point.longitude - center.longitude).abs();
            let is_far =
                (point.latitude - center.latitude).abs() > rise || across.min(360.0 - across) > run;
            !is_far
        }
    }

    /// The distance from the centre to a point inside the area.
    pub(crate) fn meters_if_inside(&self, point: Point) -> Option<f64> {
        let unit = self.unit.meters();
        match self.shape {
            Shape::Circle { radius } => {
                let meters = self.center.meters_to(point);
                if meters > radius * unit {
                    None
                } else {
                    Some(meters)
                }
            }
            Shape::Box { width, height } => {
                let abreast = Point {
                    latitude: point.latitude,
                    ..self.center
                };
                let is_outside = point.meters_to_latitude(self.center.latitude)
                    > height * unit / 2.0
                    || point.meters_to(abreast) > width * unit / 2.0;
                (!is_outside).then(|| self.center.meters_to(point))
            }
        }
    }

    /// The centre's cell and its step, coarse enough for its neighbours to reach around `wanted`.
    fn center_cell(&self, wanted: &Bounds) -> (Cell, u32) {
        let at_step = |step| (Cell::containing(self.center, step, MAX_LATITUDE), step);
        let (cell, step) = at_step(self.estimate_step());
        let falls_short = cell.moved(0, 1).bounds().north < wanted.north
            || cell.moved(0, -1).bounds().south > wanted.south
            || cell.moved(1, 0).bounds().east < wanted.east
            || cell.moved(-1, 0).bounds().west > wanted.west;
        if falls_short && step > 1 {
            at_step(step - 1)
        } else {
            (cell, step)
        }
    }

    fn estimate_step(&self) -> u32 {
        let reach = match self.shape {
            Shape::Circle { radius } => radius,
            Shape::Box { width, height } => ((width / 2.0).powi(2) + (height / 2.0).powi(2)).sqrt(),
        };
        let meters = reach * self.unit.meters();
        let doublings = (0..32)
            .take_while(|&n| meters * f64::from(1_u32 << n) < HALF_EQUATOR_METERS)
            .count();
        // Cells get narrower towards the poles.
        let polar = [66.0, 80.0]
            .iter()
            .filter(|&&limit| self.center.latitude.abs() > limit)
            .count();
        (doublings.saturating_sub(1 + polar) as u32).clamp(1, FINEST_STEP)
    }

    fn bounds(&self) -> Bounds {
        let (half_width, half_height) = match self.shape {
            Shape::Circle { radius } => (radius, radius),
            Shape::Box { width, height } => (width / 2.0, height / 2.0),
        };
        let radians = |length: f64| length * self.unit.meters() / EARTH_RADIUS_METERS;
        // `to_degrees` multiplies, which rounds differently.
        let degrees = |radians: f64| radians / (PI / 180.0);
        let Point {
            longitude,
            latitude,
        } = self.center;
        let rise = degrees(radians(half_height));
        let (south, north) = (latitude - rise, latitude + rise);
        // The edge nearer to the pole spans the most longitude.
        let widest = if latitude < 0.0 { south } else { north };
        let run = degrees(radians(half_width) / widest.to_radians().cos());
        Bounds {
            west: longitude - run,
            east: longitude + run,
            south,
            north,
        }
    }
}
