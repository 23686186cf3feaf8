//! Live values, and what makes a cache its own: limits, length, listener and atomic changes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::{Mutex, OnceLock};

use larder::cache::{Codec, MessagePack};
use larder::eviction::RemovalCause::{self, *};
use larder::{Error, Stats};
use serde::{Deserialize, Serialize};

use super::*;
use crate::fixtures::{MILLISECOND, fill, seeded};

/// Runs `check` on a live and on an encoded builder, each in a keyspace from `keyspace`.
fn both_kinds(
    keyspace: impl Fn() -> larder::Builder,
    check: impl Fn(CacheBuilder<u32>, &Keyspace, &ManualClock) -> Result<()>,
) -> Result<()> {
    [live_numbers, numbers].iter().try_for_each(|builder| {
        let clock = ManualClock::new();
        let db = keyspace().clock(clock.clone()).build()?;
        check(builder(&db), &db, &clock)
    })
}

#[test]
fn a_hit_shares_the_value_and_removing_it_lets_it_go() -> Result<()> {
    let (cache, value) = (Cache::new(10), Arc::new(Mutex::new(1)));
    cache.insert("k", &value)?;
    assert!(Arc::ptr_eq(&cache.get("k")?.unwrap(), &value));
    cache.invalidate("k")?;
    eventually(|| Arc::strong_count(&value) == 1);
    cache.insert("k", &value)?;
    drop(cache);
    eventually(|| Arc::strong_count(&value) == 1);
    Ok(())
}

#[test]
fn a_number_and_its_text_are_one_key() -> Result<()> {
    both_kinds(Keyspace::builder, |builder, _, _| {
        let cache = builder.build()?;
        for number in [0, 42, u64::MAX - 1, u64::MAX] {
            cache.insert(number.to_string(), &1)?;
            assert_eq!(cache.get(number)?, Some(1));
            cache.insert(number, &2)?;
            assert_eq!(cache.get(number.to_string())?, Some(2));
            assert_eq!(cache.get(format!("0{number}"))?, None);
        }
        assert_eq!([cache.get(42_i8)?, cache.get(42_u128)?], [Some(2); 2]);
        assert_eq!([cache.get(-42)?, cache.get(-1_i64)?], [None; 2]);
        cache.invalidate("42")?;
        assert_eq!((cache.get(42)?, cache.len()?), (None, 3));
        Ok(())
    })
}

#[test]
fn a_new_cache_holds_exactly_its_capacity() -> Result<()> {
    for capacity in [0, 1, 100, 3000] {
        let cache = Cache::new(capacity);
        for key in 0..4000 {
            assert_eq!(cache.get_or_load(key, gives(key))?, Some(key));
        }
        assert_eq!([cache.len()?, cache.iter()?.len()], [capacity; 2]);
    }
    assert!(Cache::<u32>::new(usize::MAX).is_empty()?);
    Ok(())
}

#[test]
fn live_values_share_loads_and_lose_every_race_with_a_write() -> Result<()> {
    let namesakes = || {
        let db = Keyspace::new();
        Ok([live_numbers(&db).build()?, live_numbers(&db).build()?])
    };
    races::overtake(namesakes)?;
    races::churn(namesakes()?);
    loads::stampede(&Cache::new(10));
    Ok(())
}

#[test]
fn live_values_expire_go_stale_and_can_be_pinned() -> Result<()> {
    let (db, clock) = with_clock()?;
    let builder = live_numbers(&db).serve_stale(MINUTE).max_entries(10);
    let cache = builder.build()?;
    cache.insert("before", &1)?;
    cache.pin("before")?;
    cache.pin("after")?;
    cache.get_or_load("after", gives(2))?;
    (0..500).try_for_each(|key| cache.insert(key, &0))?;
    cache.insert("k", &3)?;
    clock.advance(MINUTE - MILLISECOND);
    assert_eq!(cache.get("k")?, Some(3));
    clock.advance(MILLISECOND);
    assert_eq!(cache.get("k")?, None);
    assert_eq!(cache.get_or_stale("k", fails)?.into_value(), Some(3));
    clock.advance(1000 * MINUTE);
    assert_eq!(
        [cache.get("before")?, cache.get("after")?],
        [Some(1), Some(2)]
    );
    assert_eq!(cache.len()?, 2);
    Ok(())
}

