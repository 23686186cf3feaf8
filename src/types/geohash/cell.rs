//! The grid behind geohashes: each step halves the cells in both directions.
//!
//! A cell's bits interleave its column and row, so the scores within a cell form one range.

use std::ops::Range;

use super::{MAX_LATITUDE, MAX_LONGITUDE, Point};

/// The step of a score, whose 52 bits an `f64` holds exactly.
pub(super) const FINEST_STEP: u32 = 26;

/// As in Redis, a point on the eastern or northern limit gets a cell just outside the grid.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Cell {
    column: u32,
    row: u32,
    step: u32,
}

/// The edges of a region, in degrees.
pub(super) struct Bounds {
    pub(super) west: f64,
    pub(super) east: f64,
    pub(super) south: f64,
    pub(super) north: f64,
}

impl Cell {
    /// The point's cell in a grid that reaches `max_latitude` north and south.
    pub(super) fn containing(point: Point, step: u32, max_latitude: f64) -> Self {
        let index =
            |degrees: f64, max: f64| ((degrees + max) / (2.0 * max) * f64::from(1 << step)) as u32;
        Self {
            column: index(point.longitude, MAX_LONGITUDE),
            row: index(point.latitude, max_latitude),
            step,
        }
    }

    /// A cell of the finest step.
    #[inline]
    pub(super) fn from_bits(bits: u64) -> Self {
        Self {
            column: even_bits(bits >> 1),
            row: even_bits(bits),
            step: FINEST_STEP,
        }
    }

    pub(super) fn bits(self) -> u64 {
        (spread(self.column) << 1) | spread(self.row)
    }

    /// The scores of the points in this cell.
    pub(super) fn scores(self) -> Range<f64> {
        let score = |bits: u64| (bits << (2 * (FINEST_STEP - self.step))) as f64;
        score(self.bits())..score(self.bits() + 1)
    }

    #[inline]
    pub(super) fn bounds(self) -> Bounds {
        let edge =
            |index: u32, max: f64| f64::from(index) / f64::from(1 << self.step) * (2.0 * max) - max;
        Bounds {
            west: edge(self.column, MAX_LONGITUDE),
            east: edge(self.column.wrapping_add(1), MAX_LONGITUDE),
            south: edge(self.row, MAX_LATITUDE),
            north: edge(self.row.wrapping_add(1), MAX_LATITUDE),
        }
    }

    /// The cell so many columns east and rows north. The grid wraps around both ways.
    pub(super) fn moved(self, east: i32, north: i32) -> Self {
        let shift = |index: u32, by: i32| match by {
            0 => index,
            _ => index.wrapping_add_signed(by) % (1 << self.step),
        };
        Self {
            column: shift(self.column, east),
            row: shift(self.row, north),
            ..self
        }
    }
}

/// Mask `n` has alternating runs of `2^n` ones and zeros.
const RUNS: [u64; 6] = [
    0x5555_5555_5555_5555,
    0x3333_3333_3333_3333,
    0x0f0f_0f0f_0f0f_0f0f,
    0x00ff_00ff_00ff_00ff,
    0x0000_ffff_0000_ffff,
    0x0000_0000_ffff_ffff,
];

/// Moves bit `n` to bit `2n`.
fn spread(index: u32) -> u64 {
    (0..5).rev().fold(index.into(), |bits, n| {
        (bits | (bits << (1 << n))) & RUNS[n]
    })
}

/// Moves bit `2n` to bit `n`.
#[inline]
fn even_bits(bits: u64) -> u32 {
    (0..5).fold(bits & RUNS[0], |bits, n| {
        (bits | (bits >> (1 << n))) & RUNS[n + 1]
    }) as u32
}
