//! Reading a command's arguments from left to right, with Redis's errors.

use std::ops::RangeInclusive;

use super::refusal::{Outcome, Refusal};
use crate::Error;
use crate::engine::{Engine, Key};
use crate::keyspace::Few;
use crate::ops::{index::IndexRange, members::Picks};
use crate::types::{double, integer};

/// The arguments that a handler has not read yet. A missing one is a syntax error.
///
/// A copy is a bookmark, for the commands that check their arguments out of order.
#[derive(Clone, Copy)]
pub(super) struct Args<'a> {
    /// The command's or subcommand's name as it was sent, which some errors quote.
    pub(super) name: &'a [u8],
    pub(super) rest: &'a [&'a [u8]],
    pub(super) engine: &'a Engine,
    pub(super) db: u8,
    pub(super) in_script: bool,
}

impl<'a> Args<'a> {
    pub(super) fn len(&self) -> usize {
        self.rest.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next argument, if there is one.
    pub(super) fn optional(&mut self) -> Option<&'a [u8]> {
        self.rest.split_off_first().copied()
    }

    pub(super) fn bytes(&mut self) -> Outcome<&'a [u8]> {
        self.optional().ok_or(Refusal::SYNTAX)
    }

    pub(super) fn take(&mut self, count: usize) -> Outcome<&'a [&'a [u8]]> {
        self.rest.split_off(..count).ok_or(Refusal::SYNTAX)
    }

    #[inline(always)]
    pub(super) fn key(&mut self) -> Outcome<Key<'a>> {
        Ok(self.engine.key(self.db, self.bytes()?))
    }

    #[inline(always)]
    pub(super) fn keys(&mut self, count: usize) -> Outcome<Few<Key<'a>>> {
        let mut keys = Few::new();
        for name in self.take(count)? {
            keys.push(self.engine.key(self.db, name));
        }
        Ok(keys)
    }

    #[inline(always)]
    pub(super) fn remaining_keys(&mut self) -> Outcome<Few<Key<'a>>> {
        self.keys(self.len())
    }

    pub(super) fn integer(&mut self) -> Outcome<i64> {
        integer::parse(self.bytes()?).ok_or(Error::NotAnInteger.into())
    }

    /// An integer in `range`. Anything else, a word included, is refused with `message`.
    pub(super) fn integer_or(
        &mut self,
        range: RangeInclusive<i64>,
        message: &'static str,
    ) -> Outcome<i64> {
        integer::parse(self.bytes()?)
            .filter(|it| range.contains(it))
            .ok_or(Refusal::Err(message))
    }

    /// An integer in `range`, with Redis's standard errors for a word and for one outside it.
    pub(super) fn integer_in(&mut self, range: RangeInclusive<i64>) -> Outcome<i64> {
        Some(self.integer()?)
            .filter(|it| range.contains(it))
            .ok_or_else(|| {
                let (min, max) = range.into_inner();
                Refusal::err(format!(
                    "value is out of range, value must between {min} and {max}"
                ))
            })
    }

    /// A count of at least `min`. Anything else is refused with `message`.
    pub(super) fn count_or(&mut self, min: i64, message: &'static str) -> Outcome<usize> {
        self.integer_or(min..=i64::MAX, message).map(magnitude)
    }

    /// How many elements to pop, if that is given.
    pub(super) fn pop_count(&mut self) -> Outcome<Option<usize>> {
        (!self.is_empty())
            .then(|| self.count_or(0, "value is out of range, must be positive"))
            .transpose()
    }

    /// The keys, the end to pop from and the count, as `LMPOP` and `ZMPOP` take them.
    pub(super) fn multi_pop<T: Copy>(
        mut self,
        ends: &[(&str, T)],
    ) -> Outcome<(Few<Key<'a>>, T, usize)> {
        let key_count = self.count_or(1, "numkeys should be greater than 0")?;
        let (keys, end) = (self.keys(key_count)?, self.one_of(ends)?);
        let mut count = 1;
        if self.accept("COUNT") {
            count = self.count_or(1, "count should be greater than 0")?;
        }
        self.end()?;
        Ok((keys, end, count))
    }

    /// A count whose sign has a meaning of its own: whether it is negative, and its magnitude.
    pub(super) fn signed_count(&mut self) -> Outcome<(bool, usize)> {
        let count = self.integer_in(-i64::MAX..=i64::MAX)?;
        Ok((count < 0, magnitude(count)))
    }

    /// How many elements to pick at random.
    pub(super) fn picks(&mut self) -> Outcome<Picks> {
        Ok(match self.signed_count()? {
            (false, count) => Picks::Distinct(count),
            (true, count) => Picks::Repeating(count),
        })
    }

    /// A start and a stop, both included.
    pub(super) fn index_range(&mut self) -> Outcome<IndexRange> {
        Ok(IndexRange::new(self.integer()?..=self.integer()?))
    }

    pub(super) fn double(&mut self) -> Outcome<f64> {
        double::parse(self.bytes()?).ok_or(Error::NotAFloat.into())
    }

    /// Takes the next argument if it is `keyword`, in any letter case.
    pub(super) fn accept(&mut self, keyword: &str) -> bool {
        self.accept_any(&[(keyword, ())]).is_some()
    }

    /// Takes the next argument if it is one of the keywords, and returns what that stands for.
    pub(super) fn accept_any<T: Copy>(&mut self, keywords: &[(&str, T)]) -> Option<T> {
        let word = self.rest.first()?;
        let &(_, meaning) = keywords
            .iter()
            .find(|(keyword, _)| is_keyword(word, keyword))?;
        self.optional();
        Some(meaning)
    }

    pub(super) fn one_of<T: Copy>(&mut self, keywords: &[(&str, T)]) -> Outcome<T> {
        self.accept_any(keywords).ok_or(Refusal::SYNTAX)
    }

    /// The refusal of a subcommand's options.
    pub(super) fn misuse_of(&self, command: &str) -> Refusal {
        let start = b"unknown subcommand or wrong number of arguments for '";
        Refusal::err([start, self.name, b"'. Try ", command.as_bytes(), b" HELP."].concat())
    }

    /// Refuses any argument that is left.
    pub(super) fn end(&self) -> Outcome<()> {
        if self.is_empty() {
            Ok(())
        } else {
            Err(Refusal::SYNTAX)
        }
    }
}

pub(super) fn is_keyword(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}

/// As much of `word` as Redis quotes in an error, which stops at a zero byte.
pub(super) fn printed(word: &[u8]) -> &[u8] {
    word.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Reads an unsigned number as Redis does, which falls back on C's `strtoull`.
pub(super) fn parse_unsigned(word: &[u8]) -> Option<u64> {
    if let Some(number) = integer::parse(word) {
        return number.try_into().ok();
    }
    let text = str::from_utf8(printed(word).trim_ascii_start()).ok()?;
    match text.strip_prefix('-') {
        Some(digits) if !digits.starts_with('+') => digits.parse().ok().map(u64::wrapping_neg),
        _ => text.parse().ok(),
    }
}

/// A limit for which 0 means that there is none.
pub(super) fn zero_is_all(limit: usize) -> usize {
    if limit == 0 { usize::MAX } else { limit }
}

/// Saturates, since no collection has more than `usize::MAX` elements.
fn magnitude(count: i64) -> usize {
    count.unsigned_abs().try_into().unwrap_or(usize::MAX)
}