#[test]
fn a_plain_live_value_ends_at_its_deadline_unless_it_was_pinned_in_time() -> Result<()> {
    let (db, clock) = with_clock()?;
    let cache = live_numbers(&db).build()?;
    for key in ["early", "late"] {
        cache.get_or_load(key, gives(1))?;
    }
    clock.advance(MINUTE - MILLISECOND);
    cache.pin("early")?;
    assert_eq!(cache.get("late")?, Some(1));
    clock.advance(MILLISECOND);
    cache.pin("late")?;
    assert_eq!([cache.get("early")?, cache.get("late")?], [Some(1), None]);
    clock.advance(1000 * MINUTE);
    assert_eq!((cache.get("early")?, cache.len()?), (Some(1), 1));
    Ok(())
}

/// Only on the system's clock does a hit skip reading the time.
#[test]
fn a_value_is_due_or_stale_on_the_system_clock_however_far_its_deadline_is() -> Result<()> {
    const HOUR: Duration = Duration::from_secs(3600);
    for builder in [numbers, live_numbers] {
        let db = Keyspace::new();
        let cache = builder(&db).ttl(HOUR).build()?;
        let eager = builder(&db).ttl(4 * HOUR).refresh_ahead(2 * HOUR).build()?;
        cache.insert("k", &1)?;
        assert_eq!(cache.get_or_load("k", must_not_load)?, Some(1));
        assert_eq!(eager.get_or_load("k", gives(2))?, Some(2));

        let graceful = builder(&db).ttl(MILLISECOND).serve_stale(HOUR).build()?;
        graceful.insert("k", &3)?;
        eventually(|| graceful.get("k") == Ok(None));
        assert_eq!(graceful.get_or_stale("k", fails)?.into_value(), Some(3));
    }
    Ok(())
}

#[test]
fn commands_and_snapshots_never_see_live_values() -> Result<()> {
    let db = Keyspace::new();
    let cache = live_numbers(&db).build()?;
    cache.insert("k", &1)?;
    let mut snapshot = Vec::new();
    db.save_to(&mut snapshot)?;
    let restored = Keyspace::builder().load_from(&snapshot[..])?;
    assert_eq!((db.keys("*")?.len(), restored.stats().keys), (0, 0));
    Ok(())
}

#[test]
fn weighed_values_count_toward_the_limit_of_their_keyspace() -> Result<()> {
    let db = Keyspace::cache(1 << 20);
    let pages = || Cache::<Arc<[u8]>>::live(&db, "page");
    assert!(pages().build().unwrap_err().to_string().contains("weigher"));
    pages().max_entries(10).build()?;

    let cache = pages().weigher(|page| page.len()).build()?;
    (0..100).try_for_each(|key| cache.insert(key, &[0; 50_000].into()))?;
    let Stats { used_memory, .. } = db.stats();
    assert!((900_000..=1 << 20).contains(&used_memory), "{used_memory}");
    assert_eq!(cache.weight()?, cache.len()? * 50_000);
    Ok(())
}

#[test]
fn settings_that_do_not_go_together_are_named() -> Result<()> {
    let db = Keyspace::new();
    let _open = Cache::<u8>::live(&db, "bytes").build()?;
    let flawed = [
        ("weigher", live_numbers(&db).max_weight(10)),
        ("weigher", numbers(&db).weigher(|_| 1)),
        ("time_to_idle", numbers(&db).time_to_idle(MINUTE)),
        ("codec", live_numbers(&db).second_level(Keyspace::new())),
        (
            "refresher",
            numbers(&db).serve_stale(MINUTE).soft_timeout(SECOND),
        ),
        (
            "serve_stale",
            numbers(&db).refresher(|_| fails()).soft_timeout(SECOND),
        ),
        ("another kind", Cache::live(&db, "bytes")),
        ("another kind", Cache::builder(&db, "bytes")),
    ];
    for (setting, builder) in flawed {
        let message = builder.build().unwrap_err().to_string();
        assert!(message.contains(setting), "{message}");
    }
    Ok(())
}

/// Runs its closure as it is cloned and as it is dropped.
struct Meddler(Arc<dyn Fn() + Send + Sync>);

impl Clone for Meddler {
    fn clone(&self) -> Self {
        self.0();
        Self(self.0.clone())
    }
}

