//! From a tag and the bytes after it to a value.
//!
//! A value takes the form that Redis gives it on loading, so its order and its encoding are
//! Redis's too.

mod hash;
mod stream;
mod unsupported;

use super::compact::{self, Unpack};
use super::format::{Dialect, STREAM_TAGS, score, tag};
use super::input::{Input, OUT_OF_PROPORTION};
use super::listpack;
use super::strings::Strings;
use crate::Result;
use crate::engine::{Entry, Millis};
use crate::types::list::{End, List};
use crate::types::object::{Collection, Object};
use crate::types::set::Set;
use crate::types::sorted_set::SortedSet;
use crate::types::{double, integer};

/// A long collection is read in runs of so many elements or bytes, so that it is not held twice.
/// One that is small enough to be packed fits a run.
const RUN_LEN: usize = 2048;
const RUN_SIZE: usize = 128 << 10;

/// A packing may have so many elements, and two more for each byte that it takes in the input.
/// Elements that differ do not compress that well, and the nodes of lists are far shorter.
const PACKING_LEN: usize = 1 << 18;

pub(super) enum Value {
    Entry(Entry),
    /// A collection without elements, which old releases of Redis could save.
    Empty,
    /// What larder lacks, in words. Its bytes have been skipped.
    Unsupported(String),
}

pub(super) struct Decoder<'r> {
    pub(super) input: Input<'r>,
    dialect: Dialect,
    seed: u64,
    /// Reused from value to value.
    text: Vec<u8>,
    elements: Strings,
}

/// How the elements of a collection are written.
#[derive(Clone, Copy)]
enum Layout {
    /// A count of rows, and this many strings for each.
    Plain(u64),
    /// One string that holds them all.
    Packed(Unpack),
}

/// Makes a small set at once, or fails and leaves it to be made member by member.
type Pack = fn(&[&[u8]]) -> Result<Set, &'static str>;

const LISTPACK: Layout = Layout::Packed(listpack::unpack);
const ZIPLIST: Layout = Layout::Packed(compact::ziplist);

impl<'r> Decoder<'r> {
    pub(super) fn new(input: Input<'r>, dialect: Dialect, seed: u64) -> Self {
        Self {
            input,
            dialect,
            seed,
            text: Vec::new(),
            elements: Strings::default(),
        }
    }

    pub(super) fn value(&mut self, tag: u8, key: &[u8], deadline: Option<Millis>) -> Result<Value> {
        let is_valkey = self.dialect == Dialect::Valkey;
        let object = match tag {
            tag::STRING => {
                self.input.string_into(&mut self.text)?;
                let entry = Entry::with_text(key, &self.text, deadline);
                self.text.clear();
                self.text.shrink_to(RUN_SIZE);
                return Ok(Value::Entry(entry));
            }
            tag::LIST => unless_empty(self.list(Layout::Plain(1))?),
            tag::LIST_ZIPLIST => unless_empty(self.list(ZIPLIST)?),
            tag::LIST_OF_ZIPLISTS | tag::LIST_OF_LISTPACKS => unless_empty(self.quicklist(tag)?),
            tag::SET => unless_empty(self.set(Layout::Plain(1), pack_as_if_added)?),
            tag::SET_INTSET => {
                unless_empty(self.set(Layout::Packed(compact::intset), |it| Set::of_integers(it))?)
            }
            tag::SET_LISTPACK => unless_empty(self.set(LISTPACK, |it| Set::packed(it))?),
            tag::SORTED_SET => unless_empty(self.sorted_set(text_score)?),
            tag::SORTED_SET_BINARY => unless_empty(self.sorted_set(binary_score)?),
            tag::SORTED_SET_ZIPLIST => unless_empty(self.packed_sorted_set(compact::ziplist)?),
            tag::SORTED_SET_LISTPACK => unless_empty(self.packed_sorted_set(listpack::unpack)?),
            tag::HASH => unless_empty(self.hash(Layout::Plain(2))?),
            tag::HASH_ZIPMAP => unless_empty(self.hash(Layout::Packed(compact::zipmap))?),
            tag::HASH_ZIPLIST => unless_empty(self.hash(ZIPLIST)?),
            tag::HASH_LISTPACK => unless_empty(self.hash(LISTPACK)?),
            tag::VALKEY_TIMED_HASH if is_valkey => unless_empty(self.valkey_timed_hash()?),
            tag::VALKEY_TIMED_HASH.. if is_valkey => return Err(self.unknown(tag, key)),
            tag::PRERELEASE_TIMED_HASH => unless_empty(self.timed_hash(1)?),
            tag::TIMED_HASH => {
                let earliest = self.input.millis()?;
                unless_empty(self.timed_hash(earliest)?)
            }
            tag::PRERELEASE_TIMED_HASH_LISTPACK => unless_empty(self.packed_timed_hash()?),
            tag::TIMED_HASH_LISTPACK => {
                let _earliest = self.input.millis()?;
                unless_empty(self.packed_timed_hash()?)
            }
            tag::MODULE => return self.skip_module_value().map(Value::Unsupported),
            tag::ARRAY => return self.skip_array().map(Value::Unsupported),
            _ => match STREAM_TAGS.iter().find(|(known, _)| *known == tag) {
                Some(&(_, version)) => Some(self.stream(version)?.into()),
                None => return Err(self.unknown(tag, key)),
            },
        };
        Ok(object.map_or(Value::Empty, |object| {
            Value::Entry(Entry::with_object(key, object, deadline))
        }))
    }

