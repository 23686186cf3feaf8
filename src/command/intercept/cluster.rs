//! Redis Cluster's rule that the keys of one request share a slot.

use crate::types::slot;

pub(super) const CROSS_SLOT: &str = "CROSSSLOT Keys in request don't hash to the same slot";

pub(super) struct CrossSlot;

/// The slot of all of `keys`, if there are any.
pub(super) fn common_slot<'a>(
    keys: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Option<u16>, CrossSlot> {
    let mut slots = keys.into_iter().map(slot::of_key);
    let first = slots.next();
    let is_common = slots.all(|slot| Some(slot) == first);
    is_common.then_some(first).ok_or(CrossSlot)
}
