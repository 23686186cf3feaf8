//! The modules that scripts use, and whole scripts with their first line.
//!
//! An input is the name of a check and its arguments, with [`SEPARATOR`] between them. The checks
//! are in `modules.lua`. Those of `strings.lua` have to come out as in Lua's own library, and
//! `calls.lua` is a script that its argument steers.

#![no_main]

use std::sync::LazyLock;

use larder::{Keyspace, Reply};
use larder_fuzz::{clock, keyspace, seeds, split};
use mlua::{BString, Function, Lua, Variadic};

const SEPARATOR: &str = "\x1f";
const MODULES: &str = include_str!("modules.lua");
const CALLS: &str = include_str!("calls.lua");
const STRINGS: &str = include_str!("strings.lua");

static DB: LazyLock<Keyspace> = LazyLock::new(with_checks);
static LUA: LazyLock<Lua> = LazyLock::new(Lua::new);
static REFERENCE: LazyLock<Function> = LazyLock::new(|| LUA.load(STRINGS).eval().unwrap());

libfuzzer_sys::fuzz_target!(init: seeds::offer(seeds), |input: &[u8]| {
    match Vec::from_iter(split(input, SEPARATOR.as_bytes()))[..] {
        [b"script", source] => check_script(source, b"1"),
        [b"calls", calls] => check_script(CALLS.as_bytes(), calls),
        [b"strings", ref arguments @ ..] if arguments.len() == 4 => check_strings(arguments),
        [name @ (b"json" | b"msgpack" | b"struct" | b"bit"), a, b] => check_module(name, a, b),
        _ => {}
    }
});

fn with_checks() -> Keyspace {
    let db = keyspace(&clock());
    for (name, source) in [("modules", MODULES), ("strings", STRINGS)] {
        let check = format!("(function() {source} end)()");
        let function = format!("function(_, args) return {check}(unpack(args)) end");
        let library = format!("#!lua name={name}\nredis.register_function('{name}', {function})");
        db.function_load(library).unwrap();
    }
    db
}

fn call(function: &str, arguments: &[&[u8]]) -> Reply {
    let argv = [&[b"FCALL", function.as_bytes(), b"0"], arguments].concat();
    DB.connect().execute(argv)
}

fn check_script(source: &[u8], argument: &[u8]) {
    let db = keyspace(&clock());
    match source.windows(5).any(|it| it == b"name=") {
        true => {
            _ = db
                .function_load(source)
                .map(|_| db.fcall("f", ["k"], [argument]))
        }
        false => _ = db.eval(source, ["k"], [argument]),
    }
    larder::fuzz::validate(&db);
    assert_eq!(db.eval("return #KEYS", ["k"], ["1"]), Ok(Reply::Integer(1)));
}

fn check_module(name: &[u8], first: &[u8], second: &[u8]) {
    let reply = call("modules", &[name, first, second]);
    assert!(!reply.to_string().contains("broken:"), "{reply}");
    if name == b"json" && serde_json::from_slice::<serde_json::Value>(first).is_ok() {
        assert_eq!(reply, Reply::Integer(1));
    }
}

fn check_strings(arguments: &[&[u8]]) {
    // Nothing stops Lua's own matcher, so it gets only what has kept within larder's limits.
    let Reply::Bulk(outcome) = call("strings", arguments) else {
        return;
    };
    let arguments = arguments.iter().map(|it| LUA.create_string(it).unwrap());
    let expected: BString = REFERENCE.call(Variadic::from_iter(arguments)).unwrap();
    assert_eq!(BString::from(&outcome[..]), expected);
}

/// A mistake in a check would pass for a refusal of the input, so the seeds have to get through.
fn assert_checked(seed: &[u8]) {
    let words = Vec::from_iter(split(seed, SEPARATOR.as_bytes()));
    let reply = match words[0] {
        b"script" => return,
        b"strings" => call("strings", &words[1..]),
        _ => call("modules", &words),
    };
    assert!(!reply.is_error(), "{}: {reply}", seed.escape_ascii());
}

fn seeds() -> Vec<Vec<u8>> {
    let inputs = [
        r#"json|{"a":[1,-2.5e3,true,null],"b\n\u00e9\ud83d\ude00":{}}|"#,
        "json|[[0x10, -0, 1e308], \"\\/\"]|",
        "struct|>bBhHi3I7lTfd|0123456789012345678901234567890123456789012345678901234567",
        "struct|<!4 x c3 s i Bc0|0123456\0abcd\x02xyz",
        "bit|-1234567.5|0x1f",
        "strings|hello (a(b)) world|^(%w+)%s*(%b())()[^%d]-$|%2%%%0|1",
        "strings|THE (quick) fox|%f[%a]([a-z%u]?).*%1|x|-9",
        "strings|12.5|%5.2f %s %q|7|3",
        "script|#!lua flags=no-writes,allow-oom\nreturn 1",
        "script|#!lua name=\"a\"\nredis.register_function('f', function(k) return k end)",
    ];
    let mut seeds = Vec::from(inputs.map(|it| it.replace('|', SEPARATOR).into_bytes()));
    let packed =
        b"\x82\xa1a\x93\x01\xd1\x80\x00\xca\x3f\xc0\0\0\xd9\x01b\xdc\0\x01\xc3\xcf12345678";
    seeds.push([&b"msgpack"[..], packed, b"1"].join(SEPARATOR.as_bytes()));
    seeds.iter().for_each(|seed| assert_checked(seed));
    for function in 0..80 {
        let calls = [[function, 22, 1, 63, 63], [function, 38, 2, 2, 63]];
        seeds.push([&b"calls"[..], calls.as_flattened()].join(SEPARATOR.as_bytes()));
    }
    // The scripts whose replies the unit tests compare with Redis's.
    for line in include_str!("../../../src/command/script/tests/recorded.jsonl").lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        if let Some(source) = case[1][1].as_str().filter(|_| case[1][0] == "EVAL") {
            seeds.push(["script", source].join(SEPARATOR).into());
        }
    }
    seeds
}
