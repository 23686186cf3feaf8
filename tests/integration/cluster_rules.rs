//! The rules of Redis Cluster, as an option.

use larder::Result;
use larder::prelude::*;

fn clustered() -> Keyspace {
    Keyspace::builder().cluster_rules().build().unwrap()
}

fn cross_slot() -> Reply {
    Reply::error("CROSSSLOT Keys in request don't hash to the same slot")
}

#[test]
fn commands_and_transactions_across_slots_change_nothing() -> Result<()> {
    let db = clustered();
    let mut connection = db.connect();
    let mut run = |line: &str| connection.execute(line.split(' '));
    assert_eq!(run("MSET a 1 b 2"), cross_slot());
    assert_eq!(run("EVAL return 2 a b"), cross_slot());
    let replies = ["MULTI", "SET a 1", "SET b 2", "EXEC"].map(&mut run);
    assert_eq!(replies[3], cross_slot());
    assert_eq!(db.dbsize()?, 0);
    assert!(!run("SUNSUBSCRIBE a b").is_error());
    assert!(run("MSET {user}a 1 b{user} 2").is_ok());
    Ok(())
}

#[test]
fn typed_methods_may_mix_slots() -> Result<()> {
    let db = clustered();
    db.mset([("a", 1), ("b", 2)])?;
    db.atomically(["a", "b"], |tx| tx.rename("a", "b"))?;
    assert_eq!(db.get_as("b")?, Some(1));
    Ok(())
}

#[test]
fn cluster_commands_need_the_option() {
    let keyslot = |db: Keyspace| db.connect().execute(["CLUSTER", "KEYSLOT", "x{a}"]);
    assert_eq!(keyslot(clustered()).as_integer(), Some(15495));
    let disabled = Reply::error("ERR This instance has cluster support disabled");
    assert_eq!(keyslot(Keyspace::new()), disabled);
}

#[cfg(all(unix, feature = "lua"))]
mod with_redis {
    use std::net::TcpListener;
    use std::thread;

    use rand::prelude::*;

    use super::*;
    use crate::fixtures::MILLISECOND;
    use crate::frame;
    use crate::larder_server::LarderServer;
    use crate::redis_server::RedisServer;
    use crate::server::{Server, Step, assert_same_replies, step};

    /// Each runs with `$` in the slot of `a`, and then in another.
    const COMMANDS: &str = "\
        MGET a $;MSET a 1 $ 2;MSET a 1 $;MSETNX a 1 $ 2;MSETEX 2 a 1 $ 2;LCS a $;EXISTS a $;\
        TOUCH a $;RENAME a $;RENAMENX a $;COPY a $;UNLINK a $;DEL a $;BITOP AND a $;PFCOUNT a $;\
        PFMERGE a $;DEL a;LMOVE a $ LEFT LEFT;RPOPLPUSH a $;LMPOP 2 a $ LEFT;BLPOP a $ x;\
        BRPOP a $ x;BLMOVE a $ LEFT LEFT x;BRPOPLPUSH a $ x;BLMPOP x 2 a $ LEFT;SMOVE a $ m;\
        SINTER a $;SUNION a $;SDIFF a $;SINTERCARD 2 a $;SINTERSTORE a $;SUNIONSTORE a $;\
        SDIFFSTORE a $;ZUNION 2 a $;ZINTER 2 a $;ZDIFF 2 a $;ZINTERCARD 2 a $;ZUNIONSTORE a 1 $;\
        ZUNIONSTORE a 2 $;ZINTERSTORE a 1 $;ZDIFFSTORE a 1 $;ZRANGESTORE a $ 0 1;ZMPOP 2 a $ MIN;\
        BZPOPMIN a $ x;BZPOPMAX a $ x;BZMPOP x 2 a $ MIN;XREAD STREAMS a $ 0 0;\
        XREADGROUP GROUP g c STREAMS a $ 0 0;GEORADIUS a 0 0 1 m STORE $;\
        GEORADIUSBYMEMBER a m 1 m STOREDIST $;GEOSEARCHSTORE a $ FROMLONLAT 0 0 BYRADIUS 1 m;\
        SORT a STORE $;SORT a BY $*;SORT a BY *$;SORT a BY $;SORT a GET $*;SORT_RO a GET $;\
        SORT a GET #;SORT a BY $* junk;SORT a junk BY $*;SORT a GET a;SORT a GET $*->f;\
        SELECT 0;SELECT 1;SELECT -1;SELECT 99;SELECT x;MOVE a 0;MOVE a x;SWAPDB 0 0;SWAPDB x y;\
        COPY a $ DB 0;COPY a $ DB 1;COPY a $ DB x;\
        DEL $;SET a 1;CLUSTER COUNTKEYSINSLOT 15495;CLUSTER GETKEYSINSLOT 15495 0;\
        CLUSTER COUNTKEYSINSLOT 16384;CLUSTER COUNTKEYSINSLOT x;CLUSTER GETKEYSINSLOT 1 -1;\
        CLUSTER GETKEYSINSLOT 0 9;INFO cluster;CONFIG GET cluster-enabled;\
        READONLY;READWRITE;ASKING;CLUSTER KEYSLOT;\
        PUBLISH a $;SPUBLISH a $;PUBSUB SHARDNUMSUB a $;SSUBSCRIBE a b;\
        WATCH a $;UNWATCH;WATCH a;MULTI;SET $ 1;EXEC;MULTI;SET a 1;PING;SET $ 1;EXEC;EXEC;\
        MULTI;MGET a $;EXEC;MULTI;SET a 1;SET $ 1;NOPE;EXEC;MULTI;NOPE;SET a 1;SET $ 1;EXEC;\
        MULTI;SELECT 1;GET a;EXEC;MULTI;SPUBLISH a m;GET $;EXEC;MULTI;GET a;GET $;DISCARD;\
        MULTI;GET a;EVAL return 1 $;EXEC;EVAL return 3 a $;FCALL f 2 a $;EVALSHA x 2 a $;FLUSHALL";

