//! The counters, as `metrics` and `tracing` see them.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use tracing::field::Field;
use tracing::{Event, Subscriber, span};

use super::*;

#[derive(Default)]
struct Counters(Mutex<HashMap<Key, Arc<AtomicU64>>>);

impl Recorder for Counters {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata) -> Counter {
        Counter::from_arc(
            self.0
                .lock()
                .unwrap()
                .entry(key.clone())
                .or_default()
                .clone(),
        )
    }

    fn register_gauge(&self, _: &Key, _: &Metadata) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn each_counter_is_a_metric_with_the_name_of_its_cache() -> Result<()> {
    let counters = Counters::default();
    let cache = metrics::with_local_recorder(&counters, || numbers(&Keyspace::new()).build())?;
    for _ in 0..3 {
        cache.get_or_load("k", gives(1))?;
    }
    let counters = counters.0.lock().unwrap();
    let count = |name| counters[&Key::from_parts(name, &[("cache", "n")])].load(SeqCst);
    let names = [
        "larder_cache_hits_total",
        "larder_cache_loads_total",
        "larder_cache_timeouts_total",
    ];
    assert_eq!(names.map(count), [2, 1, 0]);
    Ok(())
}

#[derive(Default)]
struct Log(Mutex<Vec<String>>);

impl Subscriber for Log {
    fn enabled(&self, _: &tracing::Metadata) -> bool {
        true
    }

    fn new_span(&self, span: &span::Attributes) -> span::Id {
        self.0.lock().unwrap().push(span.metadata().name().into());
        span::Id::from_u64(1)
    }

    fn event(&self, event: &Event) {
        let mut line = event.metadata().level().to_string();
        event
            .record(&mut |field: &Field, value: &dyn Debug| line += &format!(" {field}={value:?}"));
        self.0.lock().unwrap().push(line);
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn a_load_is_a_span_and_its_failure_a_warning() -> Result<()> {
    let (cache, log) = (numbers(&Keyspace::new()).build()?, Arc::new(Log::default()));
    // With a single subscriber, `tracing` lets whichever thread comes first rule out a call site.
    let _second = tracing::Dispatch::new(Log::default());
    let failed = tracing::subscriber::with_default(log.clone(), || cache.get_or_load("k", fails));
    assert!(failed.is_err());
    let expected = [
        r#"TRACE cache="n" counter="misses" times=1"#,
        r#"TRACE cache="n" counter="loads" times=1"#,
        "load",
        r#"TRACE cache="n" counter="load_failures" times=1"#,
        r#"WARN cache="n" counter="load_failures" cause=down"#,
    ];
    assert_eq!(*log.0.lock().unwrap(), expected);
    Ok(())
}

#[test]
fn locks_are_counted_and_traced_under_their_label() -> Result<()> {
    let (db, counters, log) = (
        Keyspace::new(),
        Counters::default(),
        Arc::new(Log::default()),
    );
    let builder = larder::cache::Locks::builder(&db).label("jobs");
    let locks = metrics::with_local_recorder(&counters, || builder.build())?;
    let _second = tracing::Dispatch::new(Log::default());
    tracing::subscriber::with_default(log.clone(), || {
        let _guard = locks.try_lock("a")?;
        db.flushall()
    })?;
    let counters = counters.0.lock().unwrap();
    let count = |name| {
        let name = format!("larder_lock_{name}_total");
        counters[&Key::from_parts(name, &[("locks", "jobs")])].load(SeqCst)
    };
    assert_eq!(["acquired", "lost", "released"].map(count), [1, 1, 0]);
    let expected = [
        r#"TRACE locks="jobs" counter="acquired" key=larder:{lock:a}"#,
        r#"WARN locks="jobs" counter="lost" key=larder:{lock:a}"#,
    ];
    assert_eq!(*log.0.lock().unwrap(), expected);
    Ok(())
}
