//! Processes that read and write steadily while their Redis is frozen, killed and replaced.
//!
//! Each is this binary again, with only its test selected. Their source is another server, which
//! nothing is done to. A row there is the list of the times at which it was written, and its value
//! is the length of that list.

use std::collections::HashMap;
use std::io::{self, Read};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, thread};

use larder::Error;
use larder::cache::{Cache, RedisLink};
use larder::prelude::*;
use rand::prelude::*;
use redis::{Client, Commands, Connection};

use super::deployments::{Watched, sentinel_client};
use super::server::{Server, eventually};

/// Set only in a child: its number, the URL of the source, and those of Redis or its Sentinels.
const ORDERS: &str = "LARDER_TEST_PROCESS";
const PROCESSES: u64 = 3;
/// These are written all the time.
const HOT_KEYS: u64 = 40;
/// Each of these is written once at most, so nothing repairs it by chance.
const COLD_KEYS: u64 = 150;
const STEP: Duration = Duration::from_millis(5);
/// The manual's bound with the link's defaults, `ping_interval` + `timeout`, and a second for a
/// busy machine. It counts from the write, or from when the last process was offline.
const LONGEST_STALENESS: Duration = Duration::from_millis(2100);

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

struct Worker {
    cache: Cache<u64>,
    source: Connection,
    own_writes: HashMap<u64, u64>,
}

impl Worker {
    /// If this is a child, works until its input is closed, and returns true.
    fn run_if_child() -> bool {
        let Ok(orders) = env::var(ORDERS) else {
            return false;
        };
        let mut orders = orders.split(' ').map(String::from);
        let number: u64 = orders.next().unwrap().parse().unwrap();
        let source = Client::open(orders.next().unwrap()).unwrap();
        let link = match &Vec::from_iter(orders)[..] {
            [url] => RedisLink::new(Client::open(&**url).unwrap()),
            urls => RedisLink::new(sentinel_client(urls.into(), "default")),
        };
        let builder = Cache::builder(&Keyspace::new(), "row").second_level(link.unwrap());
        let mut worker = Self {
            cache: builder
                .offline_trust(Duration::from_secs(30))
                .build()
                .unwrap(),
            source: source.get_connection().unwrap(),
            own_writes: HashMap::new(),
        };
        let (input, mut rng) = (
            thread::spawn(|| io::stdin().read(&mut [0])),
            SmallRng::seed_from_u64(number),
        );
        let mut cold_keys = (number..COLD_KEYS).step_by(PROCESSES as usize);
        for step in (1..).take_while(|_| !input.is_finished()) {
            if step % 10 == 0 {
                worker.write(rng.random_range(0..HOT_KEYS));
            }
            if let Some(key) = (step % 100 == 0).then(|| cold_keys.next()).flatten() {
                worker.write(HOT_KEYS + key);
            }
            (0..2).for_each(|_| worker.read(rng.random_range(0..HOT_KEYS)));
            worker.read(HOT_KEYS + step % COLD_KEYS);
            worker.report(number);
            thread::sleep(STEP);
        }
        true
    }

    fn write(&mut self, key: u64) {
        let version = self.source.rpush(key, now()).unwrap();
        self.own_writes.insert(key, version);
        let invalidated = self.cache.invalidate(key);
        assert!(matches!(invalidated, Ok(()) | Err(Error::Undelivered(_))));
    }

    fn read(&mut self, key: u64) {
        let (began, source) = (now(), &mut self.source);
        let load = || {
            source
                .incr("loads", 1)
                .and_then(|()| source.llen(key))
                .map(Some)
        };
        let version = self.cache.get_or_load(key, load).unwrap().unwrap();
        let own = self.own_writes.get(&key).copied().unwrap_or(0);
        assert!(
            version >= own,
            "{key} went back from its own write {own} to {version}"
        );

        if let Some(replaced) = source
            .lindex::<_, Option<u64>>(key, version as isize)
            .unwrap()
        {
            let offline: Option<u64> = source.get("last-offline").unwrap();
            let stale_for =
                Duration::from_micros(began.saturating_sub(replaced.max(offline.unwrap_or(0))));
            assert!(
                stale_for <= LONGEST_STALENESS,
                "{key} was stale for {stale_for:?}"
            );
        }
    }

    fn report(&mut self, number: u64) {
        let (stats, mut report) = (self.cache.stats(), redis::pipe());
        if stats.parts_offline > 0 {
            report.set("last-offline", now());
        }
        report
            .incr("steps", 1)
            .hset("losses", number, stats.link_losses);
        report.exec(&mut self.source).unwrap();
    }
}

