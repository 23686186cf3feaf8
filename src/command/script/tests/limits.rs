//! Runaway scripts end, and leave a working runtime behind.

use std::time::Duration;

use super::Server;
use crate::Reply;
use crate::command::script::{Retention, ScriptLimits, Stopped};
use crate::sync::thread;

const BRIEF: Duration = Duration::from_millis(20);

/// Ways to run the function `f` that might hide its error.
const SHIELDS: [&str; 9] = [
    "f()",
    "while true do pcall(f) end",
    "return pcall(f)",
    "return xpcall(f, function() while true do end end)",
    "while true do xpcall(f, f) end",
    "return coroutine.resume(coroutine.create(f))",
    "return pcall(coroutine.wrap(f))",
    "return pcall(tostring, setmetatable({}, {__tostring = f}))",
    "return pcall(load, f)",
];

fn assert_stopped(source: &str, limits: ScriptLimits, reason: Stopped) {
    let mut server = Server::default();
    let bystander = server.load("return redis.call('ping')", Retention::UntilFlushed);
    server.limits = limits;
    assert_eq!(server.eval(source), Err(reason), "{source}");
    server.limits = ScriptLimits::default();
    assert_eq!(server.run(&bystander), Ok(Reply::status("PONG")));
}

fn assert_out_of_time(source: &str) {
    assert_stopped(
        source,
        ScriptLimits {
            time: BRIEF,
            ..ScriptLimits::default()
        },
        Stopped::Time,
    );
}

fn assert_out_of_memory(source: &str) {
    assert_stopped(
        source,
        ScriptLimits {
            time: Duration::MAX,
            memory: 1 << 20,
        },
        Stopped::Memory,
    );
}

#[test]
fn nothing_shields_an_endless_loop() {
    for shield in SHIELDS {
        assert_out_of_time(&format!(
            "local function f() while true do end end {shield}"
        ));
    }
    assert_out_of_time("xpcall(error, function() while true do end end)");
}

#[test]
fn nothing_shields_endless_growth() {
    for growth in [
        "local s = 'x' while true do s = s .. s end",
        "local t while true do t = {t} end",
        "string.rep('x', 1e15)",
    ] {
        for shield in SHIELDS {
            assert_out_of_memory(&format!("local function f() {growth} end {shield}"));
        }
    }
}

#[test]
fn a_tree_of_short_coroutines_is_stopped() {
    assert_out_of_time(
        "local function f(n) if n > 0 then coroutine.wrap(f)(n - 1) coroutine.wrap(f)(n - 1) end end f(60)",
    );
}

#[test]
fn loops_inside_library_functions_are_stopped() {
    let setup = "local s, p = ('a'):rep(100), ('a*'):rep(30) .. 'b' \
        local function sparse() local code = 'return {1, 2, 3, 4' \
            for i = 0, 27 do code = code .. ', [' .. 5 * 2^i .. '] = 1' end return loadstring(code .. '}')() end";
    for runaway in [
        "s:find(p)",
        "s:match(p)",
        "s:gsub(p, '')",
        "s:gmatch(p)()",
        "('('):rep(1e6):find('%b()')",
        "table.insert({}, -2^31 + 1, 1)",
        "table.insert(sparse(), 1, 1)",
        "table.remove(sparse(), 1)",
        "table.foreachi(sparse(), function() end)",
        "table.sort(sparse(), function() end)",
        "local t, long = {}, ('x'):rep(1e5) for i = 1, 1e5 do t[i] = long end table.sort(t)",
        "loadstring('local a return ' .. ('a or '):rep(1e6) .. 'a')",
        "load(function() return ' ' end)",
    ] {
        assert_out_of_time(&format!("{setup}; {runaway}"));
    }
}

#[test]
fn a_small_value_cannot_expand_without_end() {
    let setup = "local t = {('x'):rep(1000)} for i = 1, 14 do t = {t, t, t, t} end";
    for expansion in [
        "return t",
        "cjson.encode(t)",
        "cmsgpack.pack(t)",
        "local s = ('x'):rep(1e4) s:gsub('.', s)",
        "local s, all = ('x'):rep(1e4), {} for i = 1, 1000 do all[i] = s end redis.call('del', unpack(all))",
        "cjson.encode_sparse_array(false, 0) cjson.encode({[2^40] = 1})",
    ] {
        assert_out_of_memory(&format!("{setup} {expansion}"));
    }
}

