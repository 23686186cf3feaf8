//! Tests of the runtime, on a host that knows a few commands.

mod limits;
mod recorded;

use std::collections::HashMap;

use super::{
    Digest, Flags, Functions, Host, Invocation, Outcome, Retention, ScriptLimits, Scripts,
};
use crate::Reply;
use crate::sync::thread;

/// Strings, and fixed answers of the other shapes that a reply can have.
#[derive(Default)]
struct FakeHost {
    strings: HashMap<Vec<u8>, Vec<u8>>,
}

impl Host for FakeHost {
    fn call(&mut self, argv: &[&[u8]]) -> Reply {
        match (&*argv[0].to_ascii_lowercase(), &argv[1..]) {
            (b"ping", []) => Reply::status("PONG"),
            (b"echo", [text]) => Reply::bulk(*text),
            (b"get", [key]) => self.strings.get(*key).cloned().into(),
            (b"set", [key, value]) => {
                self.strings.insert(key.to_vec(), value.to_vec());
                Reply::ok()
            }
            (b"del", keys) => keys
                .iter()
                .filter_map(|key| self.strings.remove(*key))
                .count()
                .into(),
            (b"hgetall", [b"hash"]) => Reply::map([("field", "value")]),
            (b"smembers", [b"set"]) => Reply::set(["member"]),
            (b"zscore", [b"board", b"ann"]) => Reply::Double(1.5),
            (b"zrange", [b"board", ..]) => Reply::pairs([("ann", 1.5)]),
            (b"lpop", [b"nothing", _]) => Reply::NullArray,
            (b"incr", [b"hash"]) => {
                Reply::error("WRONGTYPE Operation against a key holding the wrong kind of value")
            }
            (b"panic", []) => panic!("the host failed"),
            _ => Reply::error("ERR Unknown Redis command called from script"),
        }
    }

    fn permits(&mut self, argv: &[&[u8]]) -> Reply {
        match argv[0] {
            b"get" => Reply::Boolean(true),
            _ => Reply::error("ERR Invalid command passed to redis.acl_check_cmd()"),
        }
    }

    fn stored(&self) -> usize {
        self.strings.values().map(Vec::len).sum()
    }
}

#[derive(Default)]
struct Server {
    scripts: Scripts,
    functions: Functions,
    host: FakeHost,
    limits: ScriptLimits,
}

impl Server {
    fn load(&mut self, source: &str, retention: Retention) -> Digest {
        self.scripts
            .load(source.as_bytes(), retention, ScriptLimits::default())
            .unwrap()
            .unwrap()
    }

    fn run(&mut self, digest: &Digest) -> Outcome {
        self.scripts
            .run(digest, without_inputs(&mut self.host, self.limits))
    }

    fn eval(&mut self, source: &str) -> Outcome {
        let digest = self.load(source, Retention::WhileRecent);
        self.run(&digest)
    }

    fn load_library(&mut self, source: &str) {
        self.functions
            .load(source.as_bytes(), false, ScriptLimits::default())
            .unwrap();
    }

    fn fcall(&mut self, name: &str) -> Outcome {
        self.functions
            .call(name.as_bytes(), without_inputs(&mut self.host, self.limits))
    }
}

fn without_inputs(host: &mut FakeHost, limits: ScriptLimits) -> Invocation<'_> {
    Invocation {
        keys: &[],
        arguments: &[],
        host,
        limits,
    }
}

#[test]
fn scripts_and_functions_can_move_between_threads() {
    let mut server = Server::default();
    let digest = server.load("return 1", Retention::UntilFlushed);
    let reply = thread::spawn(move || server.run(&digest)).join().unwrap();
    assert_eq!(reply, Ok(Reply::Integer(1)));
}

#[test]
fn eval_keeps_only_recent_scripts_and_script_load_keeps_all() {
    let mut server = Server::default();
    let loaded = server.load("return 'loaded'", Retention::UntilFlushed);
    let idle = server.load("return 'idle'", Retention::WhileRecent);
    let busy = server.load("return 'busy'", Retention::WhileRecent);
    for number in 0..600 {
        assert_eq!(
            server.eval(&format!("return {number}")),
            Ok(Reply::Integer(number))
        );
        assert_eq!(server.run(&busy), Ok(Reply::bulk("busy")));
    }
    assert_eq!(server.scripts.len(), 501);
    assert!(server.scripts.contains(&loaded) && !server.scripts.contains(&idle));
}

#[test]
fn flags_are_known_before_a_run() {
    let mut server = Server::default();
    let plain = server.load("return 1", Retention::WhileRecent);
    let flagged = server.load("#!lua flags=no-writes\nreturn 1", Retention::WhileRecent);
    assert_eq!(server.scripts.flags(&plain), None);
    assert_eq!(server.scripts.flags(&flagged), Some(Flags::NO_WRITES));
    server.load_library(
        "#!lua name=a\nredis.register_function{function_name='f', callback=function() end, flags={'allow-oom'}}",
    );
    assert_eq!(server.functions.flags(b"F"), Some(Flags::ALLOW_OOM));
}

#[test]
fn an_uncaught_error_stays_on_one_line() {
    let reply = Server::default().eval(r"error('one\r\n+two', 0)").unwrap();
    assert!(
        reply
            .as_error()
            .unwrap()
            .starts_with(b"ERR one  +two script: ")
    );
}

#[test]
fn deleting_a_library_removes_its_functions() {
    let mut server = Server::default();
    server.load_library("#!lua name=a\nredis.register_function('f', function() return 1 end)");
    assert!(!server.functions.delete(b"A"));
    assert!(server.functions.delete(b"a"));
    assert_eq!(
        server.fcall("f"),
        Ok(Reply::error("ERR Function not found"))
    );
}

#[test]
fn bytecode_is_not_loaded() {
    let reply = Server::default().eval(
        "local code = string.dump(function() return 1 end)
         local function read() local piece = code code = nil return piece end
         return {type(loadstring(code)), type((load(read)))}",
    );
    assert_eq!(reply, Ok(Reply::array(["nil", "nil"])));
}

#[test]
fn a_script_cannot_catch_a_panic_of_the_host() {
    let mut server = Server::default();
    for source in [
        "return pcall(redis.call, 'panic')",
        "return xpcall(function() redis.call('panic') end, tostring)",
        "return coroutine.resume(coroutine.create(function() redis.call('panic') end))",
    ] {
        let run = std::panic::AssertUnwindSafe(|| server.eval(source));
        assert!(std::panic::catch_unwind(run).is_err(), "{source}");
        assert_eq!(
            server.eval("return redis.call('ping')"),
            Ok(Reply::status("PONG"))
        );
    }
}