    fn list(&mut self, layout: Layout) -> Result<List> {
        let mut list = List::default();
        self.each_run(layout, |run| extend_list(&mut list, run))?;
        list.shrink_to_fit();
        Ok(list)
    }

    fn quicklist(&mut self, tag: u8) -> Result<List> {
        const LONE_ELEMENT: u64 = 1;
        const PACKED: u64 = 2;
        let mut list = List::default();
        for _ in 0..self.input.number()? {
            let layout = match tag {
                tag::LIST_OF_ZIPLISTS => ZIPLIST,
                _ => match self.input.number()? {
                    LONE_ELEMENT => Layout::Packed(compact::lone_element),
                    PACKED => LISTPACK,
                    _ => return Err(self.input.malformed("a list's node is of an unknown kind")),
                },
            };
            self.each_run(layout, |run| extend_list(&mut list, run))?;
        }
        list.shrink_to_fit();
        Ok(list)
    }

    fn set(&mut self, layout: Layout, pack: Pack) -> Result<Set> {
        let (mut set, seed) = (Set::default(), self.seed);
        self.each_run(layout, |members| {
            if set.is_empty() {
                if let Ok(packed) = pack(members) {
                    set = packed;
                    return Ok(());
                } else if set.is_too_small_for(members) {
                    set.unpack(seed);
                }
            }
            let are_new = members.iter().all(|member| set.insert(member, seed));
            are_new.then_some(()).ok_or("a set has a member twice")
        })?;
        set.shrink_to_fit();
        Ok(set)
    }

    fn sorted_set(&mut self, score: fn(&mut Input) -> Result<f64>) -> Result<SortedSet> {
        let (mut members, mut scores) = (Strings::default(), Vec::new());
        for _ in 0..self.input.number()? {
            members.push_with(|member| self.input.append_string(member))?;
            scores.push(score(&mut self.input)?);
        }
        // They are usually written from the top.
        let mut rows = Vec::from_iter(scores.into_iter().zip(members.iter()));
        rows.reverse();
        self.sorted_set_of(rows)
    }

    fn packed_sorted_set(&mut self, unpack: Unpack) -> Result<SortedSet> {
        self.unpack(unpack)?;
        let elements = self.elements.to_vec();
        let rows = rows(&elements).map_err(|problem| self.input.malformed(problem))?;
        let members = (rows.iter()).map(|&[member, score]| (parse_score(score), member));
        self.sorted_set_of(members.collect())
    }

