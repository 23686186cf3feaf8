//! The `bit` module: operations on numbers as signed 32-bit integers.

use mlua::{Lua, Table};

use crate::command::script::arguments::{Arguments, define};
use crate::command::script::exception::Result;

type Unary = fn(i32) -> i32;
type Binary = fn(i32, i32) -> i32;

const UNARY: [(&str, Unary); 3] = [
    ("tobit", |x| x),
    ("bnot", |x| !x),
    ("bswap", i32::swap_bytes),
];

const FOLDS: [(&str, Binary); 3] = [
    ("band", |x, y| x & y),
    ("bor", |x, y| x | y),
    ("bxor", |x, y| x ^ y),
];

const SHIFTS: [(&str, Binary); 5] = [
    ("lshift", |x, by| x << by),
    ("rshift", |x, by| (x as u32 >> by) as i32),
    ("arshift", |x, by| x >> by),
    ("rol", |x, by| x.rotate_left(by as u32)),
    ("ror", |x, by| x.rotate_right(by as u32)),
];

pub(super) fn module(lua: &Lua) -> Result<Table> {
    let module = lua.create_table()?;
    for (name, apply) in UNARY {
        define(lua, &module, name, move |call| bits(call, 1).map(apply))?;
    }
    for (name, combine) in FOLDS {
        define(lua, &module, name, move |call| {
            let mut rest = (2..=call.len()).rev();
            rest.try_fold(bits(call, 1)?, |so_far, at| {
                Ok(combine(so_far, bits(call, at)?))
            })
        })?;
    }
    for (name, shift) in SHIFTS {
        define(lua, &module, name, move |call| {
            Ok(shift(bits(call, 1)?, bits(call, 2)? & 31))
        })?;
    }
    define(lua, &module, "tohex", tohex)?;
    Ok(module)
}

/// Adding 2^52 + 2^51 rounds a number and leaves it, modulo 2^32, in the low bits.
fn bits(call: &Arguments, position: usize) -> Result<i32> {
    Ok((call.number(position)? + 6_755_399_441_055_744.0).to_bits() as i32)
}

/// The last digits of a number, in uppercase if their count is negative.
fn tohex(call: &Arguments) -> Result<String> {
    let number = bits(call, 1)?;
    let count = if call.len() < 2 { 8 } else { bits(call, 2)? };
    let mut digits = if count < 0 {
        format!("{number:08X}")
    } else {
        format!("{number:08x}")
    };
    Ok(digits.split_off(8 - count.unsigned_abs().min(8) as usize))
}
