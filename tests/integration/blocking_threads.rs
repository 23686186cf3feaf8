//! Threads that push, move, pop, time out and give up at random deliver each element exactly once.
//! Transactions, scripts and a subscriber take part, so that every kind of lock meets the others.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use larder::Result;
use larder::prelude::End::{Back, Front};
use larder::prelude::*;
use rand::prelude::*;

use crate::fixtures::{MILLISECOND, with_clock};

const QUEUES: [&str; 4] = ["a", "b", "c", "d"];
const BOARD: &str = "board";
const PUSHERS: u64 = 2;
const POPPERS: u64 = 5;
const PUSHES: u64 = 3000;

fn any_queue(rng: &mut SmallRng) -> &'static str {
    QUEUES.choose(rng).unwrap()
}

fn push(db: &Keyspace, clock: &ManualClock, rng: &mut SmallRng, element: u64) -> Result<()> {
    let queue = any_queue(rng);
    match rng.random_range(0..8) {
        0 => _ = db.zadd(BOARD, [(rng.random(), element)])?,
        1 => {
            let undone = db.atomically([queue], |tx| {
                tx.rpush(queue, [u64::MAX])?;
                tx.incr(queue)
            });
            assert!(undone.is_err());
            db.atomically([queue], |tx| tx.lpush(queue, [element]))?;
        }
        2 => {
            clock.advance(MILLISECOND);
            db.connect()
                .execute(["CLIENT", "UNBLOCK", &(element % POPPERS + 1).to_string()]);
            db.rpush(queue, [element])?;
        }
        3 => {
            let watched = any_queue(rng);
            let lines =
                format!("WATCH {watched};MULTI;RPUSH {queue} {element};PUBLISH news x;EXEC");
            let commands = || lines.split(';').map(|line| line.split(' '));
            while db.connect().execute_batch(commands())[4] == Reply::NullArray {}
        }
        #[cfg(feature = "lua")]
        4 => {
            let script = "redis.call('LLEN', KEYS[1]) redis.call('RPUSH', ARGV[1], ARGV[2]) \
                string.rep('x', ARGV[3])";
            let (declared, element) = ([any_queue(rng)], element.to_string());
            if rng.random_ratio(1, 20) {
                let stopped = db.eval(script, declared, [queue, "undone", "1e9"]);
                assert_eq!(stopped, Err(larder::Error::ScriptOutOfMemory));
            }
            db.eval(script, declared, [queue, &element, "0"])?;
        }
        _ => _ = db.rpush(queue, [element])?,
    }
    Ok(())
}

/// Polls `call` a few times, and drops it if that was not enough, served or not.
fn impatiently<T>(call: impl Future<Output = T>, polls: u32) -> Option<T> {
    let mut call = pin!(call);
    for _ in 0..polls {
        if let Poll::Ready(output) = call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return Some(output);
        }
        thread::yield_now();
    }
    None
}

fn wait_or_give_up<T: Send + Unpin>(call: Blocked<T>, rng: &mut SmallRng) -> Result<Option<T>> {
    match rng.random() {
        true => call.wait(),
        false => impatiently(call, rng.random_range(0..3)).unwrap_or(Ok(None)),
    }
}

fn pop(db: &Keyspace, connection: &mut Connection, rng: &mut SmallRng) -> Result<Vec<Bytes>> {
    let keys = [any_queue(rng), any_queue(rng)];
    let timeout = Duration::from_micros(rng.random_range(0..1500));
    let command = ["BLPOP", keys[0], keys[1], "0.001"];
    let element_of = |reply: Reply| Some(reply.as_array()?[1].as_str()?.into());
    Ok(match rng.random_range(0..6) {
        0 => Vec::from_iter(wait_or_give_up(db.brpop(keys, timeout), rng)?.map(|it| it.1)),
        1 => {
            wait_or_give_up(db.blmpop(keys, Front, 3, timeout), rng)?
                .unwrap_or_default()
                .1
        }
        2 => Vec::from_iter(wait_or_give_up(db.bzpopmin([BOARD], timeout), rng)?.map(|it| it.1)),
        3 => Vec::from_iter(element_of(connection.execute(command))),
        4 => Vec::from_iter(impatiently(connection.execute_async(command), 2).and_then(element_of)),
        _ => {
            wait_or_give_up(db.blmove(keys[0], keys[1], Front, Back, timeout), rng)?;
            Vec::new()
        }
    })
}

#[test]
fn each_element_is_delivered_exactly_once() -> Result<()> {
    let (db, clock) = with_clock()?;
    db.set_keyspace_events("KA".parse()?);
    let _listener = db.psubscribe(["*"])?;
    let (db, clock, done) = (&db, &clock, &AtomicBool::new(false));
    let mut delivered = thread::scope(|scope| -> Result<_> {
        let poppers = Vec::from_iter((0..POPPERS).map(|seed| {
            let (mut connection, mut rng) = (db.connect(), SmallRng::seed_from_u64(seed));
            scope.spawn(move || -> Result<_> {
                let mut popped = Vec::new();
                while !done.load(Relaxed) {
                    popped.extend(pop(db, &mut connection, &mut rng)?);
                }
                Ok(popped)
            })
        }));
        let pushers = Vec::from_iter((0..PUSHERS).map(|number| {
            let mut rng = SmallRng::seed_from_u64(POPPERS + number);
            scope.spawn(move || {
                (number * PUSHES..(number + 1) * PUSHES).try_for_each(|element| {
                    // Without this the queues fill up, and nobody has to wait.
                    while db.stats().blocked < 2 && rng.random_ratio(999, 1000) {
                        thread::yield_now();
                    }
                    push(db, clock, &mut rng, element)
                })
            })
        }));
        let pushed = Vec::from_iter(pushers.into_iter().map(|it| it.join()));
        done.store(true, Relaxed);
        pushed.into_iter().try_for_each(Result::unwrap)?;
        let popped = poppers.into_iter().map(|it| it.join().unwrap());
        Ok(popped.collect::<Result<Vec<_>>>()?.concat())
    })?;

    assert!(!delivered.is_empty() && db.stats().blocked == 0);
    for queue in QUEUES {
        delivered.extend(db.lrange(queue, ..)?);
    }
    delivered.extend(
        db.zpopmin_many(BOARD, usize::MAX)?
            .into_iter()
            .map(|it| it.0),
    );
    let mut elements = delivered
        .iter()
        .map(Bytes::parse)
        .collect::<Result<Vec<u64>>>()?;
    elements.sort_unstable();
    assert!(elements.into_iter().eq(0..PUSHERS * PUSHES));
    Ok(())
}
