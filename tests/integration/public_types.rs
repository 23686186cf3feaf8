//! What users may do with the public types. A loss here fails to compile.

use std::fmt::Debug;
use std::future::ready;

use larder::cache::{CacheBuilder, KeyFilter, LoadError, LockGuard, Locks, LocksBuilder, Ring};
use larder::data::{ElementScan, Scan};
use larder::eviction::Removal;
use larder::persistence::{Damage, FileStore, MemoryStore};
use larder::prelude::*;
use larder::pubsub::{Message, Subscription};
use larder::rdb::RdbError;
use larder::replication::{Feed, Replica};
use larder::resp::{ProtocolError, ReplyParser, RequestParser};
use larder::testing::{CommandRecord, Fault, InjectedFault};
use larder::{Builder, ClockObserver, Error, Watch};

fn shared<T: Send + Sync + Debug + 'static>() {}

fn handle<T: Clone + Send + Sync + Debug + 'static>() {}

fn error<T: std::error::Error + Clone + Eq + Send + Sync + 'static>() {}

fn spawnable(_: impl Future + Send) {}

#[test]
fn handles_and_values_are_cloned_and_shared_between_threads() {
    handle::<(Keyspace, Bytes, Reply, Message, Removal)>();
    handle::<(ManualClock, ClockObserver, Fault, InjectedFault)>();
    handle::<(FileStore, MemoryStore)>();
    handle::<(Cache<String>, KeyFilter, Locks, Ring)>();
    #[cfg(feature = "redis")]
    handle::<larder::cache::RedisLink>();
    #[cfg(feature = "tokio")]
    handle::<larder::testing::TokioClock>();
}

#[test]
fn builders_guards_and_iterators_are_shared_between_threads() {
    shared::<(Builder, CacheBuilder<String>, LocksBuilder)>();
    shared::<(Watch, LockGuard, CommandRecord, Blocked<Bytes>)>();
    shared::<(Scan, ElementScan<Keyspace, Bytes>, Subscription)>();
    shared::<(Connection, Feed, Replica, ReplyParser, RequestParser)>();
    #[cfg(feature = "redis")]
    shared::<(larder::cache::RedisLinkBuilder, larder::cache::RedisClient)>();
}

#[test]
fn errors_are_compared_cloned_and_boxed() {
    error::<Error>();
    error::<Damage>();
    error::<RdbError>();
    error::<ProtocolError>();
    error::<LoadError<String>>();
}

#[test]
fn futures_move_between_threads() -> larder::Result<()> {
    let db = Keyspace::new();
    spawnable(db.blpop(["jobs"], None));
    spawnable(db.batch_async(|db| db.incr("visits")));
    spawnable(db.subscribe(["news"]).recv_async());
    spawnable(db.connect().execute_async(["PING"]));
    spawnable(Feed::new(&db).next_async());
    spawnable(Locks::new(&db).lock_async("report", None));

    let cache: Cache<u32> = Cache::builder(&db, "number").build()?;
    let load_many = |_| ready(Ok::<_, Error>([(1, 1)]));
    spawnable(cache.get_or_load_async(1, || ready(Ok::<_, Error>(None))));
    spawnable(cache.get_or_load_many_async([1], load_many));
    spawnable(cache.warm_up_async([1], load_many));
    spawnable(cache.insert_async(1, &1));
    spawnable(cache.update_async(1, || ready(Ok::<_, Error>(()))));
    spawnable(cache.invalidate_all_async());
    Ok(())
}
