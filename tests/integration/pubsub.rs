//! Publishing and subscribing, by typed methods and over connections.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use larder::prelude::*;
use larder::pubsub::{BufferLimit, Subscription};
use larder::{Error, Result};

use crate::blocking::suspend;

fn waiting(subscription: &mut Subscription) -> Vec<Bytes> {
    let next = || subscription.try_recv().unwrap();
    std::iter::from_fn(next)
        .map(|it| it.payload().clone())
        .collect()
}

fn push(words: &[&str]) -> Reply {
    Reply::Push(words.iter().map(|&word| word.into()).collect())
}

fn limit(messages: usize, bytes: usize) -> BufferLimit {
    BufferLimit { messages, bytes }
}

#[test]
fn a_message_comes_once_for_each_subscription_that_it_matches() -> Result<()> {
    let db = Keyspace::new();
    let mut feed = db.subscribe(["room:1", "room:1"]);
    feed.psubscribe(["room:*", "hall:*"])?;
    feed.ssubscribe(["room:1"]);

    assert_eq!(db.select(3)?.publish("room:1", "plain")?, 2);
    assert_eq!(db.spublish("room:1", "sharded")?, 1);

    assert_eq!(feed.recv()?.pattern(), None);
    assert_eq!(*feed.recv()?.pattern().unwrap(), "room:*");
    assert_eq!(waiting(&mut feed), ["sharded"]);
    drop(feed);
    assert!(db.pubsub_channels("*")?.is_empty());
    assert_eq!(
        (db.pubsub_numpat(), db.pubsub_shardnumsub("room:1")),
        (0, 0)
    );
    Ok(())
}

#[test]
fn a_pattern_that_is_too_complex_is_refused_with_its_companions() {
    let db = Keyspace::new();
    let mut feed = db.subscribe(["c"]);
    let complex = format!("*{}*", "?".repeat(1000));
    assert_eq!(
        feed.psubscribe(["*", &complex]),
        Err(Error::PatternTooComplex)
    );
    assert_eq!(db.pubsub_channels(&complex), Err(Error::PatternTooComplex));
    assert_eq!(db.pubsub_numpat(), 0);
}

#[test]
fn a_slow_subscription_is_told_how_many_it_missed_and_goes_on() -> Result<()> {
    for limit in [limit(3, usize::MAX), limit(usize::MAX, 6)] {
        let db = Keyspace::new();
        let (mut slow, mut roomy) = (db.subscribe(["c"]), db.subscribe(["c"]));
        slow.set_buffer(limit);
        for number in 0..10 {
            assert_eq!(db.publish("c", number)?, 2);
        }
        assert_eq!(slow.try_recv(), Err(Error::Lagged(7)));
        assert_eq!(waiting(&mut slow), ["7", "8", "9"]);
        assert_eq!(waiting(&mut roomy).len(), 10);
    }
    Ok(())
}

#[test]
fn a_message_larger_than_the_buffer_is_missed() -> Result<()> {
    let db = Keyspace::builder()
        .subscriber_buffer(limit(10, 100))
        .build()?;
    let mut feed = db.subscribe(["c"]);
    db.publish("c", [0; 100])?;
    db.publish("c", "small")?;
    assert_eq!(feed.recv(), Err(Error::Lagged(1)));
    assert_eq!(waiting(&mut feed), ["small"]);
    Ok(())
}

#[test]
fn an_iterator_gives_what_is_left_and_ends_when_the_keyspace_is_gone() -> Result<()> {
    let db = Keyspace::new();
    let mut feed = db.subscribe(["c"]);
    let receiver = thread::spawn(move || (feed.by_ref().flatten().count(), feed));
    (0..100).try_for_each(|number| db.publish("c", number).map(drop))?;
    drop(db);

    let (received, mut feed) = receiver.join().unwrap();
    assert_eq!(received, 100);
    feed.subscribe(["other"]);
    assert_eq!(feed.recv_timeout(Duration::MAX), Err(Error::Closed));
    Ok(())
}

/// Counts its wake-ups, and uses the keyspace to show that no lock is held.
struct Alarm(Keyspace, AtomicUsize);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        assert_eq!(self.0.exists("key"), Ok(true));
        assert_eq!(self.0.pubsub_numsub("c"), 1);
        self.1.fetch_add(1, SeqCst);
    }
}

