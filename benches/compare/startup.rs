//! The cost of a short-lived keyspace, of which a test suite makes thousands.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use larder::prelude::*;

use crate::options::Options;
use crate::report::Target::{self, AtMost};
use crate::report::{self, Report};
use crate::statistics::median;

struct Life {
    label: &'static str,
    target_micros: Option<Target>,
    write: fn(&Keyspace) -> Result<()>,
}

const LIVES: &[Life] = &[
    Life {
        label: "new, set, drop",
        target_micros: Some(AtMost(100.0)),
        write: |db| Ok(db.set("key", "value")?),
    },
    // A deadline is what starts the sweeper's thread.
    Life {
        label: "new, set with a TTL, drop",
        target_micros: None,
        write: |db| Ok(db.set_ex("key", "value", Duration::from_secs(60))?),
    },
    #[cfg(feature = "test-server")]
    Life {
        label: "new, test server, AUTH and SET, drop",
        target_micros: Some(AtMost(1000.0)),
        write: |db| {
            use std::io::{Read, Write};
            let server = larder::testing::Server::start(db)?;
            let password = server.password().unwrap_or_default();
            let mut client = std::net::TcpStream::connect(server.address())?;
            client.write_all(format!("AUTH {password}\r\nSET key value\r\n").as_bytes())?;
            let mut replies = [0; 10];
            client.read_exact(&mut replies)?;
            anyhow::ensure!(&replies == b"+OK\r\n+OK\r\n");
            Ok(())
        },
    },
];

pub fn run(options: &Options) -> Result<Report> {
    let runs = options.full_or_quick(5001, 501);
    let mut table = report::scorecard();
    for life in LIVES.iter().filter(|life| options.picks_row(life.label)) {
        let threads_before = thread_count();
        let micros = (0..runs)
            .map(|_| life.micros())
            .collect::<Result<Vec<_>>>()?;
        let label = format!("{}: µs", life.label);
        table.add_row(report::score(&label, median(micros), life.target_micros));

        if let Some((before, after)) = threads_before.zip(thread_count()) {
            let label = format!("{}: threads left behind", life.label);
            table.add_row(report::score(&label, after - before, Some(AtMost(0.0))));
        }
    }
    let mut report = Report::default();
    let caption = format!("The median time of {runs} keyspaces, and the threads left by them all.");
    report.table(caption, table);
    Ok(report)
}

impl Life {
    fn micros(&self) -> Result<f64> {
        let start = Instant::now();
        let db = black_box(Keyspace::new());
        (self.write)(&db)?;
        drop(db);
        Ok(start.elapsed().as_secs_f64() * 1e6)
    }
}

/// `None` on a system that does not tell.
fn thread_count() -> Option<f64> {
    // The kernel goes on listing a thread for a moment after it has been joined.
    thread::sleep(Duration::from_millis(2));
    num_threads::num_threads().map(|count| count.get() as f64)
}
