//! Generated calls on several threads behave as if each took effect at one instant while it ran.

mod calls;
mod checker;

use shuttle::current::context_switches;

use super::{explore, keyspace, together, validate};
use crate::{Keyspace, Result};
use calls::Call;
use checker::{Event, is_linearizable};

fn record(db: &Keyspace, calls: usize, generate: fn() -> Call) -> Result<Vec<Event>> {
    let make = |_| {
        let (call, began) = (generate(), context_switches());
        let answer = call.make(db)?;
        let steps = began..context_switches();
        Ok(Event {
            call,
            answer,
            steps,
        })
    };
    (0..calls).map(make).collect()
}

fn check_histories_of(generate: fn() -> Call) -> Result<()> {
    let db = keyspace()?;
    let before = record(&db, 2, generate)?;
    let thread = || record(&db, 4, generate);
    let during = together([&thread, &thread, &thread]).concat();
    let after = record(&db, 1, || Call::ReadAll)?;
    let history = [before, during, after].concat();
    assert!(is_linearizable(&history), "{history:#?}");
    validate(db);
    Ok(())
}

#[test]
fn histories_of_strings_are_linearizable() {
    explore(|| check_histories_of(Call::on_strings));
}

#[test]
fn histories_of_lists_are_linearizable() {
    explore(|| check_histories_of(Call::on_lists));
}

#[test]
fn histories_with_calls_on_the_whole_keyspace_are_linearizable() {
    explore(|| check_histories_of(Call::on_anything));
}
