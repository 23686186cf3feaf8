//! Lua 5.1's patterns, matched by backtracking that counts its steps and bounds its depth.

use std::mem;
use std::ops::Range;

use mlua::{Either, Error, Lua};

use crate::command::args::until_nul;
use crate::command::script::budget::{self, STEPS_PER_CHECK};
use crate::command::script::exception::{self, Result};
use crate::keyspace::Few;

const MAX_CAPTURES: usize = 32;

/// How many repetitions and captures may be pending at once. Later versions of Lua allow as many.
const MAX_DEPTH: usize = 200;

#[derive(Clone, Copy)]
enum Capture {
    Position(usize),
    Open(usize),
    Closed(usize, usize),
}

/// What a capture holds: text, or a position that counts from 1.
pub(super) type Captured<'a> = Either<&'a [u8], usize>;

/// Why matching ended without an answer.
enum Halt {
    /// The pattern has this fault.
    Invalid(&'static str),
    /// The script was stopped, or a look ahead has used up its steps.
    OutOfSteps,
}

/// Where a match ends, if there is one.
type Attempt = Result<Option<usize>, Halt>;

pub(super) struct Matcher<'a> {
    lua: &'a Lua,
    subject: &'a [u8],
    pattern: &'a [u8],
    /// See [`Self::first_class`].
    first: Option<Class<'a>>,
    whole: Range<usize>,
    captures: Few<Capture>,
    /// The steps that have not been reported to the budget yet.
    steps: usize,
    is_looking_ahead: bool,
}

impl<'a> Matcher<'a> {
    /// A `^` in `pattern` is an ordinary character here: anchoring is up to the caller.
    pub(super) fn new(lua: &'a Lua, subject: &'a [u8], pattern: &'a [u8]) -> Self {
        let mut matcher = Self {
            lua,
            subject,
            pattern: until_nul(pattern),
            first: None,
            whole: 0..0,
            captures: Few::new(),
            steps: 0,
            is_looking_ahead: false,
        };
        matcher.first = matcher.first_class();
        matcher
    }

    /// The first match that starts at `from`, or after it unless `is_anchored`.
    pub(super) fn search(
        &mut self,
        from: usize,
        is_anchored: bool,
    ) -> Result<Option<Range<usize>>> {
        let found = self.first_match(from, is_anchored);
        budget::spend(mem::take(&mut self.steps))?;
        found.map_err(|halt| match halt {
            Halt::Invalid(problem) => self.error(problem),
            Halt::OutOfSteps => budget::check().expect_err("a stop is final"),
        })
    }

    /// A [`search`](Self::search) that the script has not asked for yet, and so must not notice. It
    /// gives up at an error, and when all of them together have taken a few microseconds.
    pub(super) fn look_ahead(&mut self, from: usize) -> Option<Option<Range<usize>>> {
        self.is_looking_ahead = true;
        let found = self.first_match(from, false);
        self.is_looking_ahead = false;
        found.ok()
    }