    const SCRIPTS: &str = "\
        EVAL|@return 1|2|a|$
        EVAL|@return redis.call('get', '$')|1|a
        EVAL_RO|@return redis.call('get', '$')|1|a
        EVAL|@redis.call('get', 'a') return redis.call('get', '$')|0
        EVAL|@return redis.call('mget', 'a', '$')|0
        EVAL|@return redis.pcall('mget', 'a', '$')|1|a
        EVAL|@return redis.call('spublish', '$', 'm')|1|a
        EVAL|@return redis.call('select', 1)|0
        MULTI\nGET|a\nEVAL|@return redis.call('get', '$')|0\nEXEC";

    const FUNCTIONS: &str = "\
        FUNCTION|LOAD|REPLACE|#!lua name=l~redis.register_function('f', function() \
            return redis.call('get', '$') end)
        FCALL|f|1|a\nFCALL|f|0";

    fn node_with_every_slot() -> RedisServer {
        let free = TcpListener::bind("127.0.0.1:0").unwrap();
        let bus = free.local_addr().unwrap().port().to_string();
        drop(free);
        let options = [
            "--cluster-enabled",
            "yes",
            "--bind",
            "127.0.0.1",
            "--cluster-port",
            &bus,
        ];
        let mut redis = RedisServer::start_with(&options);
        assert_eq!(
            redis.call(&step(0, "CLUSTER|ADDSLOTSRANGE|0|16383")),
            b"+OK\r\n"
        );
        let is_up = (0..3000).any(|_| {
            thread::sleep(10 * MILLISECOND);
            !frame::is_error(&redis.call(&step(0, "GET|a")))
        });
        assert!(is_up);
        redis
    }

    #[test]
    #[ignore = "needs Redis 8.8"]
    fn replies_are_those_of_a_node_that_has_every_slot() {
        let (mut larder, mut redis) = (LarderServer::default(), node_with_every_slot());
        larder.db = clustered();
        let mut lines = vec![
            COMMANDS.replace(' ', "|").replace(';', "\n"),
            FUNCTIONS.into(),
        ];
        lines.push(SCRIPTS.replace('@', ""));
        for flags in ["", "no-writes", "allow-cross-slot-keys", "no-cluster"] {
            lines.push(SCRIPTS.replace('@', &format!("#!lua flags={flags}~")));
        }
        for other in ["{a}b", "{b}a"] {
            assert_same_replies(
                &mut larder,
                &mut redis,
                &lines.join("\n").replace('$', other),
            );
        }

        for protocol in [2, 3] {
            let [ours, theirs] = [&mut larder as &mut dyn Server, &mut redis].map(|server| {
                server.call(&step(0, &format!("HELLO|{protocol}")));
                server.call(&step(0, "SET|a|1"));
                let mut ask = |line| {
                    let reply = server.call(&step(0, &format!("CLUSTER|{line}")));
                    String::from_utf8(reply).unwrap()
                };
                let (id, nodes) = (ask("MYID"), ask("NODES"));
                let facts = [ask("SLOTS"), ask("SHARDS"), ask("GETKEYSINSLOT|15495|9")];
                let info = Vec::from_iter(ask("INFO").lines().skip(1).take(11).map(String::from));
                // The port of the bus comes before the flags.
                let flags = nodes.splitn(3, ' ').last().unwrap().to_owned();
                (facts.concat().replace(&id, "ID"), info, flags)
            });
            assert_eq!(ours, theirs);
        }

        let mut rng = SmallRng::seed_from_u64(1);
        for len in (0..12).cycle().take(2000) {
            let key: Vec<_> = (0..len)
                .map(|_| *b"{}ab\0\xff".choose(&mut rng).unwrap())
                .collect();
            let keyslot = Step::new(0, &[b"CLUSTER", b"KEYSLOT", &key]);
            assert_eq!(larder.call(&keyslot), redis.call(&keyslot), "{key:?}");
        }
    }
}
