//! From a value to a tag and the bytes after it, in the oldest encoding that loses nothing.

mod stream;

use std::io::{Result, Write};

use super::format::{Dialect, STREAM_TAGS, score, tag, version};
use super::listpack::Listpack;
use super::output::Output;
use crate::engine::{Entry, Millis};
use crate::types::hash::Hash;
use crate::types::object::Object;
use crate::types::set::Set;
use crate::types::sorted_set::SortedSet;
use crate::types::{double, integer};

/// How a value is to be written.
#[derive(Clone, Copy)]
pub(super) struct ValueFormat {
    pub(super) tag: u8,
    /// The oldest version that has the tag, and a checksum.
    pub(super) version: u16,
}

impl ValueFormat {
    pub(super) fn of(entry: &Entry, dialect: Dialect) -> Self {
        let (tag, version) = match entry.object() {
            None | Some(Object::Text(_)) => (tag::STRING, version::CHECKSUM),
            Some(Object::List(_)) => (tag::LIST, version::CHECKSUM),
            Some(Object::SortedSet(_)) => (tag::SORTED_SET, version::CHECKSUM),
            Some(Object::Set(set)) if keeps_its_order(set) => (tag::SET, version::CHECKSUM),
            Some(Object::Set(_)) => (tag::SET_LISTPACK, version::PACKED_SETS),
            Some(Object::Hash(hash)) => match (hash.next_deadline(), hash) {
                (None, _) => (tag::HASH, version::CHECKSUM),
                _ if dialect == Dialect::Valkey => (tag::VALKEY_TIMED_HASH, version::VALKEY_9),
                (_, Hash::Packed(_)) => (tag::TIMED_HASH_LISTPACK, version::FIELD_DEADLINES),
                (_, Hash::Table(_)) => (tag::TIMED_HASH, version::FIELD_DEADLINES),
            },
            Some(Object::Stream(it)) => {
                let needed = match dialect {
                    Dialect::Redis => stream::oldest_version(it),
                    Dialect::Valkey => stream::oldest_version(it).min(version::CONSUMER_ACTIVITY),
                };
                let found = STREAM_TAGS.into_iter().find(|&(_, it)| it == needed);
                found.expect("each of those versions brought a tag")
            }
        };
        Self { tag, version }
    }
}

/// Whoever loads a plain set sorts the integers that it begins with.
fn keeps_its_order(set: &Set) -> bool {
    !matches!(set, Set::Packed(_)) || set.iter().map_while(integer::parse).is_sorted()
}

impl<W: Write> Output<W> {
    pub(super) fn value(&mut self, entry: &Entry, encoding: ValueFormat) -> Result<()> {
        match entry.object() {
            None | Some(Object::Text(_)) => self.string(entry.text().unwrap_or_default()),
            Some(Object::List(list)) => self.rows(list.len(), list.iter()),
            Some(Object::Set(set)) if encoding.tag == tag::SET => self.rows(set.len(), set.iter()),
            Some(Object::Set(set)) => {
                let mut listpack = Listpack::new();
                set.iter().for_each(|member| listpack.push(member));
                self.string(&listpack.finish())
            }
            Some(Object::SortedSet(set)) => self.sorted_set(set),
            Some(Object::Hash(hash)) => match hash.next_deadline() {
                None => self.rows(hash.len(), hash.iter().flat_map(<[_; 2]>::from)),
                _ if encoding.tag == tag::VALKEY_TIMED_HASH => self.valkey_timed_hash(hash),
                Some(earliest) if encoding.tag == tag::TIMED_HASH => {
                    self.timed_hash(hash, earliest)
                }
                Some(earliest) => self.packed_timed_hash(hash, earliest),
            },
            Some(Object::Stream(stream)) => self.stream(stream, encoding.version),
        }
    }

    fn rows<'a>(&mut self, count: usize, mut all: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        self.count(count)?;
        all.try_for_each(|element| self.string(element))
    }

    /// From the top, as Redis writes it and loads it fastest.
    fn sorted_set(&mut self, set: &SortedSet) -> Result<()> {
        self.count(set.len())?;
        set.iter().rev().try_for_each(|(member, score)| {
            self.string(member)?;
            match score {
                f64::INFINITY => self.byte(score::INFINITY),
                f64::NEG_INFINITY => self.byte(score::NEGATIVE_INFINITY),
                _ => {
                    let text = double::print(score);
                    self.prefixed(text.len() as u8, &text)
                }
            }
        })
    }

    fn timed_hash(&mut self, hash: &Hash, earliest: Millis) -> Result<()> {
        self.millis(earliest)?;
        self.count(hash.len())?;
        hash.rows().try_for_each(|(field, value, deadline)| {
            self.number(deadline.map_or(0, |it| it.abs_diff(earliest) + 1))?;
            self.string(field)?;
            self.string(value)
        })
    }

    fn valkey_timed_hash(&mut self, hash: &Hash) -> Result<()> {
        self.count(hash.len())?;
        hash.rows().try_for_each(|(field, value, deadline)| {
            self.string(field)?;
            self.string(value)?;
            self.millis(deadline.unwrap_or(-1))
        })
    }

    fn packed_timed_hash(&mut self, hash: &Hash, earliest: Millis) -> Result<()> {
        let mut listpack = Listpack::new();
        for (field, value, deadline) in hash.rows() {
            listpack.push(field);
            listpack.push(value);
            listpack.push_integer(deadline.unwrap_or(0));
        }
        self.millis(earliest)?;
        self.string(&listpack.finish())
    }
}
