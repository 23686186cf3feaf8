//! The `struct` module: C structures as strings, laid out as on a 64-bit little-endian server.

use mlua::{Lua, LuaString, MultiValue, Table, Value};

use crate::command::args::until_nul;
use crate::command::script::arguments::{Arguments, MAX_VALUES, define, to_number, truncate};
use crate::command::script::budget::{self, Buffer};
use crate::command::script::exception::Result;

const MAX_INTEGER_SIZE: usize = 32;
const NATIVE_ALIGNMENT: usize = 8;

pub(super) fn module(lua: &Lua) -> Result<Table> {
    let module = lua.create_table()?;
    define(lua, &module, "pack", pack)?;
    define(lua, &module, "unpack", unpack)?;
    define(lua, &module, "size", size)?;
    Ok(module)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// A string of the given size. Zero means any size.
    Chars,
    /// A string that ends with a zero byte.
    Terminated,
}

struct Field {
    kind: Kind,
    size: usize,
    /// The bytes to skip before it, for alignment.
    gap: usize,
}

/// Reads the fields of a format, and remembers the options between them.
struct Format<'a> {
    call: &'a Arguments<'a>,
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
    /// Whether unknown letters and digits are skipped, as `struct.size` does in Redis.
    is_lenient: bool,
}

impl<'a> Format<'a> {
    fn new(call: &'a Arguments, text: &'a [u8]) -> Self {
        Self {
            call,
            rest: until_nul(text),
            is_big_endian: false,
            alignment: 1,
            is_lenient: false,
        }
    }

    /// The next field, for a structure that is `offset` bytes long so far.
    fn next(&mut self, offset: usize) -> Result<Option<Field>> {
        while let Some(&letter) = self.rest.split_off_first() {
            budget::spend(1)?;
            let integer = if letter.is_ascii_lowercase() {
                Kind::Signed
            } else {
                Kind::Unsigned
            };
            let (kind, size) = match letter {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => (integer, self.integer_size()?),
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'x' => (Kind::Padding, 1),
                b'c' => (Kind::Chars, self.count_or(1)?),
                b's' => (Kind::Terminated, 0),
                option => {
                    self.apply(option)?;
                    continue;
                }
            };
            let unit = if kind == Kind::Chars {
                1
            } else {
                size.clamp(1, self.alignment)
            };
            let gap = (unit - (offset & (unit - 1))) & (unit - 1);
            return Ok(Some(Field { kind, size, gap }));
        }
        Ok(None)
    }

    fn apply(&mut self, option: u8) -> Result<()> {
        match option {
            b' ' => {}
            _ if self.is_lenient && option.is_ascii_alphanumeric() => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => match self.count_or(NATIVE_ALIGNMENT)? {
                bytes if bytes.is_power_of_two() => self.alignment = bytes,
                bytes => {
                    return Err(self
                        .call
                        .error(format!("alignment {bytes} is not a power of 2")));
                }
            },
            _ => {
                return Err(self.call.bad(
                    1,
                    &format!("invalid format option '{}'", char::from(option)),
                ));
            }
        }
        Ok(())
    }

    fn integer_size(&mut self) -> Result<usize> {
        match self.count_or(4)? {
            size @ ..=MAX_INTEGER_SIZE => Ok(size),
            size => Err(self.call.error(format!(
                "integral size {size} is larger than limit of {MAX_INTEGER_SIZE}"
            ))),
        }
    }

    fn count_or(&mut self, default: usize) -> Result<usize> {
        let len = self
            .rest
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let (digits, rest) = self.rest.split_at(len);
        self.rest = rest;
        let count = digits.iter().try_fold(0_i32, |count, digit| {
            count.checked_mul(10)?.checked_add((digit - b'0').into())
        });
        let count = count.ok_or_else(|| self.call.error("integral size overflow"))?;
        Ok(if digits.is_empty() {
            default
        } else {
            count as usize
        })
    }

    fn write(&self, bits: u64, size: usize, output: &mut Buffer) -> Result<()> {
        let mut bytes = [0; MAX_INTEGER_SIZE];
        bytes[..8].copy_from_slice(&bits.to_le_bytes());
        if self.is_big_endian {
            bytes[..size].reverse();
        }
        output.push(&bytes[..size])
    }

    fn read(&self, bytes: &[u8]) -> u64 {
        let append = |bits: u64, byte: &u8| (bits << 8) | u64::from(*byte);
        if self.is_big_endian {
            bytes.iter().fold(0, append)
        } else {
            bytes.iter().rfold(0, append)
        }
    }
}

