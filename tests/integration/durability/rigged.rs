//! A store in memory whose calls can be counted, held up and made to fail.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use larder::Builder;
use larder::persistence::{Durability, Fsync, LogStore, MemoryStore, SnapshotStore};
use larder::prelude::*;

use super::eventually;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Call {
    Append,
    Sync,
    Save,
    Name,
}

type Hook = Arc<dyn Fn() -> io::Result<()> + Send + Sync>;

#[derive(Clone, Default)]
pub struct RiggedStore {
    contents: MemoryStore,
    counts: Arc<Mutex<HashMap<Call, usize>>>,
    hooks: Arc<Mutex<HashMap<Call, Hook>>>,
}

/// Holds up one call until it is dropped.
pub struct Hold(Arc<Mutex<Stage>>);

#[derive(PartialEq)]
enum Stage {
    Set,
    Reached,
    Released,
}

impl Hold {
    pub fn until_reached(&self) {
        eventually(|| *self.0.lock().unwrap() == Stage::Reached);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        *self.0.lock().unwrap() = Stage::Released;
    }
}

impl RiggedStore {
    /// A keyspace on a new store, whose time stands still.
    pub fn open(fsync: Fsync) -> (Keyspace, Self, ManualClock) {
        Self::open_with(Keyspace::builder().durability(Durability::default().fsync(fsync)))
    }

    pub fn open_with(builder: Builder) -> (Keyspace, Self, ManualClock) {
        let (store, clock) = (Self::default(), ManualClock::new());
        let db = builder
            .clock(clock.clone())
            .store(store.clone())
            .build()
            .unwrap();
        db.sync().unwrap();
        store.counts.lock().unwrap().clear();
        (db, store, clock)
    }

    /// What would open if the process were killed now.
    pub fn survivor(&self) -> Keyspace {
        Keyspace::builder().store(self.copy()).build().unwrap()
    }

    pub fn survivor_at(&self, clock: &ManualClock) -> Keyspace {
        let builder = Keyspace::builder().clock(clock.clone());
        builder.store(self.copy()).build().unwrap()
    }

    fn copy(&self) -> MemoryStore {
        let copy = MemoryStore::new();
        if let Some(mut snapshot) = self.contents.load().unwrap() {
            copy.save(&mut |output| io::copy(&mut snapshot, output).map(drop))
                .unwrap();
        }
        for segment in self.segments().unwrap() {
            let mut bytes = Vec::new();
            self.read(segment).unwrap().read_to_end(&mut bytes).unwrap();
            copy.append(segment, &bytes).unwrap();
        }
        copy
    }

    pub fn count(&self, call: Call) -> usize {
        self.counts.lock().unwrap().get(&call).copied().unwrap_or(0)
    }

    pub fn before(&self, call: Call, hook: impl Fn() -> io::Result<()> + Send + Sync + 'static) {
        self.hooks.lock().unwrap().insert(call, Arc::new(hook));
    }

    pub fn fail(&self, calls: &[Call]) {
        for &call in calls {
            self.before(call, || Err(io::Error::other("the disk is broken")));
        }
    }

    pub fn heal(&self) {
        self.hooks.lock().unwrap().clear();
    }

    /// Holds up the next such call.
    pub fn hold(&self, call: Call) -> Hold {
        let stage = Arc::new(Mutex::new(Stage::Set));
        let hold = Hold(stage.clone());
        self.before(call, move || {
            let mut now = stage.lock().unwrap();
            if *now == Stage::Set {
                *now = Stage::Reached;
                drop(now);
                eventually(|| *stage.lock().unwrap() == Stage::Released);
            }
            Ok(())
        });
        hold
    }

    fn enter(&self, call: Call) -> io::Result<()> {
        *self.counts.lock().unwrap().entry(call).or_default() += 1;
        let hook = self.hooks.lock().unwrap().get(&call).cloned();
        hook.map_or(Ok(()), |hook| hook())
    }
}

impl SnapshotStore for RiggedStore {
    fn load(&self) -> io::Result<Option<Box<dyn Read + '_>>> {
        self.contents.load()
    }

    fn save(&self, write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        self.enter(Call::Save)?;
        self.contents.save(write)
    }

    fn snapshot_name(&self) -> String {
        let _ = self.enter(Call::Name);
        self.contents.snapshot_name()
    }
}

impl LogStore for RiggedStore {
    fn segments(&self) -> io::Result<Vec<u64>> {
        self.contents.segments()
    }

    fn read(&self, segment: u64) -> io::Result<Box<dyn Read + '_>> {
        self.contents.read(segment)
    }

    fn append(&self, segment: u64, bytes: &[u8]) -> io::Result<()> {
        self.enter(Call::Append)?;
        self.contents.append(segment, bytes)
    }

    fn sync(&self, _: u64) -> io::Result<()> {
        self.enter(Call::Sync)
    }

    fn truncate(&self, segment: u64, len: u64) -> io::Result<()> {
        self.contents.truncate(segment, len)
    }

    fn remove(&self, segment: u64) -> io::Result<()> {
        self.contents.remove(segment)
    }

    fn segment_name(&self, segment: u64) -> String {
        let _ = self.enter(Call::Name);
        self.contents.segment_name(segment)
    }
}