impl Drop for Meddler {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn clone_and_drop_may_use_the_cache() -> Result<()> {
    let (cache, uses) = (Cache::<Meddler>::new(2), Arc::new(AtomicUsize::new(0)));
    let value = Meddler(Arc::new({
        let (cache, uses) = (cache.clone(), uses.clone());
        move || {
            let used = cache.invalidate("other").and(cache.contains_key(0));
            uses.fetch_add(used.map_or(1000, |_| 1), SeqCst);
        }
    }));
    for key in 0..10 {
        cache.insert(key, &value)?;
        cache.get(key)?;
    }
    cache.invalidate_all()?;
    eventually(|| uses.load(SeqCst) == 40);
    Ok(())
}

#[test]
fn clone_and_drop_may_panic() -> Result<()> {
    let (cache, panics) = (Cache::new(10), Arc::new(AtomicBool::new(false)));
    let value = Meddler(Arc::new({
        let panics = panics.clone();
        move || assert!(!panics.swap(false, SeqCst))
    }));
    cache.insert("k", &value)?;
    panics.store(true, SeqCst);
    assert!(catch_unwind(AssertUnwindSafe(|| cache.get("k"))).is_err());
    assert!(cache.get("k")?.is_some());

    panics.store(true, SeqCst);
    cache.invalidate("k")?;
    eventually(|| !panics.load(SeqCst));
    cache.get_or_insert_with("k", || value.clone());
    assert!(cache.contains_key("k")?);
    Ok(())
}

struct CountsDecodes(Arc<AtomicUsize>);

impl Codec<u32> for CountsDecodes {
    fn format(&self) -> String {
        Codec::<u32>::format(&MessagePack)
    }

    fn encode(&self, value: &u32) -> Result<Vec<u8>> {
        MessagePack.encode(value)
    }

