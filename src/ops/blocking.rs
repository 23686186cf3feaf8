//! The blocking pops. Each can put its element back, for a caller that is cancelled once served.

use super::list;
use super::sorted_set::{self, Extreme, Members};
use crate::Result;
use crate::engine::{Bytes, Key, Millis, Request, Taken, Txn, Wanted, Writer};
use crate::types::list::{End, List};
use crate::types::object::{Collection, Kind};
use crate::types::sorted_set::SortedSet;

/// Pops up to `count` elements from the first of `keys` that exists, and names that key.
pub(crate) fn blmpop(keys: &[Key], end: End, count: usize) -> Request<(Bytes, Vec<Bytes>)> {
    Request::new(keys, Wanted::Value(Kind::List), move |txn, keys| {
        let origin = Origin::among(txn, keys)?;
        Ok(list::lmpop(txn, keys, end, count)?.map(|popped| {
            let elements = popped.1.clone();
            Taken::removed(popped, move |txn, keys| {
                origin.refill(txn, keys, |list| unpop(list, end, &elements))
            })
        }))
    })
}

pub(crate) fn bpop(keys: &[Key], end: End) -> Request<(Bytes, Bytes)> {
    Request::new(keys, Wanted::Value(Kind::List), move |txn, keys| {
        let origin = Origin::among(txn, keys)?;
        let key = &keys[origin.index];
        Ok(list::pop(txn, key, end)?.map(|element| {
            Taken::removed((key.name.into(), element.clone()), move |txn, keys| {
                origin.refill(txn, keys, |list| unpop(list, end, &[element]))
            })
        }))
    })
}

/// Moves an element from an end of `source` to an end of `destination`.
pub(crate) fn blmove(source: Key, destination: Key, from: End, to: End) -> Request<Bytes> {
    let attempt = move |txn: &mut Txn, keys: &[Key]| {
        let origin = Origin::among(txn, &keys[..1])?;
        let moved = list::lmove(txn, &keys[0], &keys[1], from, to)?;
        Ok(moved.map(|element| {
            Taken::removed(element.clone(), move |txn, keys| {
                // If either key has moved on, the element stays wherever it is by now.
                txn.write::<List>(&keys[0])?;
                match list::lrem(txn, &keys[1], &element, to, 1)? {
                    0 => Ok(()),
                    _ => origin.refill(txn, keys, |list| unpop(list, from, &[element])),
                }
            })
        }))
    };
    Request::new(&[source, destination], Wanted::Value(Kind::List), attempt).awaiting_first()
}

/// Pops up to `count` members from the first of `keys` that exists, and names that key.
pub(crate) fn bzmpop(keys: &[Key], end: Extreme, count: usize) -> Request<(Bytes, Members)> {
    Request::new(keys, Wanted::Value(Kind::SortedSet), move |txn, keys| {
        let origin = Origin::among(txn, keys)?;
        Ok(sorted_set::zmpop(txn, keys, end, count)?.map(|popped| {
            let members = popped.1.clone();
            Taken::removed(popped, move |txn, keys| {
                origin.refill(txn, keys, |set| unzpop(set, &members))
            })
        }))
    })
}

pub(crate) fn bzpop(keys: &[Key], end: Extreme) -> Request<(Bytes, Bytes, f64)> {
    bzmpop(keys, end, 1).map(|(name, mut members)| {
        let (member, score) = members.swap_remove(0);
        (name, member, score)
    })
}

/// The key that a pop takes from.
#[derive(Default)]
struct Origin {
    index: usize,
    deadline: Option<Millis>,
}

impl Origin {
    /// The first of `keys` that exists.
    fn among(txn: &mut Txn, keys: &[Key]) -> Result<Self> {
        for (index, key) in keys.iter().enumerate() {
            let key = txn.open(key)?;
            if key.exists() {
                let deadline = key.view().deadline();
                return Ok(Self { index, deadline });
            }
        }
        Ok(Self::default())
    }

    /// Lets `put` add to the key. If that brings the key back, its deadline returns with it.
    fn refill<T: Collection>(
        self,
        txn: &mut Txn,
        keys: &[Key],
        put: impl FnOnce(Writer<T>),
    ) -> Result<()> {
        let key = &keys[self.index];
        let was_gone = !txn.open(key)?.exists();
        put(txn.take_back(key)?);
        if was_gone {
            txn.open(key)?.set_deadline(self.deadline);
        }
        Ok(())
    }
}

fn unpop(mut list: Writer<List>, end: End, popped: &[Bytes]) {
    for element in popped.iter().rev() {
        list.push(end, element);
    }
    list.notify(list::push_event(end));
}

/// A member that has been added again keeps its newer score.
fn unzpop(mut set: Writer<SortedSet>, popped: &Members) {
    let mut added = 0;
    for (member, score) in popped {
        if set.score(member).is_none() {
            set.insert(member, *score);
            added += 1;
        }
    }
    set.notify_if_any(sorted_set::ZADD, added);
}