struct Workers {
    children: Vec<Child>,
    source: Server,
}

impl Workers {
    fn start(urls: &[String]) -> Self {
        let (source, test) = (
            Server::start(),
            thread::current().name().unwrap().to_owned(),
        );
        let spawn = |number| {
            Command::new(env::current_exe().unwrap())
                .args([&test, "--exact", "--include-ignored", "--nocapture"])
                .env(
                    ORDERS,
                    format!("{number} {} {}", source.url(), urls.join(" ")),
                )
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .spawn()
                .unwrap()
        };
        let children = (0..PROCESSES).map(spawn).collect();
        let mut workers = Self { children, source };
        workers.await_recovery();
        workers
    }

    fn counter(&self, name: &str) -> u64 {
        self.source
            .ask::<Option<u64>>(&format!("GET {name}"))
            .unwrap_or(0)
    }

    fn link_losses(&self) -> Vec<u64> {
        self.source.ask("HMGET losses 0 1 2")
    }

    /// Waits until each has taken about this many steps.
    fn work(&mut self, steps: u64) {
        let goal = self.counter("steps") + steps * PROCESSES;
        eventually("the work goes on", || {
            let has_failed = |child: &mut Child| child.try_wait().unwrap().is_some();
            assert!(
                !self.children.iter_mut().any(has_failed),
                "a process has failed"
            );
            self.counter("steps") >= goal
        });
    }

    /// Runs `fault`, and lets all work on for a while after they have noticed.
    fn work_through(&mut self, fault: impl FnOnce()) {
        let before = self.link_losses();
        fault();
        eventually("all have lost the link", || {
            self.work(1);
            (self.link_losses().iter().zip(&before)).all(|(now, before)| now > before)
        });
        self.work(150);
    }

    /// Waits until all have been online for so long that anything stale is overdue, and is read.
    fn await_recovery(&mut self) {
        eventually("all are online", || {
            self.work(10);
            let offline = UNIX_EPOCH + Duration::from_micros(self.counter("last-offline"));
            SystemTime::now() > offline + LONGEST_STALENESS
        });
        self.work(COLD_KEYS + 20);
    }

    fn loads_per_step(&mut self, during: impl FnOnce(&mut Self)) -> f64 {
        let (loads, steps) = (self.counter("loads"), self.counter("steps"));
        during(self);
        (self.counter("loads") - loads) as f64 / (self.counter("steps") - steps) as f64
    }

    fn signal(&self, signal: &str) {
        let ids = self.children.iter().map(|child| child.id().to_string());
        let kill = Command::new("sh")
            .args(["-c", r#"kill -s "$0" "$@""#, signal])
            .args(ids)
            .status();
        assert!(kill.unwrap().success());
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        for child in &mut self.children {
            // This closes its input first.
            assert!(child.wait().unwrap().success() || thread::panicking());
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn three_processes_ride_out_a_freeze_an_old_snapshot_and_a_failover() {
    if Worker::run_if_child() {
        return;
    }
    let mut redis = Watched::start();
    let mut workers = Workers::start(&redis.sentinels.each_ref().map(Server::url));
    redis.primary.run("SAVE");
    let usual = workers.loads_per_step(|workers| workers.work(400));

    let freeze = workers.loads_per_step(|workers| {
        workers.work_through(|| redis.primary.signal("STOP"));
        redis.primary.signal("CONT");
        workers.await_recovery();
    });
    let restart = workers.loads_per_step(|workers| {
        workers.work_through(|| redis.primary.kill());
        redis.primary.revive();
        workers.await_recovery();
    });
    redis.replica.await_sync();
    let failover = workers.loads_per_step(|workers| {
        redis.cut_off_replica();
        workers.work(200);
        workers.work_through(|| redis.primary.kill());
        redis.order_failover();
        workers.await_recovery();
    });
    let ratios = [freeze, restart, failover].map(|loads| loads / usual);
    println!("{usual:.3} loads a step, and through the faults {ratios:.2?} times as many");
    assert!(ratios.iter().all(|&ratio| ratio <= 2.0), "{ratios:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn a_process_that_is_stopped_and_continued_keeps_its_link() {
    if Worker::run_if_child() {
        return;
    }
    let server = Server::start();
    let mut workers = Workers::start(&[server.url()]);
    let before = workers.link_losses();
    // The last is longer than the timeout.
    for millis in [20, 20, 20, 20, 1200] {
        workers.signal("STOP");
        thread::sleep(Duration::from_millis(millis));
        workers.signal("CONT");
        workers.work(20);
    }
    assert_eq!(workers.link_losses(), before);
}
