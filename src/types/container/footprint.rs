//! About how much a large collection's indexes grow, so that a write can be admitted beforehand.

/// What a tree that is ordered by a number spends on a name, beside its bytes.
const ORDER_OVERHEAD: usize = 38;
/// What a table from names to deadlines spends on a name, beside its bytes.
const DEADLINE_OVERHEAD: usize = 10;
/// What a set's table spends on a member, beyond what a packed collection would.
const TABLE_OVERHEAD: usize = 6;

/// The bytes that find `members` members of a set by their hashes.
#[inline]
pub(crate) fn of_table(members: usize) -> usize {
    members.saturating_mul(TABLE_OVERHEAD)
}

/// The bytes that keep `members` in the order of their scores.
#[inline]
pub(crate) fn of_order<'a>(members: impl Iterator<Item = &'a [u8]>) -> usize {
    let sizes = members.map(|member| member.len() + ORDER_OVERHEAD);
    sizes.fold(0, usize::saturating_add)
}

/// The bytes that keep the deadlines of `fields`, by field and by time.
pub(crate) fn of_deadlines<'a>(fields: impl Iterator<Item = &'a [u8]>) -> usize {
    let sizes = fields.map(|field| 2 * field.len() + ORDER_OVERHEAD + DEADLINE_OVERHEAD);
    sizes.fold(0, usize::saturating_add)
}
