//! The order of the layers, as `docs/architecture.md` has it. Unit tests may reach anywhere.

use std::fs;
use std::path::Path;

/// Each uses only those of earlier rows.
const LAYERS: [&[&str]; 10] = [
    &["error", "sync"],
    &["heap"],
    &["types", "redis_link"],
    &["engine"],
    &["ops"],
    &["persist"],
    &["keyspace"],
    &["command", "lock"],
    &["replication", "cache", "adapters", "test_server"],
    &["config"],
];

fn rank(layer: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&layer))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    (text.split(|c: char| !c.is_alphanumeric() && c != '_')).filter(|word| !word.is_empty())
}

/// A file without its comments and its unit tests.
fn code(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines.flat_map(|line| line.split("//").take(1)).collect()
}

/// The path that `text` begins with, or each path in the braces that it begins with.
fn paths(text: &str) -> impl Iterator<Item = &str> {
    let (is_list, mut depth) = (text.starts_with('{'), 0);
    let end = text.find(|c: char| {
        let goes_on = depth > 0 || c.is_alphanumeric() || "_:{".contains(c);
        depth += i32::from(c == '{') - i32::from(c == '}');
        !goes_on
    });
    let mut depth = 0;
    text[..end.unwrap_or(text.len())].split(move |c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        is_list && c == ',' && depth == 1
    })
}

/// The layer from which `lib` exports `name`.
fn exporter<'a>(name: &str, lib: &'a str) -> Option<&'a str> {
    let exports = lib.split("pub use ").skip(1);
    (exports.flat_map(|rest| rest.split(';').take(1)))
        .filter(|export| words(export).any(|word| word == name))
        .find_map(|export| words(export).take(2).find(|word| rank(word).is_some()))
}

/// The layers that a path from the crate's root leads to.
fn homes<'a>(path: &'a str, lib: &'a str) -> Vec<&'a str> {
    if words(path).next().is_none_or(|word| rank(word).is_some()) {
        return words(path).take(1).collect();
    }
    let names = words(path).filter(|word| word.starts_with(char::is_uppercase));
    let mut homes = Vec::from_iter(names.filter_map(|name| exporter(name, lib)));
    if homes.is_empty() {
        // It leads through a module that is exported whole.
        homes.extend(words(path).next().and_then(|module| exporter(module, lib)));
    }
    assert!(!homes.is_empty(), "lib.rs does not export {path}");
    homes
}

/// `root` is the relative path from `place` to the crate's root.
fn check(place: &Path, root: &str, layer: &str, lib: &str) {
    if place.is_dir() {
        for entry in fs::read_dir(place).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            let step = if name == "mod.rs" { "" } else { "super::" };
            // The handles' shared struct holds the state of every layer.
            if !name.contains("test") && !entry.path().ends_with("keyspace/instance.rs") {
                check(&entry.path(), &format!("{root}{step}"), layer, lib);
            }
        }
    } else if place.extension().is_some_and(|it| it == "rs") {
        let code = code(place);
        let from_root = ["crate::", root].map(|it| code.split(it).skip(1));
        for path in from_root.into_iter().flatten().flat_map(paths) {
            for home in homes(path, lib) {
                let is_in_order = home == layer || rank(home) < rank(layer);
                assert!(is_in_order, "{} uses {path} of {home}", place.display());
            }
        }
    }
}

#[test]
fn each_layer_uses_only_those_above_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = code(&src.join("lib.rs"));
    for layer in LAYERS.concat() {
        assert!(src.join(layer).is_dir(), "{layer}");
        check(&src.join(layer), "super::", layer, &lib);
    }
    check(&src.join("error.rs"), "super::", "error", &lib);
}

/// The engine's modules, likewise. Those before `Engine` are its parts, and know nothing of it.
const ENGINE: [&[&str]; 10] = [
    &["flags", "time", "worker"],
    &["store"],
    &["budget", "effect", "eviction", "pubsub"],
    &["replication_log", "shard", "thread"],
    &["compaction", "evictor"],
    &["Engine", "EngineOptions"],
    &["observers", "view"],
    &["txn"],
    &[
        "expiry",
        "libraries",
        "read",
        "settings",
        "stats",
        "wait",
        "watch",
    ],
    &["background", "namespace", "replication", "validate"],
];

/// The modules of the command front end. No handler is known before `groups`.
const COMMAND: [&[&str]; 14] = [
    &["reply"],
    &["resp", "refusal"],
    &["args", "unsynced"],
    &["table", "script"],
    &["fault"],
    &["state"],
    &["session"],
    &["handler", "observe"],
    &["dispatch"],
    &["intercept"],
    &["groups"],
    &["connection", "eval", "harness"],
    &["push", "responder"],
    &["serve"],
];

/// `root` is the relative path from `place` to the root of `layer`, whose modules have `order`.
fn check_module(place: &Path, root: &str, module: &str, layer: &str, order: &[&[&str]]) {
    let rank = |name| {
        let row = order.iter().position(|row| row.contains(&name));
        row.unwrap_or_else(|| panic!("{}: {name} has no place in the order", place.display()))
    };
    if place.is_dir() {
        for entry in fs::read_dir(place).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            let step = if name == "mod.rs" { "" } else { "super::" };
            if !name.contains("test") {
                check_module(
                    &entry.path(),
                    &format!("{root}{step}"),
                    module,
                    layer,
                    order,
                );
            }
        }
        return;
    }
    if place.extension().is_none_or(|it| it != "rs") {
        return;
    }
    let code = code(place);
    let from_crate = format!("crate::{layer}::");
    let from_root = [&from_crate, root].map(|it| code.split(it).skip(1));
    for path in from_root.into_iter().flatten().flat_map(paths) {
        // A waiter is a transaction that is put off, and it queues in the shards of its keys.
        let is_excepted = (module, path) == ("shard", "txn::WaitQueue");
        for used in words(path).take(1).filter(|_| !is_excepted) {
            let is_in_order = used == module || rank(used) < rank(module);
            assert!(is_in_order, "{} uses {path}", place.display());
        }
    }
}

fn check_modules(layer: &str, order: &[&[&str]]) {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for entry in fs::read_dir(src.join(layer)).unwrap().map(Result::unwrap) {
        let place = entry.path();
        let module = place.file_stem().unwrap().to_str().unwrap();
        if module != "mod" && !module.contains("test") {
            check_module(&place, "super::", module, layer, order);
        }
    }
}

#[test]
fn each_module_of_the_engine_uses_only_those_above_it() {
    check_modules("engine", &ENGINE);
}

#[test]
fn each_module_of_the_commands_uses_only_those_above_it() {
    check_modules("command", &COMMAND);
}

/// Clippy checks the rest of `sync`'s items, but cannot exempt one module from a rule on macros.
#[test]
fn thread_locals_come_through_sync_where_the_model_checker_runs() {
    fn check(place: &Path) {
        if place.is_dir() {
            return (fs::read_dir(place).unwrap()).for_each(|it| check(&it.unwrap().path()));
        }
        let code = code(place);
        let imports = code.split("use crate::sync::").skip(1);
        let is_imported =
            (imports.flat_map(|it| it.split(';').take(1))).any(|it| it.contains("thread_local"));
        assert!(is_imported || !code.contains("thread_local!"), "{place:?}");
    }
    for layer in ["engine", "ops", "persist", "keyspace", "cache"] {
        check(
            &Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("src")
                .join(layer),
        );
    }
}
