//! Operations on sets.

use crate::Result;
use crate::engine::{Key, Txn, View};
use crate::types::set::Set;

/// Adds `members` and returns how many were new.
pub(crate) fn sadd(txn: &mut Txn, key: &Key, members: &[&[u8]]) -> Result<usize> {
    let mut set = txn.grow::<Set>(key, members.iter().copied())?;
    Ok(members.iter().filter(|member| set.insert(member)).count())
}

/// Removes `members` and returns how many were there.
pub(crate) fn srem(txn: &mut Txn, key: &Key, members: &[&[u8]]) -> Result<usize> {
    let Some(mut set) = txn.write::<Set>(key)? else {
        return Ok(0);
    };
    Ok(members.iter().filter(|member| set.remove(member)).count())
}

pub(crate) fn scard(key: View) -> Result<usize> {
    Ok(key.get::<Set>()?.map_or(0, Set::len))
}

pub(crate) fn smembers(key: View<'_>) -> Result<impl Iterator<Item = &[u8]>> {
    Ok(key.get::<Set>()?.into_iter().flat_map(Set::iter))
}
