//! Lua 5.1's patterns, matched by backtracking that counts its steps and bounds its depth.

use std::ops::Range;

use mlua::{Error, Lua, Value};

use crate::command::args::until_nul;
use crate::command::script::exception::Result;
use crate::command::script::{budget, exception};

const MAX_CAPTURES: usize = 32;

/// How many repetitions and captures may be pending at once. Later versions of Lua allow as many.
const MAX_DEPTH: usize = 200;

#[derive(Clone, Copy)]
enum Capture {
    Position(usize),
    Open(usize),
    Closed(usize, usize),
}

pub(super) struct Matcher<'a> {
    lua: &'a Lua,
    subject: &'a [u8],
    pattern: &'a [u8],
    captures: Vec<Capture>,
    depth: usize,
}

impl<'a> Matcher<'a> {
    /// A `^` in `pattern` is an ordinary character here: anchoring is up to the caller.
    pub(super) fn new(lua: &'a Lua, subject: &'a [u8], pattern: &'a [u8]) -> Self {
        let pattern = until_nul(pattern);
        Self {
            lua,
            subject,
            pattern,
            captures: Vec::new(),
            depth: 0,
        }
    }

    /// The first match that starts within `starts`.
    pub(super) fn search(&mut self, starts: Range<usize>) -> Result<Option<Range<usize>>> {
        for start in starts {
            self.captures.clear();
            if let Some(end) = self.attempt(start, 0)? {
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    pub(super) fn capture_count(&self) -> usize {
        self.captures.len()
    }

    /// A capture of the last match. `whole` stands in for the first if the pattern has none.
    pub(super) fn capture(&self, index: usize, whole: &Range<usize>) -> Result<Value> {
        let range = match self.captures.get(index) {
            Some(&Capture::Position(at)) => return Ok(Value::Number(at as f64 + 1.0)),
            Some(&Capture::Closed(start, end)) => start..end,
            Some(Capture::Open(_)) => return Err(self.error("unfinished capture")),
            None if index == 0 => whole.clone(),
            None => return Err(self.error("invalid capture index")),
        };
        self.lua
            .create_string(&self.subject[range])
            .map(Value::String)
    }

    fn error(&self, message: &str) -> Error {
        exception::raise(self.lua, message)
    }

    /// Where a match of the pattern from `item` on, against the subject from `at` on, ends.
    fn attempt(&mut self, at: usize, item: usize) -> Result<Option<usize>> {
        if self.depth == MAX_DEPTH {
            return Err(self.error("pattern too complex"));
        }
        self.depth += 1;
        let end = self.items(at, item);
        self.depth -= 1;
        end
    }

    fn items(&mut self, mut at: usize, mut item: usize) -> Result<Option<usize>> {
        loop {
            budget::spend(1)?;
            let (reached, next) = match self.pattern[item..] {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.subject.len()).then_some(at)),
                [b'(', b')', ..] => return self.open(Capture::Position(at), at, item + 2),
                [b'(', ..] => return self.open(Capture::Open(at), at, item + 1),
                [b')', ..] => return self.close(at, item + 1),
                [b'%', b'b', open, close, ..] => (self.balanced(at, open, close)?, item + 4),
                [b'%', b'b', ..] => return Err(self.error("unbalanced pattern")),
                [b'%', b'f', ..] => self.frontier(at, item + 2)?,
                [b'%', digit @ b'0'..=b'9', ..] => (self.back_reference(at, digit)?, item + 2),
                _ => {
                    let class = self.class_at(item)?;
                    let next = item + class.len();
                    let reached = self.accepts(class, at)?.then_some(at + 1);
                    match self.pattern.get(next) {
                        Some(b'*') => return self.longest(class, at, next + 1),
                        Some(b'+') if reached.is_none() => return Ok(None),
                        Some(b'+') => return self.longest(class, at + 1, next + 1),
                        Some(b'-') => return self.shortest(class, at, next + 1),
                        Some(b'?') => {
                            if reached.is_some()
                                && let Some(end) = self.attempt(at + 1, next + 1)?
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

    fn longest(&mut self, class: &[u8], at: usize, next: usize) -> Result<Option<usize>> {
        let mut furthest = at;
        while self.accepts(class, furthest)? {
            furthest += 1;
        }
        for rest in (at..=furthest).rev() {
            if let Some(end) = self.attempt(rest, next)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    fn shortest(&mut self, class: &[u8], mut at: usize, next: usize) -> Result<Option<usize>> {
        loop {
            let end = self.attempt(at, next)?;
            if end.is_some() || !self.accepts(class, at)? {
                return Ok(end);
            }
            at += 1;
        }
    }

    fn open(&mut self, capture: Capture, at: usize, next: usize) -> Result<Option<usize>> {
        if self.captures.len() == MAX_CAPTURES {
            return Err(self.error("too many captures"));
        }
        self.captures.push(capture);
        let end = self.attempt(at, next)?;
        if end.is_none() {
            self.captures.pop();
        }
        Ok(end)
    }

    fn close(&mut self, at: usize, next: usize) -> Result<Option<usize>> {
        let mut captures = self.captures.iter().enumerate().rev();
        let innermost = captures.find_map(|(index, capture)| match *capture {
            Capture::Open(start) => Some((index, start)),
            _ => None,
        });
        let (index, start) = innermost.ok_or_else(|| self.error("invalid pattern capture"))?;
        self.captures[index] = Capture::Closed(start, at);
        let end = self.attempt(at, next)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    fn balanced(&self, at: usize, open: u8, close: u8) -> Result<Option<usize>> {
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
        budget::spend(closed_at.unwrap_or(inner.len()))?;
        Ok(closed_at.map(|offset| at + offset + 2))
    }

    fn frontier(&self, at: usize, item: usize) -> Result<(Option<usize>, usize)> {
        if self.pattern.get(item) != Some(&b'[') {
            return Err(self.error("missing '[' after '%f' in pattern"));
        }
        let set = self.class_at(item)?;
        budget::spend(set.len())?;
        let before = self.subject[..at].last().copied().unwrap_or(0);
        let here = self.subject.get(at).copied().unwrap_or(0);
        let is_frontier = !in_class(set, before) && in_class(set, here);
        Ok((is_frontier.then_some(at), item + set.len()))
    }

    fn back_reference(&self, at: usize, digit: u8) -> Result<Option<usize>> {
        match self.captures.get(usize::from(digit.wrapping_sub(b'1'))) {
            Some(&Capture::Closed(start, end)) => {
                budget::spend(end - start)?;
                let repeats = self.subject[at..].starts_with(&self.subject[start..end]);
                Ok(repeats.then_some(at + end - start))
            }
            Some(Capture::Position(_)) => Ok(None),
            _ => Err(self.error("invalid capture index")),
        }
    }

    /// The text of the single-character class at `item`: a byte, an escape or a set.
    fn class_at(&self, item: usize) -> Result<&'a [u8]> {
        let rest = &self.pattern[item..];
        let mut last = match rest {
            [b'%'] => return Err(self.error("malformed pattern (ends with '%')")),
            [b'%', ..] => return Ok(&rest[..2]),
            [b'[', b'^', ..] => 2,
            [b'[', ..] => 1,
            _ => return Ok(&rest[..1]),
        };
        // The first member may be `]`.
        while let Some(&member) = rest.get(last) {
            last += if member == b'%' { 2 } else { 1 };
            if rest.get(last) == Some(&b']') {
                return Ok(&rest[..=last]);
            }
        }
        Err(self.error("malformed pattern (missing ']')"))
    }

    fn accepts(&self, class: &[u8], at: usize) -> Result<bool> {
        budget::spend(class.len())?;
        Ok(self
            .subject
            .get(at)
            .is_some_and(|&byte| in_class(class, byte)))
    }
}

fn in_class(class: &[u8], byte: u8) -> bool {
    match class {
        [b'.'] => true,
        [b'%', name] => in_named_class(*name, byte),
        [b'[', b'^', members @ .., b']'] => !in_set(members, byte),
        [b'[', members @ .., b']'] => in_set(members, byte),
        literal => literal == [byte],
    }
}

fn in_set(mut members: &[u8], byte: u8) -> bool {
    loop {
        let (found, rest) = match members {
            [] => return false,
            [b'%', name, rest @ ..] => (in_named_class(*name, byte), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if found {
            return true;
        }
        members = rest;
    }
}

fn in_named_class(name: u8, byte: u8) -> bool {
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
        b'z' => byte == 0,
        _ => return name == byte,
    };
    found != name.is_ascii_uppercase()
}