#[test]
fn a_future_is_woken_after_unlocking_and_loses_nothing_when_dropped() -> Result<()> {
    let db = Keyspace::new();
    let mut feed = db.subscribe(["c"]);
    let alarm = Arc::new(Alarm(db.clone(), 0.into()));
    let waker = Waker::from(alarm.clone());
    let mut context = Context::from_waker(&waker);

    assert!(pin!(feed.recv_async()).poll(&mut context).is_pending());
    db.atomically(["key"], |tx| {
        tx.publish("c", "hello")?;
        tx.set("key", 1)
    })?;

    assert_eq!(alarm.1.load(SeqCst), 1);
    let next = pin!(feed.recv_async()).poll(&mut context);
    assert!(matches!(next, Poll::Ready(Ok(message)) if *message.payload() == "hello"));
    Ok(())
}

#[test]
fn a_transaction_that_is_undone_publishes_nothing() {
    let db = Keyspace::new();
    let mut feed = db.subscribe(["c"]);
    let outcome = db.atomically(["key"], |tx| {
        assert_eq!(tx.publish("c", "never")?, 1);
        tx.rename("key", "key")
    });
    assert_eq!(outcome, Err(Error::NoSuchKey));
    assert_eq!(feed.try_recv(), Ok(None));
}

#[test]
fn subscribers_agree_on_the_order_of_racing_publishers() {
    let db = Keyspace::new();
    let mut feeds = [db.subscribe(["c"]), db.psubscribe(["*"]).unwrap()];
    let start = Barrier::new(4);
    thread::scope(|scope| {
        for publisher in 0..4 {
            let (db, start) = (&db, &start);
            scope.spawn(move || {
                start.wait();
                (0..1000).for_each(|_| _ = db.publish("c", publisher).unwrap());
            });
        }
    });
    let [first, second] = feeds.each_mut().map(waiting);
    assert_eq!(first.len(), 4000);
    assert!(first == second);
}

#[test]
fn a_subscribed_connection_only_listens_unless_it_speaks_resp3() -> Result<()> {
    let db = Keyspace::new();
    let mut connection = db.connect();
    connection.execute(["SUBSCRIBE", "c"]);
    assert!(connection.execute(["GET", "key"]).is_error());
    assert_eq!(connection.execute(["PING"]), Reply::array(["pong", ""]));

    connection.execute(["RESET"]);
    assert_eq!(db.publish("c", "unheard")?, 0);
    connection.execute(["HELLO", "3"]);
    connection.execute(["PSUBSCRIBE", "*"]);
    assert_eq!(
        connection.execute(["PUBLISH", "c", "echo"]),
        Reply::Integer(1)
    );
    let echo = push(&["pmessage", "*", "c", "echo"]);
    assert_eq!(connection.recv_push_timeout(Duration::MAX)?, Some(echo));
    assert_eq!(connection.recv_push_timeout(Duration::ZERO)?, None);
    Ok(())
}

#[test]
fn a_slow_connection_is_closed_and_told_why() -> Result<()> {
    let db = Keyspace::new();
    let (mut slow, mut admin) = (db.connect(), db.connect());
    let setting = [
        "CONFIG",
        "SET",
        "client-output-buffer-limit",
        "pubsub 1kb 0 0",
    ];
    assert!(admin.execute(setting).is_ok());
    slow.execute(["SUBSCRIBE", "c"]);

    let receivers = [(); 3].map(|()| db.publish("c", [0; 600]));

    assert_eq!(receivers, [Ok(1), Ok(1), Ok(0)]);
    assert!(slow.is_closed());
    assert_eq!(slow.try_recv_push(), Err(Error::Lagged(2)));
    assert_eq!(slow.try_recv_push(), Err(Error::Closed));
    let listed = admin.execute(["CLIENT", "LIST"]);
    assert_eq!(listed.as_str().unwrap().lines().count(), 1);
    Ok(())
}

#[test]
fn the_settings_are_checked_and_read_back() {
    let mut connection = Keyspace::new().connect();
    let others = "normal 0 0 0 slave 268435456 67108864 60";
    for (name, good, shown, bad) in [
        (
            "notify-keyspace-events",
            "KEg$lshzxetad",
            "AKE".into(),
            "KEq",
        ),
        (
            "client-output-buffer-limit",
            "PubSub 0 1k 5",
            format!("{others} pubsub 0 1000 5"),
            "pubsub 1 1 1 x 1 1 1",
        ),
    ] {
        assert!(connection.execute(["CONFIG", "SET", name, good]).is_ok());
        assert!(connection.execute(["CONFIG", "SET", name, bad]).is_error());
        let reply = connection.execute(["CONFIG", "GET", name]);
        assert_eq!(reply.get(name), Some(&shown.into()));
    }
}

