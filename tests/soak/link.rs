//! The connection between the primary and its replica.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use larder::Keyspace;
use larder::replication::{Feed, Replica};

use crate::actors::Stage;

/// Cuts the link every two seconds. One outage in eight outlasts the backlog.
pub fn keep_cutting(stage: &Stage, replica: &mut Replica) {
    for round in (1..).take_while(|_| stage.is_open()) {
        let (near, far) = UnixStream::pair().unwrap();
        let hang_up = || _ = near.shutdown(Shutdown::Both);
        thread::scope(|scope| {
            scope.spawn(|| Feed::new(&stage.db).serve(&near, &near, hang_up));
            scope.spawn(|| {
                thread::sleep(Duration::from_secs(2));
                hang_up();
            });
            replica.follow(&far, &far);
        });
        if round % 8 == 0 {
            thread::sleep(Duration::from_secs(4));
        }
    }
}

pub fn catch_up(db: &Keyspace, replica: &mut Replica) -> larder::Result<()> {
    let feed = Feed::new(db);
    feed.receive(&replica.connect()?)?;
    while let Some(bytes) = feed.try_next()? {
        feed.receive(&replica.receive(&bytes)?)?;
    }
    Ok(())
}
