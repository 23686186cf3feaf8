//! The names that users meet first, together.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use larder::prelude::*;

#[test]
fn every_way_to_make_a_keyspace_offers_the_same_calls() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let limited = Keyspace::builder().max_memory(64 << 20);
    let limited = limited.eviction("allkeys-lru".parse()?).build()?;
    for db in [
        Keyspace::new(),
        Keyspace::cache(64 << 20),
        Keyspace::open(&directory)?,
        limited,
    ] {
        db.set("greeting", "hello")?;
        db.set_ex("code", 4711, Duration::from_secs(30))?;
        let code: Option<i64> = db.get_as("code")?;
        assert_eq!(code, Some(4711));
        db.expire("greeting", Duration::from_secs(60))?;
        assert_eq!(db.get("greeting")?.as_deref(), Some(&b"hello"[..]));
        db.hset("user:1", [("name", "Ann"), ("city", "Oslo")])?;
        db.zadd("board", [(10.0, "ann")])?;
        db.rpush("jobs", ["first", "second"])?;
        db.sadd("tags", ["red"])?;
        let used: usize = db.stats().used_memory;
        assert!(used > 0);

        let received = db.atomically(["from", "to"], |tx| {
            tx.decrby("from", 5)?;
            tx.incrby("to", 5)
        })?;
        assert_eq!(received, 5);

        let mut connection = db.connect();
        let reply: Reply = connection.execute(["SET", "lock", "token", "NX", "PX", "10000"]);
        assert!(reply.is_ok());
        #[cfg(feature = "redis")]
        assert_eq!(
            redis::cmd("INCR")
                .arg("visits")
                .query::<i64>(&mut connection)?,
            1
        );

        let names = Cache::builder(&db, "name").ttl(Duration::from_secs(300));
        let names: Cache<String> = names.build()?;
        let name = names.get_or_load("42", || Ok::<_, std::io::Error>(Some("Ann".into())))?;
        assert_eq!(name.as_deref(), Some("Ann"));
        names.invalidate("42")?;
        assert_eq!(names.get("42")?, None);
    }
    Ok(())
}

#[test]
fn live_values_need_no_encoding() -> Result<(), Box<dyn Error>> {
    struct Order(u64);
    struct Database;
    impl Database {
        fn order(&self, id: u64) -> std::io::Result<Option<Arc<Order>>> {
            Ok(Some(Arc::new(Order(id))))
        }
    }
    struct Template(String);
    impl Template {
        fn size(&self) -> usize {
            self.0.len()
        }
    }
    let (db, database) = (Keyspace::cache(64 << 20), Database);

    let orders: Cache<Arc<Order>> = Cache::new(10_000);
    let order = orders.get_or_load(42, || database.order(42))?;
    assert_eq!(order.unwrap().0, 42);

    let templates: Cache<Arc<Template>> = Cache::live(&db, "template")
        .weigher(|it: &Arc<Template>| it.size())
        .build()?;
    templates.insert("home", &Arc::new(Template("<h1>".into())))?;
    assert_eq!(templates.weight()?, 4);
    Ok(())
}