#[test]
fn subscribers_are_listed_and_killing_one_ends_its_wait() {
    let db = Keyspace::new();
    let (mut listener, mut admin) = (db.connect(), db.connect());
    listener.execute(["SUBSCRIBE", "a", "b"]);
    listener.execute(["SSUBSCRIBE", "a"]);
    let mut shows =
        |command: &[&str], text| admin.execute(command).as_str().unwrap().contains(text);
    assert!(shows(
        &["CLIENT", "LIST", "TYPE", "pubsub"],
        "flags=P db=0 sub=2 psub=0 ssub=1"
    ));
    assert!(!shows(&["CLIENT", "LIST", "TYPE", "normal"], "flags=P"));
    assert!(shows(&["INFO"], "pubsub_clients:1") && shows(&["INFO"], "pubsub_channels:2"));

    let waiter = thread::spawn(move || listener.recv_push_timeout(Duration::MAX));
    let killed = admin.execute(["CLIENT", "KILL", "TYPE", "pubsub"]);

    assert_eq!((killed, db.pubsub_numsub("a")), (Reply::Integer(1), 0));
    assert_eq!(waiter.join().unwrap(), Err(Error::Closed));
}

#[cfg(unix)]
mod served {
    use std::io::{BufReader, Write};
    use std::net::Shutdown;
    use std::os::unix::net::UnixStream;
    use std::sync::atomic::AtomicBool;

    use super::*;
    use crate::frame;

    fn serve(db: &Keyspace) -> BufReader<UnixStream> {
        let ((near, far), connection) = (UnixStream::pair().unwrap(), db.connect());
        thread::spawn(move || connection.serve(&far, &far, || _ = far.shutdown(Shutdown::Both)));
        BufReader::new(near)
    }

    fn send(client: &mut BufReader<UnixStream>, line: &str) {
        writeln!(client.get_mut(), "{line}").unwrap();
    }

    /// The first word of the next reply or push, or nothing once the server has hung up.
    fn next_kind(client: &mut BufReader<UnixStream>) -> Option<String> {
        let mut reply = Vec::new();
        frame::read(client, &mut reply).ok()?;
        let first = frame::leaves(&reply)[0];
        let word = frame::bulk(first).unwrap_or(frame::header(first));
        Some(word.escape_ascii().to_string())
    }

    #[test]
    fn messages_come_only_between_subscribing_and_unsubscribing() {
        let (db, done) = (Keyspace::new(), AtomicBool::new(false));
        db.set_subscriber_buffer(limit(usize::MAX, usize::MAX));
        let mut client = serve(&db);
        let mut kinds = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    db.publish("c", "tick").unwrap();
                    thread::yield_now();
                }
            });
            for _ in 0..50 {
                send(&mut client, "SUBSCRIBE c");
                kinds.extend([(); 2].map(|()| next_kind(&mut client).unwrap()));
                send(&mut client, "UNSUBSCRIBE\nPING");
                while next_kind(&mut client).unwrap() == "message" {}
                kinds.extend(next_kind(&mut client));
            }
            done.store(true, SeqCst);
        });
        assert_eq!(kinds, ["subscribe", "message", "+PONG"].repeat(50));
    }

    #[test]
    fn a_client_that_does_not_read_stalls_nobody_and_is_hung_up_on() -> Result<()> {
        let db = Keyspace::builder()
            .subscriber_buffer(limit(100, 1 << 20))
            .build()?;
        let mut client = serve(&db);
        send(&mut client, "SUBSCRIBE c");
        assert_eq!(next_kind(&mut client).unwrap(), "subscribe");

        let mut published = 0;
        while db.publish("c", [0; 10_000])? == 1 {
            published += 1;
        }

        assert!(std::iter::from_fn(|| next_kind(&mut client)).count() < published);
        Ok(())
    }
}

#[test]
fn a_waker_that_panics_keeps_no_other_subscriber_asleep() -> Result<()> {
    struct Broken;
    impl Wake for Broken {
        fn wake(self: Arc<Self>) {
            panic!("the runtime is gone");
        }
    }
    let db = Keyspace::new();
    let (mut first, mut second) = (db.subscribe(["c"]), db.subscribe(["c"]));
    let broken = Waker::from(Arc::new(Broken));
    let (first, second) = (pin!(first.recv_async()), pin!(second.recv_async()));
    assert!(first.poll(&mut Context::from_waker(&broken)).is_pending());
    let woken = suspend(second);
    assert_eq!(db.publish("c", "hello")?, 2);
    assert_eq!(woken.try_recv(), Ok(()));
    Ok(())
}

#[test]
fn a_misused_subcommand_is_quoted_as_it_was_sent() {
    let reply = (Keyspace::new().connect()).execute(["PUBSUB", "channels", "a", "b"]);
    let line =
        "ERR unknown subcommand or wrong number of arguments for 'channels'. Try PUBSUB HELP.";
    assert_eq!(reply, Reply::error(line));
}
