//! The `string` functions whose time Lua does not bound: the pattern functions and `rep`.

use std::ops::{Range, RangeInclusive};

use mlua::{Either, Function, IntoLua, IntoLuaMulti, Lua, LuaString, MultiValue, Table, Value};

use super::base::call_back;
use super::pattern::{Captured, Matcher};
use crate::command::args::{size, until_nul};
use crate::command::script::arguments::{
    Arguments, define, function, is_truthy, to_text, type_name,
};
use crate::command::script::budget::{self, Buffer, Reservation};
use crate::command::script::exception::{RUNTIME_CHUNK, Result};
use crate::command::script::heap::{self, OBJECT_SIZE};

/// How many matches `gmatch` finds at a time: few at first, since a loop may end early.
const BATCH_LEN: RangeInclusive<usize> = 8..=128;

const INDEX: &str = "local table, key = ... return table[key]";

pub(super) fn install(lua: &Lua, module: &Table) -> Result<()> {
    define(lua, module, "rep", rep)?;
    define(lua, module, "find", find)?;
    define(lua, module, "match", first_match)?;
    let index = lua.load(INDEX).set_name(RUNTIME_CHUNK).into_function()?;
    define(lua, module, "gsub", move |call| gsub(call, &index))?;
    let natives = (
        function(lua, next_matches)?,
        lua.globals().raw_get::<Function>("unpack")?,
    );
    let chunk = lua.load(include_str!("gmatch.lua")).set_name(RUNTIME_CHUNK);
    let (single, several): (Function, Function) = chunk.call(natives)?;
    let gmatch = function(lua, move |call| {
        let (subject, pattern) = (call.bytes(1)?, call.bytes(2)?);
        let may_have_several = memchr::memchr_iter(b'(', &pattern).nth(1).is_some();
        let iterator = if may_have_several { &several } else { &single };
        iterator.call::<Function>((&subject, &pattern))
    })?;
    module.raw_set("gfind", &gmatch)?;
    module.raw_set("gmatch", gmatch)
}

fn rep(call: &Arguments) -> Result<LuaString> {
    let text = call.bytes(1)?;
    let count = size(call.integer(2)?.max(0));
    let mut reservation = Reservation::default();
    reservation.grow(text.len().saturating_mul(count))?;
    call.lua.create_string(text.repeat(count))
}

/// The offset for the third argument, which counts from 1, or from the end if negative.
fn start_offset(call: &Arguments, len: usize) -> Result<usize> {
    let (position, len) = (call.integer_or(3, 1)?, len as i64);
    let offset = if position < 0 {
        position + len
    } else {
        position - 1
    };
    Ok(offset.clamp(0, len) as usize)
}

/// Splits off a leading `^`, and says whether there was one.
fn strip_anchor(pattern: &[u8]) -> (&[u8], bool) {
    pattern
        .strip_prefix(b"^")
        .map_or((pattern, false), |rest| (rest, true))
}

/// Appends the first `count` captures of the last match to `values`.
fn with_captures(
    lua: &Lua,
    matcher: &Matcher,
    count: usize,
    mut values: MultiValue,
) -> Result<MultiValue> {
    if count == 0 {
        return Ok(values);
    }
    let size = count.saturating_mul(matcher.matched().len() + OBJECT_SIZE);
    heap::allocating(lua, size, || {
        for index in 0..count {
            values.push_back(match matcher.capture(index)? {
                Either::Left(text) => Value::String(lua.create_string(text)?),
                Either::Right(position) => Value::Number(position as f64),
            });
        }
        Ok(values)
    })
}

/// The captures of the last match, or all of it if there are none.
fn captures(lua: &Lua, matcher: &Matcher) -> Result<MultiValue> {
    let count = matcher.capture_count().max(1);
    with_captures(lua, matcher, count, MultiValue::with_capacity(count))
}

fn find(call: &Arguments) -> Result<MultiValue> {
    let (subject, pattern) = (call.bytes(1)?, call.bytes(2)?);
    let from = start_offset(call, subject.len())?;
    let bounds = |found: Range<usize>| {
        let bounds = [found.start + 1, found.end].map(|bound| Value::Number(bound as f64));
        MultiValue::from_vec(bounds.into())
    };
    if is_truthy(call.get(4)) || !until_nul(&pattern).iter().any(is_special) {
        let offset = match *pattern {
            [byte] => memchr::memchr(byte, &subject[from..]),
            _ => memchr::memmem::find(&subject[from..], &pattern),
        };
        return match offset {
            Some(offset) => Ok(bounds(from + offset..from + offset + pattern.len())),
            None => Value::Nil.into_lua_multi(call.lua),
        };
    }
    let (pattern, is_anchored) = strip_anchor(&pattern);
    let mut matcher = Matcher::new(call.lua, &subject, pattern);
    match matcher.search(from, is_anchored)? {
        Some(whole) => with_captures(call.lua, &matcher, matcher.capture_count(), bounds(whole)),
        None => Value::Nil.into_lua_multi(call.lua),
    }
}

fn is_special(byte: &u8) -> bool {
    matches!(
        byte,
        b'^' | b'$' | b'*' | b'+' | b'?' | b'.' | b'(' | b'[' | b'%' | b'-'
    )
}

