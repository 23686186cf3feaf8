//! Bytes per key and allocations per operation.
//!
//! Counting them takes the global allocator and larder's heap, which a whole process shares. So
//! this is a binary of its own, and its tests take turns.

use std::future::ready;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Waker};
use std::time::Duration;

use allocation_counter::measure;
use larder::prelude::*;
use larder::{Reply, Result, heap_usage};

const VALUE: &[u8] = &[b'v'; 64];
const HOUR: Duration = Duration::from_secs(3600);

/// Waits for this test's turn, which lasts until its thread has given its blocks back. The
/// thread-locals that do that are made later, and so are dropped sooner.
fn take_turn() {
    static TURN: Mutex<()> = Mutex::new(());
    thread_local! {
        static HELD: MutexGuard<'static, ()> = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    }
    HELD.with(|_| ());
}

fn key(id: usize) -> String {
    format!("key:{id:012}")
}

/// A cache that has room, and no thread of its own to allocate unseen.
fn cache() -> Keyspace {
    let builder = Keyspace::builder().max_memory(1 << 30).seed(1);
    let builder = builder.eviction(Eviction::Adaptive);
    builder.clock(ManualClock::new()).build().unwrap()
}

/// The heap's bytes in use, without the batch of freed blocks that waits for lock-free readers.
fn allocated() -> usize {
    // The end of any keyspace frees that batch.
    drop(Keyspace::new());
    heap_usage().allocated
}

/// Checks that each of `count` items keeps at most `bytes`, and that `used_memory` says so.
#[track_caller]
fn costs_at_most<T>(bytes: f64, count: usize, add: impl Fn(&Keyspace, usize) -> Result<T>) {
    let db = cache();
    db.set("first", "value").unwrap();
    let before = (allocated(), db.stats().used_memory);
    let global = measure(|| (0..count).for_each(|id| drop(add(&db, id).unwrap())));
    let kept = (allocated() - before.0) as f64 + global.bytes_current as f64;
    let counted = (db.stats().used_memory - before.1) as f64;
    let (kept, counted) = (kept / count as f64, counted / count as f64);
    assert!(kept <= bytes, "each costs {kept}");
    assert!((counted / kept - 1.0).abs() < 0.05, "{counted} of {kept}");
}

#[test]
fn a_key_is_one_block_and_its_part_of_a_table() {
    const KEYS: usize = 60_000;
    take_turn();
    let beside = |entry: f64| entry + 22.0;
    costs_at_most(beside(88.0), KEYS, |db, id| db.set(key(id), VALUE));
    costs_at_most(beside(96.0), KEYS, |db, id| db.set_ex(key(id), VALUE, HOUR));
    costs_at_most(beside(24.0), KEYS, |db, id| db.incr(key(id)));
    costs_at_most(beside(24.0), KEYS, |db, id| db.incrby(key(id), 999_999));
}

#[test]
fn elements_cost_little_beside_their_bytes() {
    const ELEMENTS: usize = 30_000;
    take_turn();
    costs_at_most(18.5, ELEMENTS, |db, id| db.rpush("list", [key(id)]));
    costs_at_most(80.0, ELEMENTS, |db, id| {
        db.zadd("board", [((id * 7919 % ELEMENTS) as f64, key(id))])
    });
    costs_at_most(360.0, ELEMENTS / 10, |db, id| {
        let fields = (0..10).map(|field| (format!("field:{field:02}"), key(field)));
        db.hset(key(id), fields)
    });
}

/// How often a call uses the global allocator once the keyspace has met it, and the thread.
fn allocations(mut call: impl FnMut()) -> u64 {
    call();
    measure(call).count_total
}

fn filled() -> Result<Keyspace> {
    let db = cache();
    db.set("string", VALUE)?;
    db.set_ex("timed", VALUE, HOUR)?;
    db.set("counter", 1000)?;
    db.hset("small", [("field", 1000)])?;
    db.pfadd("sketch", (0..5000).map(key))?;
    for id in 0..1000 {
        db.hset("hash", [(id, 1000)])?;
        db.sadd("set", [key(id)])?;
        db.zadd("board", [(id as f64 * 100.0, id)])?;
        db.rpush("list", [id])?;
    }
    Ok(db)
}

#[test]
fn reads_and_writes_in_place_allocate_nothing() -> Result<()> {
    take_turn();
    type Call = fn(&Keyspace) -> Result<()>;
    let calls: &[(&str, Call)] = &[
        ("get", |db| db.get("string").map(drop)),
        ("get a counter", |db| db.get("counter").map(drop)),
        ("get with a TTL", |db| db.get("timed").map(drop)),
        ("get nothing", |db| db.get("missing").map(drop)),
        ("set", |db| db.set("string", VALUE)),
        ("set_ex", |db| db.set_ex("timed", VALUE, HOUR)),
        ("incr", |db| db.incr("counter").map(drop)),
        ("hget", |db| db.hget("hash", 7).map(drop)),
        ("hincrby", |db| db.hincrby("hash", 7, 1).map(drop)),
        ("small hincrby", |db| {
            db.hincrby("small", "field", 1).map(drop)
        }),
        ("sismember", |db| db.sismember("set", "absent").map(drop)),
        ("zrank", |db| db.zrank("board", 7).map(drop)),
        ("zincrby", |db| db.zincrby("board", 1.0, 7).map(drop)),
        ("zpopmin", |db| db.zpopmin("board").map(drop)),
        ("lindex", |db| db.lindex("list", 500).map(drop)),
        ("pfadd", |db| db.pfadd("sketch", ["again"]).map(drop)),
    ];
    let db = filled()?;
    for (name, call) in calls {
        assert_eq!(allocations(|| call(&db).unwrap()), 0, "{name}");
    }
    Ok(())
}

#[test]
fn commands_allocate_no_more_than_their_methods() -> Result<()> {
    take_turn();
    let commands: &[&[&str]] = &[
        &["GET", "string"],
        &["SET", "counter", "1000"],
        &["SET", "timed", "value", "EX", "3600"],
        &["INCR", "counter"],
        &["HGET", "hash", "7"],
        &["HSET", "hash", "7", "2000"],
        &["ZINCRBY", "board", "1", "7"],
    ];
    let mut connection = filled()?.connect();
    for &command in commands {
        let run = || assert!(!matches!(connection.execute(command), Reply::Error(_)));
        assert_eq!(allocations(run), 0, "{command:?}");
    }
    Ok(())
}

#[cfg(feature = "lua")]
#[test]
fn lua_s_modules_do_not_allocate_for_each_element() -> Result<()> {
    take_turn();
    let db = cache();
    db.rpush("words", ["word"; 1000])?;
    let json = format!("{{{}}}", [r#""name":"word""#; 1000].join(","));
    let words = "word ".repeat(1000);
    for (script, input) in [
        ("cjson.decode(ARGV[1])", &*json),
        ("for word in ARGV[1]:gmatch('%a+') do end", &words),
        ("ARGV[1]:gsub('(%a)(%a+)', '%2%1')", &words),
        ("ARGV[1]:gsub('%a+', {})", &words),
        ("redis.call('LRANGE', ARGV[1], 0, -1)", "words"),
    ] {
        let count = allocations(|| drop(db.eval(script, [""; 0], [input]).unwrap()));
        assert!(count < 150, "{script} allocates {count} times");
    }
    Ok(())
}

#[cfg(feature = "lua")]
#[test]
fn a_script_s_reply_takes_no_more_than_the_limit() -> Result<()> {
    take_turn();
    let (db, time, memory) = (cache(), Duration::MAX, 1 << 20);
    db.set_script_limits(larder::script::ScriptLimits { time, memory })?;
    for doubled in [
        "{t, t}",
        "{{t}, {t}}",
        "{map = {t, t}}",
        "{set = {[{t}] = true, [{t}] = true}}",
    ] {
        // The second is deeper than a reply may be, and so ends in errors.
        for depth in [30, 130] {
            let script = format!("local t for i = 1, {depth} do t = {doubled} end return t");
            // A stop discards the interpreter, and this makes the next.
            db.eval("return", [""; 0], [""; 0])?;
            let run = || db.eval(&script, [""; 0], [""; 0]).map(drop);
            let peak = measure(|| assert_eq!(run(), Err(larder::Error::ScriptOutOfMemory)));
            // A tenth is for the tables in Lua's heap.
            assert!(
                peak.bytes_max < memory as u64 * 11 / 10,
                "{script}: {peak:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn mget_allocates_only_its_result() -> Result<()> {
    take_turn();
    let db = filled()?;
    let mget = || drop(db.mget(["string", "counter", "missing"]).unwrap());
    assert_eq!(allocations(mget), 1);
    Ok(())
}

#[test]
fn an_mset_that_cannot_be_refused_keeps_no_old_values() -> Result<()> {
    take_turn();
    let db = Keyspace::new();
    let mset = || db.mset([("one", 1), ("two", 2)]).unwrap();
    assert_eq!(allocations(mset), 0);
    Ok(())
}

#[test]
fn a_sort_that_keeps_the_order_gathers_only_what_it_returns() -> Result<()> {
    take_turn();
    let mut connection = filled()?.connect();
    for key in ["list", "set", "board"] {
        for direction in ["ASC", "DESC"] {
            let command = ["SORT", key, "BY", "nosort", "LIMIT", "2", "5", direction];
            let mut sort = || assert_eq!(connection.execute(command).as_array().unwrap().len(), 5);
            sort();
            // Listing all 1,000 elements would take 16 bytes for each.
            let bytes = measure(sort).bytes_total;
            assert!(bytes < 2000, "{command:?} allocates {bytes} bytes");
        }
    }
    Ok(())
}

#[test]
fn a_range_read_allocates_only_its_result() -> Result<()> {
    take_turn();
    let db = filled()?;
    assert_eq!(allocations(|| drop(db.lrange("list", 5..900).unwrap())), 1);
    assert_eq!(allocations(|| drop(db.smembers("set").unwrap())), 1);
    assert_eq!(allocations(|| drop(db.hgetall("hash").unwrap())), 1);
    assert_eq!(allocations(|| drop(db.zrange("board", ..).unwrap())), 1);
    Ok(())
}

#[test]
fn an_insert_into_a_full_cache_allocates_only_its_entry() -> Result<()> {
    const KEYS: usize = 5_000;
    take_turn();
    let builder = Keyspace::builder().max_keys(KEYS).seed(1);
    let db = builder.eviction(Eviction::Adaptive).build()?;
    let keys = Vec::from_iter((0..4 * KEYS).map(key));
    let mut halves = keys.chunks(2 * KEYS);
    let insert = || {
        for key in halves.next().unwrap() {
            db.set(key, VALUE).unwrap();
        }
    };
    let each = allocations(insert) as f64 / (2 * KEYS) as f64;
    assert!(each <= 1.02, "each insert allocates {each} times");
    Ok(())
}

#[test]
fn a_hit_on_a_live_value_allocates_nothing() -> Result<()> {
    take_turn();
    let db = cache();
    let builder = |name| Cache::live(&db, name).max_entries(100);
    let (value, long_key) = (Arc::new(VALUE), key(1).repeat(10));
    for cache in [
        Cache::new(100),
        builder("timed").time_to_idle(HOUR).build()?,
        builder("tagged").tags(|key| [key]).build()?,
    ] {
        let load = || Result::<_>::Ok(Some(value.clone()));
        let read = || {
            cache.get_or_load(7, load).unwrap();
            cache.get_or_load((7, "seven"), load).unwrap();
            let read = pin!(cache.get_or_load_async(&long_key, || ready(load())));
            assert!(
                read.poll(&mut Context::from_waker(Waker::noop()))
                    .is_ready()
            );
        };
        (0..2).for_each(|_| read());
        assert_eq!(measure(read).count_total, 0);
        assert_eq!(cache.stats().hits, 6);
    }
    Ok(())
}

#[test]
fn a_transaction_does_not_copy_a_long_string_for_a_small_write() -> Result<()> {
    const LEN: usize = 4 << 20;
    take_turn();
    let db = cache();
    db.set("long", vec![0; LEN])?;
    db.append("long", "makes room to grow")?;
    let before = heap_usage().allocated;
    let growth = || heap_usage().allocated.saturating_sub(before);
    db.atomically(["long"], |tx| {
        for round in 0..100 {
            tx.setbit("long", round, true)?;
            tx.append("long", "more")?;
            tx.expire("long", HOUR * (round + 1))?;
            tx.setrange("long", 1000, round)?;
        }
        assert!(growth() < LEN / 16, "{} bytes", growth());
        Ok(())
    })
}

type Fill = fn(&Keyspace, &str) -> Result<()>;

fn elements(count: usize, len: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |id| format!("{id:x<len$}"))
}

fn pairs(count: usize, len: usize) -> impl Iterator<Item = (usize, String)> {
    elements(count, len).enumerate()
}

fn scored(count: usize, len: usize) -> impl Iterator<Item = (f64, String)> {
    pairs(count, len).map(|(id, member)| (id as f64, member))
}

/// Each form of each type.
#[rustfmt::skip]
const FORMS: &[(&str, Fill)] = &[
    ("string", |db, key| db.set(key, [7; 300])),
    ("timed string", |db, key| db.set_ex(key, [7; 300], HOUR)),
    ("long string", |db, key| db.set(key, [7; 9000])),
    ("packed list", |db, key| db.rpush(key, elements(10, 100)).map(drop)),
    ("list", |db, key| db.rpush(key, elements(40, 50).chain(elements(8, 300))).map(drop)),
    ("packed hash", |db, key| db.hset(key, pairs(10, 60)).map(drop)),
    ("hash", |db, key| db.hset(key, pairs(20, 100).chain(pairs(8, 300))).map(drop)),
    ("integers", |db, key| db.sadd(key, (0..20).map(|id| u32::MAX - id)).map(drop)),
    ("packed set", |db, key| db.sadd(key, elements(10, 60)).map(drop)),
    ("set", |db, key| db.sadd(key, elements(20, 100)).map(drop)),
    ("packed sorted set", |db, key| db.zadd(key, scored(10, 60)).map(drop)),
    ("sorted set", |db, key| db.zadd(key, scored(10, 100).chain(scored(4, 300))).map(drop)),
    ("stream", |db, key| db.xadd(key, pairs(4, 300)).map(drop)),
];

/// Writes keys that take 4 MiB, and returns how many.
fn fill_pages(db: &Keyspace, fill: Fill) -> Result<usize> {
    let mut count = 0;
    while count % 64 > 0 || db.stats().used_memory < 4 << 20 {
        fill(db, &key(count))?;
        count += 1;
    }
    Ok(count)
}

#[test]
fn thinly_filled_pages_are_emptied_and_their_values_stay_the_same() -> Result<()> {
    take_turn();
    for (form, fill) in FORMS {
        let db = cache();
        let count = fill_pages(&db, *fill)?;
        let contents = |id| {
            let size = db.connect().execute(["MEMORY", "USAGE", &key(id)]);
            assert!(matches!(size, Reply::Integer(_)));
            Ok((db.dump(key(id))?, size))
        };
        let kept = || {
            (0..count)
                .step_by(8)
                .map(contents)
                .collect::<Result<Vec<_>>>()
        };
        let before = kept()?;
        for id in (1..8).flat_map(|first| (first..count).step_by(8)) {
            db.del(key(id))?;
        }
        let usage = heap_usage();
        assert!(usage.resident < 2 << 20, "{form}: {usage:?}");
        assert!(kept()? == before, "{form}");
    }
    Ok(())
}

#[test]
fn expired_keys_give_back_the_pages_that_they_shared_with_others() -> Result<()> {
    take_turn();
    let clock = ManualClock::new();
    let db = Keyspace::builder().clock(clock.clone()).build()?;
    for id in 0..10_000 {
        let hours = if id % 50 == 0 { 3 } else { 1 };
        db.set_ex(key(id), [7; 1000], hours * HOUR)?;
    }
    clock.advance(2 * HOUR);
    let usage = heap_usage();
    assert!(usage.resident < 2 << 20, "{usage:?}");
    assert_eq!(db.dbsize()?, 200);
    Ok(())
}

#[test]
fn a_dropped_keyspace_gives_back_the_pages_that_it_shared_with_another() -> Result<()> {
    take_turn();
    let (small, large) = (cache(), cache());
    for id in 0..10_000 {
        let db = if id % 50 == 0 { &small } else { &large };
        db.set(key(id), [7; 1000])?;
    }
    let held = large.get(key(1))?;
    drop(large);
    let usage = heap_usage();
    assert!(usage.resident < 1 << 20, "{usage:?}");
    assert_eq!(held.as_deref(), Some(&[7; 1000][..]));
    assert_eq!(small.get(key(50))?, held);
    Ok(())
}

#[test]
fn readers_find_whole_values_while_those_are_moved() -> Result<()> {
    const KEYS: usize = 16_000;
    take_turn();
    let (db, value) = (cache(), |id| key(id).repeat(16));
    let kept = || (0..KEYS).step_by(8);
    let write_all = || (0..KEYS).try_for_each(|id| db.set(key(id), value(id)));
    let thin_out = || {
        let mut others = (1..8).flat_map(|first| (first..KEYS).step_by(8));
        others.try_for_each(|id| db.del(key(id)).map(drop))
    };
    let read = |id| db.get(key(id)).unwrap().expect("it is never removed");
    let addresses = || Vec::from_iter(kept().map(|id| read(id).as_ptr()));
    write_all()?;
    let before = addresses();
    std::thread::scope(|scope| {
        let writer = scope.spawn(thin_out);
        while !writer.is_finished() {
            let held = Vec::from_iter(kept().step_by(100).map(|id| (id, read(id))));
            for (id, found) in kept().map(|id| (id, read(id))).chain(held) {
                assert_eq!(*found, *value(id).as_bytes());
            }
        }
        writer.join().unwrap()
    })?;
    let moved = addresses().into_iter().zip(before).filter(|(a, b)| a != b);
    assert!(moved.count() > KEYS / 8 / 2);
    Ok(())
}
