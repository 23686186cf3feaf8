//! What has to hold of any keyspace, however it came by its data.

use larder::fuzz::{contents, validate};
use larder::script::RestorePolicy;
use larder::{Keyspace, ManualClock, Reply};

use crate::{builder, keyspace, usage};

/// Both have the same keys, to the last detail, and the same libraries.
#[track_caller]
pub fn assert_same(left: &Keyspace, right: &Keyspace) {
    assert_eq!(contents(left), contents(right));
    assert_eq!(left.function_dump(), right.function_dump());
}

/// The invariants hold, and a snapshot loads as the same data.
pub fn assert_saves(db: &Keyspace, clock: &ManualClock) {
    validate(db);
    let mut snapshot = Vec::new();
    db.save_to(&mut snapshot).unwrap();
    let copy = builder(clock).load_from(&snapshot[..]).unwrap();
    validate(&copy);
    clock.advance(std::time::Duration::ZERO);
    assert_same(db, &copy);
}

/// An RDB file imports as the same data.
pub fn assert_exports(db: &Keyspace, clock: &ManualClock) {
    let (mut file, copy) = (Vec::new(), keyspace(clock));
    // A snapshot may hold any text as a library, but an import reads its first line.
    // A command would not do, since connections may be paused or need a password.
    _ = db.function_restore(copy.function_dump().unwrap(), RestorePolicy::Flush);
    db.export_rdb(&mut file).unwrap();
    copy.import_rdb(&file[..]).unwrap();
    validate(&copy);
    assert_eq!(describe(db), describe(&copy));
}

/// The data as text. Redis's format has no room for the sign of a score of zero.
pub fn describe(db: &Keyspace) -> String {
    db.describe().unwrap().replace(" = -0\n", " = 0\n")
}

/// All of these, before and after ordinary commands have used the keys and time has passed.
pub fn assert_sound(db: &Keyspace, clock: &ManualClock) {
    assert_saves(db, clock);
    assert_exports(db, clock);
    usage::use_keys(db, clock);
    assert_saves(db, clock);
}

/// The bytes of a string reply.
#[track_caller]
pub fn bytes(reply: Reply) -> Vec<u8> {
    match reply {
        Reply::Bulk(bytes) | Reply::Status(bytes) => bytes.to_vec(),
        other => panic!("{other:?} is no string"),
    }
}
