//! Scripts and functions on a keyspace. The language itself is tested beside the runtime.

use larder::prelude::*;

#[test]
#[cfg(not(feature = "lua"))]
fn without_lua_eval_names_the_feature_and_flushing_succeeds() {
    let mut connection = Keyspace::new().connect();
    let refusal = connection.execute(["EVAL", "return 1", "0"]);
    assert!(refusal.to_string().contains("feature \"lua\""));
    assert!(connection.execute(["SCRIPT", "FLUSH"]).is_ok());
    assert!(connection.execute(["FUNCTION", "FLUSH", "ASYNC"]).is_ok());
}

#[cfg(feature = "lua")]
mod with_lua {
    use std::thread;
    use std::time::Duration;

    use larder::script::ScriptLimits;
    use larder::{Error, Result};

    use super::*;
    use crate::blocking::finished;
    use crate::fixtures::{PATIENCE, seeded};

    const NONE: [&str; 0] = [];

    fn with_limits(time: Duration, memory: usize) -> Result<Keyspace> {
        let db = Keyspace::new();
        db.set_script_limits(ScriptLimits { time, memory })?;
        Ok(db)
    }

    fn eval(connection: &mut Connection, source: &str) -> Reply {
        connection.execute(["EVAL", source, "0"])
    }

    #[test]
    fn an_error_keeps_earlier_writes() -> Result<()> {
        let db = Keyspace::new();
        let failed = db.eval(
            "redis.call('SET', 'key', 1) return {err = 'NO way'}",
            NONE,
            NONE,
        );
        assert_eq!(failed, Err(Error::Script("NO way".into())));
        assert!(db.exists("key")?);
        Ok(())
    }

    #[test]
    fn a_limit_that_is_passed_while_compiling_gives_the_same_error() -> Result<()> {
        let db = with_limits(Duration::ZERO, 64 << 20)?;
        assert_eq!(db.eval("return 1", NONE, NONE), Err(Error::ScriptOutOfTime));
        Ok(())
    }

    #[test]
    fn a_runaway_is_undone_and_trips_no_watch() -> Result<()> {
        let db = with_limits(Duration::from_millis(50), 64 << 20)?;
        db.set("key", "old")?;
        let watch = db.watch(["key"])?;
        let runaway = "redis.call('FLUSHALL') \
            for i = 1, 1e99 do pcall(redis.call, 'MSET', 'key', i, i, i) end";
        assert_eq!(db.eval(runaway, NONE, NONE), Err(Error::ScriptOutOfTime));
        assert_eq!(db.keys("*")?, ["key"]);
        assert_eq!(
            watch.atomically(["key"], |tx| tx.get("key"))?,
            Some(Some("old".into()))
        );
        assert_eq!(db.eval("return 1", NONE, NONE)?, Reply::Integer(1));
        Ok(())
    }

    #[test]
    fn what_a_script_stores_counts_against_its_memory() -> Result<()> {
        let db = with_limits(PATIENCE, 1 << 20)?;
        let hoard = "local s = ('x'):rep(1e4) while true do redis.pcall('RPUSH', 'list', s) end";
        assert_eq!(db.eval(hoard, NONE, NONE), Err(Error::ScriptOutOfMemory));
        assert_eq!(db.dbsize()?, 0);
        Ok(())
    }

    #[test]
    fn what_waits_for_a_script_to_commit_counts_against_its_memory() -> Result<()> {
        let db = with_limits(PATIENCE, 1 << 20)?;
        let _subscription = db.subscribe(["name"]);
        for command in ["PUBLISH", "SET"] {
            let flood =
                "local s = ('x'):rep(1e5) for _ = 1, 100 do redis.call(ARGV[1], 'name', s) end";
            assert_eq!(
                db.eval(flood, NONE, [command]),
                Err(Error::ScriptOutOfMemory)
            );
        }
        Ok(())
    }

