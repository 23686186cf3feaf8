//! The threads that use the keyspace. Each checks what it sees, and keeps coining new names for
//! keys, channels, consumers and scripts, so that whatever is kept for a name would show.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use larder::cache::Locks;
use larder::prelude::*;
use larder::pubsub::{BufferLimit, Subscription};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

pub const LONGEST_TTL: Duration = Duration::from_secs(2);
const ACCOUNTS: [&str; 6] = ["ann", "bo", "cy", "di", "ed", "flo"];
const OPENING_BALANCE: i64 = 1000;

/// `#` is a key's number, `?` a small one, `@` one that is never used again, `~` a time to live in
/// milliseconds, and `$` a value.
const COMMANDS: &[&str] = &[
    "SET string:# $",
    "SET string:# $ PX ~",
    "GET string:#",
    "MSET string:# $ string:# $",
    "APPEND string:# $",
    "COPY string:# copy:# REPLACE",
    "UNLINK string:# list:# hash:#",
    "INCR counter:#",
    "SETBIT bits:# 1?? 1",
    "PFADD visitors:# @ @",
    "RPUSH list:# $ $ $",
    "LMOVE list:# list:# LEFT RIGHT",
    "PEXPIRE list:# ~",
    "HSET hash:# ? $ ? $",
    "HSETEX hash:# PX ~ FIELDS 1 ? $",
    "HGETALL hash:#",
    "SADD set:# @ ? $",
    "SUNIONSTORE union:# set:# set:#",
    "SPOP set:#",
    "ZADD board:# ? @ ? $",
    "ZPOPMIN board:#",
    "GEOADD places:# ?.? ?.? @",
    "XADD stream:# MAXLEN 50 * field $",
    "SET large $ ; SETRANGE large 20000? $",
    "HSET wide ??? $ ; HDEL wide ??? ; ZADD tall ? ??? ; ZREM tall ???",
    "MULTI ; INCR counter:# ; SADD set:# ? ; EXEC",
    "WATCH watched:@ ; UNWATCH",
    "SELECT ? ; SET other:# $ ; SELECT 0",
    "PUBLISH room:@ $",
    #[cfg(feature = "lua")]
    "EVAL return(redis.call('INCRBY',KEYS[1],1))--@ 1 counter:#",
];

pub type Actor = fn(&mut Turns) -> Result<()>;

pub const ACTORS: &[(&str, Actor)] = &[
    ("commands", run_commands),
    ("commands", run_commands),
    ("transfers", transfer),
    ("watched transfers", transfer_if_unchanged),
    ("audits", audit),
    ("jobs made", produce),
    ("jobs taken", consume),
    ("stream entries", work_through_a_group),
    ("messages heard", listen),
    ("visits", visit),
    ("cache updates", update_rows),
    ("cache reads", read_rows),
    ("locks", take_locks),
    ("locks", take_locks),
];

pub struct Stage {
    pub db: Keyspace,
    pub copy: Keyspace,
    rows: Cache<u64>,
    /// The database behind `rows`, and what of it has been invalidated too.
    versions: [(AtomicU64, AtomicU64); 64],
    locks: Locks,
    is_locked: AtomicBool,
    jobs_made: AtomicU64,
    jobs_taken: AtomicU64,
    closed: AtomicBool,
    _never_read: Subscription,
}

impl Stage {
    pub fn new(db: Keyspace, copy: Keyspace) -> Result<Self> {
        for account in ACCOUNTS {
            db.set(account, OPENING_BALANCE)?;
            db.pin(account)?;
        }
        db.xgroup_create("orders", "shop", GroupPosition::START)?;
        db.pin("orders")?;
        let mut never_read = db.psubscribe(["__keyevent@*"])?;
        never_read.set_buffer(BufferLimit {
            messages: 1000,
            bytes: 1 << 20,
        });
        Ok(Self {
            rows: Cache::builder(&db, "row")
                .ttl(LONGEST_TTL)
                .absent_ttl(LONGEST_TTL)
                .build()?,
            versions: [(); 64].map(|()| Default::default()),
            locks: Locks::new(&db),
            is_locked: AtomicBool::new(false),
            jobs_made: AtomicU64::new(0),
            jobs_taken: AtomicU64::new(0),
            closed: AtomicBool::new(false),
            _never_read: never_read,
            db,
            copy,
        })
    }