fn first_match(call: &Arguments) -> Result<MultiValue> {
    let (subject, pattern) = (call.bytes(1)?, call.bytes(2)?);
    let from = start_offset(call, subject.len())?;
    let (pattern, is_anchored) = strip_anchor(&pattern);
    let mut matcher = Matcher::new(call.lua, &subject, pattern);
    match matcher.search(from, is_anchored)? {
        Some(_) => captures(call.lua, &matcher),
        None => Value::Nil.into_lua_multi(call.lua),
    }
}

/// A batch of `gmatch`: the captures of the next matches in one list, how many of them each match
/// has, and the offset to go on from, unless the subject has no more.
fn next_matches(call: &Arguments) -> Result<(Option<Table>, usize, Option<usize>)> {
    let (subject, pattern) = (call.bytes(1)?, call.bytes(2)?);
    let from = call.integer(3)? as usize;
    let mut matcher = Matcher::new(call.lua, &subject, &pattern);
    let Some(mut whole) = matcher.search(from, false)? else {
        return Ok((None, 0, None));
    };
    let width = matcher.capture_count().max(1);
    let batch_len = (from.saturating_mul(2)).clamp(*BATCH_LEN.start(), *BATCH_LEN.end());
    let (mut found, mut size) = (
        Vec::<Captured>::with_capacity(batch_len * width),
        OBJECT_SIZE,
    );
    let next = loop {
        for index in 0..width {
            found.push(matcher.capture(index)?);
        }
        size = size.saturating_add(width.saturating_mul(whole.len() + OBJECT_SIZE));
        let next = whole.end.max(whole.start + 1);
        if found.len() == batch_len * width {
            break Some(next);
        }
        match matcher.look_ahead(next) {
            Some(Some(later)) => whole = later,
            Some(None) => break None,
            None => break Some(next),
        }
    };
    let values = found.into_iter().map(in_lua);
    let list = heap::allocating(call.lua, size, || call.lua.create_sequence_from(values))?;
    Ok((Some(list), width, next))
}

fn in_lua(captured: Captured<'_>) -> impl IntoLua {
    captured.map_left(heap::text)
}

fn gsub(call: &Arguments, index: &Function) -> Result<(LuaString, i32)> {
    let (subject, pattern) = (call.bytes(1)?, call.bytes(2)?);
    let most = call.integer_or(4, subject.len() as i64 + 1)? as i32;
    let template = to_text(call.lua, call.get(3))?.map(|text| text.as_bytes());
    if template.is_none() && !matches!(call.get(3), Value::Table(_) | Value::Function(_)) {
        return Err(call.bad(3, "string/function/table expected"));
    }
    let (pattern, is_anchored) = strip_anchor(&pattern);
    let mut matcher = Matcher::new(call.lua, &subject, pattern);
    let mut output = Buffer::default();
    let (mut copied, mut from, mut count) = (0, 0, 0);
    while count < if is_anchored { most.min(1) } else { most }
        && let Some(whole) = matcher.search(from, is_anchored)?
    {
        output.push(&subject[copied..whole.start])?;
        match &template {
            Some(template) => expand(template, &matcher, &mut output)?,
            None => match look_up(call, index, &matcher)? {
                Some(replacement) => output.push(&replacement.as_bytes())?,
                None => output.push(matcher.matched())?,
            },
        }
        (copied, from) = (whole.end, whole.end.max(whole.start + 1));
        count += 1;
    }
    output.push(&subject[copied..])?;
    Ok((heap::string(call.lua, &output)?, count))
}

/// Writes `template`, with `%0` for the match and `%1` to `%9` for its captures.
fn expand(mut template: &[u8], matcher: &Matcher, output: &mut Buffer) -> Result<()> {
    while let Some(escape) = template.iter().position(|&byte| byte == b'%') {
        budget::spend(1)?;
        output.push(&template[..escape])?;
        match template.get(escape + 1).copied().unwrap_or(0) {
            b'0' => output.push(matcher.matched())?,
            digit @ b'1'..=b'9' => match matcher.capture(usize::from(digit - b'1'))? {
                Either::Left(text) => output.push(text)?,
                Either::Right(position) => {
                    output.push(itoa::Buffer::new().format(position).as_bytes())?
                }
            },
            other => output.push(&[other])?,
        }
        template = template.get(escape + 2..).unwrap_or_default();
    }
    output.push(template)
}

/// What the table or function given to `gsub` has for a match. `None` keeps the match.
fn look_up(call: &Arguments, index: &Function, matcher: &Matcher) -> Result<Option<LuaString>> {
    let lua = call.lua;
    let value = match call.get(3) {
        Value::Table(table) if !table.has_metatable() => {
            let key = in_lua(matcher.capture(0)?);
            heap::allocating(lua, matcher.matched().len() + OBJECT_SIZE, || {
                table.raw_get(key)
            })?
        }
        Value::Table(table) => call_back(lua, (index, table, in_lua(matcher.capture(0)?)))?,
        function => call_back(lua, (function, captures(lua, matcher)?))?,
    };
    match value {
        Value::String(text) => Ok(Some(text)),
        Value::Nil | Value::Boolean(false) => Ok(None),
        Value::Integer(_) | Value::Number(_) => to_text(lua, &value),
        other => Err(call.error(format!(
            "invalid replacement value (a {})",
            type_name(&other)
        ))),
    }
}
