//! The arguments and replies of deadlines, for keys and for the fields of hashes.

use super::prelude::*;
use crate::Error;
use crate::engine::Millis;
use crate::ops::expiry::{ExpireIf, NewDeadline, Ttl, When};
use crate::types::integer;

pub(super) const CONDITIONS: &[(&str, ExpireIf)] = &[
    ("NX", ExpireIf::Persistent),
    ("XX", ExpireIf::Expiring),
    ("GT", ExpireIf::Later),
    ("LT", ExpireIf::Sooner),
];

pub(super) const UNITS: &[(&str, Unit)] = &[
    ("EX", Unit::Seconds),
    ("PX", Unit::Millis),
    ("EXAT", Unit::UnixSeconds),
    ("PXAT", Unit::UnixMillis),
];

/// What the number in a deadline counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl Unit {
    pub(super) fn when(self, number: i64) -> Outcome<When> {
        let in_millis = || number.checked_mul(1000).ok_or(Error::InvalidExpiry);
        Ok(match self {
            Self::Seconds => When::In(in_millis()?),
            Self::Millis => When::In(number),
            Self::UnixSeconds => When::At(in_millis()?),
            Self::UnixMillis => When::At(number),
        })
    }

    /// The deadline that `word` spells, which must be a positive number.
    pub(super) fn positive(self, word: &[u8]) -> Outcome<When> {
        match integer::parse(word).ok_or(Error::NotAnInteger)? {
            ..=0 => Err(Error::InvalidExpiry.into()),
            number => self.when(number),
        }
    }
}

/// A write's option for the deadline. Redis reads its number only once all the options are in.
#[derive(Clone, Copy, Default)]
pub(super) struct DeadlineOption<'a>(Option<NewDeadline<(Unit, &'a [u8])>>);

/// The option that takes no number: a command has one or the other.
pub(super) type Keyword = (&'static str, NewDeadline<(Unit, &'static [u8])>);
pub(super) const KEEPTTL: Keyword = ("KEEPTTL", NewDeadline::Keep);
pub(super) const PERSIST: Keyword = ("PERSIST", NewDeadline::Clear);

impl<'a> DeadlineOption<'a> {
    /// Takes the next option if it is `keyword` or a unit with its number. An option may be
    /// repeated, but not joined by another.
    pub(super) fn accept(&mut self, args: &mut Args<'a>, keyword: Keyword) -> Outcome<bool> {
        let new = if let Some(unit) = args.accept_any(UNITS) {
            NewDeadline::Set((unit, args.bytes()?))
        } else if let Some(new) = args.accept_any(&[keyword]) {
            new
        } else {
            return Ok(false);
        };
        match (self.0.replace(new), new) {
            (Some(NewDeadline::Set((old, _))), NewDeadline::Set((new, _))) if old == new => {}
            (Some(old), new) if old != new => return Err(Refusal::SYNTAX),
            _ => {}
        }
        Ok(true)
    }

    /// What the option asks for, or `default` if none was given.
    pub(super) fn or(self, default: NewDeadline) -> Outcome<NewDeadline> {
        Ok(match self.0 {
            None => default,
            Some(NewDeadline::Clear) => NewDeadline::Clear,
            Some(NewDeadline::Keep) => NewDeadline::Keep,
            Some(NewDeadline::Set((unit, word))) => NewDeadline::Set(unit.positive(word)?),
        })
    }
}

/// The milliseconds or seconds, or else -1 for no deadline and -2 for nothing there.
pub(super) fn ttl_reply(ttl: Ttl<Millis>) -> Reply {
    Reply::Integer(match ttl {
        Ttl::Missing => -2,
        Ttl::Persistent => -1,
        Ttl::Expires(time) => time,
    })
}
