//! Reading a command's arguments from left to right, with Redis's errors.

use std::ops::RangeInclusive;
use std::ptr;

use super::refusal::{Outcome, Refusal};
use crate::Error;
use crate::engine::{DATABASES, Engine, Key};
use crate::keyspace::Few;
use crate::ops::{index::IndexRange, members::Picks};
use crate::types::{double, integer};

pub(super) type Words<'a> = &'a [&'a [u8]];

/// The arguments that a handler has not read yet. A missing one is a syntax error.
///
/// A copy is a bookmark, for the commands that check their arguments out of order.
#[derive(Clone, Copy)]
pub(super) struct Args<'a> {
    /// The command's or subcommand's name as it was sent, which some errors quote.
    pub(super) name: &'a [u8],
    pub(super) rest: Words<'a>,
    /// The keys among the rest that dispatch has hashed in order to lock them.
    pub(super) hashed: &'a [Key<'a>],
    pub(super) engine: &'a Engine,
    pub(super) db: u8,
    pub(super) in_script: bool,
    pub(super) has_cluster_rules: bool,
}

impl<'a> Args<'a> {
    pub(super) fn len(&self) -> usize {
        self.rest.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next argument, if there is one.
    #[inline]
    pub(super) fn optional(&mut self) -> Option<&'a [u8]> {
        self.rest.split_off_first().copied()
    }

