//! Changes to a key, and to the elements of lists, hashes, sets and sorted sets.

use std::io::{self, BufRead, Write};

use super::wire::{Decode, Encode, Reader, unknown, write_list};
use super::{stream, value};
use crate::engine::{Change, HashChange, ListChange, RemovalCause, SetChange, SortedSetChange};
use crate::types::list::End;
use crate::types::patch::Patch;

pub(super) const PUT: u8 = 1;

impl Encode for Change {
    #[inline]
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Put(entry) => (PUT, entry).encode(out),
            Self::Remove(cause) => (2u8, cause).encode(out),
            Self::Deadline(deadline) => (3u8, deadline).encode(out),
            Self::Pinned(pinned) => (4u8, pinned).encode(out),
            Self::CopiedFrom { db, key } => (5u8, db, key).encode(out),
            Self::MovedFrom { db, key } => (6u8, db, key).encode(out),
            Self::Written { offset, bytes } => (7u8, offset, bytes).encode(out),
            Self::Spliced(Patch { range, bytes }) => {
                (8u8, range.start, range.end, &bytes[..]).encode(out)
            }
            Self::List(change) => (9u8, change).encode(out),
            Self::Hash(change) => (10u8, change).encode(out),
            Self::Set(change) => (11u8, change).encode(out),
            Self::SortedSet(change) => (12u8, change).encode(out),
            Self::Appended(id, fields) => {
                (13u8, id).encode(out)?;
                write_list(
                    fields.len() / 2,
                    fields.chunks_exact(2).map(|it| (&it[0], &it[1])),
                    out,
                )
            }
            Self::Stream(change) => (14u8, change).encode(out),
        }
    }
}

/// Reads a change to `key`.
pub(super) fn read(input: &mut Reader<impl BufRead>, key: &[u8]) -> io::Result<Change> {
    Ok(match input.read()? {
        PUT => Change::Put(value::read_entry(input, key)?),
        2 => Change::Remove(input.read()?),
        3 => Change::Deadline(input.read()?),
        4 => Change::Pinned(input.read()?),
        5 => Change::CopiedFrom {
            db: input.database()?,
            key: input.read()?,
        },
        6 => Change::MovedFrom {
            db: input.database()?,
            key: input.read()?,
        },
        7 => Change::Written {
            offset: input.read()?,
            bytes: input.read()?,
        },
        8 => Change::Spliced(Patch {
            range: input.read()?..input.read()?,
            bytes: input.lend(|bytes| bytes.into())?,
        }),
        9 => Change::List(input.read()?),
        10 => Change::Hash(input.read()?),
        11 => Change::Set(input.read()?),
        12 => Change::SortedSet(input.read()?),
        13 => Change::Appended(input.read()?, stream::read_fields(input)?.into()),
        14 => Change::Stream(input.read()?),
        tag => return Err(unknown("change", tag)),
    })
}

impl Encode for RemovalCause {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        let tag: u8 = match self {
            Self::Deleted => 1,
            Self::Expired => 2,
            Self::Evicted => 3,
            Self::Replaced => 4,
            Self::Flushed => 5,
        };
        tag.encode(out)
    }
}

impl Decode for RemovalCause {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        Ok(match input.read()? {
            1 => Self::Deleted,
            2 => Self::Expired,
            3 => Self::Evicted,
            4 => Self::Replaced,
            5 => Self::Flushed,
            tag => return Err(unknown("cause of removal", tag)),
        })
    }
}

impl Encode for End {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        (*self == Self::Back).encode(out)
    }
}

impl Decode for End {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        Ok(if input.read()? {
            Self::Back
        } else {
            Self::Front
        })
    }
}

impl Encode for ListChange {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Push(end, element) => (1u8, end, element).encode(out),
            Self::Discard(end, count) => (2u8, end, count).encode(out),
            Self::Set(index, element) => (3u8, index, element).encode(out),
            Self::Insert(index, element) => (4u8, index, element).encode(out),
            Self::RemoveMatching(element, end, count) => (5u8, element, end, count).encode(out),
        }
    }
}

impl Decode for ListChange {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        Ok(match input.read()? {
            1 => Self::Push(input.read()?, input.read()?),
            2 => Self::Discard(input.read()?, input.read()?),
            3 => Self::Set(input.read()?, input.read()?),
            4 => Self::Insert(input.read()?, input.read()?),
            5 => Self::RemoveMatching(input.read()?, input.read()?, input.read()?),
            tag => return Err(unknown("change to a list", tag)),
        })
    }
}

impl Encode for HashChange {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Insert(field, value) => (1u8, field, value).encode(out),
            Self::Update(field, value) => (2u8, field, value).encode(out),
            Self::Deadline(field, deadline) => (3u8, field, deadline).encode(out),
            Self::Remove(field) => (4u8, field).encode(out),
            Self::Expire(field) => (5u8, field).encode(out),
            Self::Unpack => 6u8.encode(out),
        }
    }
}

impl Decode for HashChange {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        Ok(match input.read()? {
            1 => Self::Insert(input.read()?, input.read()?),
            2 => Self::Update(input.read()?, input.read()?),
            3 => Self::Deadline(input.read()?, input.read()?),
            4 => Self::Remove(input.read()?),
            5 => Self::Expire(input.read()?),
            6 => Self::Unpack,
            tag => return Err(unknown("change to a hash", tag)),
        })
    }
}

impl Encode for SetChange {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Insert(member) => (1u8, member).encode(out),
            Self::Remove(member) => (2u8, member).encode(out),
            Self::Unpack => 3u8.encode(out),
        }
    }
}

impl Decode for SetChange {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        Ok(match input.read()? {
            1 => Self::Insert(input.read()?),
            2 => Self::Remove(input.read()?),
            3 => Self::Unpack,
            tag => return Err(unknown("change to a set", tag)),
        })
    }
}

impl Encode for SortedSetChange {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Insert(member, score) => (1u8, member, score).encode(out),
            Self::Remove(member) => (2u8, member).encode(out),
            Self::RemoveRanks(ranks) => (3u8, ranks.start, ranks.end).encode(out),
            Self::Unpack => 4u8.encode(out),
        }
    }
}

impl Decode for SortedSetChange {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        Ok(match input.read()? {
            1 => Self::Insert(input.read()?, input.read()?),
            2 => Self::Remove(input.read()?),
            3 => Self::RemoveRanks(input.read()?..input.read()?),
            4 => Self::Unpack,
            tag => return Err(unknown("change to a sorted set", tag)),
        })
    }
}
