//! Lua values as JSON text. Tables are read raw, so no script code runs meanwhile.

use std::iter;

use mlua::{Error, LuaString, Table, Value};

use super::{ARRAY_MARK, MAX_DEPTH, STEPS_PER_ELEMENT, Settings, Switch};
use crate::command::script::arguments::{Arguments, as_number, is_truthy, type_name};
use crate::command::script::budget::{self, Buffer};
use crate::command::script::exception::Result;
use crate::command::script::heap;

/// Which bytes a JSON string cannot hold as they are.
const NEEDS_ESCAPE: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0_u8);
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_control() || matches!(byte, b'"' | b'\\' | b'/');
        byte += 1;
    }
    table
};

pub(super) fn encode(call: &Arguments, settings: Settings) -> Result<LuaString> {
    let mut encoder = Encoder {
        call,
        settings,
        output: Buffer::default(),
    };
    encoder.value(call.get(1), 0)?;
    heap::string(call.lua, &encoder.output)
}

struct Encoder<'a> {
    call: &'a Arguments<'a>,
    settings: Settings,
    output: Buffer,
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value, depth: i32) -> Result<()> {
        match value {
            Value::Nil => self.output.push(b"null"),
            Value::LightUserData(_) if value.is_null() => self.output.push(b"null"),
            Value::Boolean(truth) => self.output.push(if *truth { b"true" } else { b"false" }),
            Value::String(text) => self.string(&text.as_bytes()),
            Value::Table(table) => budget::with_stack(|| self.table(table, depth + 1)),
            other => match as_number(other) {
                Some(number) => self.number(number),
                None => Err(self.refuse(type_name(other), "type not supported")),
            },
        }
    }

    fn refuse(&self, kind: &str, reason: &str) -> Error {
        self.call
            .error(format!("Cannot serialise {kind}: {reason}"))
    }

    fn number(&mut self, number: f64) -> Result<()> {
        let (whole, precision) = (number as i64, self.settings.precision);
        // The bits tell -0 from 0.
        if (whole as f64).to_bits() == number.to_bits()
            && whole.unsigned_abs() < 10_u64.pow(precision as u32)
        {
            return self
                .output
                .push(itoa::Buffer::new().format(whole).as_bytes());
        }
        let text = match self.settings.encode_invalid_numbers {
            _ if number.is_finite() => &significant_digits(number, precision),
            Switch::Off => return Err(self.refuse("number", "must not be NaN or Inf")),
            Switch::Null => "null",
            Switch::On if number.is_nan() => "nan",
            Switch::On if number < 0.0 => "-inf",
            Switch::On => "inf",
        };
        self.output.push(text.as_bytes())
    }

    fn string(&mut self, mut text: &[u8]) -> Result<()> {
        let needs_escape = |byte: &u8| NEEDS_ESCAPE[usize::from(*byte)];
        self.output.push(b"\"")?;
        while let Some(at) = text.iter().position(needs_escape) {
            self.output.push(&text[..at])?;
            match super::ESCAPES
                .iter()
                .find(|(_, meaning)| *meaning == text[at])
            {
                Some(&(letter, _)) => self.output.push(&[b'\\', letter])?,
                None => self
                    .output
                    .push(format!("\\u{:04x}", text[at]).as_bytes())?,
            }
            text = &text[at + 1..];
        }
        self.output.push(text)?;
        self.output.push(b"\"")
    }

    fn table(&mut self, table: &Table, depth: i32) -> Result<()> {
        if depth > self.settings.encode_max_depth.min(MAX_DEPTH) {
            return Err(self
                .call
                .error(format!("Cannot serialise, excessive nesting ({depth})")));
        }
        if let Some(metatable) = table.metatable()
            && is_truthy(&metatable.raw_get(ARRAY_MARK)?)
        {
            return self.array(table, table.raw_len() as u64, depth);
        }
        // The first key shows most objects for what they are, so they are read only once.
        let mut entries = table.pairs();
        let Some(first) = entries.next().transpose()? else {
            return self.output.push(b"{}");
        };
        if as_index(&first.0).is_some()
            && let Some(len) = self.array_len(table)?
        {
            return self.array(table, len, depth);
        }
        self.object(iter::once(Ok(first)).chain(entries), depth)
    }

    /// The highest index of a table that is to be written as an array.
    fn array_len(&self, table: &Table) -> Result<Option<u64>> {
        let (mut highest, mut count) = (0.0_f64, 0.0);
        for entry in table.pairs::<Value, bool>() {
            budget::spend(STEPS_PER_ELEMENT)?;
            let Some(index) = as_index(&entry?.0) else {
                return Ok(None);
            };
            highest = highest.max(index);
            count += 1.0;
        }
        let Settings {
            sparse_ratio,
            sparse_safe_len,
            sparse_as_object,
            ..
        } = self.settings;
        let is_sparse = sparse_ratio > 0
            && highest > count * f64::from(sparse_ratio)
            && highest > f64::from(sparse_safe_len);
        if is_sparse && sparse_as_object == Switch::Off {
            return Err(self.refuse("table", "excessively sparse array"));
        }
        Ok((!is_sparse).then_some(highest as u64))
    }

    fn array(&mut self, table: &Table, len: u64, depth: i32) -> Result<()> {
        self.output.push(b"[")?;
        for index in 1..=len {
            if index > 1 {
                self.output.push(b",")?;
            }
            self.value(&table.raw_get(index)?, depth)?;
        }
        self.output.push(b"]")
    }

    fn object(
        &mut self,
        entries: impl Iterator<Item = Result<(Value, Value)>>,
        depth: i32,
    ) -> Result<()> {
        self.output.push(b"{")?;
        for (index, entry) in entries.enumerate() {
            let (key, value) = entry?;
            if index > 0 {
                self.output.push(b",")?;
            }
            self.key(&key)?;
            self.output.push(b":")?;
            self.value(&value, depth)?;
        }
        self.output.push(b"}")
    }

    fn key(&mut self, key: &Value) -> Result<()> {
        if let Value::String(text) = key {
            return self.string(&text.as_bytes());
        }
        let unusable = || self.refuse(type_name(key), "table key must be a number or string");
        let number = as_number(key).ok_or_else(unusable)?;
        self.output.push(b"\"")?;
        self.number(number)?;
        self.output.push(b"\"")
    }
}

/// The number of a key that an array could have.
fn as_index(key: &Value) -> Option<f64> {
    match *key {
        Value::Integer(index @ 1..) => Some(index as f64),
        Value::Number(index) if index >= 1.0 && index.floor() == index => Some(index),
        _ => None,
    }
}

/// A finite number as C's `%.*g` prints it.
fn significant_digits(number: f64, precision: i32) -> String {
    // Rust's shortest form is far quicker to find, and is the same if it needs no rounding.
    if (0.1..1e14).contains(&number.abs()) {
        let shortest = number.to_string();
        if shortest.len() <= precision as usize {
            return shortest;
        }
    }
    let trim = |digits: &str| match digits.contains('.') {
        true => digits
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned(),
        false => digits.to_owned(),
    };
    let scientific = format!("{number:.*e}", (precision - 1) as usize);
    let (mantissa, exponent) = scientific
        .split_once('e')
        .expect("`{:e}` writes an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is an integer");
    if (-4..precision).contains(&exponent) {
        trim(&format!("{number:.*}", (precision - 1 - exponent) as usize))
    } else {
        format!("{}e{exponent:+03}", trim(mantissa))
    }
}