    fn sorted_set_of(&self, rows: Vec<(f64, &[u8])>) -> Result<SortedSet> {
        let (input, count) = (&self.input, rows.len());
        let are_numbers = rows.iter().all(|(score, _)| !score.is_nan());
        input.ensure(are_numbers, "a score is not a number")?;
        let set = SortedSet::packed(&rows).unwrap_or_else(|_| {
            let members = rows.into_iter().map(|(score, member)| (member, score));
            SortedSet::from_members(members.collect(), self.seed)
        });
        input.ensure(set.len() == count, "a sorted set has a member twice")?;
        Ok(set)
    }

    /// Hands a collection's elements to `take`, which may name a problem, in runs of whole rows.
    fn each_run(
        &mut self,
        layout: Layout,
        mut take: impl FnMut(&[&[u8]]) -> Result<(), &'static str>,
    ) -> Result<()> {
        let mut hand_over = |this: &mut Self| {
            take(&this.elements.to_vec()).map_err(|problem| this.input.malformed(problem))
        };
        let width = match layout {
            Layout::Packed(unpack) => return self.unpack(unpack).and_then(|()| hand_over(self)),
            Layout::Plain(width) => width,
        };
        self.elements.clear();
        for rows_left in (0..self.input.number()?).rev() {
            for _ in 0..width {
                (self.elements).push_with(|element| self.input.append_string(element))?;
            }
            if rows_left == 0 || self.elements.len() >= RUN_LEN || self.elements.size() >= RUN_SIZE
            {
                hand_over(self)?;
                self.elements.clear();
            }
        }
        Ok(())
    }

    /// Reads a packing into `elements`.
    fn unpack(&mut self, unpack: Unpack) -> Result<()> {
        let start = self.input.offset();
        self.input.string_into(&mut self.text)?;
        let most = PACKING_LEN + 2 * (self.input.offset() - start) as usize;
        self.elements.clear();
        unpack(&self.text, &mut self.elements, most).ok_or_else(|| {
            self.input.malformed(match self.elements.len() < most {
                true => "a packed collection is damaged",
                false => OUT_OF_PROPORTION,
            })
        })
    }
}

fn unless_empty(collection: impl Collection) -> Option<Object> {
    (!collection.is_spent()).then(|| collection.into())
}

fn extend_list(list: &mut List, run: &[&[u8]]) -> Result<(), &'static str> {
    run.iter().for_each(|element| list.push(End::Back, element));
    Ok(())
}

/// Redis adds a plain set's members one by one, which sorts any integers that come first.
fn pack_as_if_added(members: &[&[u8]]) -> Result<Set, &'static str> {
    let mut members = members.to_vec();
    let integers = members.iter().map_while(|it| integer::parse(it)).count();
    members[..integers].sort_by_cached_key(|it| integer::parse(it));
    match integers == members.len() {
        true => Set::of_integers(&members),
        false => Set::packed(&members),
    }
}

fn rows<T, const WIDTH: usize>(elements: &[T]) -> Result<&[[T; WIDTH]], &'static str> {
    match elements.as_chunks() {
        (rows, []) => Ok(rows),
        _ => Err("a packed collection ends in the middle of a row"),
    }
}

fn text_score(input: &mut Input) -> Result<f64> {
    Ok(match input.byte()? {
        score::NAN => f64::NAN,
        score::INFINITY => f64::INFINITY,
        score::NEGATIVE_INFINITY => f64::NEG_INFINITY,
        len => {
            let mut text = Vec::new();
            input.append_bytes(len.into(), &mut text)?;
            parse_score(&text)
        }
    })
}

fn binary_score(input: &mut Input) -> Result<f64> {
    input.array().map(f64::from_le_bytes)
}

fn parse_score(text: &[u8]) -> f64 {
    let whole = integer::parse(text).map(|number| number as f64);
    whole.or_else(|| double::parse(text)).unwrap_or(f64::NAN)
}
