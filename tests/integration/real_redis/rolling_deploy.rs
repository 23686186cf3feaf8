//! A process on version 0.1 shares one Redis with this one. `tests/previous_release/build` makes it.

use std::convert::Infallible;
use std::env;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use larder::cache::Locks;

use super::server::{Server, eventually};
use super::{MINUTE, gives, must_not_load, patient_link, process};

struct OldProcess {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl OldProcess {
    fn start(server: &Server, version: u32) -> Self {
        let program = env::var_os("LARDER_PREVIOUS_RELEASE").expect("LARDER_PREVIOUS_RELEASE");
        let mut child = Command::new(program)
            .args([server.url(), version.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self { child, answers }
    }

    fn ask(&mut self, line: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        let answer = (&mut self.answers).lines().next();
        answer.expect("it has ended").unwrap()
    }

    fn load(&mut self, key: &str, value: &str) {
        assert_eq!(self.ask(&format!("load {key}")), "loading");
        assert_eq!(self.ask(value), value);
    }
}

impl Drop for OldProcess {
    fn drop(&mut self) {
        // This closes its input first.
        self.child.wait().unwrap();
    }
}

#[test]
#[ignore = "needs redis-server and $LARDER_PREVIOUS_RELEASE"]
fn old_and_new_share_values_and_hear_each_others_writes() {
    let server = Server::start();
    let (mut old, (new, _)) = (OldProcess::start(&server, 0), process(&server, |it| it));
    old.load("absent", "none");
    assert_eq!(new.get_or_load("absent", must_not_load), Ok(None));
    (new.get_or_load("gone", || Ok::<_, Infallible>(None))).unwrap();
    assert_eq!(old.ask("load gone"), "none");

    for (write, expected) in [
        ("invalidate k", None),
        ("invalidate_all", None),
        ("insert k 2", Some(2)),
    ] {
        old.load("k", "1");
        assert_eq!(new.get("k"), Ok(Some(1)));
        old.ask(write);
        eventually("the new one hears of it", || new.get("k") == Ok(expected));
    }
    let writes: [(&dyn Fn() -> larder::Result<()>, _); 3] = [
        (&|| new.invalidate("n"), "none"),
        (&|| new.invalidate_all(), "none"),
        (&|| new.insert("n", &2), "2"),
    ];
    for (write, expected) in writes {
        new.get_or_load("n", gives(1)).unwrap();
        assert_eq!(old.ask("get n"), "1");
        write().unwrap();
        eventually("the old one hears of it", || old.ask("get n") == expected);
    }
}

#[test]
#[ignore = "needs redis-server and $LARDER_PREVIOUS_RELEASE"]
fn each_keeps_out_the_others_overtaken_load() {
    let server = Server::start();
    let (mut old, (new, _)) = (OldProcess::start(&server, 0), process(&server, |it| it));
    assert_eq!(old.ask("load k"), "loading");
    new.invalidate("k").unwrap();
    old.ask("1");
    assert_eq!((old.ask("get k"), new.get("k")), ("none".into(), Ok(None)));

    let overtaken = || {
        old.ask("invalidate k");
        gives(1)()
    };
    new.get_or_load("k", overtaken).unwrap();
    assert_eq!((old.ask("get k"), new.get("k")), ("none".into(), Ok(None)));
}

#[test]
#[ignore = "needs redis-server and $LARDER_PREVIOUS_RELEASE"]
fn the_old_one_reads_a_value_that_is_being_refreshed_until_it_expires() {
    let server = Server::start();
    let mut old = OldProcess::start(&server, 0);
    let (new, _) = process(&server, |it| it.refresh_ahead(MINUTE));
    old.ask("insert k 1");
    server.run("PEXPIRE cache:3:row:k 3000");
    assert_eq!(new.get("k"), Ok(Some(1)));
    let refresh = || {
        assert_eq!(old.ask("get k"), "1");
        eventually("it has expired", || old.ask("get k") == "none");
        gives(2)()
    };
    assert_eq!(new.get_or_load("k", refresh), Ok(Some(2)));
    eventually("the refresh shows", || old.ask("get k") == "2");
}

#[test]
#[ignore = "needs redis-server and $LARDER_PREVIOUS_RELEASE"]
fn a_deploy_that_raises_the_version_lets_both_hit() {
    let server = Server::start();
    let (mut old, (new, _)) = (
        OldProcess::start(&server, 1),
        process(&server, |it| it.version(2)),
    );
    // The old one takes the key over, once.
    new.get_or_load("k", gives(2)).unwrap();
    old.load("k", "1");
    eventually("it is reported", || new.get("k") == Ok(None));
    for _ in 0..50 {
        assert_eq!(new.get_or_load("k", gives(2)), Ok(Some(2)));
        assert_eq!(old.ask("load k"), "1");
    }
    assert_eq!(new.stats().loads, 2);
    assert!(old.ask("hits").parse::<u32>().unwrap() >= 45);

    old.ask("invalidate k");
    eventually("the new one hears of it", || new.get("k") == Ok(None));
    old.load("k", "3");
    assert_eq!(new.get_or_load("k", gives(4)), Ok(Some(4)));
    new.invalidate("k").unwrap();
    eventually("the old one hears of it", || old.ask("get k") == "none");
}

#[test]
#[ignore = "needs redis-server and $LARDER_PREVIOUS_RELEASE"]
fn old_and_new_compete_for_the_same_locks() {
    let server = Server::start();
    let (mut old, locks) = (
        OldProcess::start(&server, 0),
        Locks::new(&patient_link(server.client())),
    );
    let guard = locks.try_lock("job").unwrap().unwrap();
    assert_eq!(old.ask("lock job"), "none");
    let token = guard.token();
    drop(guard);
    assert!(old.ask("lock job").parse::<u64>().unwrap() > token);
    assert!(locks.try_lock("job").unwrap().is_none());
}
