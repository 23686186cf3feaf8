//! A reliable job queue: each job is done at least once, even if its worker dies holding it.
//!
//! A worker moves a job into a list of its own, and deletes it from there when it is done. So a job
//! is always in exactly one list, and what a dead worker held can be found and queued again.
//!
//! ```sh
//! cargo run --example job_queue
//! ```

use std::thread;
use std::time::Duration;

use larder::Result;
use larder::prelude::*;

const READY: &str = "jobs:ready";
const FAILED: &str = "jobs:failed";
/// A hash from each job to how often it has failed, so a job must be unique: put an ID in it.
const FAILURES: &str = "jobs:failures";
const MAX_ATTEMPTS: i64 = 3;

fn submit(db: &Keyspace, job: &str) -> Result<()> {
    db.rpush(READY, [job]).map(drop)
}

struct Worker {
    db: Keyspace,
    /// The list that holds the job that it is working on.
    held: String,
}

impl Worker {
    /// Starts a worker, and queues again whatever an earlier one of this name left unfinished.
    fn start(db: &Keyspace, name: &str) -> Result<Self> {
        let worker = Self {
            db: db.clone(),
            held: format!("jobs:held:{name}"),
        };
        for job in db.lrange(&worker.held, ..)? {
            worker.fail(&job)?;
        }
        Ok(worker)
    }

    /// The oldest job, once there is one. In a task, write `.await` for `.wait()`.
    fn next(&self, patience: Duration) -> Result<Option<Bytes>> {
        self.db
            .blmove(READY, &self.held, End::Front, End::Back, patience)
            .wait()
    }

    fn finish(&self, job: &Bytes) -> Result<()> {
        self.db.atomically([&self.held, FAILURES], |tx| {
            tx.lpop(&self.held)?;
            tx.hdel(FAILURES, [job]).map(drop)
        })
    }

    /// Sends the job to the back of the queue, or sets it aside if it keeps failing.
    fn fail(&self, job: &Bytes) -> Result<()> {
        let keys = [&self.held, FAILURES, READY, FAILED];
        self.db.atomically(keys, |tx| {
            let failures = tx.hincrby(FAILURES, job, 1)?;
            let next = if failures < MAX_ATTEMPTS {
                READY
            } else {
                FAILED
            };
            tx.lmove(&self.held, next, End::Front, End::Back).map(drop)
        })
    }

    /// Works until the queue has been empty for a while.
    fn run(&self) -> Result<()> {
        while let Some(job) = self.next(Duration::from_millis(200))? {
            if job.ends_with(b".png") {
                println!("resized {}", job.escape_ascii());
                self.finish(&job)?;
            } else {
                println!("cannot resize {}", job.escape_ascii());
                self.fail(&job)?;
            }
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let db = Keyspace::new();
    for job in ["1:cat.png", "2:dog.png", "3:notes.txt", "4:owl.png"] {
        submit(&db, job)?;
    }

    // This worker takes the first job and dies. Its successor of the same name recovers the job.
    Worker::start(&db, "ann")?.next(Duration::ZERO)?;

    let workers = [Worker::start(&db, "ann")?, Worker::start(&db, "bo")?];
    for thread in workers.map(|worker| thread::spawn(move || worker.run())) {
        thread.join().expect("a worker panicked")?;
    }
    println!("set aside: {:?}", db.lrange(FAILED, ..)?);
    Ok(())
}