    #[test]
    fn a_stop_inside_exec_undoes_only_the_script() -> Result<()> {
        let db = with_limits(PATIENCE, 1 << 20)?;
        let runaway = "redis.call('INCRBY', 'n', 100) string.rep('x', 1e9)";
        let commands = [
            &["MULTI"][..],
            &["INCR", "n"],
            &["EVAL", runaway, "0"],
            &["INCR", "n"],
            &["EXEC"],
        ];
        let stopped = Reply::error("ERR Script stopped: it ran past its memory limit");
        let replies = db.connect().execute_batch(commands);
        assert_eq!(replies[4], Reply::array([1.into(), stopped, 2.into()]));
        Ok(())
    }

    #[test]
    fn a_stopped_script_publishes_nothing() -> Result<()> {
        let db = with_limits(PATIENCE, 1 << 20)?;
        let mut news = db.subscribe(["news"]);
        let publish = "redis.call('PUBLISH', 'news', ARGV[1]) string.rep('x', ARGV[1])";
        assert_eq!(
            db.eval(publish, NONE, [1 << 30]),
            Err(Error::ScriptOutOfMemory)
        );
        db.eval(publish, NONE, [1])?;
        assert_eq!(*news.next().unwrap()?.payload(), "1");
        Ok(())
    }

    #[test]
    fn select_stays_inside_the_script() -> Result<()> {
        let db = Keyspace::new().select(2)?;
        let mut connection = db.connect();
        eval(
            &mut connection,
            "redis.call('SET', 'a', 1) redis.call('SELECT', 3) redis.call('SET', 'b', 1)",
        );
        assert_eq!(connection.database(), 2);
        assert!(db.exists("a")? && db.select(3)?.exists("b")?);
        Ok(())
    }

    #[test]
    fn flags_decide_what_runs_over_the_limit() -> Result<()> {
        let db = seeded(Eviction::NoEviction).max_keys(1).build()?;
        let mut connection = db.connect();
        let set = "return redis.call('SET', 'new', 1)";
        assert!(
            eval(
                &mut connection,
                "return redis.call('MSET', 1, 1, 2, 2, 3, 3)"
            )
            .is_ok()
        );
        for refused in [set, "#!lua\nreturn 1"] {
            assert!(
                eval(&mut connection, refused)
                    .as_error()
                    .unwrap()
                    .starts_with(b"OOM")
            );
        }
        assert!(eval(&mut connection, "#!lua flags=no-writes\nreturn {ok = 'OK'}").is_ok());
        for first in ["redis.call('DEL', 'absent')", "#!lua flags=allow-oom\n"] {
            assert!(eval(&mut connection, &format!("{first} {set}")).is_ok());
        }
        Ok(())
    }

    #[test]
    fn a_script_evicts_down_to_the_limit_afterwards() -> Result<()> {
        let db = seeded(Eviction::AllKeysLru).max_keys(10).build()?;
        let many = "for i = 1, 50 do redis.call('SET', i, i) end return redis.call('DBSIZE')";
        assert_eq!(db.eval(many, NONE, NONE)?, Reply::Integer(50));
        assert_eq!(db.dbsize()?, 10);
        Ok(())
    }

    #[test]
    fn nested_commands_and_errors_are_counted_once() {
        let mut connection = Keyspace::new().connect();
        eval(
            &mut connection,
            "redis.call('SET', 'a', 1) redis.pcall('LPOP', 'a') redis.call('LPOP', 'a')",
        );
        let info = connection.execute(["INFO", "all"]);
        for figure in [
            "cmdstat_lpop:calls=2,",
            "errorstat_WRONGTYPE:count=2\r",
            "cached_scripts:1\r",
        ] {
            assert!(
                info.as_str().unwrap().contains(figure),
                "{figure} in {info}"
            );
        }
    }

    #[test]
    fn a_script_cannot_run_inside_atomically() {
        let db = Keyspace::new();
        let nested = db.atomically(["key"], |_| db.eval("return 1", NONE, NONE));
        assert_eq!(nested, Err(Error::Reentrant));
    }

    #[test]
    fn a_push_to_an_undeclared_key_serves_a_waiting_move() -> Result<()> {
        let db = seeded(Eviction::NoEviction).build()?;
        thread::scope(|scope| {
            let waiter =
                scope.spawn(|| db.connect().execute(["BRPOPLPUSH", "jobs", "taken", "60"]));
            let info = || db.connect().execute(["INFO", "clients"]);
            while !info().as_str().unwrap().contains("blocked_clients:1") {
                thread::yield_now();
            }
            let push = "redis.call('RPUSH', 'jobs', 'job') return redis.call('LLEN', 'jobs')";
            assert_eq!(db.eval(push, NONE, NONE)?, Reply::Integer(1));
            assert_eq!(db.llen("taken")?, 1);
            assert_eq!(waiter.join().unwrap(), Reply::bulk("job"));
            Ok(())
        })
    }

