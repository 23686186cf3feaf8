//! Sorting only the front of a slice, with ties left where Redis leaves them.
//!
//! This is Bentley and McIlroy's three-way quicksort, skipping the parts that are not wanted. It
//! is not stable, so each choice of pivot and each swap shows in the result.

use std::cmp::Ordering;

/// Puts the least `count` items first, in order. O(n log n) at worst.
pub(crate) fn sort_front<T>(items: &mut [T], count: usize, compare: impl Fn(&T, &T) -> Ordering) {
    let depth = 4 * items.len().max(1).ilog2();
    quicksort(items, count, depth, &compare);
}

fn quicksort<T>(items: &mut [T], count: usize, depth: u32, compare: &impl Fn(&T, &T) -> Ordering) {
    // Only input that is made to defeat the pivots runs out of depth.
    if items.len() < 7 || depth == 0 {
        return items.sort_by(compare);
    }
    items.swap(0, pivot(items, compare));
    let (less, greater) = partition(items, compare);
    let greater_start = items.len() - greater;
    quicksort(&mut items[..less], count, depth - 1, compare);
    if count > greater_start {
        quicksort(
            &mut items[greater_start..],
            count - greater_start,
            depth - 1,
            compare,
        );
    }
}

fn pivot<T>(items: &[T], compare: &impl Fn(&T, &T) -> Ordering) -> usize {
    let order = |a: usize, b: usize| compare(&items[a], &items[b]);
    let median = |a, b, c| match (order(a, b).is_lt(), order(b, c), order(a, c).is_lt()) {
        (true, Ordering::Less, _) | (false, Ordering::Greater, _) => b,
        (true, _, true) | (false, _, false) => c,
        _ => a,
    };
    let (middle, last, step) = (items.len() / 2, items.len() - 1, items.len() / 8);
    let around = |at| median(at - step, at, at + step);
    match items.len() {
        ..=7 => middle,
        8..=40 => median(0, middle, last),
        _ => median(around(step), around(middle), around(last - step)),
    }
}

/// Partitions around the first item, and returns how many are less and how many are greater.
fn partition<T>(items: &mut [T], compare: &impl Fn(&T, &T) -> Ordering) -> (usize, usize) {
    // Items that equal the pivot gather at both ends, and move to the middle afterwards.
    let len = items.len();
    let (mut equal_end, mut low, mut high, mut equal_start) = (1, 1, len, len);
    while low < high {
        match compare(&items[low], &items[0]) {
            Ordering::Less => low += 1,
            Ordering::Equal => {
                items.swap(equal_end, low);
                equal_end += 1;
                low += 1;
            }
            Ordering::Greater => {
                high -= 1;
                match compare(&items[high], &items[0]) {
                    Ordering::Greater => {}
                    Ordering::Equal => {
                        equal_start -= 1;
                        items.swap(high, equal_start);
                    }
                    Ordering::Less => {
                        items.swap(low, high);
                        low += 1;
                    }
                }
            }
        }
    }
    let (less, greater) = (low - equal_end, equal_start - high);
    swap_ends(&mut items[..low], less.min(equal_end));
    swap_ends(&mut items[high..], greater.min(len - equal_start));
    (less, greater)
}

fn swap_ends<T>(items: &mut [T], count: usize) {
    let (front, back) = items.split_at_mut(items.len() - count);
    front[..count].swap_with_slice(back);
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::sort_front;

    #[test]
    fn the_front_is_that_of_a_full_sort() {
        let mut rng = SmallRng::seed_from_u64(1);
        for len in 0..300 {
            let values = rng.random_range(1..100);
            let mut items: Vec<u8> = (0..len).map(|_| rng.random_range(0..values)).collect();
            let (mut sorted, count) = (items.clone(), rng.random_range(0..=len));
            sorted.sort_unstable();
            sort_front(&mut items, count, u8::cmp);
            assert_eq!(items[..count], sorted[..count]);
        }
    }
}
