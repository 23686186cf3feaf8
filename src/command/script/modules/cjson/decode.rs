//! JSON text as Lua values, with cjson's leniency about numbers and its names for tokens.

use mlua::{Error, Table, Value};

use super::{ARRAY_MARK, ESCAPES, MAX_DEPTH, Settings, Switch};
use crate::command::args::until_nul;
use crate::command::script::arguments::Arguments;
use crate::command::script::budget;
use crate::command::script::exception::Result;
use crate::types::double;

pub(super) fn decode(call: &Arguments, settings: Settings) -> Result<Value> {
    let text = call.string(1)?.as_bytes();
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
    let first = decoder.token()?;
    let value = decoder.value(first, 0)?;
    match decoder.token()? {
        Token::End => Ok(value),
        other => Err(decoder.unexpected("the end", &other)),
    }
}

enum Token {
    Scalar(Value),
    /// One of `{}[]:,`.
    Mark(u8),
    End,
    Invalid(&'static str),
}

impl Token {
    fn name(&self) -> &'static str {
        match self {
            Self::Scalar(Value::String(_)) => "T_STRING",
            Self::Scalar(Value::Number(_)) => "T_NUMBER",
            Self::Scalar(Value::Boolean(_)) => "T_BOOLEAN",
            Self::Scalar(_) => "T_NULL",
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

impl Decoder<'_> {
    fn value(&mut self, token: Token, depth: i32) -> Result<Value> {
        let depth = depth + 1;
        match token {
            Token::Scalar(value) => Ok(value),
            Token::Mark(b'{' | b'[') if depth > self.settings.decode_max_depth.min(MAX_DEPTH) => {
                let at = self.at;
                let problem =
                    format!("Found too many nested data structures ({depth}) at character {at}");
                Err(self.call.error(problem))
            }
            Token::Mark(b'{') => budget::with_stack(|| self.object(depth)).map(Value::Table),
            Token::Mark(b'[') => budget::with_stack(|| self.array(depth)).map(Value::Table),
            other => Err(self.unexpected("value", &other)),
        }
    }

    fn object(&mut self, depth: i32) -> Result<Table> {
        let table = self.call.lua.create_table()?;
        let mut token = self.token()?;
        if matches!(token, Token::Mark(b'}')) {
            return Ok(table);
        }
        loop {
            let Token::Scalar(Value::String(key)) = token else {
                return Err(self.unexpected("object key string", &token));
            };
            match self.token()? {
                Token::Mark(b':') => token = self.token()?,
                other => return Err(self.unexpected("colon", &other)),
            }
            table.raw_set(key, self.value(token, depth)?)?;
            match self.token()? {
                Token::Mark(b',') => token = self.token()?,
                Token::Mark(b'}') => return Ok(table),
                other => return Err(self.unexpected("comma or object end", &other)),
            }
        }
    }

    fn array(&mut self, depth: i32) -> Result<Table> {
        let lua = self.call.lua;
        let table = lua.create_table()?;
        if self.settings.mark_arrays == Switch::On {
            table.set_metatable(Some(lua.create_table_from([(ARRAY_MARK, true)])?))?;
        }
        let mut token = self.token()?;
        if matches!(token, Token::Mark(b']')) {
            return Ok(table);
        }
        loop {
            table.raw_push(self.value(token, depth)?)?;
            match self.token()? {
                Token::Mark(b',') => token = self.token()?,
                Token::Mark(b']') => return Ok(table),
                other => return Err(self.unexpected("comma or array end", &other)),
            }
        }
    }

    fn unexpected(&self, wanted: &str, found: &Token) -> Error {
        let (found, at) = (found.name(), self.token_start + 1);
        self.call.error(format!(
            "Expected {wanted} but found {found} at character {at}"
        ))
    }

    fn token(&mut self) -> Result<Token> {
        budget::spend(16)?;
        while matches!(self.text.get(self.at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
        self.token_start = self.at;
        let (len, token) = match self.text[self.at..] {
            [] => (0, Token::End),
            [mark @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (1, Token::Mark(mark)),
            [b'"', ..] => return self.string(),
            [b't', b'r', b'u', b'e', ..] => (4, Token::Scalar(Value::Boolean(true))),
            [b'f', b'a', b'l', b's', b'e', ..] => (5, Token::Scalar(Value::Boolean(false))),
            [b'n', b'u', b'l', b'l', ..] => (4, Token::Scalar(Value::NULL)),
            _ => self.number(),
        };
        self.at += len;
        Ok(token)
    }

    fn number(&self) -> (usize, Token) {
        let rest = &self.text[self.at..];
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
            Some((len, number)) => (len, Token::Scalar(Value::Number(number))),
            None => (0, Token::Invalid("invalid number")),
        }
    }

    fn string(&mut self) -> Result<Token> {
        let mut content = Vec::new();
        self.at += 1;
        let problem = loop {
            let rest = &self.text[self.at..];
            let plain = memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
            content.extend_from_slice(&rest[..plain]);
            self.at += plain;
            match rest[plain..] {
                [] => break "unexpected end of string",
                [b'"', ..] => {
                    self.at += 1;
                    return Ok(Token::Scalar(Value::String(
                        self.call.lua.create_string(content)?,
                    )));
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
        Ok(Token::Invalid(problem))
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
