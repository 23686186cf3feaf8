//! Applying the effects of list and set operations gives the same elements in the same order.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::{Scope, Txn};
use crate::Result;
use crate::engine::effect::{Effect, EffectSink, Ticket};
use crate::engine::{Bytes, Engine, Key, Parts, View};
use crate::ops::index::IndexRange;
use crate::ops::set::Combination;
use crate::ops::{list, set};
use crate::sync::{Arc, Mutex};
use crate::types::list::End;

#[derive(Default)]
struct Log(Mutex<Vec<Effect>>);

impl EffectSink for Log {
    fn append(&self, effects: &[Effect]) -> Ticket {
        self.0.lock().extend_from_slice(effects);
        Ticket(0)
    }

    fn wait(&self, _: Ticket) -> Result<()> {
        Ok(())
    }
}

/// Runs `change` on two keys many times, and compares them with a replica's after each.
pub(crate) fn assert_replays(
    change: impl Fn(&mut Txn, [Key; 2], &[u8], &mut SmallRng) -> Result<()>,
    listing: fn(View) -> Result<Vec<Bytes>>,
) -> Result<()> {
    let log = Arc::new(Log::default());
    let engine = |sink| {
        Engine::new(Parts {
            seed: Some(1),
            sink,
            ..Parts::default()
        })
    };
    let (primary, replica) = (engine(Some(log.clone())), engine(None));
    let mut keys = [primary.key(0, b"a"), primary.key(0, b"b")];
    let mut rng = SmallRng::seed_from_u64(1);
    for _ in 0..2000 {
        keys.swap(0, rng.random_range(0..2));
        let element = format!("{:x}", rng.random_range(0..16));
        primary.transact(Scope::Keys(&keys), |txn| {
            change(txn, keys, element.as_bytes(), &mut rng)
        })?;
        replica.apply(&std::mem::take(&mut *log.0.lock()))?;
        for key in &keys {
            assert_eq!(primary.read(key, listing)?, replica.read(key, listing)?);
        }
    }
    replica.validate();
    Ok(())
}

#[test]
fn list_changes_replay() -> Result<()> {
    assert_replays(
        |txn, [key, other], element, rng| {
            let end = [End::Front, End::Back][rng.random_range(0..2)];
            let count = rng.random_range(0..6);
            match rng.random_range(0..9) {
                0 => list::pop_many(txn, &key, end, count).map(drop),
                1 => list::lmove(txn, &key, &other, end, End::Back).map(drop),
                2 => list::linsert(txn, &key, end, b"1", element).map(drop),
                3 => list::lrem(txn, &key, element, end, count).map(drop),
                4 => list::ltrim(txn, &key, IndexRange::new(1..50)),
                5 if txn.open(&key)?.exists() => list::lset(txn, &key, -1, element),
                _ => list::push(txn, &key, end, &vec![element; count]).map(drop),
            }
        },
        |key| {
            Ok(list::lrange(key, IndexRange::new(..))?
                .map(Bytes::from)
                .collect())
        },
    )
}

#[test]
fn set_changes_replay() -> Result<()> {
    assert_replays(
        |txn, [key, other], member, rng| match rng.random_range(0..12) {
            0 => set::spop_many(txn, &key, rng.random_range(0..4)).map(drop),
            1 => set::smove(txn, &key, &other, member).map(drop),
            2 => set::store(txn, &key, Combination::Difference, &[key, other]).map(drop),
            3 => set::sadd(txn, &key, &[member; 129]).map(drop),
            _ => set::sadd(txn, &key, &[member]).map(drop),
        },
        |key| Ok(set::smembers(key)?.map(Bytes::from).collect()),
    )
}
