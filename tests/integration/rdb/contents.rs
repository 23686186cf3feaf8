//! All that commands can see of a server's data.

use std::collections::BTreeMap;

use larder::Keyspace;

use crate::frame::{bulk, children, header, leaves};
use crate::larder_server::LarderServer;
use crate::server::{Server, Step};

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Also how collections are encoded, the order of packed ones, and how many nodes streams have.
    Forms,
    Data,
    /// All but the times of consumers, for data that was made twice.
    Timeless,
}

pub struct Contents(BTreeMap<String, Vec<String>>);

impl Contents {
    pub fn of_keyspace(db: &Keyspace, detail: Detail) -> Self {
        Self::of(&mut LarderServer::from(db.clone()), detail)
    }

    pub fn of(server: &mut dyn Server, detail: Detail) -> Self {
        let mut contents = BTreeMap::new();
        for_each_key(server, |server, db, key| {
            let name = format!("{db}/{}", key.escape_ascii());
            let facts = facts(server, key, detail).into_iter();
            let facts = facts.map(|fact| fact.escape_ascii().to_string());
            contents.insert(name, facts.collect());
        });
        Self(contents)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[track_caller]
    pub fn assert_is(&self, expected: &Self, context: &str) {
        let names = |it: &Self| Vec::from_iter(it.0.keys().cloned());
        assert_eq!(names(self), names(expected), "{context}");
        for (key, facts) in &expected.0 {
            assert_eq!(&self.0[key], facts, "{context}, key {key}");
        }
    }
}

pub fn ask(server: &mut dyn Server, words: &[&[u8]]) -> Vec<u8> {
    server.call(&Step::new(0, words))
}

/// Visits each key with its database selected.
pub fn for_each_key(server: &mut dyn Server, mut visit: impl FnMut(&mut dyn Server, &str, &[u8])) {
    for db in (0..16).rev().map(|db| db.to_string()) {
        ask(server, &[b"SELECT", db.as_bytes()]);
        let keys = ask(server, &[b"KEYS", b"*"]);
        for key in children(&keys).into_iter().filter_map(bulk) {
            visit(server, &db, key);
        }
    }
}

fn facts(server: &mut dyn Server, key: &[u8], detail: Detail) -> Vec<Vec<u8>> {
    let mut ask = |words: &[&[u8]]| ask(server, words);
    let (kind, encoding) = (ask(&[b"TYPE", key]), ask(&[b"OBJECT", b"ENCODING", key]));
    let each = |reply: &[u8]| Vec::from_iter(children(reply).into_iter().map(Vec::from));
    let mut facts = match header(&kind) {
        b"+string" => vec![ask(&[b"GET", key])],
        b"+list" => each(&ask(&[b"LRANGE", key, b"0", b"-1"])),
        b"+zset" => each(&ask(&[b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"])),
        b"+set" => each(&ask(&[b"SMEMBERS", key])),
        b"+hash" => (each(&ask(&[b"HGETALL", key])).chunks(2))
            .map(|row| {
                let field = bulk(&row[0]).unwrap();
                [
                    row.concat(),
                    ask(&[b"HPEXPIRETIME", key, b"FIELDS", b"1", field]),
                ]
                .concat()
            })
            .collect(),
        _ => {
            let info = ask(&[b"XINFO", b"STREAM", key, b"FULL", b"COUNT", b"0"]);
            let is_left_out = |name| match bulk(name) {
                Some(b"radix-tree-nodes") => true,
                Some(b"radix-tree-keys") => detail != Detail::Forms,
                Some(b"seen-time" | b"active-time") => detail == Detail::Timeless,
                _ => false,
            };
            let leaves = leaves(&info);
            let kept = leaves.windows(2).filter(|pair| !is_left_out(pair[0]));
            kept.map(|pair| pair[1].to_vec()).collect()
        }
    };
    // Redis loads packed what it would not pack itself, and larder does not.
    let has_long_element = facts.iter().any(|fact| fact.len() > 200);
    let has_forms = !has_long_element
        && detail == Detail::Forms
        && matches!(header(&kind), b"+set" | b"+hash" | b"+zset");
    let is_unordered = !has_forms || bulk(&encoding) == Some(b"hashtable");
    if matches!(header(&kind), b"+set" | b"+hash") && is_unordered {
        facts.sort();
    }
    if header(&kind) == b"+zset" && detail != Detail::Forms {
        // A set that is loaded small forgets the sign of a zero.
        let zeros = facts.iter_mut().skip(1).step_by(2);
        (zeros.filter(|it| bulk(it) == Some(b"-0"))).for_each(|it| *it = b"$1\r\n0\r\n".into());
    }
    facts.extend(has_forms.then_some(encoding));
    facts.extend([kind, ask(&[b"PEXPIRETIME", key])]);
    facts
}