    /// The text of the last match.
    pub(super) fn matched(&self) -> &'a [u8] {
        &self.subject[self.whole.clone()]
    }

    pub(super) fn capture_count(&self) -> usize {
        self.captures.len()
    }

    /// A capture of the last match, all of which stands in for the first if the pattern has none.
    #[inline]
    pub(super) fn capture(&self, index: usize) -> Result<Captured<'a>> {
        match self.captures.get(index) {
            Some(&Capture::Position(at)) => Ok(Either::Right(at + 1)),
            Some(&Capture::Closed(start, end)) => Ok(Either::Left(&self.subject[start..end])),
            Some(Capture::Open(_)) => Err(self.error("unfinished capture")),
            None if index == 0 => Ok(Either::Left(self.matched())),
            None => Err(self.error("invalid capture index")),
        }
    }

    #[cold]
    fn error(&self, message: &str) -> Error {
        exception::raise(self.lua, message)
    }

    #[inline]
    fn spend(&mut self, steps: usize) -> Result<(), Halt> {
        self.steps += steps;
        if self.steps < STEPS_PER_CHECK {
            return Ok(());
        }
        self.report()
    }

    #[cold]
    fn report(&mut self) -> Result<(), Halt> {
        let may_go_on = budget::spend(mem::take(&mut self.steps)).is_ok() && !self.is_looking_ahead;
        may_go_on.then_some(()).ok_or(Halt::OutOfSteps)
    }

    fn first_match(
        &mut self,
        mut start: usize,
        is_anchored: bool,
    ) -> Result<Option<Range<usize>>, Halt> {
        self.captures.clear();
        while start <= self.subject.len() {
            if !is_anchored && let Some(class) = self.first {
                start = self.skip(class, false, start)?;
            }
            if let Some(end) = self.attempt(start, 0, 0)? {
                self.whole = start..end;
                return Ok(Some(start..end));
            }
            if is_anchored {
                break;
            }
            start += 1;
        }
        Ok(None)
    }

    /// The class that the first byte of every match is in, if the pattern shows one.
    fn first_class(&self) -> Option<Class<'a>> {
        let item = usize::from(self.pattern.first() == Some(&b'('));
        if let [] | [b'(' | b')' | b'$', ..] | [b'%', b'b' | b'f' | b'0'..=b'9', ..] =
            self.pattern[item..]
        {
            return None;
        }
        let (class, next) = self.class_at(item).ok()?;
        let is_optional = matches!(self.pattern.get(next), Some(b'*' | b'-' | b'?'));
        (!is_optional).then_some(class)
    }

    /// Where a match of the pattern from `item` on, against the subject from `at` on, ends. If there
    /// is none, the captures are left as they were.
    fn attempt(&mut self, mut at: usize, mut item: usize, depth: usize) -> Attempt {
        if depth == MAX_DEPTH {
            return Err(Halt::Invalid("pattern too complex"));
        }
        let depth = depth + 1;
        loop {
            self.spend(1)?;
            let (reached, next) = match self.pattern[item..] {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.subject.len()).then_some(at)),
                [b'(', b')', ..] => return self.open(Capture::Position(at), at, item + 2, depth),
                [b'(', ..] => return self.open(Capture::Open(at), at, item + 1, depth),
                [b')', ..] => return self.close(at, item + 1, depth),
                [b'%', b'b', open, close, ..] => (self.balanced(at, open, close)?, item + 4),
                [b'%', b'b', ..] => return Err(Halt::Invalid("unbalanced pattern")),
                [b'%', b'f', ..] => self.frontier(at, item + 2)?,
                [b'%', digit @ b'0'..=b'9', ..] => (self.back_reference(at, digit)?, item + 2),
                _ => {
                    let (class, next) = self.class_at(item)?;
                    let reached = self.accepts(class, at)?.then_some(at + 1);
                    match self.pattern.get(next) {
                        Some(b'*') => return self.longest(class, at, next + 1, depth),
                        Some(b'+') if reached.is_none() => return Ok(None),
                        Some(b'+') => return self.longest(class, at + 1, next + 1, depth),
                        Some(b'-') => return self.shortest(class, at, next + 1, depth),
                        Some(b'?') => {
                            if reached.is_some()
                                && let Some(end) = self.attempt(at + 1, next + 1, depth)?
                            {
                                return Ok(Some(end));
                            }
                            (Some(at), next + 1)
                        }
                        _ => (reached, next),
                    }
                }
            };
            let Some(reached) = reached else {
                return Ok(None);
            };
            (at, item) = (reached, next);
        }
    }

    /// Passes over the bytes that are in `class`, or over those that are not.
    #[inline(always)]
    fn skip(&mut self, class: Class, is_in: bool, mut at: usize) -> Result<usize, Halt> {
        // A set can be as long as any string, so then the steps are counted at each byte.
        let stride = if class.cost() < 64 { 1024 } else { 1 };
        loop {
            let piece = &self.subject[at..self.subject.len().min(at + stride)];
            let len = piece
                .iter()
                .take_while(|&&byte| class.has(byte) == is_in)
                .count();
            self.spend((len + 1) * class.cost())?;
            at += len;
            if len < stride {
                return Ok(at);
            }
        }
    }

    fn longest(&mut self, class: Class, at: usize, next: usize, depth: usize) -> Attempt {
        let mut rest = self.skip(class, true, at)?;
        if next == self.pattern.len() && depth < MAX_DEPTH {
            return Ok(Some(rest));
        }
        loop {
            let end = self.attempt(rest, next, depth)?;
            if end.is_some() || rest == at {
                return Ok(end);
            }
            rest -= 1;
        }
    }

    fn shortest(&mut self, class: Class, mut at: usize, next: usize, depth: usize) -> Attempt {
        loop {
            let end = self.attempt(at, next, depth)?;
            if end.is_some() || !self.accepts(class, at)? {
                return Ok(end);
            }
            at += 1;
        }
    }

    fn open(&mut self, capture: Capture, at: usize, next: usize, depth: usize) -> Attempt {
        if self.captures.len() == MAX_CAPTURES {
            return Err(Halt::Invalid("too many captures"));
        }
        self.captures.push(capture);
        let end = self.attempt(at, next, depth)?;
        if end.is_none() {
            self.captures.pop();
        }
        Ok(end)
    }

    fn close(&mut self, at: usize, next: usize, depth: usize) -> Attempt {
        let mut captures = self.captures.iter().enumerate().rev();
        let innermost = captures.find_map(|(index, capture)| match *capture {
            Capture::Open(start) => Some((index, start)),
            _ => None,
        });
        let (index, start) = innermost.ok_or(Halt::Invalid("invalid pattern capture"))?;
        self.captures[index] = Capture::Closed(start, at);
        let end = self.attempt(at, next, depth)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    fn balanced(&mut self, at: usize, open: u8, close: u8) -> Attempt {
        if self.subject.get(at) != Some(&open) {
            return Ok(None);
        }
        let mut depth = 1_usize;
        let inner = &self.subject[at + 1..];
        let closed_at = inner.iter().position(|&byte| {
            depth = if byte == close {
                depth - 1
            } else {
                depth + usize::from(byte == open)
            };
            depth == 0
        });
        self.spend(closed_at.unwrap_or(inner.len()))?;
        Ok(closed_at.map(|offset| at + offset + 2))
    }

    fn frontier(&mut self, at: usize, item: usize) -> Result<(Option<usize>, usize), Halt> {
        if self.pattern.get(item) != Some(&b'[') {
            return Err(Halt::Invalid("missing '[' after '%f' in pattern"));
        }
        let (set, next) = self.class_at(item)?;
        self.spend(set.cost())?;
        let before = self.subject[..at].last().copied().unwrap_or(0);
        let here = self.subject.get(at).copied().unwrap_or(0);
        let is_frontier = !set.has(before) && set.has(here);
        Ok((is_frontier.then_some(at), next))
    }

    fn back_reference(&mut self, at: usize, digit: u8) -> Attempt {
        match self.captures.get(usize::from(digit.wrapping_sub(b'1'))) {
            Some(&Capture::Closed(start, end)) => {
                self.spend(end - start)?;
                let repeats = self.subject[at..].starts_with(&self.subject[start..end]);
                Ok(repeats.then_some(at + end - start))
            }
            Some(Capture::Position(_)) => Ok(None),
            _ => Err(Halt::Invalid("invalid capture index")),
        }
    }

    /// The single-character class at `item`, and where it ends.
    #[inline(always)]
    fn class_at(&self, item: usize) -> Result<(Class<'a>, usize), Halt> {
        let rest = &self.pattern[item..];
        let first = match *rest {
            [b'%'] => return Err(Halt::Invalid("malformed pattern (ends with '%')")),
            [b'%', name, ..] => return Ok((Class::escaped(name), item + 2)),
            [b'[', b'^', ..] => 2,
            [b'[', ..] => 1,
            [b'.', ..] => return Ok((Class::Named(ANY), item + 1)),
            _ => return Ok((Class::Byte(rest[0]), item + 1)),
        };
        // The first member may be `]`.
        let mut last = first;
        while let Some(&member) = rest.get(last) {
            last += if member == b'%' { 2 } else { 1 };
            if rest.get(last) == Some(&b']') {
                let (members, is_negated) = (&rest[first..last], first == 2);
                return Ok((
                    Class::Set {
                        members,
                        is_negated,
                    },
                    item + last + 1,
                ));
            }
        }
        Err(Halt::Invalid("malformed pattern (missing ']')"))
    }

    #[inline(always)]
    fn accepts(&mut self, class: Class, at: usize) -> Result<bool, Halt> {
        if let Class::Set { members, .. } = class {
            self.spend(members.len())?;
        }
        Ok(self.subject.get(at).is_some_and(|&byte| class.has(byte)))
    }
}