    fn decode(&self, bytes: &[u8]) -> Result<u32> {
        self.0.fetch_add(1, SeqCst);
        MessagePack.decode(bytes)
    }
}

#[test]
fn a_copy_of_the_second_level_is_decoded_once() -> Result<()> {
    let (shared, decodes) = (Keyspace::new(), Arc::new(AtomicUsize::new(0)));
    let live = || {
        let builder = live_numbers(&Keyspace::new()).codec(CountsDecodes(decodes.clone()));
        builder.second_level(shared.clone()).build()
    };
    let (here, there) = (
        live()?,
        numbers(&Keyspace::new())
            .second_level(shared.clone())
            .build()?,
    );
    for value in [1, 2] {
        there.insert("k", &value)?;
        for _ in 0..5 {
            assert_eq!(here.get_or_load("k", must_not_load)?, Some(value));
        }
        assert_eq!(decodes.load(SeqCst), value as usize);
    }
    here.get_or_load("loaded", gives(3))?;
    assert_eq!([here.get("loaded")?, there.get("loaded")?], [Some(3); 2]);
    races::churn([here, live()?]);
    Ok(())
}

#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize)]
struct OrderId {
    shop: String,
    number: u64,
}

#[test]
fn callbacks_and_iteration_get_the_key_type() -> Result<()> {
    both_kinds(Keyspace::builder, |builder, _, _| {
        let (sender, removals) = std::sync::mpsc::channel();
        let builder = builder.key_type::<OrderId>();
        let cache = (builder.fallback(|id| Some(id.number as u32)))
            .on_removal(move |id, _, _| sender.send(id).unwrap())
            .build()?;
        let id = OrderId {
            shop: "tea".into(),
            number: 7,
        };
        assert_eq!(cache.get_or_stale(&id, fails)?.into_value(), Some(7));
        cache.insert(&id, &1)?;
        assert_eq!(Vec::from_iter(cache.iter()?), [(id.clone(), 1)]);
        assert_eq!(cache.remove(&id)?, Some(1));
        assert_eq!(removals.try_recv(), Ok(id));
        Ok(())
    })
}

#[test]
fn a_cache_with_its_own_limit_evicts_only_its_own_keys() -> Result<()> {
    let keyspace = || seeded(Eviction::AllKeysLru).max_keys(1000);
    both_kinds(keyspace, |builder, db, _| {
        fill(db, 0..900)?;
        let cache = builder.max_entries(50).build()?;
        (0..2000).try_for_each(|key| cache.insert(key, &key))?;
        assert_eq!([cache.len()?, cache.keys()?.len()], [50; 2]);
        cache.invalidate_all()?;
        assert_eq!((cache.len()?, db.dbsize()?), (0, 900));
        Ok(())
    })
}

#[test]
fn a_limit_in_weight_holds() -> Result<()> {
    let db = Keyspace::new();
    for builder in [numbers(&db), live_numbers(&db).weigher(|_| 70)] {
        let cache = builder.max_weight(5000).build()?;
        (0..500).try_for_each(|key| cache.insert(key, &key))?;
        assert!((4900..=5000).contains(&cache.weight()?));
    }
    Ok(())
}

#[test]
fn entries_make_room_for_each_other_under_noeviction() -> Result<()> {
    both_kinds(
        || Keyspace::builder().max_keys(100),
        |builder, db, _| {
            fill(db, 0..60)?;
            let cache = builder.build()?;
            for key in 0..500 {
                cache.get_or_load(key, gives(key))?;
                assert_eq!(cache.get_or_load(key, must_not_load)?, Some(key));
            }
            assert_eq!((cache.len()?, cache.stats().refused), (40, 0));
            assert_eq!(db.keys("[0-9]*")?.len(), 60);
            assert_eq!(db.set("one more", 1), Err(Error::OutOfMemory));
            Ok(())
        },
    )
}

#[test]
fn the_listener_hears_each_value_go_and_may_use_the_cache() -> Result<()> {
    both_kinds(Keyspace::builder, |builder, _, clock| {
        let heard = Arc::new(Mutex::new(Vec::<(Bytes, u32, RemovalCause)>::new()));
        let itself = Arc::new(OnceLock::<Cache<u32>>::new());
        let listener = {
            let (heard, itself) = (heard.clone(), Arc::downgrade(&itself));
            move |key, value, cause| {
                itself.upgrade().unwrap().get().unwrap().len().unwrap();
                heard.lock().unwrap().push((key, value, cause));
            }
        };
        let cache = builder.max_entries(1).on_removal(listener).build()?;
        itself.get_or_init(|| cache.clone());
        cache.insert("a", &1)?;
        cache.insert("a", &2)?;
        cache.insert("b", &3)?;
        cache.invalidate("b")?;
        cache.get_or_load("absent", || Loaded::Ok(None))?;
        cache.insert("c", &4)?;
        clock.advance(2 * MINUTE);
        let expected = [
            ("a", 1, Replaced),
            ("a", 2, Evicted),
            ("b", 3, Deleted),
            ("c", 4, Expired),
        ];
        assert_eq!(
            *heard.lock().unwrap(),
            expected.map(|(key, value, cause)| (key.into(), value, cause))
        );
        Ok(())
    })
}

#[test]
fn asking_about_keys_loads_and_counts_nothing() -> Result<()> {
    both_kinds(Keyspace::builder, |builder, _, _| {
        let cache = builder.build()?;
        (0..5).try_for_each(|key| cache.insert(key, &key))?;
        cache.invalidate_many([1, 2, 3])?;
        let present = [0, 1, 2, 3, 4].map(|key| cache.contains_key(key).unwrap());
        assert_eq!(present, [true, false, false, false, true]);
        assert_eq!(cache.iter()?.map(|(_, value)| value).sum::<u32>(), 4);
        assert_eq!((cache.stats().hits, cache.stats().misses), (0, 0));
        Ok(())
    })
}

/// Four threads count up, each with its own handle, and now and then take the count away.
fn count_together(caches: [Cache<u32>; 4]) {
    let count = |cache: &Cache<u32>| {
        let mut taken = 0;
        for round in 0..200 {
            let add_one = |count: Option<u32>| {
                thread::yield_now();
                Some(count.unwrap_or(0) + 1)
            };
            cache.compute("k", add_one).unwrap();
            if round % 20 == 19 {
                taken += cache.remove("k").unwrap().unwrap_or(0);
            }
        }
        taken
    };
    let taken = thread::scope(|scope| {
        let threads = caches.each_ref().map(|it| scope.spawn(|| count(it)));
        threads.map(|it| it.join().unwrap())
    });
    assert_eq!(taken.iter().sum::<u32>(), 800);
}

#[test]
fn compute_and_remove_are_atomic_in_a_process_and_across_them() -> Result<()> {
    both_kinds(Keyspace::builder, |builder, _, _| {
        let cache = builder.build()?;
        count_together([(); 4].map(|()| cache.clone()));
        Ok(())
    })?;
    let shared = Keyspace::new();
    let process = |()| {
        numbers(&Keyspace::new())
            .second_level(shared.clone())
            .build()
    };
    count_together([(); 4].map(process).map(Result::unwrap));
    Ok(())
}

#[test]
fn compute_starts_again_after_any_change_of_its_key() -> Result<()> {
    both_kinds(Keyspace::builder, |builder, _, _| {
        let cache = builder.build()?;
        let mut seen = Vec::new();
        let computed = cache.compute("k", |old| {
            seen.push(old);
            match seen.len() {
                1 => _ = cache.get_or_load("k", gives(10)),
                2 => cache.insert("k", &20).unwrap(),
                3 => cache.invalidate_all().unwrap(),
                _ => {}
            }
            Some(1)
        })?;
        assert_eq!(
            (computed, seen),
            (Some(1), vec![None, Some(10), Some(20), None])
        );
        Ok(())
    })
}

#[test]
fn an_infallible_load_answers_whatever_goes_wrong() -> Result<()> {
    let (cache, _clock) = built(|it| it.circuit_breaker(1, MINUTE))?;
    assert_eq!(cache.get_or_insert_with("k", || 1), 1);
    let stored = cache.get_or_insert_with_async("k", || async { unreachable!() });
    assert_eq!(Task::new(stored).finish(), 1);
    assert!(cache.get_or_load("other", fails).is_err());
    assert_eq!(cache.get_or_insert_with("other", || 2), 2);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Unencodable {
        #[serde(skip)]
        Skipped,
    }
    let cache = Cache::builder(&Keyspace::new(), "n").build()?;
    assert_eq!(
        cache.get_or_insert_with("k", || Unencodable::Skipped),
        Unencodable::Skipped
    );
    Ok(())
}

#[test]
fn a_ttl_from_the_value_is_exact_and_a_write_still_overtakes_its_load() -> Result<()> {
    both_kinds(Keyspace::builder, |builder, _, clock| {
        let cache = builder.jitter(0.5).ttl_from(|&it| it * MINUTE).build()?;
        assert_eq!(cache.get_or_load("expired", gives(0))?, Some(0));
        assert!(cache.is_empty()?);
        (0..50).try_for_each(|key| cache.get_or_load(key, gives(10)).map(drop))?;
        clock.advance(10 * MINUTE - MILLISECOND);
        assert_eq!(cache.iter()?.len(), 50);
        clock.advance(MILLISECOND);
        assert_eq!(cache.iter()?.len(), 0);
        Ok(())
    })?;
    races::overtake(|| {
        let cache = live_numbers(&Keyspace::new())
            .ttl_from(|_| MINUTE)
            .build()?;
        Ok([cache.clone(), cache])
    })
}

#[test]
fn a_ttl_for_one_entry_is_exact_and_not_due_at_birth() -> Result<()> {
    both_kinds(Keyspace::builder, |builder, _, clock| {
        let builder = builder.ttl(10 * MINUTE).jitter(0.1);
        let cache = builder.refresh_ahead(MINUTE).build()?;
        (0..50).try_for_each(|key| cache.insert_for(key, &1, 100 * SECOND))?;
        cache.insert_for("short", &1, 30 * SECOND)?;
        clock.advance(14 * SECOND);
        assert_eq!(cache.get_or_load("short", must_not_load)?, Some(1));
        clock.advance(SECOND);
        assert_eq!(cache.get_or_load("short", || Loaded::Ok(None))?, None);
        clock.advance(85 * SECOND - MILLISECOND);
        assert_eq!(cache.iter()?.len(), 50);
        clock.advance(MILLISECOND);
        assert_eq!(cache.iter()?.len(), 0);
        Ok(())
    })
}

#[test]
fn a_value_ends_when_it_is_idle_or_at_its_ttl() -> Result<()> {
    let (db, clock) = with_clock()?;
    let cache = live_numbers(&db).time_to_idle(25 * SECOND).build()?;
    ["read", "asked about"]
        .iter()
        .try_for_each(|key| cache.insert(key, &1))?;
    clock.advance(20 * SECOND);
    assert!(cache.get("read")?.is_some() && cache.contains_key("asked about")?);
    clock.advance(20 * SECOND);
    assert_eq!((cache.get("read")?, cache.len()?), (Some(1), 1));
    clock.advance(20 * SECOND);
    assert_eq!(cache.get("read")?, None);
    Ok(())
}
