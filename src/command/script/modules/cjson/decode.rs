//! JSON text as Lua values, with cjson's leniency about numbers and its names for tokens.

use std::borrow::Cow;

use mlua::{Either, Error, IntoLua, Table, Value};

use super::{ARRAY_MARK, ESCAPES, MAX_DEPTH, STEPS_PER_ELEMENT, Settings, Switch};
use crate::command::args::until_nul;
use crate::command::script::arguments::Arguments;
use crate::command::script::exception::Result;
use crate::command::script::{budget, heap};
use crate::types::double;

/// The most that a byte of JSON takes in Lua's heap, which is in nested arrays that are marked.
const MAX_EXPANSION: usize = 128;

pub(super) fn decode(call: &Arguments, settings: Settings) -> Result<Value> {
    let text = call.bytes(1)?;
    if matches!(*text, [0, _, ..] | [_, 0, ..]) {
        return Err(call.error("JSON parser does not support UTF-16 or UTF-32"));
    }
    let mut decoder = Decoder {
        call,
        settings,
        text: until_nul(&text),
        at: 0,
        token_start: 0,
    };
    budget::spend(text.len())?;
    let size = text.len().saturating_mul(MAX_EXPANSION);
    heap::allocating(call.lua, size, || {
        let first = decoder.token();
        let value = decoder.value(&first, 0)?.into_lua(call.lua)?;
        match decoder.token() {
            Token::End => Ok(value),
            other => Err(decoder.unexpected("the end", &other)),
        }
    })
}

enum Token<'a> {
    String(Cow<'a, [u8]>),
    Number(f64),
    Boolean(bool),
    Null,
    /// One of `{}[]:,`.
    Mark(u8),
    End,
    Invalid(&'static str),
}

impl Token<'_> {
    fn name(&self) -> &'static str {
        match self {
            Self::String(_) => "T_STRING",
            Self::Number(_) => "T_NUMBER",
            Self::Boolean(_) => "T_BOOLEAN",
            Self::Null => "T_NULL",
            Self::Mark(b'{') => "T_OBJ_BEGIN",
            Self::Mark(b'}') => "T_OBJ_END",
            Self::Mark(b'[') => "T_ARR_BEGIN",
            Self::Mark(b']') => "T_ARR_END",
            Self::Mark(b':') => "T_COLON",
            Self::Mark(_) => "T_COMMA",
            Self::End => "T_END",
            Self::Invalid(problem) => problem,
        }
    }
}

struct Decoder<'a> {
    call: &'a Arguments<'a>,
    settings: Settings,
    text: &'a [u8],
    at: usize,
    /// Where the last token began, or where it went wrong.
    token_start: usize,
}