/// The bytes that one position of a pattern accepts.
#[derive(Clone, Copy)]
enum Class<'a> {
    Byte(u8),
    /// The bytes that have one of these bits in [`CLASSES_OF_BYTE`].
    Named(u32),
    /// What stands between `[` or `[^` and `]`.
    Set {
        members: &'a [u8],
        is_negated: bool,
    },
}

impl Class<'_> {
    /// The class of `%` and `name`.
    #[inline]
    fn escaped(name: u8) -> Self {
        match BIT_OF_NAME[usize::from(name)] {
            0 => Self::Byte(name),
            bit => Self::Named(bit),
        }
    }

    /// The steps that testing one byte counts as.
    fn cost(self) -> usize {
        match self {
            Self::Set { members, .. } => members.len(),
            _ => 1,
        }
    }

    #[inline(always)]
    fn has(self, byte: u8) -> bool {
        match self {
            Self::Byte(literal) => literal == byte,
            Self::Named(bits) => CLASSES_OF_BYTE[usize::from(byte)] & bits != 0,
            Self::Set {
                members,
                is_negated,
            } => in_set(members, byte) != is_negated,
        }
    }
}

fn in_set(mut members: &[u8], byte: u8) -> bool {
    loop {
        let (found, rest) = match members {
            [] => return false,
            [b'%', name, rest @ ..] => (Class::escaped(*name).has(byte), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if found {
            return true;
        }
        members = rest;
    }
}

/// The letters that name a class. Each has the bit of its index, and a capital is the complement.
const NAMES: &[u8] = b"acdlpsuwxzACDLPSUWXZ";
const ANY: u32 = u32::MAX;

static BIT_OF_NAME: [u32; 256] = {
    let (mut table, mut index) = ([0; 256], 0);
    while index < NAMES.len() {
        table[NAMES[index] as usize] = 1 << index;
        index += 1;
    }
    table
};

static CLASSES_OF_BYTE: [u32; 256] = {
    let (mut table, mut at) = ([0; 256], 0);
    while at < 256 * NAMES.len() {
        let (byte, index) = (at % 256, at / 256);
        table[byte] |= (in_named_class(NAMES[index], byte as u8) as u32) << index;
        at += 1;
    }
    table
};

const fn in_named_class(name: u8, byte: u8) -> bool {
    let found = match name.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        _ => byte == 0,
    };
    found != name.is_ascii_uppercase()
}
