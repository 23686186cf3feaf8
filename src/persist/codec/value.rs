//! Whole values. A tag names the type and the form, since a form outlasts what caused it.
//!
//! A packed collection is read whole and built at once. A large one grows element by element.

use std::io::{self, BufRead, Write};

use super::wire::{Decode, Encode, Reader, invalid, unknown, write_list};
use crate::engine::{Bytes, Entry, Millis};
use crate::types::Written;
use crate::types::hash::Hash;
use crate::types::list::{End, List};
use crate::types::object::Object;
use crate::types::set::Set;
use crate::types::sorted_set::{Loader, Scored, SortedSet};
use crate::types::stream::Stream;

pub(super) const STRING: u8 = 1;
const LIST: u8 = 2;
const PACKED_HASH: u8 = 3;
const TIMED_HASH: u8 = 4;
const LARGE_HASH: u8 = 5;
const INTEGER_SET: u8 = 6;
const PACKED_SET: u8 = 7;
const LARGE_SET: u8 = 8;
const PACKED_SORTED_SET: u8 = 9;
pub(super) const LARGE_SORTED_SET: u8 = 10;
const STREAM: u8 = 11;

/// No packed form has more elements.
const MAX_PACKED_LEN: usize = 512;

/// The deadline and the value. The key has been written.
impl Encode for Entry {
    #[inline(always)]
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        self.deadline().encode(out)?;
        match self.object() {
            Some(object) => object.encode(out),
            None => (STRING, self.text().unwrap_or_default()).encode(out),
        }
    }
}

impl Encode for Object {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        tag_of(self).encode(out)?;
        match self {
            Self::Text(text) => text[..].encode(out),
            Self::List(list) => write_list(list.len(), list.iter(), out),
            Self::Hash(hash) => write_list(hash.len(), hash.rows(), out),
            Self::Set(set) => write_list(set.len(), set.iter(), out),
            Self::SortedSet(set) => write_members(set.len(), set.iter(), out),
            Self::Stream(stream) => stream.encode(out),
        }
    }
}

pub(super) fn write_members<'a>(
    len: usize,
    members: impl Iterator<Item = Scored<'a>>,
    out: &mut impl Write,
) -> io::Result<()> {
    write_list(len, members.map(|(member, score)| (score, member)), out)
}

fn tag_of(object: &Object) -> u8 {
    match object {
        Object::Text(_) => STRING,
        Object::List(_) => LIST,
        Object::Hash(Hash::Packed(rows)) if rows.is_timed() => TIMED_HASH,
        Object::Hash(Hash::Packed(_)) => PACKED_HASH,
        Object::Hash(Hash::Table(_)) => LARGE_HASH,
        Object::Set(Set::Integers(_)) => INTEGER_SET,
        Object::Set(Set::Packed(_)) => PACKED_SET,
        Object::Set(Set::Table(_)) => LARGE_SET,
        Object::SortedSet(set) if set.is_packed() => PACKED_SORTED_SET,
        Object::SortedSet(_) => LARGE_SORTED_SET,
        Object::Stream(_) => STREAM,
    }
}

pub(super) fn read_entry(input: &mut Reader<impl BufRead>, key: &[u8]) -> io::Result<Entry> {
    let deadline = input.read()?;
    let object = match input.read()? {
        STRING => return Ok(Entry::with_text(key, &input.owned()?, deadline)),
        LIST => read_list(input)?.into(),
        PACKED_HASH => read_packed(input, |rows| Hash::packed::<Bytes>(rows, false))?,
        TIMED_HASH => read_packed(input, |rows| Hash::packed::<Bytes>(rows, true))?,
        LARGE_HASH => read_large_hash(input)?.into(),
        INTEGER_SET => read_packed(input, Set::of_integers::<Bytes>)?,
        PACKED_SET => read_packed(input, Set::packed::<Bytes>)?,
        LARGE_SET => read_large_set(input)?.into(),
        PACKED_SORTED_SET => read_packed(input, SortedSet::packed::<Bytes>)?,
        LARGE_SORTED_SET => read_large_sorted_set(input)?.into(),
        STREAM => input.read::<Stream>()?.into(),
        tag => return Err(unknown("type of value", tag)),
    };
    Ok(Entry::with_object(key, object, deadline))
}

fn read_len(input: &mut Reader<impl BufRead>) -> io::Result<usize> {
    match input.read()? {
        0 => Err(invalid("a collection is empty")),
        len => Ok(len),
    }
}

fn read_packed<Row: Decode, T: Into<Object>>(
    input: &mut Reader<impl BufRead>,
    build: impl FnOnce(&[Row]) -> Result<T, &'static str>,
) -> io::Result<Object> {
    match read_len(input)? {
        len @ ..=MAX_PACKED_LEN => build(&input.items(len)?).map(T::into).map_err(invalid),
        len => Err(invalid(format!("{len} elements are too many to be packed"))),
    }
}

fn read_list(input: &mut Reader<impl BufRead>) -> io::Result<List> {
    let mut list = List::default();
    for _ in 0..read_len(input)? {
        input.lend(|element| list.push(End::Back, element))?;
    }
    list.shrink_to_fit();
    Ok(list)
}

fn read_large_hash(input: &mut Reader<impl BufRead>) -> io::Result<Hash> {
    let (mut hash, mut field, seed) = (Hash::default(), Vec::new(), input.seed);
    hash.unpack(seed);
    for _ in 0..read_len(input)? {
        input.lend(|name| name.clone_into(&mut field))?;
        if input.lend(|value| hash.insert(&field, value, seed))? != Written::Added {
            return Err(invalid("a hash has a field twice"));
        }
        if let Some(deadline) = input.read::<Option<Millis>>()? {
            hash.set_deadline(&field, deadline);
        }
    }
    hash.shrink_to_fit();
    Ok(hash)
}

fn read_large_set(input: &mut Reader<impl BufRead>) -> io::Result<Set> {
    let (mut set, seed) = (Set::default(), input.seed);
    set.unpack(seed);
    for _ in 0..read_len(input)? {
        if !input.lend(|member| set.insert(member, seed))? {
            return Err(invalid("a set has a member twice"));
        }
    }
    set.shrink_to_fit();
    Ok(set)
}

fn read_large_sorted_set(input: &mut Reader<impl BufRead>) -> io::Result<SortedSet> {
    let mut loader = Loader::new(input.seed);
    for _ in 0..read_len(input)? {
        let score = input.read()?;
        input
            .lend(|member| loader.push(member, score))?
            .map_err(invalid)?;
    }
    Ok(loader.finish())
}
