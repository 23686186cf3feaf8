//! The bytes of each effect and each form of value. Later releases must read them: add, never change.

use super::{keyspace_after, load, run, save, spell};
use crate::Bytes;
use crate::engine::RemovalCause;
use crate::engine::{Change, Effect, Entry, HashChange, ListChange, SetChange, SortedSetChange};
use crate::persist::codec::{ENCODING, decode_effects};
use crate::types::list::End;
use crate::types::patch::Patch;
use crate::types::stream::{
    Activity, GroupChange, Metadata, Name, Pending, Progress, Retention, StreamChange, StreamId,
};

/// Commands that make the key `k`, with `LONG` for a word of 65 letters, and the value's bytes.
const VALUES: &[(&str, &str)] = &[
    ("SET k v", "01 'v"),
    ("RPUSH k b a", "02 02 'b 'a"),
    ("HSET k b 1 a 2", "03 02 'b '1 00 'a '2 00"),
    (
        "HSET k a 1 b 2; HPEXPIREAT k 60 FIELDS 1 b",
        "04 02 'b '2 01 78 'a '1 00",
    ),
    (
        "HSETEX k PX 9 FIELDS 1 a 1; HPERSIST k FIELDS 1 a",
        "04 01 'a '1 00",
    ),
    (
        "HSET k a LONG; HSETEX k PXAT 60 FIELDS 1 a 1",
        "05 01 'a '1 01 78",
    ),
    ("SADD k 10 -3", "06 02 '-3 '10"),
    ("SADD k b 2 1; SREM k b", "07 02 '2 '1"),
    ("SADD k a LONG; SREM k LONG", "08 01 'a"),
    (
        "ZADD k 2 a -inf b",
        "09 02 00 00 00 00 00 00 f0 ff 'b 00 00 00 00 00 00 00 40 'a",
    ),
    (
        "ZADD k 1 LONG -0 b 0 a; ZREM k LONG",
        "0a 02 00 00 00 00 00 00 00 00 'a 00 00 00 00 00 00 00 80 'b",
    ),
    (
        "XADD k MAXLEN 0 1-1 f v",
        "0b 00  01 01 01 00 00  64 64 00 00 00  00",
    ),
    (
        "XADD k 1-1 f a; XADD k 1-2 f b; XADD k IDMP p m * g c; XADD k IDMP p m * g c; XDEL k 1-1;
         XGROUP CREATE k g 0; XGROUP CREATECONSUMER k g idle; XREADGROUP GROUP g me STREAMS k >;
         XNACK k g FAIL IDS 1 50-0",
        "0b 01  01 01 32 00 03 39 01 'f  02 01 02 01 'f 'b 32 00 01 'g 'c
         32 00 03 01 01  64 64  01 'p 01 'm 32 00  01 01
         01 'g 32 00 01 03  02 'idle 64 00 'me 64 01 64  02 32 00 00 00 01 01 02 01 01 64 01",
    ),
];

/// Each is the commands, and the effect that puts what they make.
pub(super) fn values() -> impl Iterator<Item = (String, Vec<u8>)> {
    VALUES.iter().map(|(commands, value)| {
        let commands = commands.replace("LONG", &"x".repeat(65));
        (commands, spell(&format!("01 00 'k 01 00 {value}")))
    })
}

/// Every effect, as a value and as bytes. A change is to the key `k`.
pub(super) fn effects() -> impl Iterator<Item = (Effect, Vec<u8>)> {
    let library = |source| Effect::Library {
        name: "n".into(),
        source,
    };
    let keyless = [
        (Effect::Flush { db: 15 }, "02 0f"),
        (
            Effect::Swap {
                first: 0,
                second: 2,
            },
            "03 00 02",
        ),
        (library(Some("s".into())), "04 'n 01 's"),
        (library(None), "04 'n 00"),
    ];
    let changes = [key_changes(), element_changes(), stream_changes()].concat();
    let keyed = changes.into_iter().map(|(change, bytes)| {
        let effect = Effect::Key {
            db: 0,
            key: "k".into(),
            change,
        };
        (effect, spell(&format!("01 00 'k {bytes}")))
    });
    keyed.chain(keyless.map(|(effect, bytes)| (effect, spell(bytes))))
}

fn key_changes() -> Vec<(Change, &'static str)> {
    let patch = Patch {
        range: 0..1,
        bytes: b"ab"[..].into(),
    };
    vec![
        (
            Change::Put(Entry::with_text(b"k", b"v", Some(64))),
            "01 01 80 01 01 'v",
        ),
        (Change::Remove(RemovalCause::Deleted), "02 01"),
        (Change::Remove(RemovalCause::Expired), "02 02"),
        (Change::Remove(RemovalCause::Evicted), "02 03"),
        (Change::Remove(RemovalCause::Replaced), "02 04"),
        (Change::Remove(RemovalCause::Flushed), "02 05"),
        (Change::Deadline(None), "03 00"),
        (Change::Deadline(Some(-1)), "03 01 01"),
        (
            Change::Deadline(Some(i64::MAX)),
            "03 01 fe ff ff ff ff ff ff ff ff 01",
        ),
        (Change::Pinned(true), "04 01"),
        (
            Change::CopiedFrom {
                db: 1,
                key: "o".into(),
            },
            "05 01 'o",
        ),
        (
            Change::MovedFrom {
                db: 0,
                key: "o".into(),
            },
            "06 00 'o",
        ),
        (
            Change::Written {
                offset: 300,
                bytes: "w".into(),
            },
            "07 ac 02 'w",
        ),
        (Change::Spliced(patch), "08 00 01 'ab"),
    ]
}

