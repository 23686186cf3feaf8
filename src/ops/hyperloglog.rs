//! Operations on HyperLogLogs, which are strings in Redis's format.

use std::collections::BTreeSet;

use crate::engine::{Event, Key, KeyGuard, Txn, View};
use crate::types::hyperloglog::{EMPTY, HyperLogLog, Invalid, Patches, Union};
use crate::types::patch::patched;
use crate::{Error, Result};

const PFADD: Event = Event::string("pfadd");

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        match invalid {
            Invalid::NotHyperLogLog => Self::NotAHyperLogLog,
            Invalid::Corrupted => Self::CorruptHyperLogLog,
        }
    }
}

#[inline]
pub(crate) fn sketch(key: View<'_>) -> Result<Option<HyperLogLog<'_>>> {
    Ok(key.text()?.map(HyperLogLog::parse).transpose()?)
}

/// Adds `elements`, and returns whether that created the key or raised a register.
pub(crate) fn pfadd(txn: &mut Txn, key: &Key, elements: &[&[u8]]) -> Result<bool> {
    let mut key = txn.open(key)?;
    let changed = update(&mut key, |sketch| sketch.add(elements))?;
    if changed {
        key.notify(PFADD);
    }
    Ok(changed)
}

/// Estimates the number of distinct elements. The count of a single key is cached in its string.
pub(crate) fn pfcount(txn: &mut Txn, keys: &[Key]) -> Result<u64> {
    let [key] = keys else {
        return Ok(union(txn, keys)?.count());
    };
    let may_cache = txn.engine().check_writable().is_ok();
    let mut key = txn.open_for_upkeep(key)?;
    let Some(sketch) = sketch(key.counted())? else {
        return Ok(0);
    };
    let (count, cache) = sketch.count()?;
    key.patch_text(cache.filter(|_| may_cache).as_slice())?;
    Ok(count)
}

/// Adds the elements of `sources` to `destination`, which is created if it is missing.
pub(crate) fn pfmerge(txn: &mut Txn, destination: &Key, sources: &[Key]) -> Result<()> {
    let union = union(txn, std::iter::once(destination).chain(sources))?;
    let mut key = txn.open(destination)?;
    update(&mut key, |sketch| sketch.merge(&union))?;
    key.notify(PFADD);
    Ok(())
}

/// Gives the key the dense encoding, and returns whether it lacked it.
pub(crate) fn make_dense(txn: &mut Txn, key: &Key) -> Result<bool> {
    update(&mut txn.open(key)?, |sketch| sketch.to_dense())
}

fn union<'k>(txn: &mut Txn, keys: impl IntoIterator<Item = &'k Key<'k>>) -> Result<Union> {
    let (mut union, mut seen) = (Union::new(), BTreeSet::new());
    for key in keys {
        if let Some(sketch) = sketch(txn.view(key)?)?
            && seen.insert(key)
        {
            union.include(sketch)?;
        }
    }
    Ok(union)
}

/// Changes the key's HyperLogLog, which starts empty, and returns whether the key changed.
fn update(
    key: &mut KeyGuard,
    change: impl FnOnce(HyperLogLog) -> Result<Patches, Invalid>,
) -> Result<bool> {
    if let Some(sketch) = sketch(key.view())? {
        let patches = change(sketch)?;
        if patches.is_empty() {
            return Ok(false);
        }
        return key.patch_text(&patches).map(|()| true);
    }
    let patches = change(HyperLogLog::parse(EMPTY)?)?;
    key.update_text(&patched(EMPTY, &patches))?;
    Ok(true)
}
