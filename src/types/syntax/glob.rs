//! Glob patterns, as KEYS matches them: `*`, `?`, `[a-z]`, `[^abc]` and `\` to escape.
//!
//! Stars cut a pattern into segments, and each takes the earliest place where it fits, so nothing
//! is retried. A match takes time in proportion to the text, however long the pattern is.

use crate::{Error, Result};

/// Redis matches nothing once it has to look past this many runs of `*`.
const MAX_STARS: usize = 1000;
/// The most bytes of pattern that one byte of text is compared with. It limits a class, and a
/// segment between two stars unless that is plain text, which has a linear search.
const MAX_COMPARED: usize = 256;

/// A pattern that is known to be quick to match.
#[derive(Debug, Clone)]
pub(crate) struct Glob {
    /// Before the first star.
    head: Segment,
    /// After each run of stars. The last one ends the text.
    after_stars: Vec<Segment>,
    /// Redis lets no run of stars match the empty key, but treats a lone one as "all keys".
    matches_empty: bool,
}

impl Glob {
    pub(crate) fn new(mut pattern: &[u8]) -> Result<Self> {
        let matches_empty = matches!(pattern, b"" | b"*");
        let head = Segment::split_off(&mut pattern)?;
        let mut after_stars = Vec::new();
        while !pattern.is_empty() && after_stars.len() <= MAX_STARS {
            while let [b'*', rest @ ..] = pattern {
                pattern = rest;
            }
            let segment = Segment::split_off(&mut pattern)?;
            if !pattern.is_empty() && !segment.is_plain && segment.pattern.len() > MAX_COMPARED {
                return Err(Error::PatternTooComplex);
            }
            after_stars.push(segment);
        }
        Ok(Self {
            head,
            after_stars,
            matches_empty,
        })
    }

    /// Whether the pattern matches the whole of `text`.
    pub(crate) fn matches(&self, text: &[u8]) -> bool {
        if text.is_empty() {
            return self.matches_empty;
        }
        let Some((tail, middle)) = self.after_stars.split_last() else {
            return text.len() == self.head.width && self.head.starts(text);
        };
        if !self.head.starts(text) || (middle.len() == MAX_STARS && tail.width > 0) {
            return false;
        }
        let rest = middle
            .iter()
            .try_fold(&text[self.head.width..], |text, it| it.skip_in(text));
        rest.is_some_and(|rest| tail.ends(rest))
    }
}

/// A part of a pattern that has no star.
#[derive(Debug, Clone)]
struct Segment {
    pattern: Box<[u8]>,
    /// How many bytes it matches.
    width: usize,
    is_plain: bool,
}

impl Segment {
    fn split_off(pattern: &mut &[u8]) -> Result<Self> {
        let (whole, mut width) = (*pattern, 0);
        while !matches!(pattern, [] | [b'*', ..]) {
            let (_, rest) = match_byte(pattern, 0);
            if pattern.len() - rest.len() > MAX_COMPARED {
                return Err(Error::PatternTooComplex);
            }
            *pattern = rest;
            width += 1;
        }
        let own = &whole[..whole.len() - pattern.len()];
        let is_plain = memchr::memchr3(b'?', b'[', b'\\', own).is_none();
        Ok(Self {
            pattern: own.into(),
            width,
            is_plain,
        })
    }

    fn starts(&self, text: &[u8]) -> bool {
        let mut pattern = &*self.pattern;
        let accept = |&byte| {
            let accepted;
            (accepted, pattern) = match_byte(pattern, byte);
            accepted
        };
        text.get(..self.width)
            .is_some_and(|start| start.iter().all(accept))
    }

    fn ends(&self, text: &[u8]) -> bool {
        let slack = text.len().checked_sub(self.width);
        slack.is_some_and(|slack| self.starts(&text[slack..]))
    }