fn element_changes() -> Vec<(Change, &'static str)> {
    let (a, v) = (|| Bytes::from("a"), || Bytes::from("v"));
    vec![
        (
            Change::List(ListChange::Push(End::Front, a())),
            "09 01 00 'a",
        ),
        (
            Change::List(ListChange::Discard(End::Back, 2)),
            "09 02 01 02",
        ),
        (Change::List(ListChange::Set(1, v())), "09 03 01 'v"),
        (Change::List(ListChange::Insert(2, a())), "09 04 02 'a"),
        (
            Change::List(ListChange::RemoveMatching(a(), End::Front, 1)),
            "09 05 'a 00 01",
        ),
        (Change::Hash(HashChange::Insert(a(), v())), "0a 01 'a 'v"),
        (Change::Hash(HashChange::Update(a(), v())), "0a 02 'a 'v"),
        (
            Change::Hash(HashChange::Deadline(a(), Some(60))),
            "0a 03 'a 01 78",
        ),
        (Change::Hash(HashChange::Remove(a())), "0a 04 'a"),
        (Change::Hash(HashChange::Expire(a())), "0a 05 'a"),
        (Change::Hash(HashChange::Unpack), "0a 06"),
        (Change::Set(SetChange::Insert(a())), "0b 01 'a"),
        (Change::Set(SetChange::Remove(a())), "0b 02 'a"),
        (Change::Set(SetChange::Unpack), "0b 03"),
        (
            Change::SortedSet(SortedSetChange::Insert(a(), 1.5)),
            "0c 01 'a 00 00 00 00 00 00 f8 3f",
        ),
        (Change::SortedSet(SortedSetChange::Remove(a())), "0c 02 'a"),
        (
            Change::SortedSet(SortedSetChange::RemoveRanks(0..2)),
            "0c 03 00 02",
        ),
        (Change::SortedSet(SortedSetChange::Unpack), "0c 04"),
    ]
}

fn stream_changes() -> Vec<(Change, &'static str)> {
    let name = |text: &str| Name::from(text.as_bytes());
    let (id, later) = (StreamId::new(1, 2), StreamId::new(60, 0));
    let metadata = Metadata {
        last_id: later,
        entries_added: 7,
        max_deleted_id: id,
    };
    let progress = Progress {
        last_delivered: id,
        entries_read: Some(3),
    };
    let activity = Activity {
        seen: 5,
        active: Some(4),
    };
    let pending = Pending {
        owner: Some(name("me")),
        delivered_at: 5,
        deliveries: 6,
    };
    let retention = Retention {
        seconds: 9,
        per_producer: 1,
    };
    let (producer, message) = (name("p"), name("n"));
    let group = |change| StreamChange::Group(name("g"), change);
    let changes = [
        (StreamChange::Delete(id), "0e 01 01 02"),
        (StreamChange::Trim(id..=later), "0e 02 01 02 3c 00"),
        (StreamChange::Metadata(metadata), "0e 03 3c 00 07 01 02"),
        (
            StreamChange::CreateGroup(name("h"), Progress::default()),
            "0e 04 'h 00 00 00",
        ),
        (StreamChange::DestroyGroup(name("g")), "0e 05 'g"),
        (
            group(GroupChange::Progress(progress)),
            "0e 06 'g 01 01 02 01 03",
        ),
        (
            group(GroupChange::Consumer(name("me"), activity)),
            "0e 06 'g 02 'me 0a 01 08",
        ),
        (
            group(GroupChange::RemoveConsumer(name("me"))),
            "0e 06 'g 03 'me",
        ),
        (
            group(GroupChange::Pending(id, pending)),
            "0e 06 'g 04 01 02 01 'me 0a 06",
        ),
        (group(GroupChange::Acknowledge(id)), "0e 06 'g 05 01 02"),
        (StreamChange::Retention(retention), "0e 07 09 01"),
        (
            StreamChange::Receipt {
                producer,
                message,
                id,
            },
            "0e 08 'p 'n 01 02",
        ),
        (StreamChange::Duplicate, "0e 09"),
        (StreamChange::ExpireReceipts(5), "0e 0a 0a"),
    ];
    let appended = Change::Appended(later, ["f".into(), "v".into()].into());
    let changes = changes.map(|(change, bytes)| (Change::Stream(change), bytes));
    [&changes[..], &[(appended, "0d 3c 00 01 'f 'v")]].concat()
}

#[test]
fn each_effect_has_its_bytes() {
    for (effect, bytes) in effects() {
        let (effects, mut written) = ([effect], Vec::new());
        (effects.iter()).for_each(|effect| (ENCODING.effect)(effect, &mut written));
        assert_eq!(written, bytes, "{effects:?}");
        let read = decode_effects(&bytes, 0).unwrap();
        assert_eq!(format!("{read:?}"), format!("{effects:?}"));
    }
}

#[test]
fn each_form_of_value_has_its_bytes() {
    for (commands, bytes) in values() {
        let (made, loaded) = (keyspace_after(&commands), load(&bytes));
        assert_eq!(save(&made), bytes, "{commands}");
        assert_eq!(save(&loaded), bytes, "{commands}");
        assert_eq!(
            run(&loaded, "OBJECT ENCODING k"),
            run(&made, "OBJECT ENCODING k")
        );
    }
}
