//! Messages and hand-overs, which take a sender and a receiver.
//!
//! Each function gives the time of [`COUNT`] of them, the receiver's share included.

use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use larder::prelude::*;
use larder::resp::encode_request;

use super::redis::Redis;
use super::side::{self, check};
use crate::statistics::median;

const COUNT: usize = 2_000;
const PAYLOAD: &str = "sixteen bytes...";

pub struct Row {
    pub label: &'static str,
    typed: fn(&Keyspace) -> Result<Duration>,
    execute: fn(&Keyspace) -> Result<Duration>,
    redis: fn(&Redis) -> Result<Duration>,
}

pub const ROWS: &[Row] = &[
    publishing::<0>("PUBLISH to nobody"),
    publishing::<1>("PUBLISH to 1 subscriber"),
    publishing::<10>("PUBLISH to 10 subscribers"),
    Row {
        label: "RPUSH to a waiting BLPOP",
        typed: hand_over_typed,
        execute: hand_over_execute,
        redis: hand_over_redis,
    },
    Row {
        label: "there and back between two threads",
        typed: round_trip_typed,
        execute: round_trip_execute,
        redis: round_trip_redis,
    },
];

impl Row {
    /// The median nanoseconds of each side, which take turns.
    pub fn race(&self, turns: usize, redis: Option<&Redis>) -> Result<Vec<f64>> {
        let (db, mut times) = (side::keyspace()?, [const { Vec::new() }; 3]);
        for _ in 0..turns {
            times[0].push((self.typed)(&db)?);
            times[1].push((self.execute)(&db)?);
            times[2].extend(redis.map(self.redis).transpose()?);
        }
        let nanos = |time: &Duration| time.as_nanos() as f64 / COUNT as f64;
        let taken = times.iter().filter(|times| !times.is_empty());
        Ok(taken.map(|times| median(times.iter().map(nanos))).collect())
    }
}

const fn publishing<const SUBSCRIBERS: usize>(label: &'static str) -> Row {
    Row {
        label,
        typed: |db| publish_typed(db, SUBSCRIBERS),
        execute: |db| publish_execute(db, SUBSCRIBERS),
        redis: |redis| publish_redis(redis, SUBSCRIBERS),
    }
}

fn publish_typed(db: &Keyspace, subscribers: usize) -> Result<Duration> {
    let mut subscriptions = Vec::from_iter((0..subscribers).map(|_| db.subscribe(["news"])));
    repeat(|| {
        db.publish("news", black_box(PAYLOAD))?;
        for subscription in &mut subscriptions {
            black_box(subscription.try_recv()?.context("a message is missing")?);
        }
        Ok(())
    })
}

fn publish_execute(db: &Keyspace, subscribers: usize) -> Result<Duration> {
    let mut connections = Vec::from_iter((0..subscribers).map(|_| db.connect()));
    for connection in &mut connections {
        check(&connection.execute(["SUBSCRIBE", "news"]))?;
    }
    let mut publisher = db.connect();
    repeat(|| {
        check(&publisher.execute(black_box(["PUBLISH", "news", PAYLOAD])))?;
        for connection in &mut connections {
            black_box(
                connection
                    .try_recv_push()?
                    .context("a message is missing")?,
            );
        }
        Ok(())
    })
}

fn publish_redis(redis: &Redis, subscribers: usize) -> Result<Duration> {
    let clients = (0..subscribers).map(|_| redis.connect());
    let mut clients = clients.collect::<Result<Vec<_>>>()?;
    for client in &mut clients {
        client.send(&array(&["SUBSCRIBE", "news"]))?;
        client.expect(b"*3\r\n$9\r\nsubscribe\r\n$4\r\nnews\r\n:1\r\n")?;
    }
    let mut publisher = redis.connect()?;
    let requests = array(&["PUBLISH", "news", PAYLOAD]).repeat(COUNT);
    let replies = format!(":{subscribers}\r\n").repeat(COUNT);
    let messages = array(&["message", "news", PAYLOAD]).repeat(COUNT);

    let start = Instant::now();
    publisher.send(&requests)?;
    publisher.expect(replies.as_bytes())?;
    clients.iter_mut().try_for_each(|it| it.expect(&messages))?;
    let elapsed = start.elapsed();

    // The next turn must not count them, however late the server sees them hang up.
    for client in &mut clients {
        client.send(&array(&["RESET"]))?;
        client.expect(b"+RESET\r\n")?;
    }
    Ok(elapsed)
}

fn hand_over_typed(db: &Keyspace) -> Result<Duration> {
    repeat(|| {
        let waiting = db.blpop(["there"], None);
        db.rpush("there", [black_box(PAYLOAD)])?;
        black_box(waiting.wait()?.context("a job is missing")?);
        Ok(())
    })
}

