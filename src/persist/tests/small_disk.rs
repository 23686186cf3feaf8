//! A disk that runs out of room. No thread runs by itself, so writers have to make the room.

use std::collections::BTreeMap;

use rand::prelude::*;

use super::disk::{Image, Machine, SimulatedDisk};
use crate::persist::{Durability, FileStore, Persistence, Stores};
use crate::prelude::*;
use crate::sync::{Arc, Mutex};
use crate::{Error, Result};

const CAPACITY: usize = 900 << 10;
/// So many values fill a third of the disk.
const THIRD: usize = 75;

struct Host {
    machine: Arc<Mutex<Machine>>,
    has_snapshot_store: bool,
    clock: ManualClock,
    rng: SmallRng,
}

impl Host {
    fn both() -> [Self; 2] {
        [true, false].map(|has_snapshot_store| Self::with(Image::default(), has_snapshot_store))
    }

    fn with(image: Image, has_snapshot_store: bool) -> Self {
        let mut machine = Machine::default();
        (machine.now, machine.capacity) = (image, Some(CAPACITY));
        Self {
            machine: Arc::new(Mutex::new(machine)),
            has_snapshot_store,
            clock: ManualClock::new(),
            rng: SmallRng::seed_from_u64(1),
        }
    }

    /// Kills the process that had it open.
    fn open(&self) -> Result<Keyspace> {
        self.machine.lock().end_process();
        let mut stores = Stores::both(FileStore::on(SimulatedDisk::of(&self.machine)));
        stores.snapshots.take_if(|_| !self.has_snapshot_store);
        let db = (Keyspace::builder().max_keys(1000).clock(self.clock.clone())).build()?;
        let attached =
            Persistence::attach(db.engine(), stores, Durability::default(), None, || Ok(()));
        let (persistence, _) = attached?;
        db.instance().persistence.get_or_init(|| persistence);
        Ok(db)
    }

    /// It cannot be compressed.
    fn value(&mut self) -> Vec<u8> {
        self.machine.lock().history.clear();
        let mut value = vec![0; 4 << 10];
        self.rng.fill_bytes(&mut value);
        value
    }

    /// Adds keys until one is refused, and returns how many there are.
    fn fill(&mut self, db: &Keyspace) -> usize {
        let refusal = (db.dbsize().unwrap()..)
            .find_map(|id| db.set(id, self.value()).err().map(|it| (id, it)));
        let (count, error) = refusal.unwrap();
        assert!(matches!(error, Error::WritesSuspended(_)), "{error}");
        assert!(error.to_string().contains("delete keys"), "{error}");
        count
    }

    /// Whatever a loss of power leaves has just the keys of `db`.
    fn assert_durable(&self, db: &Keyspace) -> Result<()> {
        let outcomes = self.machine.lock().now.after_power_loss();
        for image in outcomes {
            assert!(
                contents(&Self::with(image, self.has_snapshot_store).open()?)? == contents(db)?
            );
        }
        Ok(())
    }
}

fn contents(db: &Keyspace) -> Result<BTreeMap<Bytes, Option<Bytes>>> {
    let with_value = |key| db.get(&key).map(|value| (key, value));
    db.keys("*")?.into_iter().map(with_value).collect()
}

#[test]
fn data_that_fits_a_third_of_the_disk_is_overwritten_for_ever() -> Result<()> {
    for mut host in Host::both() {
        let db = host.open()?;
        for id in 0..8 * THIRD {
            db.set(id % THIRD, host.value())?;
            if id % 97 == 0 {
                host.assert_durable(&db)?;
            }
        }
        // This alone is larger than the disk.
        db.batch(|db| (0..4 * THIRD).try_for_each(|id| db.set(id % THIRD, host.value())))?;
        host.assert_durable(&db)?;
        assert_eq!(host.machine.lock().failed_calls, 0);
    }
    Ok(())
}

#[test]
fn a_keyspace_that_fills_its_disk_takes_deletions_and_then_writes_again() -> Result<()> {
    for (mut host, restarts) in Host::both().into_iter().zip([false, true]) {
        let mut db = host.open()?;
        let mut count = host.fill(&db);
        assert!(count > THIRD);
        if restarts {
            db = host.open()?;
            count = host.fill(&db);
        }
        let before = contents(&db)?;
        let writes = [
            db.set(0, host.value()),
            db.rename(0, "other"),
            db.atomically([0, 1], |tx| tx.del(0).and(tx.set(1, "short"))),
        ];
        for outcome in writes {
            assert!(matches!(outcome, Err(Error::WritesSuspended(_))));
        }
        assert!(contents(&db)? == before);

        (THIRD..count).try_for_each(|id| db.del(id).map(drop))?;
        host.assert_durable(&db)?;
        (0..2 * THIRD).try_for_each(|id| db.set(id % THIRD, host.value()))?;
        host.assert_durable(&db)?;
        db.close()?;
    }
    Ok(())
}

#[test]
fn a_batch_that_can_never_fit_leaves_room_to_recover() -> Result<()> {
    for mut host in Host::both() {
        let db = host.open()?;
        (0..THIRD).try_for_each(|id| db.set(id, host.value()))?;
        let mut flood = THIRD..3 * THIRD;
        let outcome = db.batch(|db| flood.clone().try_for_each(|id| db.set(id, host.value())));
        assert!(matches!(outcome, Err(Error::NotDurable(_))));
        // Each of these is visible, and the last ones are durable.
        assert!(flood.any(|id| db.del(id).is_ok()));
        flood.try_for_each(|id| db.del(id).map(drop))?;
        db.set("more", host.value())?;
        host.assert_durable(&db)?;
    }
    Ok(())
}

#[test]
fn writing_resumes_when_others_give_back_the_space_that_they_took() -> Result<()> {
    for mut host in Host::both() {
        let db = host.open()?;
        (0..THIRD).try_for_each(|id| db.set(id, host.value()))?;
        let used = host.machine.lock().now.used_space();
        host.machine.lock().capacity = Some(used + (100 << 10));
        host.fill(&db);
        assert!(db.del(0)?);
        host.assert_durable(&db)?;

        host.machine.lock().capacity = Some(2 * CAPACITY);
        host.clock.advance(std::time::Duration::ZERO);
        db.set(0, host.value())?;
        host.assert_durable(&db)?;
    }
    Ok(())
}

#[test]
fn a_loss_of_power_while_room_is_made_loses_no_write_that_has_returned() -> Result<()> {
    for mut host in Host::both() {
        let db = host.open()?;
        let saves = || db.persistence().unwrap().saves;
        let (at_first, mut count) = (saves(), 0);
        while saves() == at_first {
            count += 1;
            db.mset([("count", count.to_string().into()), ("value", host.value())])?;
        }
        let images = std::mem::take(&mut host.machine.lock().history);
        for image in images.iter().flat_map(Image::after_power_loss) {
            let found = Host::with(image, host.has_snapshot_store)
                .open()?
                .get_as("count")?;
            assert!(found == Some(count) || found == Some(count - 1));
        }
    }
    Ok(())
}
