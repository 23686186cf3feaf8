//! What a replica takes leaves it sound, however it is split. A feed takes any request.
//!
//! Pieces of the kinds that a replica sends go to a feed of the replica's keyspace. Those of a
//! snapshot are framed twice, as in a full sync. A piece of kind 0 connects anew.

#![no_main]

use larder::Keyspace;
use larder::replication::{Feed, Replica};
use larder_fuzz::frames::{self, Damage, HEAD_LEN, Piece, SEPARATOR, SNAPSHOT};
use larder_fuzz::frames::{ACKNOWLEDGEMENT, BLOCK, CONTINUATION, END, REQUEST};
use larder_fuzz::frames::{FULL_SYNC, PARTIAL_SYNC};
use larder_fuzz::{checks, clock, edges, episodes, keyspace, logs, seeds};

const RECONNECT: u8 = 0;

libfuzzer_sys::fuzz_target!(init: seeds::offer(seeds), |input: &[u8]| {
    check(input);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, max_len: usize, seed: u32| {
    edges::mutate(edges::leb128, data, len, max_len, seed)
});

fn check(input: &[u8]) -> Option<()> {
    let (&cut, input) = input.split_first()?;
    let (damage, input) = Damage::split_off(input)?;
    let is_for_feed = |(kind, _): &Piece| matches!(*kind, REQUEST | ACKNOWLEDGEMENT);
    let pieces = frames::pieces(input)?.into_iter();
    let (for_feed, for_replica): (Vec<_>, Vec<_>) = pieces.partition(is_for_feed);

    let clock = clock();
    let (whole, split) = (keyspace(&clock), keyspace(&clock));
    assert_eq!(
        follow(&whole, &for_replica, damage, usize::MAX),
        follow(&split, &for_replica, damage, usize::from(cut) + 1),
    );
    larder::fuzz::validate(&whole);
    checks::assert_same(&whole, &split);

    split.describe().unwrap();
    feed(&whole, &for_feed);
    whole.promote().unwrap();
    checks::assert_sound(&whole, &clock);
    Some(())
}

/// Returns whether each conversation went well.
fn follow(db: &Keyspace, pieces: &[Piece], damage: Damage, cut: usize) -> Vec<bool> {
    let mut replica = Replica::new(db).unwrap();
    let converse = |pieces| {
        let request = replica.connect().unwrap();
        let salt = u64::from_le_bytes(*request[HEAD_LEN + 4..].first_chunk().unwrap());
        let mut stream = stream(pieces, salt);
        // Other damage may miss, depending on the salt.
        if damage.flips_a_bit() && !stream.is_empty() {
            damage.apply(&mut stream);
        }
        stream.chunks(cut).all(|it| replica.receive(it).is_ok())
    };
    let conversations = pieces.split(|&(kind, _)| kind == RECONNECT);
    conversations.map(converse).collect()
}

fn stream(pieces: &[Piece], salt: u64) -> Vec<u8> {
    let (mut stream, mut snapshot, mut sent) = (Vec::new(), frames::header(SNAPSHOT, 0, 0), 0);
    for &(kind, payload) in pieces {
        let piece = if matches!(kind, BLOCK | CONTINUATION | END) {
            frames::append(&mut snapshot, (kind, payload));
            let unsent = &snapshot[std::mem::replace(&mut sent, snapshot.len())..];
            (if kind == END { END } else { BLOCK }, unsent)
        } else {
            (kind, payload)
        };
        stream.extend(frames::frame(piece, salt.wrapping_add(stream.len() as u64)));
    }
    stream
}

fn feed(db: &Keyspace, pieces: &[Piece]) {
    let (feed, mut offset) = (Feed::new(db), 0);
    for &piece in pieces {
        let frame = frames::frame(piece, offset);
        offset += frame.len() as u64;
        _ = feed.receive(&frame);
        while let Ok(Some(_)) = feed.try_next() {}
        assert!(!db.connect().execute(["INFO", "replication"]).is_error());
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let position = [&7_u128.to_le_bytes()[..], &100_u64.to_le_bytes()].concat();
    let at_position = |start: &[u8], end: &[u8]| [start, &position, end].concat();
    let seed = |(index, (segment, db)): (usize, (Vec<u8>, Keyspace))| {
        let mut snapshot = Vec::new();
        let db = if index % 4 == 0 { db } else { Keyspace::new() };
        db.save_to(&mut snapshot).unwrap();
        let log = frames::input_for(&segment);
        let is_record = |piece: &&[u8]| piece.first() == Some(&frames::RECORD);
        let records = Vec::from_iter(larder_fuzz::split(&log, SEPARATOR).filter(is_record));
        let mut pieces = vec![
            at_position(&[FULL_SYNC], b""),
            frames::input_for(&snapshot),
            vec![RECONNECT],
            at_position(&[PARTIAL_SYNC], b""),
            records.join(SEPARATOR),
        ];
        if index % 8 == 1 {
            pieces.push(at_position(b"\x07\x01\0\0\0the salt", b"127.0.0.1:1"));
            pieces.push(vec![ACKNOWLEDGEMENT, 100, 0, 0, 0, 0, 0, 0, 0]);
        }
        [&[40], &Damage::NONE[..], &pieces.join(SEPARATOR)].concat()
    };
    let sources = logs::segments().zip(episodes::keyspaces());
    sources.enumerate().map(seed).collect()
}
