//! Positions on Earth as sorted-set scores, and the arithmetic of the GEO commands.
//!
//! Results equal Redis's to the last bit, so the order of floating-point operations matters here.

mod cell;
pub(crate) mod search;
#[cfg(test)]
mod tests;

use crate::{Error, Result};
use cell::{Cell, FINEST_STEP};

const MAX_LONGITUDE: f64 = 180.0;
/// Where the Web Mercator projection ends.
const MAX_LATITUDE: f64 = 85.051_128_78;
const EARTH_RADIUS_METERS: f64 = 6_372_797.560_856;

/// A position on Earth, in degrees. One that is stored comes back within about 0.3 meters.
///
/// ```
/// let oslo = larder::data::Point::new(10.75, 59.91)?;
/// assert_eq!((oslo.longitude(), oslo.latitude()), (10.75, 59.91));
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    longitude: f64,
    latitude: f64,
}

impl Point {
    /// Gives [`Error::InvalidGeometry`] past ±180° of longitude or ±85.05112878° of latitude.
    pub fn new(longitude: f64, latitude: f64) -> Result<Self> {
        let is_on_map = longitude.abs() <= MAX_LONGITUDE && latitude.abs() <= MAX_LATITUDE;
        is_on_map
            .then_some(Self {
                longitude,
                latitude,
            })
            .ok_or(Error::InvalidGeometry)
    }

    /// The centre of the cell that a score names. Any score names one, since ZADD can store any.
    #[inline]
    pub(crate) fn from_score(score: f64) -> Self {
        // Redis casts in C. Outside the range of `u64`, this is what x86-64 makes of that.
        let bits = match score {
            ..0.0 => score as i64 as u64,
            _ if score >= u64::MAX as f64 => 0,
            _ => score as u64,
        };
        let bounds = Cell::from_bits(bits).bounds();
        Self {
            longitude: bounds
                .west
                .midpoint(bounds.east)
                .clamp(-MAX_LONGITUDE, MAX_LONGITUDE),
            latitude: bounds
                .south
                .midpoint(bounds.north)
                .clamp(-MAX_LATITUDE, MAX_LATITUDE),
        }
    }

    /// Degrees east.
    pub fn longitude(self) -> f64 {
        self.longitude
    }

    /// Degrees north.
    pub fn latitude(self) -> f64 {
        self.latitude
    }

    /// The score that GEOADD stores.
    pub(crate) fn score(self) -> f64 {
        Cell::containing(self, FINEST_STEP, MAX_LATITUDE).bits() as f64
    }

    /// The standard geohash, whose grid reaches the poles. The bits fill ten characters, and
    /// Redis pads them with a `0`.
    pub fn geohash(self) -> String {
        const ALPHABET: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        let bits = Cell::containing(self, FINEST_STEP, 90.0).bits();
        let digits = (1..=10).map(|place| (bits >> (2 * FINEST_STEP - 5 * place)) & 31);
        digits
            .chain([0])
            .map(|digit| char::from(ALPHABET[digit as usize]))
            .collect()
    }

    /// The great-circle distance, by the haversine formula.
    pub(crate) fn meters_to(self, other: Self) -> f64 {
        let across = ((other.longitude.to_radians() - self.longitude.to_radians()) / 2.0).sin();
        if across == 0.0 {
            return self.meters_to_latitude(other.latitude);
        }
        let (from, to) = (self.latitude.to_radians(), other.latitude.to_radians());
        let along = ((to - from) / 2.0).sin();
        let haversine = along * along + from.cos() * to.cos() * across * across;
        // Between antipodes it can round to more than 1, whose arcsine is NaN.
        2.0 * EARTH_RADIUS_METERS * haversine.min(1.0).sqrt().asin()
    }

    fn meters_to_latitude(self, latitude: f64) -> f64 {
        EARTH_RADIUS_METERS * (latitude.to_radians() - self.latitude.to_radians()).abs()
    }
}

/// A unit of distance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Unit {
    /// Redis's `M`.
    #[default]
    Meters,
    /// Redis's `KM`.
    Kilometers,
    /// Redis's `FT`: 0.3048 meters.
    Feet,
    /// Redis's `MI`: 1609.34 meters.
    Miles,
}

impl Unit {
    /// The length of one unit.
    pub(crate) fn meters(self) -> f64 {
        match self {
            Self::Meters => 1.0,
            Self::Kilometers => 1000.0,
            Self::Feet => 0.3048,
            Self::Miles => 1609.34,
        }
    }
}

/// A distance as replies show it. Redis scales before it rounds, which `{:.4}` does not.
pub(crate) fn format_distance(distance: f64) -> String {
    let scaled = (distance * 10_000.0).round_ties_even() as u64;
    // `format!` would take as long as all the rest of a `GEODIST`.
    let (mut whole, mut fraction) = (itoa::Buffer::new(), itoa::Buffer::new());
    let decimals = &fraction.format(10_000 + scaled % 10_000)[1..];
    [whole.format(scaled / 10_000), ".", decimals].concat()
}