fn pack(call: &Arguments) -> Result<LuaString> {
    let text = call.bytes(1)?;
    // Redis reports a missing value as nil.
    let values = call.values.iter().cloned().chain([Value::Nil]).collect();
    let call = &Arguments {
        lua: call.lua,
        values,
    };
    let mut format = Format::new(call, &text);
    let mut output = Buffer::default();
    let mut position = 1;
    while let Some(Field { kind, size, gap }) = format.next(output.len())? {
        format.write(0, gap, &mut output)?;
        position += usize::from(kind != Kind::Padding);
        match kind {
            Kind::Padding => output.push(&[0])?,
            Kind::Signed | Kind::Unsigned => {
                let number = call.number(position)?;
                let bits = if number < 0.0 {
                    truncate(number) as u64
                } else {
                    number as u64
                };
                format.write(bits, size, &mut output)?;
            }
            Kind::Float => {
                let number = call.number(position)?;
                let bits = if size == 4 {
                    (number as f32).to_bits().into()
                } else {
                    number.to_bits()
                };
                format.write(bits, size, &mut output)?;
            }
            Kind::Chars | Kind::Terminated => {
                let string = call.bytes(position)?;
                let wanted = if size == 0 {
                    Some(&*string)
                } else {
                    string.get(..size)
                };
                output.push(wanted.ok_or_else(|| call.bad(position + 1, "string too short"))?)?;
                output.push(if kind == Kind::Terminated { &[0] } else { &[] })?;
            }
        }
    }
    call.lua.create_string(&*output)
}

/// Returns the fields, and then the position after them.
fn unpack(call: &Arguments) -> Result<MultiValue> {
    let lua = call.lua;
    let (text, data) = (call.bytes(1)?, call.bytes(2)?);
    let mut offset = match call.integer_or(3, 1)? {
        0 => return Err(call.bad(3, "offset must be 1 or greater")),
        position => usize::try_from(position).unwrap_or(usize::MAX) - 1,
    };
    let take = |offset: usize, size: usize| {
        let bytes = data.get(offset..).and_then(|rest| rest.get(..size));
        bytes.ok_or_else(|| call.bad(2, "data string too short"))
    };
    let mut format = Format::new(call, &text);
    let mut values = MultiValue::new();
    while let Some(Field {
        kind,
        mut size,
        gap,
    }) = format.next(offset)?
    {
        offset = offset.saturating_add(gap);
        let bytes = take(offset, size)?;
        if values.len() + call.len() + 2 > MAX_VALUES {
            return Err(call.error("stack overflow (too many results)"));
        }
        match kind {
            Kind::Padding => {}
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                values.push_back(Value::Number(number(kind, size, format.read(bytes))));
            }
            Kind::Chars => {
                if size == 0 {
                    let previous = to_number(lua, &values.pop_back().unwrap_or(Value::Nil))?;
                    let previous =
                        previous.ok_or_else(|| call.error("format 'c0' needs a previous size"))?;
                    size = usize::try_from(truncate(previous)).unwrap_or(usize::MAX);
                }
                values.push_back(Value::String(lua.create_string(take(offset, size)?)?));
            }
            Kind::Terminated => {
                let len = memchr::memchr(0, &data[offset..]);
                let len = len.ok_or_else(|| call.error("unfinished string in data"))?;
                values.push_back(Value::String(lua.create_string(take(offset, len)?)?));
                size = len + 1;
            }
        }
        offset += size;
    }
    values.push_back(Value::Number(offset as f64 + 1.0));
    Ok(values)
}

fn number(kind: Kind, size: usize, bits: u64) -> f64 {
    match kind {
        Kind::Float if size == 4 => f32::from_bits(bits as u32).into(),
        Kind::Float => f64::from_bits(bits),
        Kind::Signed => {
            let spare = 64 - 8 * size.clamp(1, 8);
            ((bits << spare) as i64 >> spare) as f64
        }
        _ => bits as f64,
    }
}

fn size(call: &Arguments) -> Result<usize> {
    let text = call.bytes(1)?;
    let mut format = Format::new(call, &text);
    format.is_lenient = true;
    let mut total = 0_usize;
    while let Some(Field { kind, size, gap }) = format.next(total)? {
        match (kind, size) {
            (Kind::Terminated, _) => return Err(call.bad(1, "option 's' has no fixed size")),
            (Kind::Chars, 0) => return Err(call.bad(1, "option 'c0' has no fixed size")),
            _ => total = total.saturating_add(gap + size),
        }
    }
    Ok(total)
}