#[test]
fn what_rust_puts_into_the_heap_meets_its_limit() {
    for filling in [
        "cjson.decode('[' .. ('[],'):rep(5e4) .. '0]')",
        "cjson.decode_array_with_array_mt(true) cjson.decode('[' .. ('[[[]]],'):rep(4e3) .. '0]')",
        "cmsgpack.unpack('\\220\\255\\255' .. ('\\144'):rep(65535))",
        "local t = {} for i = 1, 1e5 do table.insert(t, i) end",
        "('x'):rep(2e5):match('(.(.(.(.(.(.+))))))')",
        "('x'):rep(2e5):gmatch('(.(.(.(.(.(.+))))))')()",
    ] {
        assert_out_of_memory(filling);
    }
}

#[test]
fn garbage_does_not_count_against_the_limit() {
    let mut server = Server::default();
    server.limits.memory = 1 << 20;
    let churn = "collectgarbage('stop') for i = 1, 1e5 do local t = {i} end return 1";
    assert_eq!(server.eval(churn), Ok(Reply::Integer(1)));
}

#[test]
fn deep_recursion_is_an_error_even_on_a_small_stack() {
    let recursions = [
        "local function f() return 1 + f() end f()",
        "local function f() string.gsub('a', 'a', f) end f()",
        "local function f() table.sort({1, 2}, f) end f()",
        "local function f() coroutine.wrap(f)() end f()",
        "local function f() assert(pcall(f)) end f()",
        "local function f() assert(load(f)) end f()",
        "local function f() f() end assert(xpcall(f, f))",
        "local t = setmetatable({}, {__index = function(t, k) return t[k] end}) return t.x",
        "assert(loadstring(('('):rep(1e5)))",
        "string.find(('a'):rep(1e5), ('a?'):rep(1e5))",
        "cjson.decode_max_depth(1e9) cjson.decode(('['):rep(1e6))",
        "cjson.encode_max_depth(1e9) local t = {} t.t = t cjson.encode(t)",
        "cmsgpack.unpack(('\\145'):rep(1e6))",
        "unpack({}, -2, 2^31 - 1)",
    ];
    let run = move || {
        for source in recursions {
            assert!(
                Server::default().eval(source).unwrap().is_error(),
                "{source}"
            );
        }
    };
    thread::Builder::new()
        .stack_size(256 << 10)
        .spawn(run)
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn a_table_that_holds_itself_ends_in_an_error_element() {
    let reply = Server::default()
        .eval("local t = {} t[1] = t return t")
        .unwrap();
    let innermost = std::iter::successors(Some(&reply), |outer| outer.as_array()?.first()).last();
    assert_eq!(
        innermost,
        Some(&Reply::error("ERR reached lua stack limit"))
    );
}

#[test]
fn libraries_start_afresh_after_a_stop() {
    let mut server = Server::default();
    server.load_library(
        "#!lua name=counter
         local count = 0
         redis.register_function('count', function() count = count + 1 return count end)
         redis.register_function('hoard', function() while true do count = {count} end end)",
    );
    server.limits.memory = 1 << 20;
    assert_eq!(server.fcall("count"), Ok(Reply::Integer(1)));
    assert_eq!(server.fcall("count"), Ok(Reply::Integer(2)));
    assert_eq!(server.fcall("hoard"), Err(Stopped::Memory));
    assert_eq!(server.fcall("count"), Ok(Reply::Integer(1)));
}

#[test]
fn a_library_that_never_finishes_loading_is_refused() {
    let mut server = Server::default();
    let limits = ScriptLimits {
        time: BRIEF,
        ..ScriptLimits::default()
    };
    let loaded = server
        .functions
        .load(b"#!lua name=a\nwhile true do end", false, limits);
    let timeout = Reply::error("ERR Error registering functions: ERR FUNCTION LOAD timeout");
    assert_eq!(loaded, Err(timeout));
    assert_eq!(server.functions.libraries().count(), 0);
}
