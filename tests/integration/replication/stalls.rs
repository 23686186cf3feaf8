//! A served feed whose writes do not get through.

use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use larder::prelude::*;
use larder::replication::{Feed, Replica};
use larder::{Error, Result};

use crate::fixtures::{MINUTE, fill, with_clock};

/// A stream on which every read and write waits for the hang-up.
#[derive(Default)]
struct DeadStream(Mutex<bool>, Condvar);

impl DeadStream {
    fn hang_up(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_all();
    }

    /// Does `meanwhile` again and again until then.
    fn wait(&self, meanwhile: impl Fn()) -> io::Result<usize> {
        let (mut has_ended, pause) = (self.0.lock().unwrap(), Duration::from_millis(100));
        for _ in 0..600 {
            if *has_ended {
                return Ok(0);
            }
            meanwhile();
            has_ended = self.1.wait_timeout(has_ended, pause).unwrap().0;
        }
        Err(io::Error::other("nobody hung up"))
    }
}

impl Read for &DeadStream {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.wait(|| ())
    }
}

struct Stuck<'a, F>(&'a DeadStream, F);

impl<F: Fn()> Write for Stuck<'_, F> {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        self.0.wait(&self.1)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Why serving a replica that reads nothing has ended.
fn serve_stuck(primary: &Keyspace, meanwhile: impl Fn()) -> Result<String> {
    let (line, request) = (
        DeadStream::default(),
        Replica::new(&Keyspace::new())?.connect()?,
    );
    let (input, output) = (request.as_slice().chain(&line), Stuck(&line, meanwhile));
    let error = Feed::new(primary).serve(input, output, || line.hang_up());
    assert!(matches!(error, Error::LinkBroken(_)));
    Ok(error.to_string())
}

#[test]
fn a_full_sync_that_stalls_for_a_minute_ends() -> Result<()> {
    let (primary, clock) = with_clock()?;
    fill(&primary, 0..100)?;
    let cause = serve_stuck(&primary, || clock.advance(MINUTE))?;
    assert!(cause.contains("nothing of its snapshot"), "{cause}");
    assert!(primary.replication().replicas.is_empty());
    Ok(())
}

#[test]
fn a_replica_that_lags_too_far_is_hung_up_on() -> Result<()> {
    let (primary, _) = with_clock()?;
    primary.set_replication_backlog(1000);
    primary.set_max_replica_lag(1000);
    let cause = serve_stuck(&primary, || primary.set("key", [0; 2000]).unwrap())?;
    assert!(cause.contains("lags further"), "{cause}");
    Ok(())
}

#[test]
fn a_panic_of_the_stream_hangs_up_and_goes_on() -> Result<()> {
    struct Panics;
    impl Write for Panics {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            panic!("the stream failed")
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (line, request) = (
        DeadStream::default(),
        Replica::new(&Keyspace::new())?.connect()?,
    );
    let (feed, ends) = (Feed::new(&Keyspace::new()), Mutex::new(Vec::new()));
    let hang_up = || {
        ends.lock().unwrap().push(std::thread::current().id());
        line.hang_up();
    };
    let serve = || feed.serve(request.as_slice().chain(&line), Panics, hang_up);
    assert!(catch_unwind(AssertUnwindSafe(serve)).is_err());
    assert_eq!(ends.lock().unwrap()[0], std::thread::current().id());
    Ok(())
}
