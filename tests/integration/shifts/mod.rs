//! After a shift in the workload, the adaptive policy misses at most twice as often as LRU, plus 3%
//! of the reads.

mod generator;

use larder::Result;

use generator::{Limit, Pattern, Phase, Shift};

fn assert_within_bound(shift: &Shift) -> Result<()> {
    let share = shift.share_of_allowed_misses()?;
    assert!(share <= 1.0, "{share:.2} times the bound in {shift:?}");
    Ok(())
}

fn check(limit: Limit, before: (Pattern, usize), after: (Pattern, usize)) -> Result<()> {
    let [before, after] = [before, after].map(|(pattern, size)| Phase {
        pattern,
        sizes: size..size + 1,
    });
    assert_within_bound(&Shift {
        seed: 1,
        limit,
        before,
        after,
    })
}

#[test]
fn dead_keys_make_way_for_hot_keys_of_another_size() -> Result<()> {
    for (dead, hot) in [(40, 10_000), (10_000, 40)] {
        let limit = Limit::Bytes(800_000);
        check(limit, (Pattern::Twice, dead), (Pattern::Uniform(0.7), hot))?;
    }
    Ok(())
}

#[test]
fn new_keys_are_kept_until_their_first_read_after_steady_popularity() -> Result<()> {
    for later in [Pattern::ReadLater(0.4), Pattern::ReadLaterOnly(0.4)] {
        check(Limit::Keys(1000), (Pattern::Zipf(1.0), 8), (later, 8))?;
    }
    Ok(())
}

#[test]
fn unread_keys_are_kept_when_lru_only_just_has_room_for_them() -> Result<()> {
    let later = Pattern::ReadLaterOnly(0.9);
    check(Limit::Keys(2000), (Pattern::Twice, 8), (later, 8))
}

#[test]
fn a_working_set_is_kept_after_a_long_loop() -> Result<()> {
    check(
        Limit::Keys(1000),
        (Pattern::Loop(3.0), 8),
        (Pattern::Uniform(0.8), 8),
    )
}

#[test]
fn generated_shifts_stay_within_the_bound() -> Result<()> {
    (0..32).try_for_each(|seed| assert_within_bound(&Shift::random(400, seed)))
}