    /// The text after the earliest fit, which leaves the most for the rest of the pattern.
    fn skip_in<'t>(&self, text: &'t [u8]) -> Option<&'t [u8]> {
        let slack = text.len().checked_sub(self.width)?;
        let start = if self.is_plain {
            memchr::memmem::find(text, &self.pattern)?
        } else {
            (0..=slack).find(|&start| self.starts(&text[start..]))?
        };
        Some(&text[start + self.width..])
    }
}

/// Whether the pattern's first element accepts `byte`, and the pattern after that element.
fn match_byte(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    match pattern {
        [] => (false, pattern),
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (listed, rest) = match_class(class, byte);
            (!listed, rest)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    }
}

/// Whether the class lists `byte`, and what follows the class. An unclosed class runs to the end.
fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut listed = false;
    loop {
        let (first, last, rest) = match class {
            [] => return (listed, class),
            [b']', rest @ ..] => return (listed, rest),
            [b'\\', only, rest @ ..] => (only, only, rest),
            [first, b'-', last, rest @ ..] => (first, last, rest),
            [only, rest @ ..] => (only, only, rest),
        };
        // A range may run either way, and Redis orders its bytes as signed.
        let (first, last) = (first.cast_signed(), last.cast_signed());
        listed |= (first.min(last)..=first.max(last)).contains(&byte.cast_signed());
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &[u8], text: &[u8]) -> bool {
        Glob::new(pattern).unwrap().matches(text)
    }

    #[test]
    fn a_megabyte_between_stars_is_found_or_missed_in_a_longer_text() {
        let (needle, mut text) = ("a".repeat(1 << 20) + "b", "a".repeat(2 << 20));
        let glob = Glob::new(format!("*{needle}*").as_bytes()).unwrap();
        assert!(!glob.matches(text.as_bytes()));
        text += "bc";
        assert!(glob.matches(text.as_bytes()));
    }

    #[test]
    fn only_what_would_be_slow_is_refused() {
        let is_valid = |pattern: String| Glob::new(pattern.as_bytes()).is_ok();
        let (most, more) = ("?".repeat(256), "?".repeat(257));
        assert!(is_valid(format!("{more}*{most}*{more}")));
        assert!(!is_valid(format!("*{more}*")));
        assert!(!is_valid(format!("[{most}]")));
    }

    #[test]
    fn patterns_match_as_in_redis() {
        let cases: &[(&[u8], &[u8], bool)] = &[
            (b"h?llo", b"hello", true),
            (b"h*llo", b"hllo", true),
            (b"h*l*o", b"hello!", false),
            (b"a**", b"a", true),
            (b"a", b"ab", false),
            (b"h[^e]llo", b"hello", false),
            (b"[z-a]", b"m", true),
            (b"[ab", b"b", true),
            (b"[]", b"]", false),
            (b"[^", b"x", true),
            (b"[a-]", b"^", true),
            (b"[\\]]", b"]", true),
            (b"*[*]", b"a*", true),
            (b"\\*", b"a", false),
            (b"a\\", b"a\\", true),
            (b"[a-\xff]", b"z", false),
            (b"[a-\xff]", b"A", true),
            (b"", b"", true),
            (b"*", b"", true),
            (b"**", b"", false),
        ];
        for &(pattern, text, expected) in cases {
            let shown = pattern.escape_ascii();
            assert_eq!(matches(pattern, text), expected, "{shown}");
        }
    }

    #[test]
    fn many_stars_do_not_backtrack() {
        let pattern = "a*".repeat(500) + "b";
        assert!(!matches(pattern.as_bytes(), &[b'a'; 100_000]));
    }

    #[test]
    fn more_than_a_thousand_stars_match_nothing() {
        let text = [b'a'; 2000];
        assert!(matches(&b"*a".repeat(1000), &text));
        assert!(matches(("*a".repeat(1000) + "*").as_bytes(), &text));
        assert!(!matches(&b"*a".repeat(1001), &text));
        assert!(!matches(&b"*a".repeat(1002), &text));
    }
}