fn hand_over_execute(db: &Keyspace) -> Result<Duration> {
    let (mut worker, mut producer) = (db.connect(), db.connect());
    let context = &mut Context::from_waker(Waker::noop());
    repeat(|| {
        let mut waiting = pin!(worker.execute_async(["BLPOP", "there", "0"]));
        let before = waiting.as_mut().poll(context);
        check(&producer.execute(black_box(["RPUSH", "there", PAYLOAD])))?;
        match (before, waiting.poll(context)) {
            (Poll::Pending, Poll::Ready(reply)) => check(black_box(&reply)),
            _ => bail!("the job was not handed over"),
        }
    })
}

/// Two pipelines that wait for each other, so every pop is blocked when its push comes.
fn hand_over_redis(redis: &Redis) -> Result<Duration> {
    let (mut near, mut far) = (redis.connect()?, redis.connect()?);
    let ([near_requests, near_replies], [far_requests, far_replies]) = round_trip();
    // A round trip is two hand-overs, and 200 of them fit the sockets' buffers.
    const ROUNDS: usize = 200;
    let [near_requests, near_replies, far_requests, far_replies] =
        [near_requests, near_replies, far_requests, far_replies].map(|it| it.repeat(ROUNDS));
    let start = Instant::now();
    for _ in 0..COUNT / (2 * ROUNDS) {
        far.send(&far_requests)?;
        near.send(&near_requests)?;
        near.expect(&near_replies)?;
        far.expect(&far_replies)?;
    }
    Ok(start.elapsed())
}

fn round_trip_typed(db: &Keyspace) -> Result<Duration> {
    let take = |key| anyhow::Ok(db.blpop([key], None).wait().map(drop)?);
    let give = |key| anyhow::Ok(db.rpush(key, [PAYLOAD]).map(drop)?);
    in_two_threads(
        || give("there").and_then(|()| take("back")),
        || take("there").and_then(|()| give("back")),
    )
}

fn round_trip_execute(db: &Keyspace) -> Result<Duration> {
    let (mut near, mut far) = (db.connect(), db.connect());
    in_two_threads(
        || {
            check(&near.execute(["RPUSH", "there", PAYLOAD]))?;
            check(&near.execute(["BLPOP", "back", "0"]))
        },
        || {
            check(&far.execute(["BLPOP", "there", "0"]))?;
            check(&far.execute(["RPUSH", "back", PAYLOAD]))
        },
    )
}

/// A thread has to see a job before it answers, so it sends its answer with its next pop.
fn round_trip_redis(redis: &Redis) -> Result<Duration> {
    let (mut near, mut far) = (redis.connect()?, redis.connect()?);
    let ([near_requests, near_replies], _) = round_trip();
    let answer = [array(&["RPUSH", "back", PAYLOAD]), pop("there")].concat();
    let job = array(&["there", PAYLOAD]);
    far.send(&pop("there"))?;
    let elapsed = in_two_threads(
        || near.send(&near_requests).and(near.expect(&near_replies)),
        || {
            far.expect(&job)?;
            far.send(&answer)?;
            far.expect(b":1\r\n")
        },
    )?;
    // The last pop is still waiting, and must not take a job of the next turn.
    near.send(&array(&["RPUSH", "there", PAYLOAD]))?;
    far.expect(&job)?;
    Ok(elapsed)
}

/// The requests and the replies of the client that starts a round trip, and of the other.
fn round_trip() -> ([Vec<u8>; 2], [Vec<u8>; 2]) {
    let give = |key| [array(&["RPUSH", key, PAYLOAD]), b":1\r\n".to_vec()];
    let take = |key| [pop(key), array(&[key, PAYLOAD])];
    let join = |[a, b]: [Vec<u8>; 2], [c, d]: [Vec<u8>; 2]| [[a, c].concat(), [b, d].concat()];
    (
        join(give("there"), take("back")),
        join(take("there"), give("back")),
    )
}

fn pop(key: &str) -> Vec<u8> {
    array(&["BLPOP", key, "0"])
}

/// A request, or a reply that is an array of strings.
fn array(words: &[&str]) -> Vec<u8> {
    let mut encoded = Vec::new();
    encode_request(words, &mut encoded);
    encoded
}

fn repeat(mut step: impl FnMut() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    (0..COUNT).try_for_each(|_| step())?;
    Ok(start.elapsed())
}

fn in_two_threads(
    near: impl FnMut() -> Result<()>,
    far: impl FnMut() -> Result<()> + Send,
) -> Result<Duration> {
    thread::scope(|scope| {
        let far = scope.spawn(|| repeat(far));
        let elapsed = repeat(near);
        far.join().expect("it does not panic").and(elapsed)
    })
}
