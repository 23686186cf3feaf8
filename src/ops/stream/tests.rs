//! Applying the effects of stream operations gives the same stream, times and generated IDs included.

use std::time::Duration;

use rand::RngExt;

use super::add::NewId;
use super::claim::{ClaimOptions, Release};
use super::group::GroupPosition;
use super::read::{Backlog, ReadGroupOptions};
use super::remove::{References, Trim};
use super::*;
use crate::engine::assert_replays;

#[test]
fn stream_changes_replay() -> Result<()> {
    assert_replays(
        |txn, [key, _], name, rng| {
            let (group, consumer) = (&[name[0] % 2][..], &[name[0] % 3][..]);
            group::create(txn, &key, group, GroupPosition::START, true)?;
            let all = read::xrange(txn.view(&key)?, StreamId::ALL, false)?.map(|(id, _)| id);
            let ids: Vec<_> = all.filter(|_| rng.random_ratio(1, 4)).take(2).collect();
            let references = [
                References::Keep,
                References::Delete,
                References::Acknowledged,
            ][rng.random_range(0..3)];
            let claim = ClaimOptions::min_idle(Duration::ZERO).force();
            let read = ReadGroupOptions::new().count(3);
            let once = NewId::Once {
                producer: consumer,
                message: None,
            };
            match rng.random_range(0..20) {
                0 => remove::xtrim(txn, &key, Trim::max_len(8).references(references)).map(drop),
                1 => remove::xackdel(txn, &key, group, &ids, references).map(drop),
                2 => claim::xclaim(txn, &key, group, consumer, &ids, claim).map(drop),
                3 => claim::xnack(txn, &key, group, &ids, Release::Silent, true).map(drop),
                4 => group::delete_consumer(txn, &key, group, consumer).map(drop),
                5 if name == b"0" => group::destroy(txn, &key, group).map(drop),
                6 => add::xcfgset(txn, &key, None, Some(rng.random_range(2..4))),
                7 => read::xreadgroup(
                    txn,
                    &[(key, Backlog::New)],
                    group,
                    consumer,
                    read.claim(Duration::ZERO),
                )
                .map(drop),
                8..12 => {
                    read::xreadgroup(txn, &[(key, Backlog::New)], group, consumer, read).map(drop)
                }
                _ => add::xadd(txn, &key, once, &[b"f", name], None, true).map(drop),
            }
        },
        |key| {
            let stream = key.get::<Stream>()?.inspect(|stream| stream.validate());
            Ok(vec![format!("{stream:?}").into()])
        },
    )
}
