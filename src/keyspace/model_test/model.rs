//! What each call means, on a plain map that holds only live keys.

use std::collections::BTreeMap;
use std::time::Duration;

use super::call::{Answer, Call, Method, answer};
use crate::data::Expiry;
use crate::data::{ExpireIf, Kind, Ttl};
use crate::engine::{Engine, Millis, to_millis, to_time};
use crate::types::long_double::LongDouble;
use crate::{Bytes, Error, Result};

pub(super) type Place = (u8, Bytes);

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Record {
    pub(super) text: Bytes,
    pub(super) deadline: Option<Millis>,
    pub(super) pinned: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Model {
    pub(super) keys: BTreeMap<Place, Record>,
    pub(super) now: Millis,
}

impl Model {
    /// The keys of `engine` that are alive at `now`.
    pub(super) fn of(engine: &Engine, now: Millis) -> Self {
        let keys = engine
            .contents()
            .into_iter()
            .map(|((db, name), (entry, pinned))| {
                let text = Bytes::from(entry.text().unwrap());
                (
                    (db, name.into()),
                    Record {
                        text,
                        deadline: entry.deadline(),
                        pinned,
                    },
                )
            });
        let mut model = Self {
            keys: keys.collect(),
            now,
        };
        model.move_to(now);
        model
    }

    pub(super) fn move_to(&mut self, now: Millis) {
        self.now = now;
        self.keys
            .retain(|_, record| record.deadline.is_none_or(|deadline| now <= deadline));
    }

    pub(super) fn make(&mut self, call: &Call) -> Answer {
        let at = |name: Bytes| (call.db, name);
        let key = &at(call.key.clone());
        let record = self.keys.get(key).cloned();
        let (exists, text) = (record.is_some(), self.text(key));
        let deadline = record.as_ref().and_then(|record| record.deadline);
        let lifetime = match deadline {
            Some(deadline) => Ttl::Expires(deadline),
            None if exists => Ttl::Persistent,
            None => Ttl::Missing,
        };
        match call.method.clone() {
            Method::Get | Method::GetAs | Method::GetWith => answer(text),
            Method::Strlen => answer(text.unwrap_or_default().len()),
            Method::Set(value) => self.set(key, value, Expiry::Never).and_then(answer),
            Method::SetEx(value, ttl) => self.set(key, value, ttl.into()).and_then(answer),
            Method::SetNx(_) if exists => answer(false),
            Method::SetNx(value) => self.set(key, value, Expiry::Never).and(answer(true)),
            Method::SetWith {
                value,
                if_exists,
                expiry,
                get_old,
            } => {
                self.deadline_for(key, expiry)?;
                let written = if_exists.is_none_or(|wanted| wanted == exists);
                if written {
                    self.set(key, value, expiry)?;
                }
                answer((written, text.filter(|_| get_old)))
            }
            Method::GetSet(value) => self.set(key, value, Expiry::Never).and(answer(text)),
            Method::GetDel => answer(self.keys.remove(key).map(|record| record.text)),
            Method::GetEx(expiry) => {
                let deadline = self.deadline_for(key, expiry)?;
                if expiry != Expiry::Keep {
                    self.set_deadline(key, deadline);
                }
                answer(text)
            }
            Method::MGet(other) => answer([text, self.text(&at(other))]),
            Method::MSet(other, value) => self.set_both([key, &at(other)], &value).and_then(answer),
            Method::MSetNx(other, _) if exists || self.text(&at(other.clone())).is_some() => {
                answer(false)
            }
            Method::MSetNx(other, value) => {
                self.set_both([key, &at(other)], &value).and(answer(true))
            }
            Method::Append(suffix) => {
                let joined = [&text.unwrap_or_default()[..], &suffix].concat();
                self.set(key, joined[..].into(), Expiry::Keep)
                    .and(answer(joined.len()))
            }
            Method::Incr => self.add(key, 1),
            Method::Decr => self.add(key, -1),
            Method::IncrBy(amount) => self.add(key, amount),
            Method::DecrBy(amount) => self.add(key, amount.checked_neg().ok_or(Error::Overflow)?),
            Method::IncrByFloat(amount) => {
                let parse = |text: &[u8]| LongDouble::parse(text).ok_or(Error::NotAFloat);
                let sum = parse(&text.unwrap_or("0".into()))?
                    .checked_add(parse(amount.to_string().as_bytes())?);
                let sum = Bytes::from(sum.ok_or(Error::NotFinite)?.to_string());
                self.set(key, sum.clone(), Expiry::Keep)
                    .and(answer(sum.parse::<f64>()?))
            }
            Method::Del | Method::Unlink => answer(self.keys.remove(key).is_some()),
            Method::DelMany(other) => answer(
                [key, &at(other)]
                    .into_iter()
                    .filter_map(|key| self.keys.remove(key))
                    .count(),
            ),
            Method::Exists => answer(exists),
            Method::ExistsMany(other) => answer(text.iter().chain(&self.text(&at(other))).count()),
            Method::Kind => answer(exists.then_some(Kind::String)),
            Method::Expire(ttl, condition) => self.expire(key, self.after(ttl)?, condition),
            Method::ExpireAt(time, condition) => self.expire(key, to_millis(time), condition),
            Method::Persist => {
                self.set_deadline(key, None);
                answer(deadline.is_some())
            }
            Method::Ttl => {
                answer(lifetime.map(|end| Duration::from_millis((end - self.now) as u64)))
            }
            Method::ExpireTime => answer(lifetime.map(to_time)),
            Method::Rename(to) => self.rename(key, at(to)).and_then(answer),
            Method::RenameNx(to) if exists && self.text(&at(to.clone())).is_some() => answer(false),
            Method::RenameNx(to) => self.rename(key, at(to)).and(answer(true)),
            Method::Copy(to) => self.copy(key, at(to), false),
            Method::CopyWith { to, db, replace } => self.copy(key, (db, to), replace),
            Method::Pin | Method::Unpin => {
                let pinned = matches!(call.method, Method::Pin);
                self.keys
                    .entry(key.clone())
                    .and_modify(|record| record.pinned = pinned);
                answer(exists)
            }
            Method::IsPinned => answer(record.is_some_and(|record| record.pinned)),
        }
    }

    fn text(&self, key: &Place) -> Option<Bytes> {
        Some(self.keys.get(key)?.text.clone())
    }

    fn after(&self, ttl: Duration) -> Result<Millis> {
        (self.now as u128 + ttl.as_millis())
            .try_into()
            .or(Err(Error::InvalidExpiry))
    }

    fn deadline_for(&self, key: &Place, expiry: Expiry) -> Result<Option<Millis>> {
        match expiry {
            Expiry::Never => Ok(None),
            Expiry::Keep => Ok(self.keys.get(key).and_then(|record| record.deadline)),
            Expiry::After(Duration::ZERO) => Err(Error::InvalidExpiry),
            Expiry::After(ttl) => self.after(ttl).map(Some),
            Expiry::At(time) => Ok(Some(to_millis(time))),
        }
    }

    fn set(&mut self, key: &Place, text: Bytes, expiry: Expiry) -> Result<()> {
        let deadline = self.deadline_for(key, expiry)?;
        let record = self.keys.entry(key.clone()).or_default();
        (record.text, record.deadline) = (text, deadline);
        self.move_to(self.now);
        Ok(())
    }

    fn set_both(&mut self, keys: [&Place; 2], text: &Bytes) -> Result<()> {
        keys.into_iter()
            .try_for_each(|key| self.set(key, text.clone(), Expiry::Never))
    }

    fn set_deadline(&mut self, key: &Place, deadline: Option<Millis>) {
        if deadline.is_some_and(|deadline| deadline <= self.now) {
            self.keys.remove(key);
        } else if let Some(record) = self.keys.get_mut(key) {
            record.deadline = deadline;
        }
    }

    fn expire(&mut self, key: &Place, new: Millis, condition: ExpireIf) -> Answer {
        let applies = self.keys.get(key).is_some_and(|record| {
            let (expiring, old) = (
                record.deadline.is_some(),
                record.deadline.unwrap_or(Millis::MAX),
            );
            match condition {
                ExpireIf::Always => true,
                ExpireIf::Persistent => !expiring,
                ExpireIf::Expiring => expiring,
                ExpireIf::Later => new > old,
                ExpireIf::Sooner => new < old,
                ExpireIf::ExpiringAndSooner => expiring && new < old,
            }
        });
        if applies {
            self.set_deadline(key, Some(new));
        }
        answer(applies)
    }

    fn add(&mut self, key: &Place, amount: i64) -> Answer {
        let text = self.text(key).unwrap_or("0".into());
        let old = text
            .parse::<i64>()
            .ok()
            .filter(|old| text == old.to_string());
        let sum = old
            .ok_or(Error::NotAnInteger)?
            .checked_add(amount)
            .ok_or(Error::Overflow)?;
        self.set(key, sum.to_string().into(), Expiry::Keep)
            .and(answer(sum))
    }

    fn rename(&mut self, from: &Place, to: Place) -> Result<()> {
        let record = self.keys.remove(from).ok_or(Error::NoSuchKey)?;
        self.keys.insert(to, record);
        Ok(())
    }

    fn copy(&mut self, from: &Place, to: Place, replace: bool) -> Answer {
        if *from == to {
            return Err(Error::SameKey);
        }
        let allowed = replace || !self.keys.contains_key(&to);
        let Some(source) = self.keys.get(from).cloned().filter(|_| allowed) else {
            return answer(false);
        };
        let target = self.keys.entry(to).or_default();
        (target.text, target.deadline) = (source.text, source.deadline);
        answer(true)
    }
}
