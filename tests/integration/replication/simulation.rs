//! Seeded runs in which the stream is cut, delayed and damaged, either side restarts, and replicas
//! are promoted. All along, equal positions mean equal data. In the end, all converge.

use std::time::Duration;

use larder::Error;
use larder::persistence::MemoryStore;
use larder::prelude::*;
use larder::replication::{Feed, Replica, Role};
use rand::prelude::*;

use super::{run, syncs};

const NODES: usize = 4;

/// `#` stands for a small number.
const WRITES: &[&str] = &[
    "SET text:# #",
    "SET text:# # EX 1#",
    "APPEND text:# more",
    "SETRANGE long ##0 #",
    "DEL text:# list:#",
    "RENAME text:# text:#",
    "MOVE text:# 1",
    "RPUSH list:# # # #",
    "LMOVE list:# list:# LEFT RIGHT",
    "HSET hash:# # # # #",
    "HEXPIRE hash:# 1# FIELDS 2 # #",
    "SADD set:# # # x#",
    "SPOP set:#",
    "SUNIONSTORE set:# set:# set:#",
    "ZINCRBY board 0.# #",
    "PFADD visitors ## ##",
    "PFCOUNT visitors",
    "XADD log MAXLEN 9 * # #",
    "XGROUP CREATE log # 0",
    "XREADGROUP GROUP # # COUNT 2 STREAMS log >",
];

struct Node {
    db: Keyspace,
    store: Option<MemoryStore>,
    replica: Option<Replica>,
    wire: Option<Wire>,
}

/// A connection, with the bytes that are on their way.
struct Wire {
    source: usize,
    feed: Feed,
    down: Vec<u8>,
    up: Vec<u8>,
}

struct World {
    rng: SmallRng,
    clock: ManualClock,
    nodes: Vec<Node>,
    primary: usize,
    /// Full syncs, partial syncs, and conversations that ended with an error.
    tally: [u64; 3],
}

#[test]
fn replicas_converge_whatever_happens_to_the_stream_and_the_nodes() {
    simulate(0..12);
}

#[test]
#[ignore = "takes long unless optimised"]
fn replicas_converge_for_many_more_seeds() {
    simulate(12..400);
}

fn simulate(seeds: std::ops::Range<u64>) {
    let mut tally = [0; 3];
    for seed in seeds {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for step in 0..1000 {
            world.step();
            if step % 20 == 0 {
                world.check();
            }
        }
        world.converge();
        (0..NODES).for_each(|node| world.count_syncs(node));
        (0..3).for_each(|it| tally[it] += world.tally[it]);
    }
    assert!(tally.iter().all(|&count| count > 50), "{tally:?}");
}

impl World {
    fn new(seed: u64) -> Self {
        let mut world = Self {
            rng: SmallRng::seed_from_u64(seed),
            clock: ManualClock::new(),
            nodes: Vec::new(),
            primary: 0,
            tally: [0; 3],
        };
        for number in 0..NODES {
            let node = world.start((number % 2 == 0).then(MemoryStore::new));
            world.nodes.push(node);
        }
        world
    }

    fn start(&mut self, store: Option<MemoryStore>) -> Node {
        let builder = Keyspace::builder().clock(self.clock.clone()).max_keys(1000);
        let builder = builder.seed(self.rng.random_range(0..2));
        let db = store
            .iter()
            .cloned()
            .fold(builder, |it, store| it.store(store));
        let db = db.build().unwrap();
        db.set_replication_backlog(1 << self.rng.random_range(9..14));
        db.set_max_replica_lag(2000);
        Node {
            db,
            store,
            replica: None,
            wire: None,
        }
    }

    fn step(&mut self) {
        let node = self.rng.random_range(0..NODES);
        match self.rng.random_range(0..1000) {
            0..300 => self.write(self.primary),
            // A replica refuses it, and a primary that has been superseded goes its own way.
            300..330 => self.write(node),
            330..900 => self.carry(node, true),
            900..930 => self.damage(node),
            930..955 => self.nodes[node].wire = None,
            955..985 => self.clock.advance(Duration::from_secs(3)),
            985..992 => self.restart(node),
            _ => {
                self.nodes[node].db.promote().unwrap();
                (self.primary, self.nodes[node].replica) = (node, None);
                self.nodes.iter_mut().for_each(|node| node.wire = None);
            }
        }
    }

