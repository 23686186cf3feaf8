//! The calls of a history: what each does to a keyspace, and to a model with no threads.

use std::collections::BTreeMap;

use crate::interleavings::{TICK, any, list, number, transfer};
use crate::prelude::*;
use crate::sync::entropy;
use crate::{Error, Result};

type Name = &'static str;

const STRINGS: [Name; 2] = ["x", "y"];
const LISTS: [Name; 2] = ["p", "q"];

/// The numbers that a call returned. A missing value adds none.
pub(super) type Answer = Vec<i64>;

#[derive(Debug, Clone, Copy)]
pub(super) enum Call {
    Get(Name),
    Set(Name, i64),
    SetNx(Name, i64),
    Incr(Name),
    GetDel(Name),
    Mget,
    Mset(i64),
    Rename(Name, Name),
    Transfer(Name, Name, i64),
    Push(Name, i64),
    Pop(Name),
    Range(Name),
    Move(Name, Name),
    BlockingPop(Name, Name),
    BlockingMove(Name, Name),
    Count,
    Flush,
    ReadAll,
}

/// Both `names` in either order, and a value that is unlikely to come twice.
fn arguments([one, other]: [Name; 2]) -> (Name, Name, i64) {
    let value = (entropy() % 1_000_000) as i64;
    any(&[(one, other, value), (other, one, value)])
}

impl Call {
    pub(super) fn on_strings() -> Self {
        let (key, other, value) = arguments(STRINGS);
        any(&[
            Self::Get(key),
            Self::Set(key, value),
            Self::SetNx(key, value),
            Self::Incr(key),
            Self::GetDel(key),
            Self::Mget,
            Self::Mget,
            Self::Mset(value),
            Self::Rename(key, other),
            Self::Transfer(key, other, value),
        ])
    }

    pub(super) fn on_lists() -> Self {
        let (key, other, value) = arguments(LISTS);
        any(&[
            Self::Push(key, value),
            Self::Push(key, value),
            Self::Pop(key),
            Self::Range(key),
            Self::Move(key, other),
            Self::BlockingPop(key, other),
            Self::BlockingMove(key, other),
        ])
    }

    pub(super) fn on_anything() -> Self {
        let whole = any(&[Self::Count, Self::Count, Self::Flush, Self::ReadAll]);
        any(&[Self::on_strings(), Self::on_lists(), whole])
    }

    pub(super) fn make(self, db: &Keyspace) -> Result<Answer> {
        let found = |value: Option<Bytes>| value.iter().map(number).collect();
        let or_zero = |values: Vec<Option<Bytes>>| -> Answer {
            values
                .iter()
                .map(|it| it.as_ref().map_or(0, number))
                .collect()
        };
        let (front, back) = (End::Front, End::Back);
        Ok(match self {
            Self::Get(key) => found(db.get(key)?),
            Self::Set(key, value) => db.set(key, value).map(|()| vec![])?,
            Self::SetNx(key, value) => vec![db.set_nx(key, value)?.into()],
            Self::Incr(key) => vec![db.incr(key)?],
            Self::GetDel(key) => found(db.getdel(key)?),
            Self::Mget => or_zero(db.mget(STRINGS)?),
            Self::Mset(value) => db.mset(STRINGS.map(|key| (key, value))).map(|()| vec![])?,
            Self::Rename(from, to) => match db.rename(from, to) {
                Err(Error::NoSuchKey) => vec![0],
                other => other.map(|()| vec![1])?,
            },
            Self::Transfer(from, to, amount) => transfer(db, from, to, amount).map(|()| vec![])?,
            Self::Push(key, value) => vec![db.rpush(key, [value])? as i64],
            Self::Pop(key) => found(db.lpop(key)?),
            Self::Range(key) => list(db, key)?,
            Self::Move(from, to) => found(db.lmove(from, to, front, back)?),
            Self::BlockingPop(key, other) => {
                found(db.blpop([key, other], TICK).wait()?.map(|it| it.1))
            }
            Self::BlockingMove(from, to) => found(db.blmove(from, to, front, back, TICK).wait()?),
            Self::Count => vec![db.dbsize()? as i64],
            Self::Flush => db.flushdb().map(|()| vec![])?,
            Self::ReadAll => db.atomically([STRINGS, LISTS].concat(), |tx| {
                let [first, second] = LISTS.map(|key| list(tx, key));
                Ok([or_zero(tx.mget(STRINGS)?), first?, vec![-1], second?].concat())
            })?,
        })
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Model {
    strings: BTreeMap<Name, i64>,
    /// None is empty.
    lists: BTreeMap<Name, Vec<i64>>,
}

impl Model {
    pub(super) fn apply(&mut self, call: Call) -> Answer {
        match call {
            Call::Get(key) => Vec::from_iter(self.strings.get(key).copied()),
            Call::Set(key, value) => self.set(&[key], value),
            Call::SetNx(key, value) => {
                let is_new = !self.strings.contains_key(key);
                self.strings.entry(key).or_insert(value);
                vec![is_new.into()]
            }
            Call::Incr(key) => vec![self.add(key, 1)],
            Call::GetDel(key) => Vec::from_iter(self.strings.remove(key)),
            Call::Mget => STRINGS
                .map(|key| self.strings.get(key).copied().unwrap_or(0))
                .into(),
            Call::Mset(value) => self.set(&STRINGS, value),
            Call::Rename(from, to) => {
                let value = self.strings.remove(from);
                self.strings.extend(value.map(|value| (to, value)));
                vec![value.is_some().into()]
            }
            Call::Transfer(from, to, amount) => {
                self.add(from, -amount);
                self.add(to, amount);
                vec![]
            }
            Call::Push(key, value) => vec![self.push(key, value)],
            Call::Pop(key) => Vec::from_iter(self.pop(key)),
            Call::Range(key) => self.lists.get(key).cloned().unwrap_or_default(),
            Call::Move(from, to) | Call::BlockingMove(from, to) => {
                Vec::from_iter(self.pop(from).inspect(|&value| _ = self.push(to, value)))
            }
            Call::BlockingPop(key, other) => {
                Vec::from_iter(self.pop(key).or_else(|| self.pop(other)))
            }
            Call::Count => vec![(self.strings.len() + self.lists.len()) as i64],
            Call::Flush => {
                *self = Self::default();
                vec![]
            }
            Call::ReadAll => {
                let [first, second] = LISTS.map(|key| self.apply(Call::Range(key)));
                [self.apply(Call::Mget), first, vec![-1], second].concat()
            }
        }
    }

    fn set(&mut self, keys: &[Name], value: i64) -> Answer {
        self.strings.extend(keys.iter().map(|&key| (key, value)));
        vec![]
    }

    fn add(&mut self, key: Name, amount: i64) -> i64 {
        let value = self.strings.entry(key).or_default();
        *value += amount;
        *value
    }

    fn push(&mut self, key: Name, value: i64) -> i64 {
        let list = self.lists.entry(key).or_default();
        list.push(value);
        list.len() as i64
    }

    fn pop(&mut self, key: Name) -> Option<i64> {
        let value = self.lists.get_mut(key)?.remove(0);
        self.lists.retain(|_, list| !list.is_empty());
        Some(value)
    }
}