impl<'a> Decoder<'a> {
    /// The value that starts with `token`.
    #[inline]
    fn value<'t>(&mut self, token: &'t Token, depth: i32) -> Result<impl IntoLua + use<'t>> {
        Ok(Either::Right(match *token {
            Token::String(ref text) => return Ok(Either::Left(heap::text(text))),
            Token::Number(number) => Value::Number(number),
            Token::Boolean(truth) => Value::Boolean(truth),
            Token::Null => Value::NULL,
            Token::Mark(mark @ (b'{' | b'[')) => Value::Table(self.table(mark, depth + 1)?),
            _ => return Err(self.unexpected("value", token)),
        }))
    }

    fn table(&mut self, mark: u8, depth: i32) -> Result<Table> {
        if depth > self.settings.decode_max_depth.min(MAX_DEPTH) {
            let at = self.at;
            let problem =
                format!("Found too many nested data structures ({depth}) at character {at}");
            return Err(self.call.error(problem));
        }
        budget::with_stack(|| match mark {
            b'{' => self.object(depth),
            _ => self.array(depth),
        })
    }

    /// The table grows field by field, as cjson's does, so that `pairs` gives Redis's order. It
    /// starts with room for two, since up to there growing leaves no trace.
    fn object(&mut self, depth: i32) -> Result<Table> {
        let lua = self.call.lua;
        if self.accept(b'}') {
            return lua.create_table();
        }
        let (key, token) = (self.key()?, self.token());
        let value = self.value(&token, depth)?;
        let mut next = self.next_key()?;
        let has_second = next.as_ref().is_some_and(|next| *next != key);
        let table = lua.create_table_with_capacity(0, 1 + usize::from(has_second))?;
        table.raw_set(heap::text(&key), value)?;
        while let Some(key) = next {
            let token = self.token();
            table.raw_set(heap::text(&key), self.value(&token, depth)?)?;
            next = self.next_key()?;
        }
        Ok(table)
    }

    /// Reads a key and its colon.
    #[inline]
    fn key(&mut self) -> Result<Cow<'a, [u8]>> {
        budget::spend(STEPS_PER_ELEMENT)?;
        match self.token() {
            Token::String(key) => self.expect(b':', "colon").map(|()| key),
            other => Err(self.unexpected("object key string", &other)),
        }
    }

    /// Reads on from a value to the next one, or past the end of the object.
    #[inline]
    fn next_key(&mut self) -> Result<Option<Cow<'a, [u8]>>> {
        if self.accept(b',') {
            return self.key().map(Some);
        }
        self.expect(b'}', "comma or object end").map(|()| None)
    }

    /// The table starts with the room that it would have grown to by its second element.
    fn array(&mut self, depth: i32) -> Result<Table> {
        if self.accept(b']') {
            return self.new_array(0);
        }
        let token = self.token();
        let first = self.value(&token, depth)?;
        let mut has_more = self.accept(b',');
        let table = self.new_array(1 + usize::from(has_more))?;
        table.raw_seti(1, first)?;
        let mut len = 1;
        while has_more {
            budget::spend(STEPS_PER_ELEMENT)?;
            let token = self.token();
            len += 1;
            table.raw_seti(len, self.value(&token, depth)?)?;
            has_more = self.accept(b',');
        }
        self.expect(b']', "comma or array end").map(|()| table)
    }

    fn new_array(&self, capacity: usize) -> Result<Table> {
        budget::spend(STEPS_PER_ELEMENT)?;
        let lua = self.call.lua;
        let table = lua.create_table_with_capacity(capacity, 0)?;
        if self.settings.mark_arrays == Switch::On {
            table.set_metatable(Some(lua.create_table_from([(ARRAY_MARK, true)])?))?;
        }
        Ok(table)
    }

    /// Passes over `mark` if it comes next.
    fn accept(&mut self, mark: u8) -> bool {
        self.skip_space();
        let is_next = self.text.get(self.at) == Some(&mark);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline]
    fn expect(&mut self, mark: u8, wanted: &str) -> Result<()> {
        if self.accept(mark) {
            return Ok(());
        }
        let found = self.token();
        Err(self.unexpected(wanted, &found))
    }

    fn skip_space(&mut self) {
        while matches!(self.text.get(self.at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
    }

    #[cold]
    fn unexpected(&self, wanted: &str, found: &Token) -> Error {
        let (found, at) = (found.name(), self.token_start + 1);
        self.call.error(format!(
            "Expected {wanted} but found {found} at character {at}"
        ))
    }

    fn token(&mut self) -> Token<'a> {
        self.skip_space();
        self.token_start = self.at;
        let (len, token) = match self.text[self.at..] {
            [] => (0, Token::End),
            [mark @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (1, Token::Mark(mark)),
            [b'"', ..] => return self.string(),
            [b't', b'r', b'u', b'e', ..] => (4, Token::Boolean(true)),
            [b'f', b'a', b'l', b's', b'e', ..] => (5, Token::Boolean(false)),
            [b'n', b'u', b'l', b'l', ..] => (4, Token::Null),
            _ => self.number(),
        };
        self.at += len;
        token
    }

    #[inline(never)]
    fn number(&self) -> (usize, Token<'a>) {
        let rest = &self.text[self.at..];
        if let Some((len, number)) = leading_integer(rest) {
            return (len, Token::Number(number));
        }
        let is_lenient = self.settings.decode_invalid_numbers == Switch::On;
        let unsigned = rest.strip_prefix(b"-").unwrap_or(rest);
        let is_word = starts_with_word(unsigned, "inf") || starts_with_word(unsigned, "nan");
        let is_outside_json =
            is_word || matches!(unsigned, [b'+', ..] | [b'0', b'0'..=b'9' | b'x' | b'X', ..]);
        let starts_as_json = matches!(rest, [b'-' | b'0'..=b'9', ..]);
        if !(starts_as_json || is_lenient && is_outside_json) {
            return (0, Token::Invalid("invalid token"));
        }
        match leading_number(rest).filter(|_| is_lenient || !is_outside_json) {
            Some((len, number)) => (len, Token::Number(number)),
            None => (0, Token::Invalid("invalid number")),
        }
    }

    fn string(&mut self) -> Token<'a> {
        self.at += 1;
        let rest = &self.text[self.at..];
        match memchr::memchr2(b'"', b'\\', rest) {
            Some(len) if rest[len] == b'"' => {
                self.at += len + 1;
                Token::String(rest[..len].into())
            }
            _ => self.escaped_string(),
        }
    }

    /// Kept apart, so that other tokens do not pay for its registers.
    #[inline(never)]
    fn escaped_string(&mut self) -> Token<'a> {
        let mut content = Vec::new();
        let problem = loop {
            let rest = &self.text[self.at..];
            let plain = memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
            self.at += plain;
            content.extend_from_slice(&rest[..plain]);
            match rest[plain..] {
                [] => break "unexpected end of string",
                [b'"', ..] => {
                    self.at += 1;
                    return Token::String(content.into());
                }
                [_, b'u', ..] => {
                    let Some((len, character)) = unicode_escape(&rest[plain..]) else {
                        break "invalid unicode escape code";
                    };
                    content.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                    self.at += len;
                }
                _ => {
                    let escape = ESCAPES
                        .iter()
                        .find(|(letter, _)| rest.get(plain + 1) == Some(letter));
                    let Some(&(_, byte)) = escape else {
                        break "invalid escape code";
                    };
                    content.push(byte);
                    self.at += 2;
                }
            }
        };
        self.token_start = self.at;
        Token::Invalid(problem)
    }
}

