//! Lua values as JSON text. Tables are read raw, so no script code runs meanwhile.

use mlua::{Error, LuaString, Table, Value};

use super::{ARRAY_MARK, MAX_DEPTH, Settings, Switch};
use crate::command::script::arguments::{Arguments, as_number, is_truthy, type_name};
use crate::command::script::budget::{self, Buffer};
use crate::command::script::exception::Result;

pub(super) fn encode(call: &Arguments, settings: Settings) -> Result<LuaString> {
    let mut encoder = Encoder {
        call,
        settings,
        output: Buffer::default(),
    };
    encoder.value(call.get(1), 0)?;
    call.lua.create_string(&*encoder.output)
}

struct Encoder<'a> {
    call: &'a Arguments<'a>,
    settings: Settings,
    output: Buffer,
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value, depth: i32) -> Result<()> {
        match value {
            _ if value.is_nil() || value.is_null() => self.output.push(b"null"),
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
        let text = match self.settings.encode_invalid_numbers {
            _ if number.is_finite() => &significant_digits(number, self.settings.precision),
            Switch::Off => return Err(self.refuse("number", "must not be NaN or Inf")),
            Switch::Null => "null",
            Switch::On if number.is_nan() => "nan",
            Switch::On if number < 0.0 => "-inf",
            Switch::On => "inf",
        };
        self.output.push(text.as_bytes())
    }

    fn string(&mut self, mut text: &[u8]) -> Result<()> {
        let needs_escape = |byte: &u8| byte.is_ascii_control() || b"\"\\/".contains(byte);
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
        match self.array_len(table)? {
            Some(len) => self.array(table, len, depth),
            None => self.object(table, depth),
        }
    }

    /// The highest index of a table that is to be written as an array.
    fn array_len(&self, table: &Table) -> Result<Option<u64>> {
        if let Some(metatable) = table.metatable()
            && is_truthy(&metatable.raw_get(ARRAY_MARK)?)
        {
            return Ok(Some(table.raw_len() as u64));
        }
        let (mut highest, mut count) = (0.0_f64, 0.0);
        for entry in table.pairs::<Value, Value>() {
            budget::spend(16)?;
            match as_number(&entry?.0) {
                Some(index) if index >= 1.0 && index.floor() == index => {
                    highest = highest.max(index)
                }
                _ => return Ok(None),
            }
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
        Ok((count > 0.0 && !is_sparse).then_some(highest as u64))
    }

    fn array(&mut self, table: &Table, len: u64, depth: i32) -> Result<()> {
        self.output.push(b"[")?;
        for index in 1..=len {
            self.output.push(if index > 1 { b"," } else { b"" })?;
            self.value(&table.raw_get(index)?, depth)?;
        }
        self.output.push(b"]")
    }

    fn object(&mut self, table: &Table, depth: i32) -> Result<()> {
        self.output.push(b"{")?;
        for (index, entry) in table.pairs::<Value, Value>().enumerate() {
            let (key, value) = entry?;
            self.output.push(if index > 0 { b"," } else { b"" })?;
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

/// A finite number as C's `%.*g` prints it.
fn significant_digits(number: f64, precision: i32) -> String {
    if number.fract() == 0.0 && number != 0.0 && number.abs() < 10_f64.powi(precision) {
        return (number as i64).to_string();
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
