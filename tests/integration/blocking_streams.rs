//! Reads of streams that wait.

use std::pin::pin;

use larder::prelude::*;
use larder::stream::{Delivery, ReadFrom};
use larder::{Error, Result};

use crate::blocking::{finished, run, suspend};
use crate::fixtures::{MILLISECOND, MINUTE, PATIENCE, with_clock};

type Deliveries = Blocked<Vec<Vec<Delivery>>>;

fn read(db: &Keyspace, consumer: &str, options: ReadGroupOptions) -> Deliveries {
    db.xreadgroup_block(["s"], "g", consumer, options.count(1), None)
}

fn delivered(read: Deliveries) -> String {
    finished(read).unwrap().unwrap()[0][0].entry.id.to_string()
}

#[test]
fn every_reader_gets_what_came_after_its_call() -> Result<()> {
    let db = Keyspace::new();
    run(&db, "XADD s 1 f v");
    let from_end = [(); 2].map(|()| db.xread_block([("s", ReadFrom::End)], 10, None));
    let last = db.xread_block([("t", ReadFrom::Last)], 10, None);
    run(&db, "MULTI; XADD s 2 f v; XADD s 3 f v; COPY s t; EXEC");
    for reader in from_end {
        assert_eq!(finished(reader)?.unwrap()[0].len(), 2);
    }
    assert_eq!(finished(last)?.unwrap()[0][0].id.to_string(), "3-0");
    Ok(())
}

#[test]
fn consumers_take_turns_and_a_dropped_read_is_delivered_again() {
    for options in [ReadGroupOptions::new(), ReadGroupOptions::new().no_ack()] {
        let db = Keyspace::new();
        run(&db, "XGROUP CREATE s g 0 MKSTREAM");
        let [ann, bo, cy] = ["ann", "bo", "cy"].map(|name| read(&db, name, options));
        run(&db, "XADD s 1 f v; XADD s 2 f v");
        assert!(!cy.is_finished());
        drop(bo);
        assert_eq!([delivered(ann), delivered(cy)], ["1-0", "2-0"]);
        let of_bo = db.connect().execute("XPENDING s g - + 9 bo".split(' '));
        assert_eq!(of_bo, Reply::Array(Vec::new()));
    }
}

#[test]
fn a_waiting_consumer_that_is_deleted_stays_deleted() {
    let db = Keyspace::new();
    run(&db, "XGROUP CREATE s g 0 MKSTREAM");
    let _ann = read(&db, "ann", ReadGroupOptions::new());
    run(&db, "XGROUP DELCONSUMER s g ann");
    let consumers = db.connect().execute(["XINFO", "CONSUMERS", "s", "g"]);
    assert_eq!(consumers, Reply::Array(Vec::new()));
}

#[test]
fn losing_the_stream_or_the_group_ends_the_wait() -> Result<()> {
    let gone = "NOGROUP No such key 's' or consumer group 'g' in XREADGROUP with GROUP option";
    for commands in [
        "DEL s",
        "XGROUP DESTROY s g",
        "FLUSHALL",
        "SWAPDB 0 1",
        "EXPIRE s 1",
    ] {
        let (db, clock) = with_clock()?;
        run(
            &db,
            "XGROUP CREATE s g 0 MKSTREAM; XGROUP CREATE t g 0 MKSTREAM",
        );
        let typed = read(&db, "ann", ReadGroupOptions::new());
        let mut connection = db.connect();
        let command = "XREADGROUP GROUP g bo BLOCK 0 STREAMS s t > >".split(' ');
        let mut call = pin!(connection.execute_async(command));
        suspend(call.as_mut());
        run(&db, commands);
        clock.advance(MINUTE);
        assert_eq!(finished(typed), Err(Error::NoSuchGroup));
        assert_eq!(finished(call), Reply::error(gone));
    }
    Ok(())
}

#[test]
fn a_claim_is_served_when_an_entry_has_been_pending_long_enough() -> Result<()> {
    let (db, clock) = with_clock()?;
    run(&db, "XGROUP CREATE s g 0 MKSTREAM");
    let ann = read(&db, "ann", ReadGroupOptions::new());
    let bo = read(&db, "bo", ReadGroupOptions::new().claim(MINUTE));
    run(&db, "XADD s 1 f v");
    assert_eq!(delivered(ann), "1-0");
    clock.advance(MINUTE - MILLISECOND);
    assert!(!bo.is_finished());
    clock.advance(MILLISECOND);
    assert_eq!(delivered(bo), "1-0");
    Ok(())
}

#[test]
fn a_claim_is_served_by_the_system_clock_too() -> Result<()> {
    let db = Keyspace::new();
    run(
        &db,
        "XADD s 1 f v; XGROUP CREATE s g 0; XREADGROUP GROUP g ann STREAMS s >",
    );
    let options = ReadGroupOptions::new().claim(20 * MILLISECOND);
    let claimed = db.xreadgroup_block(["s"], "g", "bo", options, PATIENCE);
    assert_eq!(claimed.wait()?.unwrap()[0][0].earlier_deliveries, 1);
    Ok(())
}