/// The length and meaning of the `\uXXXX`, or surrogate pair of them, that starts `text`.
fn unicode_escape(text: &[u8]) -> Option<(usize, char)> {
    let unit = |escape: &[u8]| {
        let digits = escape.strip_prefix(b"\\u")?.get(..4)?;
        let append =
            |unit: u16, digit: &u8| Some((unit << 4) | char::from(*digit).to_digit(16)? as u16);
        digits.iter().try_fold(0, append)
    };
    let character = char::decode_utf16(text.chunks(6).map_while(unit))
        .next()?
        .ok()?;
    Some((6 * character.len_utf16(), character))
}

fn starts_with_word(text: &[u8], word: &str) -> bool {
    text.get(..word.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
}

/// The length and value of the plain integer that starts `text`, if a double holds it exactly.
fn leading_integer(text: &[u8]) -> Option<(usize, f64)> {
    let len = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let ends_here = matches!(text.get(len), Some(b',' | b'}' | b']'));
    if !ends_here || !(1..=f64::DIGITS as usize).contains(&len) || (len > 1 && text[0] == b'0') {
        return None;
    }
    let append = |number: u64, digit: &u8| number * 10 + u64::from(digit - b'0');
    Some((len, text[..len].iter().fold(0, append) as f64))
}

/// The length and value of the longest number that starts `text`, as C's `strtod` reads it.
fn leading_number(text: &[u8]) -> Option<(usize, f64)> {
    let after_sign = |at: usize| at + usize::from(matches!(text.get(at), Some(b'+' | b'-')));
    let after_digits = |at: usize, radix: u32| {
        at + text[at..]
            .iter()
            .take_while(|byte| char::from(**byte).is_digit(radix))
            .count()
    };
    let start = after_sign(0);
    let words = [
        ("infinity", f64::INFINITY),
        ("inf", f64::INFINITY),
        ("nan", f64::NAN),
    ];
    if let Some((word, number)) = words
        .iter()
        .find(|(word, _)| starts_with_word(&text[start..], word))
    {
        return Some((
            start + word.len(),
            if text[0] == b'-' { -number } else { *number },
        ));
    }
    let (start, radix, exponent_mark) = match text[start..] {
        [b'0', b'x' | b'X', digit, ..] if digit.is_ascii_hexdigit() => (start + 2, 16, "p"),
        _ => (start, 10, "e"),
    };
    let mut end = after_digits(start, radix);
    if text.get(end) == Some(&b'.') {
        end = after_digits(end + 1, radix);
    }
    if starts_with_word(&text[end..], exponent_mark) {
        let digits = after_sign(end + 1);
        end = Some(after_digits(digits, 10))
            .filter(|&after| after > digits)
            .unwrap_or(end);
    }
    Some((end, double::parse_bound(&text[..end])?))
}
