//! The `cmsgpack` module: MessagePack without its binary and extension types.

use mlua::{Error, Lua, LuaString, MultiValue, Table, Value};

use crate::command::script::arguments::{Arguments, MAX_VALUES, as_number, define, truncate};
use crate::command::script::budget::{self, Buffer};
use crate::command::script::exception::{Result, raise_bare};
use crate::command::script::heap;

/// Tables nested deeper than this are packed as nil, which also ends cycles.
const MAX_PACKED_DEPTH: usize = 16;
const MAX_UNPACKED_DEPTH: usize = 1000;

/// The most that a byte takes in Lua's heap, which is in nested tables.
const MAX_EXPANSION: usize = 128;

const NIL: u8 = 0xc0;
const FALSE: u8 = 0xc2;
const TRUE: u8 = 0xc3;
const FLOAT_32: u8 = 0xca;
const FLOAT_64: u8 = 0xcb;

// The first tag of a family. Each tag after it has a field twice as wide.
const UNSIGNED_8: u8 = 0xcc;
const SIGNED_8: u8 = 0xd0;
const STRING_8: u8 = 0xd9;
const ARRAY_16: u8 = 0xdc;
const MAP_16: u8 = 0xde;

// Tags that hold a small length in their low bits.
const SHORT_MAP: u8 = 0x80;
const SHORT_ARRAY: u8 = 0x90;
const SHORT_STRING: u8 = 0xa0;

pub(super) fn module(lua: &Lua) -> Result<Table> {
    let module =
        lua.create_table_from([("_NAME", "cmsgpack"), ("_VERSION", "lua-cmsgpack 0.4.0")])?;
    define(lua, &module, "pack", pack)?;
    define(lua, &module, "unpack", |call| unpack(call, 0, 0))?;
    define(lua, &module, "unpack_one", |call| {
        unpack(call, 1, call.integer_or(2, 0)?)
    })?;
    define(lua, &module, "unpack_limit", |call| {
        unpack(call, call.integer(2)?, call.integer_or(3, 0)?)
    })?;
    Ok(module)
}

fn pack(call: &Arguments) -> Result<LuaString> {
    if call.len() == 0 {
        return Err(call.bad(0, "MessagePack pack needs input."));
    }
    let mut packer = Packer(Buffer::default());
    call.values
        .iter()
        .try_for_each(|value| packer.value(value, 0))?;
    heap::string(call.lua, &packer.0)
}

struct Packer(Buffer);

impl Packer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value {
            Value::Boolean(truth) => self.0.push(&[if *truth { TRUE } else { FALSE }]),
            Value::String(text) => {
                let text = text.as_bytes();
                match text.len() {
                    len @ ..32 => self.0.push(&[SHORT_STRING | len as u8])?,
                    len => self.unsigned(STRING_8, 1, len as u64)?,
                }
                self.0.push(&text)
            }
            Value::Table(table) if depth < MAX_PACKED_DEPTH => self.table(table, depth + 1),
            other => match as_number(other) {
                Some(number) => self.number(number),
                None => self.0.push(&[NIL]),
            },
        }
    }

    fn number(&mut self, number: f64) -> Result<()> {
        match truncate(number) {
            whole if whole as f64 != number => match number as f32 {
                single if f64::from(single) == number => {
                    self.field(FLOAT_32, 4, single.to_bits().into())
                }
                _ => self.field(FLOAT_64, 8, number.to_bits()),
            },
            whole @ -32..=127 => self.0.push(&[whole as u8]),
            whole @ 0.. => self.unsigned(UNSIGNED_8, 1, whole as u64),
            whole => {
                let step = (0..3)
                    .find(|step| whole >> ((8 << step) - 1) == -1)
                    .unwrap_or(3);
                self.field(SIGNED_8 + step, 1 << step, whole as u64)
            }
        }
    }

    /// Writes `number` with the narrowest tag of the family that starts at `tag` and `width`.
    fn unsigned(&mut self, mut tag: u8, mut width: usize, number: u64) -> Result<()> {
        while width < 8 && number >> (8 * width) != 0 {
            (tag, width) = (tag + 1, width * 2);
        }
        self.field(tag, width, number)
    }

    fn field(&mut self, tag: u8, width: usize, bits: u64) -> Result<()> {
        self.0.push(&[tag])?;
        self.0.push(&bits.to_be_bytes()[8 - width..])
    }

    /// A table whose keys are exactly 1 to n is an array, and any other a map.
    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        let (mut len, mut highest) = (0_u64, Some(0.0_f64));
        for entry in table.pairs::<Value, bool>() {
            let (key, _) = entry?;
            let index = as_number(&key).filter(|index| *index >= 1.0 && index.fract() == 0.0);
            highest = highest
                .zip(index)
                .map(|(highest, index)| highest.max(index));
            len += 1;
            budget::spend(16)?;
        }
        let is_array = highest == Some(len as f64);
        let (short, long) = if is_array {
            (SHORT_ARRAY, ARRAY_16)
        } else {
            (SHORT_MAP, MAP_16)
        };
        match len {
            ..16 => self.0.push(&[short | len as u8])?,
            _ => self.unsigned(long, 2, len)?,
        }
        if is_array {
            return table
                .sequence_values()
                .try_for_each(|item| self.value(&item?, depth));
        }
        table.pairs().try_for_each(|entry| {
            let (key, value) = entry?;
            self.value(&key, depth)?;
            self.value(&value, depth)
        })
    }
}

