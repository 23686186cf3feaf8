//! A snapshot with good checksums is refused or is sound, and one with any damage is refused.

#![no_main]

use larder_fuzz::frames::{self, Damage, END, SNAPSHOT};
use larder_fuzz::{builder, checks, clock, edges, episodes, limit_scripts, seeds};

libfuzzer_sys::fuzz_target!(init: seeds::offer(seeds), |input: &[u8]| {
    check(input);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, max_len: usize, seed: u32| {
    edges::mutate(edges::leb128, data, len, max_len, seed)
});

fn check(input: &[u8]) -> Option<()> {
    let (damage, input) = Damage::split_off(input)?;
    let (mut file, pieces) = (frames::header(SNAPSHOT, 0, 0), frames::pieces(input)?);
    // Nothing after the end is read, so damage there would not show.
    let is_end = |&(kind, _): &frames::Piece| kind == END;
    let pieces = pieces.split_inclusive(is_end).next()?;
    pieces.iter().for_each(|&it| frames::append(&mut file, it));
    let (is_damaged, clock) = (damage.apply(&mut file), clock());

    let db = builder(&clock).load_from(&file[..]).ok()?;
    assert!(!is_damaged);
    limit_scripts(&db);
    db.connect().execute(["FUNCTION", "LIST"]);
    checks::assert_sound(&db, &clock);
    Some(())
}

fn seeds() -> Vec<Vec<u8>> {
    let seed = |db: larder::Keyspace| {
        let mut file = Vec::new();
        db.save_to(&mut file).unwrap();
        [&Damage::NONE, &frames::input_for(&file)[..]].concat()
    };
    episodes::keyspaces().map(seed).collect()
}
