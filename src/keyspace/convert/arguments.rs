//! Converts a list of arguments to byte slices, without an allocation if it is short.

use either::Either::{self, Left, Right};
use smallvec::SmallVec;

use super::ToBytes;

/// A list of arguments, which is usually short.
pub(crate) type Few<T> = SmallVec<[T; FEW]>;

const FEW: usize = 8;

/// Converts `items` before any lock is taken, and lends their bytes to `body`.
#[inline]
pub(crate) fn with_slices<R>(
    items: impl IntoIterator<Item: ToBytes>,
    body: impl FnOnce(&[&[u8]]) -> R,
) -> R {
    // Filling three `Few`s costs as much as a lookup. Work on arrays is unrolled, and mostly
    // disappears when the caller's length is a constant.
    let (mut items, mut first, mut len) = (items.into_iter(), [const { None }; FEW], 0);
    while let Some(item) = items.next() {
        let Some(place) = first.get_mut(len) else {
            let mut all = Vec::with_capacity(FEW + 1 + items.size_hint().0.min(1 << 10));
            all.extend(first.into_iter().flatten());
            all.push(item);
            all.extend(items);
            let converted: Vec<_> = all.iter().map(ToBytes::to_bytes).collect();
            return body(&Vec::from_iter(converted.iter().map(AsRef::as_ref)));
        };
        *place = Some(item);
        len += 1;
    }
    let (mut converted, mut slices) = ([const { None }; FEW], [&[][..]; FEW]);
    for ((item, bytes), slice) in first.iter().zip(&mut converted).zip(&mut slices) {
        let Some(item) = item else { break };
        let bytes: &_ = Option::insert(bytes, item.to_bytes());
        *slice = bytes.as_ref();
    }
    body(&slices[..len])
}

/// Tells a single item, which is the usual case and needs no list, from any other number.
#[inline(always)]
fn one_or_list<T>(items: impl IntoIterator<Item = T>) -> Either<T, Few<T>> {
    let mut items = items.into_iter().fuse();
    match (items.next(), items.next()) {
        (Some(only), None) => Left(only),
        (first, second) => Right(first.into_iter().chain(second).chain(items).collect()),
    }
}

/// Converts `pairs` before any lock is taken, and lends their bytes to `body`.
#[inline]
pub(crate) fn with_pairs<R>(
    pairs: impl IntoIterator<Item = (impl ToBytes, impl ToBytes)>,
    body: impl FnOnce(&[[&[u8]; 2]]) -> R,
) -> R {
    let pairs = match one_or_list(pairs) {
        Left((field, value)) => {
            return body(&[[field.to_bytes().as_ref(), value.to_bytes().as_ref()]]);
        }
        Right(pairs) => pairs,
    };
    let converted: Few<_> = pairs
        .iter()
        .map(|(field, value)| (field.to_bytes(), value.to_bytes()))
        .collect();
    let lent = converted
        .iter()
        .map(|(field, value)| [field.as_ref(), value.as_ref()]);
    body(&lent.collect::<Few<_>>())
}

/// Converts the members before any lock is taken, and lends each with its score or position.
#[inline]
pub(crate) fn with_members<T: Copy, R>(
    pairs: impl IntoIterator<Item = (T, impl ToBytes)>,
    body: impl FnOnce(&[(&[u8], T)]) -> R,
) -> R {
    let pairs = match one_or_list(pairs) {
        Left((value, member)) => return body(&[(member.to_bytes().as_ref(), value)]),
        Right(pairs) => pairs,
    };
    let converted: Few<_> = pairs
        .iter()
        .map(|(value, member)| (member.to_bytes(), *value))
        .collect();
    body(
        &converted
            .iter()
            .map(|(member, value)| (member.as_ref(), *value))
            .collect::<Few<_>>(),
    )
}