    fn write(&mut self, node: usize) {
        let (db, rng) = (&self.nodes[node].db, &mut self.rng);
        let template = WRITES.choose(rng).unwrap().chars();
        let digit = |it| {
            if it == '#' {
                rng.random_range('0'..='5')
            } else {
                it
            }
        };
        run(db, &template.map(digit).collect::<String>());
        let transfer = db.atomically(["a", "b"], |tx| tx.incr("a").and(tx.decr("b")));
        assert_eq!(transfer.is_ok(), db.replication().role == Role::Primary);
    }

    fn restart(&mut self, number: usize) {
        self.count_syncs(number);
        for node in &mut self.nodes {
            node.wire.take_if(|wire| wire.source == number);
        }
        let store = self.nodes.remove(number).store;
        let node = self.start(store);
        self.nodes.insert(number, node);
    }

    fn damage(&mut self, node: usize) {
        let Some(wire) = &mut self.nodes[node].wire else {
            return;
        };
        wire.down
            .extend(wire.feed.try_next().ok().flatten().unwrap_or_default());
        let bytes = if self.rng.random_ratio(1, 4) {
            &mut wire.up
        } else {
            &mut wire.down
        };
        let Some(at) = (0..bytes.len()).choose(&mut self.rng) else {
            return;
        };
        let end = self.rng.random_range(at + 1..=bytes.len());
        match self.rng.random_range(0..3) {
            0 => bytes[at] ^= 1 << self.rng.random_range(0..8),
            1 => drop(bytes.drain(at..end)),
            _ => bytes.extend_from_within(at..end),
        }
    }

    /// Connects a node, or moves bytes both ways: all, or if `is_slow` only some.
    fn carry(&mut self, number: usize, is_slow: bool) {
        if number == self.primary {
            return;
        } else if self.nodes[number].wire.is_none() {
            self.connect(number, is_slow);
        }
        let Node {
            replica: Some(replica),
            wire: Some(wire),
            ..
        } = &mut self.nodes[number]
        else {
            unreachable!("it has connected");
        };
        let mut arrived = |bytes: &mut Vec<u8>| {
            let len = match is_slow && self.rng.random() {
                true => self.rng.random_range(0..=bytes.len()),
                false => bytes.len(),
            };
            Vec::from_iter(bytes.drain(..len))
        };
        let mut exchange = || {
            wire.feed.receive(&arrived(&mut wire.up))?;
            for _ in 0..if is_slow { 2 } else { 1000 } {
                wire.down.extend(wire.feed.try_next()?.unwrap_or_default());
            }
            wire.up.extend(replica.receive(&arrived(&mut wire.down))?);
            Ok::<_, Error>(())
        };
        if let Err(error) = exchange() {
            let is_expected = matches!(&error, Error::LinkBroken(cause) if !cause.contains("fit"));
            assert!(is_expected, "{error}");
            self.tally[2] += 1;
            self.nodes[number].wire = None;
        }
    }

    fn connect(&mut self, number: usize, may_chain: bool) {
        let source = match may_chain && self.rng.random_ratio(1, 5) {
            true => (number + 1) % NODES,
            false => self.primary,
        };
        let feed = Feed::new(&self.nodes[source].db);
        let Node {
            db, replica, wire, ..
        } = &mut self.nodes[number];
        let replica = replica.get_or_insert_with(|| Replica::new(db).unwrap());
        let (down, up) = (Vec::new(), replica.connect().unwrap());
        *wire = Some(Wire {
            source,
            feed,
            down,
            up,
        });
    }

    fn check(&self) {
        let mut seen = std::collections::HashMap::new();
        for Node { db, .. } in &self.nodes {
            let count = |key| db.get_as::<i64>(key).unwrap().unwrap_or(0);
            assert_eq!(count("a"), -count("b"), "a transaction is torn");
            let (stats, data) = (db.replication(), contents(db));
            let earlier = seen.entry((stats.history, stats.offset));
            assert_eq!(*earlier.or_insert(data.clone()), data);
        }
    }

    fn converge(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.wire = None);
        self.write(self.primary);
        for _ in 0..2 {
            (0..NODES).for_each(|node| self.carry(node, false));
        }
        let primary = &self.nodes[self.primary].db;
        for node in &self.nodes {
            assert_eq!(contents(&node.db), contents(primary));
        }
        assert_eq!(run(primary, "WAIT 3 1"), 3.into());
    }

    fn count_syncs(&mut self, node: usize) {
        let [full, partial, _] = syncs(&self.nodes[node].db);
        self.tally[0] += full;
        self.tally[1] += partial;
    }
}

/// What is visible, and how many keys are stored.
fn contents(db: &Keyspace) -> (String, usize) {
    (db.describe().unwrap(), db.stats().keys)
}