    #[inline]
    pub(super) fn bytes(&mut self) -> Outcome<&'a [u8]> {
        self.optional().ok_or(Refusal::SYNTAX)
    }

    pub(super) fn take(&mut self, count: usize) -> Outcome<Words<'a>> {
        self.rest.split_off(..count).ok_or(Refusal::SYNTAX)
    }

    #[inline(always)]
    pub(super) fn key(&mut self) -> Outcome<Key<'a>> {
        self.bytes().map(|name| self.key_named(name))
    }

    /// The key that `name`, which is one of the arguments, names.
    #[inline(always)]
    pub(super) fn key_named(&mut self, name: &'a [u8]) -> Key<'a> {
        match self.hashed.split_off_first() {
            Some(&key) if ptr::eq(key.name, name) => key,
            _ => self.engine.key(self.db, name),
        }
    }

    #[inline(always)]
    pub(super) fn keys(&mut self, count: usize) -> Outcome<Few<Key<'a>>> {
        let mut keys = Few::new();
        for name in self.take(count)? {
            keys.push(self.key_named(name));
        }
        Ok(keys)
    }

    #[inline(always)]
    pub(super) fn remaining_keys(&mut self) -> Outcome<Few<Key<'a>>> {
        self.keys(self.len())
    }

    /// Lends the remaining keys, without making a list of the usual single one.
    #[inline(always)]
    pub(super) fn with_keys<R>(
        mut self,
        body: impl FnOnce(&[Key]) -> Result<R, Error>,
    ) -> Outcome<R> {
        Ok(match self.len() {
            1 => body(&[self.key()?]),
            _ => body(&self.remaining_keys()?),
        }?)
    }

    #[inline]
    pub(super) fn integer(&mut self) -> Outcome<i64> {
        integer::parse(self.bytes()?).ok_or(Error::NotAnInteger.into())
    }

    /// An integer in `range`. Anything else, a word included, is refused with `message`.
    #[inline]
    pub(super) fn integer_or(
        &mut self,
        range: RangeInclusive<i64>,
        message: &'static str,
    ) -> Outcome<i64> {
        integer::parse(self.bytes()?)
            .filter(|it| range.contains(it))
            .ok_or(Refusal::Err(message))
    }

    /// Any integer. A word is refused with `message`.
    pub(super) fn any_integer_or(&mut self, message: &'static str) -> Outcome<i64> {
        self.integer_or(i64::MIN..=i64::MAX, message)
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
        self.integer_or(min..=i64::MAX, message).map(size)
    }

    /// A count, where a negative one means 0.
    pub(super) fn lenient_count(&mut self) -> Outcome<usize> {
        Ok(size(self.integer()?.max(0)))
    }

    /// The last of the `LIMIT` options that end `SINTERCARD` and `ZINTERCARD`.
    pub(super) fn cardinality_limit(mut self) -> Outcome<usize> {
        let mut limit = 0;
        while self.accept("LIMIT") {
            limit = self.count_or(0, "LIMIT can't be negative")?;
        }
        self.end().map(|()| zero_is_all(limit))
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
        Ok((count < 0, size(count.abs())))
    }

    /// How many elements to pick at random.
    pub(super) fn picks(&mut self) -> Outcome<Picks> {
        Ok(match self.signed_count()? {
            (false, count) => Picks::Distinct(count),
            (true, count) => Picks::Repeating(count),
        })
    }

    /// The picks, and whether `keyword` ends the command and asks for a second part of each.
    pub(super) fn picks_with(mut self, keyword: &str) -> Outcome<(Picks, bool)> {
        let mut count = self;
        let (picks, in_pairs) = (self.picks()?, self.accept(keyword));
        self.end()?;
        if in_pairs {
            count.integer_or(-i64::MAX / 2..=i64::MAX / 2, "value is out of range")?;
        }
        Ok((picks, in_pairs))
    }

    /// A start and a stop, both included.
    pub(super) fn index_range(&mut self) -> Outcome<IndexRange> {
        Ok(IndexRange::new(self.integer()?..=self.integer()?))
    }

    #[inline]
    pub(super) fn double(&mut self) -> Outcome<f64> {
        double::parse(self.bytes()?).ok_or(Error::NotAFloat.into())
    }

    /// Takes the next argument if it is `keyword`, in any letter case.
    #[inline]
    pub(super) fn accept(&mut self, keyword: &str) -> bool {
        self.accept_any(&[(keyword, ())]).is_some()
    }

    /// Takes the next argument if it is `keyword` and at least `values` more follow it.
    #[inline]
    pub(super) fn accept_with(&mut self, keyword: &str, values: usize) -> bool {
        self.len() > values && self.accept(keyword)
    }

    /// Takes the next argument if it names one of the flags, and sets that flag.
    #[inline]
    pub(super) fn accept_flag<const N: usize>(&mut self, flags: [(&str, &mut bool); N]) -> bool {
        let named = flags.into_iter().find(|(keyword, _)| self.accept(keyword));
        named.map(|(_, flag)| *flag = true).is_some()
    }

    /// Takes the next argument if it is one of the keywords, and returns what that stands for.
    #[inline]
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

    /// Reads what may follow a flush. It changes nothing: sizes decide which thread frees what.
    pub(super) fn flush_mode(mut self) -> Outcome<()> {
        self.accept_any(&[("SYNC", ()), ("ASYNC", ())]);
        self.end()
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

/// The values that Redis reads into a C `int`.
pub(super) const INT: RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;

pub(super) fn database(number: i64) -> Outcome<u8> {
    let db = u8::try_from(number).ok().filter(|&db| db < DATABASES);
    Ok(db.ok_or(Error::NoSuchDatabase)?)
}

#[inline(always)]
pub(super) fn is_keyword(word: &[u8], keyword: &str) -> bool {
    // Most words differ in length or are spelled alike, and ignoring case takes a call.
    let keyword = keyword.as_bytes();
    word.len() == keyword.len() && (word == keyword || word.eq_ignore_ascii_case(keyword))
}

/// What C sees of `text`, and so what Redis quotes or parses: the part before the first zero byte.
pub(super) fn until_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

/// Reads an unsigned number as Redis does, which falls back on C's `strtoull`.
pub(super) fn parse_unsigned(word: &[u8]) -> Option<u64> {
    if let Some(number) = integer::parse(word) {
        return number.try_into().ok();
    }
    let text = str::from_utf8(until_nul(word).trim_ascii_start()).ok()?;
    match text.strip_prefix('-') {
        Some(digits) if !digits.starts_with('+') => digits.parse().ok().map(u64::wrapping_neg),
        _ => text.parse().ok(),
    }
}

/// A limit for which 0 means that there is none.
pub(super) fn zero_is_all(limit: usize) -> usize {
    if limit == 0 { usize::MAX } else { limit }
}

/// A count as a size. A negative one, like one that does not fit, is more than any collection has.
pub(super) fn size(count: i64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}
