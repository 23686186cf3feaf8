//! Logs of the commands in [`episodes`].

use std::io::Read;

use larder::persistence::{LogStore, MemoryStore};

use crate::{builder, clock, episodes};

/// The only segment of each episode's log.
pub fn segments() -> impl Iterator<Item = Vec<u8>> {
    episodes::all(14, 14).into_iter().map(|commands| {
        let (store, mut segment) = (MemoryStore::new(), Vec::new());
        let db = builder(&clock()).log_store(store.clone()).build().unwrap();
        episodes::play(&db, &commands);
        db.sync().unwrap();
        store.read(1).unwrap().read_to_end(&mut segment).unwrap();
        segment
    })
}