/// Reads up to `limit` values from `offset` on, and returns them after the offset reached, which
/// is -1 at the end. With neither a limit nor an offset it returns just the values, all of them.
fn unpack(call: &Arguments, limit: i64, offset: i64) -> Result<MultiValue> {
    let input = call.bytes(1)?;
    let len = input.len();
    if limit < 0 || offset < 0 {
        let problem =
            format!("Invalid request to unpack with offset of {offset} and limit of {len}.");
        return Err(call.error(problem));
    }
    let Some(rest) = usize::try_from(offset)
        .ok()
        .and_then(|offset| input.get(offset..))
    else {
        return Err(call.error(format!(
            "Start offset {offset} greater than input length {len}."
        )));
    };
    let wants_all = limit == 0 && offset == 0;
    let mut unpacker = Unpacker { call, rest };
    let mut values = MultiValue::new();
    while !unpacker.rest.is_empty() && (wants_all || (values.len() as i64) < limit) {
        if values.len() + call.len() >= MAX_VALUES {
            return Err(unpacker.overflow());
        }
        let size = unpacker.rest.len().saturating_mul(MAX_EXPANSION);
        values.push_back(heap::allocating(call.lua, size, || unpacker.value(0))?);
    }
    if !wants_all {
        let left = unpacker.rest.len();
        values.push_front(Value::Number(if left == 0 {
            -1.0
        } else {
            (len - left) as f64
        }));
    }
    Ok(values)
}

struct Unpacker<'a> {
    call: &'a Arguments<'a>,
    rest: &'a [u8],
}

impl<'a> Unpacker<'a> {
    fn value(&mut self, depth: usize) -> Result<Value> {
        budget::spend(16)?;
        if depth > MAX_UNPACKED_DEPTH {
            return Err(self.overflow());
        }
        let tag = self.take(1)?[0];
        let number = match tag {
            NIL => return Ok(Value::Nil),
            FALSE | TRUE => return Ok(Value::Boolean(tag == TRUE)),
            SHORT_MAP..SHORT_ARRAY => return self.map((tag - SHORT_MAP).into(), depth),
            SHORT_ARRAY..SHORT_STRING => return self.array((tag - SHORT_ARRAY).into(), depth),
            SHORT_STRING..NIL => return self.string((tag - SHORT_STRING).into()),
            STRING_8..ARRAY_16 => {
                return self
                    .field(1 << (tag - STRING_8))
                    .and_then(|len| self.string(len));
            }
            ARRAY_16..MAP_16 => {
                return self
                    .field(2 << (tag - ARRAY_16))
                    .and_then(|len| self.array(len, depth));
            }
            MAP_16..0xe0 => {
                return self
                    .field(2 << (tag - MAP_16))
                    .and_then(|len| self.map(len, depth));
            }
            ..SHORT_MAP | 0xe0.. => f64::from(tag as i8),
            FLOAT_32 => f32::from_bits(self.field(4)? as u32).into(),
            FLOAT_64 => f64::from_bits(self.field(8)?),
            UNSIGNED_8..SIGNED_8 => self.field(1 << (tag - UNSIGNED_8))? as i64 as f64,
            SIGNED_8..0xd4 => {
                let width = 1 << (tag - SIGNED_8);
                let spare = 64 - 8 * width;
                ((self.field(width)? << spare) as i64 >> spare) as f64
            }
            _ => return Err(self.call.error("Bad data format in input.")),
        };
        Ok(Value::Number(number))
    }

    fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        let taken = usize::try_from(len)
            .ok()
            .and_then(|len| self.rest.split_off(..len));
        taken.ok_or_else(|| self.call.error("Missing bytes in input."))
    }

    fn field(&mut self, width: u64) -> Result<u64> {
        Ok(self
            .take(width)?
            .iter()
            .fold(0, |bits, &byte| (bits << 8) | u64::from(byte)))
    }

    fn string(&mut self, len: u64) -> Result<Value> {
        self.call
            .lua
            .create_string(self.take(len)?)
            .map(Value::String)
    }

    fn array(&mut self, len: u64, depth: usize) -> Result<Value> {
        let table = self.call.lua.create_table()?;
        for index in 1..=len {
            table.raw_set(index, budget::with_stack(|| self.value(depth + 1))?)?;
        }
        Ok(Value::Table(table))
    }

    fn map(&mut self, len: u64, depth: usize) -> Result<Value> {
        let lua = self.call.lua;
        let table = lua.create_table()?;
        for _ in 0..len {
            let key = budget::with_stack(|| self.value(depth + 1))?;
            let value = budget::with_stack(|| self.value(depth + 1))?;
            match key {
                Value::Nil => return Err(raise_bare(lua, "table index is nil")),
                Value::Number(key) if key.is_nan() => {
                    return Err(raise_bare(lua, "table index is NaN"));
                }
                key => table.raw_set(key, value)?,
            }
        }
        Ok(Value::Table(table))
    }

    fn overflow(&self) -> Error {
        self.call.error(
            "stack overflow (too many return values at once; use unpack_one or unpack_limit instead.)",
        )
    }
}
