//! What sets, hashes and sorted sets do alike: scanning, and picking at random.

use rand::Rng;

use super::object::Collection;

/// A collection whose elements have distinct names.
pub(crate) trait Members: Collection + 'static {
    /// A name, with its value or score if it has one.
    type Element<'a>: Copy;

    fn name<'a>(element: Self::Element<'a>) -> &'a [u8];

    /// How many elements have a deadline before `time`. The methods below include them.
    fn count_due(&self, _time: i64) -> usize {
        0
    }

    /// Whether `element` is one of those.
    fn hides(&self, _element: Self::Element<'_>, _time: i64) -> bool {
        false
    }

    /// A uniformly chosen element.
    fn random(&self, rng: &mut impl Rng) -> Option<Self::Element<'_>>;

    /// `count` distinct elements chosen uniformly, or all in Redis's order if there are no more.
    fn sample(&self, count: usize, rng: &mut impl Rng) -> Vec<Self::Element<'_>>;

    /// Visits about `count` elements from `cursor` on and returns the next cursor, or 0 at the end.
    fn scan<'a>(&'a self, cursor: u64, count: usize, visit: impl FnMut(Self::Element<'a>)) -> u64;
}