    pub fn is_open(&self) -> bool {
        !self.closed.load(SeqCst)
    }

    pub fn close(&self) {
        self.closed.store(true, SeqCst);
    }

    /// Runs an actor until the stage closes. One that fails closes it.
    pub fn run(&self, name: &str, actor: Actor, seed: u64) {
        let mut turns = Turns {
            stage: self,
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            taken: 0,
        };
        let outcome = actor(&mut turns);
        self.close();
        outcome.expect(name);
        println!("{name}: {}", turns.taken);
    }

    /// No money and no job was lost or doubled.
    pub fn check_books(&self) -> Result<()> {
        check_balances(&self.db)?;
        let waiting = self.db.llen("jobs")? as u64;
        ensure!(self.jobs_made.load(SeqCst) == self.jobs_taken.load(SeqCst) + waiting);
        Ok(())
    }
}

pub struct Turns<'a> {
    stage: &'a Stage,
    rng: Xoshiro256PlusPlus,
    taken: u64,
}

impl Turns<'_> {
    /// Whether there is another turn. It rests after each `burst` of them, so that the load does
    /// not depend much on the machine, and the replica can keep up.
    fn next(&mut self, burst: u64) -> bool {
        self.taken += 1;
        if self.taken.is_multiple_of(burst) {
            thread::sleep(Duration::from_millis(10));
        }
        self.stage.is_open()
    }

    fn fill_in(&mut self, word: &str) -> String {
        let mut fill = |letter| match letter {
            // The keys in use drift, so old ones go cold and are evicted.
            '#' => (self.taken / 20 + self.rng.random_range(0..3000)).to_string(),
            '?' => self.rng.random_range(0..16).to_string(),
            '@' => self.rng.random::<u64>().to_string(),
            '~' => self
                .rng
                .random_range(1..=LONGEST_TTL.as_millis())
                .to_string(),
            '$' => format!(
                "{:1$x}",
                self.rng.random::<u64>(),
                self.rng.random_range(0..200)
            ),
            _ => letter.to_string(),
        };
        word.chars().map(&mut fill).collect()
    }

    fn two_accounts(&mut self) -> [&'static str; 2] {
        [(); 2].map(|()| *ACCOUNTS.choose(&mut self.rng).unwrap())
    }
}

fn run_commands(turns: &mut Turns) -> Result<()> {
    let mut connection = turns.stage.db.connect();
    while turns.next(50) {
        for command in COMMANDS.choose(&mut turns.rng).unwrap().split(" ; ") {
            let words = Vec::from_iter(command.split(' ').map(|word| turns.fill_in(word)));
            let reply = connection.execute(&words);
            ensure!(!reply.is_error(), "{command}: {reply}");
        }
    }
    Ok(())
}

fn transfer(turns: &mut Turns) -> Result<()> {
    while turns.next(10) {
        let ([from, to], is_given_up) = (turns.two_accounts(), turns.rng.random_bool(0.2));
        let outcome = turns.stage.db.atomically([from, to], |tx| {
            tx.decrby(from, 7)?;
            tx.incrby(if is_given_up { "undeclared" } else { to }, 7)
        });
        ensure!(outcome.is_err() == is_given_up, "{outcome:?}");
    }
    Ok(())
}

fn transfer_if_unchanged(turns: &mut Turns) -> Result<()> {
    let db = &turns.stage.db;
    while turns.next(10) {
        let [from, to] = turns.two_accounts();
        let watch = db.watch([from])?;
        let balance: i64 = db.get_as(from)?.unwrap_or(0);
        watch.atomically([from, to], |tx| {
            tx.set(from, balance - 3)?;
            tx.incrby(to, 3)
        })?;
    }
    Ok(())
}

fn audit(turns: &mut Turns) -> Result<()> {
    let Stage { db, copy, .. } = turns.stage;
    while turns.next(2) {
        check_balances(db)?;
        if copy.exists(ACCOUNTS[0])? {
            check_balances(copy)?;
        }
    }
    Ok(())
}

fn check_balances(db: &Keyspace) -> Result<()> {
    let mut total = 0;
    for balance in db.mget(ACCOUNTS)?.into_iter().flatten() {
        total += str::from_utf8(&balance)?.parse::<i64>()?;
    }
    ensure!(
        total == OPENING_BALANCE * ACCOUNTS.len() as i64,
        "the accounts hold {total}"
    );
    Ok(())
}

