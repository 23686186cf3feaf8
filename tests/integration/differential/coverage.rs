//! Keeps the grammar in step with the command table.

use larder::prelude::*;

use super::grammar::Grammar;

#[test]
fn every_data_command_has_a_line_in_the_grammar() {
    let grammar = Grammar::load();
    let table = Keyspace::new().connect().execute(["COMMAND"]);
    let missing: Vec<_> = (table.as_array().unwrap().iter())
        .map(|row| row.as_array().unwrap())
        .filter(|row| {
            let mut flags = row[2].as_array().unwrap().iter();
            flags.any(|flag| matches!(flag.as_str(), Some("readonly" | "write")))
        })
        .filter(|row| {
            let categories = row[6].as_array().unwrap();
            cfg!(feature = "lua") || !categories.contains(&Reply::status("@scripting"))
        })
        .map(|row| row[0].as_str().unwrap())
        .filter(|name| {
            !grammar
                .lines
                .iter()
                .any(|line| line.name.eq_ignore_ascii_case(name))
        })
        .collect();
    assert!(missing.is_empty(), "no line for {missing:?}");
}