    #[test]
    fn a_stopped_script_serves_no_waiter() -> Result<()> {
        let db = with_limits(PATIENCE, 1 << 20)?;
        let mover = db.blmove("jobs", "taken", End::Front, End::Back, None);
        let push = "redis.call('RPUSH', 'jobs', ARGV[1]) string.rep('x', ARGV[1])";
        assert_eq!(
            db.eval(push, NONE, [1 << 30]),
            Err(Error::ScriptOutOfMemory)
        );
        assert_eq!((db.stats().blocked, db.dbsize()?), (1, 0));
        db.eval(push, NONE, [1])?;
        assert_eq!(finished(mover)?, Some("1".into()));
        Ok(())
    }

    #[test]
    fn nothing_blocks_in_a_script() -> Result<()> {
        let db = Keyspace::new();
        for command in [
            "BLPOP list 0",
            "BLMOVE list other LEFT LEFT 0",
            "BZMPOP 0 1 board MIN",
            "XREAD BLOCK 0 STREAMS stream $",
        ] {
            let reply = db.eval("return redis.call(unpack(ARGV))", NONE, command.split(' '))?;
            assert_eq!(reply, Reply::Null, "{command}");
        }
        Ok(())
    }

    #[test]
    fn only_a_script_gets_an_unsorted_set_in_alphabetical_order() {
        let mut connection = Keyspace::new().connect();
        connection.execute(["SADD", "set", "b", "9", "a", "10"]);
        let sorted = eval(
            &mut connection,
            "return redis.call('SORT', 'set', 'BY', 'nosort')",
        );
        assert_eq!(sorted, Reply::array(["10", "9", "a", "b"]));
        let unsorted = connection.execute(["SORT", "set", "BY", "nosort"]);
        assert_eq!(unsorted, Reply::array(["b", "9", "a", "10"]));
    }

    /// Scripts lock in any order, while others lock the same few shards in ascending order.
    #[test]
    fn undeclared_keys_are_isolated_and_never_deadlock() -> Result<()> {
        const ACCOUNTS: usize = 12;
        const TRANSFER: &str = "redis.call('DECR', ARGV[1]) redis.call('INCR', ARGV[2])";
        const SUM: &str = "local sum = 0 \
            for _, key in ipairs(ARGV) do sum = sum + (redis.call('GET', key) or 0) end return sum";
        let db = Keyspace::new();
        type Task = fn(&Keyspace, usize, usize) -> Result<()>;
        let tasks: [Task; 5] = [
            |db, from, to| db.eval(TRANSFER, NONE, [from, to]).map(drop),
            |db, from, to| db.atomically([from, to], |tx| tx.decr(from).and(tx.incr(to)).map(drop)),
            |db, _, _| {
                db.eval(SUM, NONE, 0..ACCOUNTS)
                    .map(|sum| assert_eq!(sum, Reply::Integer(0)))
            },
            |db, _, _| {
                let balances = db.mget(0..ACCOUNTS)?.into_iter().flatten();
                let sum: Result<i64> = balances.map(|it| it.parse::<i64>()).sum();
                sum.map(|sum| assert_eq!(sum, 0))
            },
            |db, from, to| {
                let (from, to) = (from.to_string(), to.to_string());
                let commands = [
                    &["MULTI"][..],
                    &["EVAL", TRANSFER, "0", &from, &to],
                    &["EXEC"],
                ];
                assert_eq!(
                    db.connect().execute_batch(commands)[2],
                    Reply::array([Reply::Null])
                );
                Ok(())
            },
        ];
        thread::scope(|scope| {
            for task in tasks {
                let db = &db;
                scope.spawn(move || {
                    (0..2000).for_each(|n| task(db, n % ACCOUNTS, n * 7 % 11).unwrap());
                });
            }
        });
        Ok(())
    }
}
