//! Settings from a configuration file, and statistics for a report.

use std::time::Duration;

use larder::cache::Locks;
use larder::config::{CacheConfig, KeyspaceConfig};
use larder::persistence::{Durability, Fsync, MemoryStore, SaveRule};
use larder::prelude::*;
use larder::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::fixtures::MINUTE;

fn read<T: DeserializeOwned>(config: Value) -> T {
    serde_json::from_value(config).unwrap()
}

#[track_caller]
fn assert_refused<T: DeserializeOwned>(config: Value, cause: &str) {
    let error = serde_json::from_value::<T>(config).err().unwrap();
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn a_keyspace_takes_its_settings_and_keeps_the_others() -> Result<()> {
    let config = read(json!({
        "max_memory": "64 MiB",
        "eviction": "ALLKEYS-LRU",
        "durability": {
            "fsync": "everysec",
            "save": [{ "after": "5m", "changes": 100 }],
            "rewrite_min_bytes": "1MB",
        },
    }));
    let builder = Keyspace::builder().max_keys(7).store(MemoryStore::new());
    let db = builder.config(&config).build()?;
    assert_eq!((db.max_memory(), db.max_keys()), (Some(64 << 20), Some(7)));
    assert_eq!(db.eviction(), Some(Eviction::AllKeysLru));
    let durability = Durability::default().fsync(Fsync::EverySec);
    let durability = durability.save([SaveRule::new(300, 100)]);
    assert_eq!(db.durability(), Some(durability.rewrite(100, 1_000_000)));
    Ok(())
}

#[test]
fn a_cache_takes_its_settings_and_checks_them_when_it_is_built() -> Result<()> {
    let clock = ManualClock::new();
    let db = Keyspace::builder().clock(clock.clone()).build()?;
    let build = |config| Cache::<u8>::builder(&db, "n").config(&read(config)).build();
    let cache = build(
        json!({ "ttl": "1h", "jitter": 0, "circuit_breaker": { "failures": 1, "pause": "1d" } }),
    )?;
    cache.insert("k", &1)?;
    clock.advance(59 * MINUTE);
    assert_eq!(cache.get("k")?, Some(1));
    clock.advance(2 * MINUTE);
    assert!(cache.get_or_load("k", || Err(Error::Closed)).is_err());
    assert!(cache.stats().circuit_open);
    assert!(matches!(
        build(json!({ "jitter": 2 })),
        Err(Error::InvalidSetting(_))
    ));
    Ok(())
}

#[test]
fn durations_are_read_as_people_write_them() {
    let ttl = |ttl: Value| read::<CacheConfig>(json!({ "ttl": ttl })).ttl;
    for text in ["90m", "1h30m", "1h 30min", " 1.5h ", "90 Minutes", "5400S"] {
        assert_eq!(ttl(json!(text)), Some(90 * MINUTE), "{text}");
    }
    assert_eq!(ttl(json!(0)), Some(Duration::ZERO));
    assert_eq!(ttl(json!("Never")), Some(Duration::MAX));
    assert_eq!(ttl(json!(null)), None);
    assert_refused::<CacheConfig>(json!({ "ttl": 300 }), "unit");
    assert_refused::<CacheConfig>(json!({ "ttl": "5M" }), "`m` for minutes");
    assert_refused::<CacheConfig>(json!({ "ttl": "-5s" }), "\"-5s\" is not a duration");
    assert_refused::<CacheConfig>(json!({ "ttl": "99999999999999999999y" }), "too large");
}

#[test]
fn sizes_are_read_as_people_write_them() {
    let limit = |size: Value| read::<KeyspaceConfig>(json!({ "max_memory": size })).max_memory;
    for size in [
        json!(1536),
        json!("1536"),
        json!("1.5 KiB"),
        json!("1.5kib"),
    ] {
        assert_eq!(limit(size), Some(1536));
    }
    assert_eq!(limit(json!("64MB")), Some(64_000_000));
    assert_refused::<KeyspaceConfig>(json!({ "max_memory": "lots" }), "not a size");
    assert_refused::<KeyspaceConfig>(json!({ "max_memory": -1 }), "not a size");
}

#[test]
fn a_mistyped_name_is_an_error() {
    assert_refused::<KeyspaceConfig>(json!({ "maxmemory": 1 }), "`max_memory`");
    assert_refused::<CacheConfig>(json!({ "tll": "1s" }), "`ttl`");
    assert_refused::<Durability>(json!({ "sync": "no" }), "`fsync`");
    assert_refused::<Eviction>(json!("lru"), "allkeys-lru");
}

#[test]
fn statistics_serialize() -> Result<()> {
    let db = Keyspace::builder().store(MemoryStore::new()).build()?;
    db.get("absent")?;
    assert_eq!(json!(db.stats())["misses"], 1);
    assert_eq!(json!(db.persistence())["logging"], true);
    let replication = json!(db.replication());
    assert_eq!(replication["role"], "primary");
    assert_eq!(
        replication["history"],
        format!("{:040x}", db.replication().history)
    );
    let cache: Cache<u8> = Cache::builder(&db, "n").build()?;
    cache.get("absent")?;
    assert_eq!(json!(cache.stats())["misses"], 1);
    assert_eq!(json!(Locks::new(&db).stats())["acquired"], 0);
    Ok(())
}
