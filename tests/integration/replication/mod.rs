//! A primary and its replicas, with the tests as their transport.

mod commands;
mod reading;
mod simulation;
mod stalls;
mod syncing;

use larder::Result;
use larder::prelude::*;
use larder::replication::{Feed, Replica};

/// A replica, and the feed of its present connection.
struct Pair {
    feed: Feed,
    replica: Replica,
}

impl Pair {
    /// Has asked, and received nothing yet.
    fn connected(primary: &Keyspace, copy: &Keyspace) -> Result<Self> {
        let (feed, mut replica) = (Feed::new(primary), Replica::new(copy)?);
        feed.receive(&replica.connect()?)?;
        Ok(Self { feed, replica })
    }

    fn synced(primary: &Keyspace, copy: &Keyspace) -> Result<Self> {
        let mut pair = Self::connected(primary, copy)?;
        pair.catch_up().map(|()| pair)
    }

    fn catch_up(&mut self) -> Result<()> {
        while self.step()? {}
        Ok(())
    }

    /// Carries one frame and its acknowledgement, and returns whether there was one.
    fn step(&mut self) -> Result<bool> {
        let Some(bytes) = self.feed.try_next()? else {
            return Ok(false);
        };
        self.feed.receive(&self.replica.receive(&bytes)?)?;
        Ok(true)
    }
}

/// Full syncs, partial syncs, and partial syncs refused.
fn syncs(db: &Keyspace) -> [u64; 3] {
    let stats = db.replication();
    [
        stats.full_syncs,
        stats.partial_syncs,
        stats.refused_partial_syncs,
    ]
}

fn run(db: &Keyspace, command: &str) -> Reply {
    db.connect().execute(command.split(' '))
}
