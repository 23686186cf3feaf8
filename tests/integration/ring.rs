//! The consistent-hash ring.

use std::sync::{Arc, Mutex};

use larder::cache::{Change, Observer, Record, Ring, SecondLevel};
use larder::{Error, Result};

/// A level that only notes its calls.
#[derive(Clone, Default)]
struct Spy {
    name: char,
    calls: Arc<Mutex<Vec<String>>>,
}

impl Spy {
    fn note(&self, call: &str) {
        let call = format!("{}: {call}", self.name);
        self.calls.lock().unwrap().push(call);
    }

    fn ring(&self, names: &str) -> Result<Ring> {
        let node = |name| Self {
            name,
            ..self.clone()
        };
        Ring::new(names.chars().map(|name| (name, node(name))))
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }
}

impl SecondLevel for Spy {
    fn fetch(&self, _: &[&[u8]], _: Option<&Record>) -> Result<Vec<Option<Record>>> {
        self.note("fetch");
        Ok(vec![None])
    }

    fn apply(&self, _: &[Change<'_>]) -> Result<Vec<bool>> {
        self.note("apply");
        Ok(vec![true])
    }

    fn clear(&self, part: usize, _: &[u8]) -> Result<()> {
        self.note(&format!("clear {part}"));
        Ok(())
    }

    fn subscribe(&self, _: &[u8], observer: Arc<dyn Observer>) -> Result<Box<dyn Send + Sync>> {
        self.note("subscribe");
        observer.link_back(0);
        observer.changed(b"key");
        observer.all_changed(0);
        observer.link_lost(0);
        Ok(Box::new(()))
    }
}

impl Observer for Spy {
    fn changed(&self, _: &[u8]) {
        self.note("changed");
    }

    fn all_changed(&self, part: usize) {
        self.note(&format!("all {part}"));
    }

    fn link_lost(&self, part: usize) {
        self.note(&format!("lost {part}"));
    }

    fn link_back(&self, part: usize) {
        self.note(&format!("back {part}"));
    }
}

/// The name of the node of each of some keys.
fn placement(names: &str, keys: usize) -> String {
    let ring = Spy::default().ring(names).unwrap();
    let node = |key| ring.node_of(format!("user:{key}"));
    (0..keys).map(node).collect()
}

/// Worked out with the reference xxHash library. Processes of different releases must agree.
#[test]
fn keys_go_where_they_have_always_gone_in_any_order_of_nodes() {
    for names in ["abcd", "dbca"] {
        assert_eq!(
            placement(names, 40),
            "dccdcbcbdaaacdbbaaccdcbcaabcdaccaacaabcd"
        );
    }
}

#[test]
fn a_fifth_node_takes_a_fifth_of_the_keys_and_no_other_key_moves() {
    let (before, after) = (placement("abcd", 20_000), placement("abcde", 20_000));
    let mut pairs = before.chars().zip(after.chars());
    assert!(pairs.all(|(old, new)| new == old || new == 'e'));
    for node in "abcde".chars() {
        let keys = after.matches(node).count();
        assert!((3600..4400).contains(&keys), "{node} has {keys}");
    }
}

#[test]
fn the_parts_of_nested_rings_are_numbered_in_one_sequence() {
    let spy = Spy::default();
    let inner = |names| spy.ring(names).unwrap();
    let ring = Ring::new([("x", inner("ab")), ("y", inner("cd"))]).unwrap();
    assert_eq!(ring.parts(), 4);
    for key in (0..50).map(|key: u8| [key]) {
        let part = ring.part_of(&key);
        let change = Change {
            key: &key,
            expected: None,
            record: None,
        };
        ring.fetch(&[&key], None).unwrap();
        ring.apply(&[change]).unwrap();
        ring.clear(part, b"").unwrap();
        let on_its_node = |call| format!("{}: {call}", &"abcd"[part..=part]);
        assert_eq!(spy.take(), ["fetch", "apply", "clear 0"].map(on_its_node));
    }

    let name = 'o';
    let observer = Arc::new(Spy {
        name,
        ..spy.clone()
    });
    ring.subscribe(b"", observer).unwrap();
    assert_eq!(
        spy.take()[15..].join(", "),
        "d: subscribe, o: back 3, o: changed, o: all 3, o: lost 3"
    );
}

#[test]
fn a_ring_needs_nodes_with_distinct_names() {
    for names in ["", "aba"] {
        let ring = Spy::default().ring(names);
        assert!(matches!(ring, Err(Error::InvalidSetting(_))));
    }
}