fn produce(turns: &mut Turns) -> Result<()> {
    let Stage { db, jobs_made, .. } = turns.stage;
    while turns.next(5) {
        let job = jobs_made.fetch_add(1, SeqCst);
        db.atomically(["jobs"], |tx| tx.rpush("jobs", [job]).and(tx.pin("jobs")))?;
        db.publish("news", job)?;
    }
    Ok(())
}

fn consume(turns: &mut Turns) -> Result<()> {
    let Stage { db, jobs_taken, .. } = turns.stage;
    while turns.next(u64::MAX) {
        let keys = [turns.fill_in("urgent:@"), "jobs".into()];
        if let Some((_, job)) = db.blpop(keys, Duration::from_millis(5)).wait()? {
            let expected = jobs_taken.fetch_add(1, SeqCst).to_string();
            ensure!(job == *expected, "job {job:?} came in place of {expected}");
        }
    }
    Ok(())
}

fn work_through_a_group(turns: &mut Turns) -> Result<()> {
    let db = &turns.stage.db;
    while turns.next(2) {
        let (worker, id) = (
            turns.fill_in("worker:@"),
            db.xadd("orders", [("item", "tea")])?,
        );
        let entries = db.xreadgroup("orders", "shop", &worker, 10)?;
        ensure!(entries.iter().map(|entry| entry.id).eq([id]));
        db.xackdel("orders", "shop", [id], References::Acknowledged)?;
        db.xgroup_delconsumer("orders", "shop", &worker)?;
    }
    Ok(())
}

fn listen(turns: &mut Turns) -> Result<()> {
    let (mut news, mut last) = (turns.stage.db.subscribe(["news"]), None);
    while turns.next(u64::MAX) {
        if let Some(message) = news.recv_timeout(Duration::from_millis(100))? {
            let number: u64 = str::from_utf8(message.payload())?.parse()?;
            ensure!(last.replace(number).is_none_or(|last| number == last + 1));
        }
    }
    Ok(())
}

/// Short-lived threads and connections, which leave without tidying up.
fn visit(turns: &mut Turns) -> Result<()> {
    let db = &turns.stage.db;
    while turns.next(1) {
        let name = turns.fill_in("guest:@");
        let guest = || {
            db.set_ex(&name, "here", LONGEST_TTL)?;
            let mut connection = db.connect();
            connection.execute(["WATCH", &name]);
            connection.execute(["SUBSCRIBE", &name]);
            drop(db.blpop([format!("{name}:inbox")], Duration::from_secs(3600)));
            db.psubscribe([format!("{name}*")]).map(drop)
        };
        thread::scope(|scope| scope.spawn(guest).join().unwrap())?;
    }
    Ok(())
}

fn update_rows(turns: &mut Turns) -> Result<()> {
    let Stage { rows, versions, .. } = turns.stage;
    while turns.next(5) {
        let row = turns.rng.random_range(0..versions.len());
        let (stored, announced) = &versions[row];
        let version = stored.fetch_add(1, SeqCst) + 1;
        rows.invalidate(row)?;
        announced.store(version, SeqCst);
    }
    Ok(())
}

fn read_rows(turns: &mut Turns) -> Result<()> {
    let Stage { rows, versions, .. } = turns.stage;
    while turns.next(10) {
        let row = turns.rng.random_range(0..versions.len());
        let (stored, announced) = &versions[row];
        let oldest = announced.load(SeqCst);
        let read = rows.get_or_load(row, || Ok::<_, Infallible>(Some(stored.load(SeqCst))))?;
        ensure!(read >= Some(oldest), "row {row} is stale");
        rows.get_or_load(turns.fill_in("@"), || Ok::<_, Infallible>(None))?;
    }
    Ok(())
}

fn take_locks(turns: &mut Turns) -> Result<()> {
    let Stage {
        locks, is_locked, ..
    } = turns.stage;
    while turns.next(2) {
        let guards = (
            locks.lock("till", None)?,
            locks.try_lock(turns.fill_in("@"))?,
        );
        ensure!(guards.0.is_some() && guards.1.is_some());
        ensure!(!is_locked.swap(true, SeqCst), "the lock has two holders");
        thread::yield_now();
        is_locked.store(false, SeqCst);
    }
    Ok(())
}
