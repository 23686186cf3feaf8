//! The `string` functions whose time Lua does not bound: the pattern functions and `rep`.

use std::ops::Range;

use mlua::{Function, IntoLuaMulti, Lua, LuaString, MultiValue, Table, Value};

use super::base::call_back;
use super::pattern::Matcher;
use crate::command::args::{size, until_nul};
use crate::command::script::arguments::{
    Arguments, define, function, is_truthy, to_text, type_name,
};
use crate::command::script::budget::{self, Buffer, Reservation};
use crate::command::script::exception::{RUNTIME_CHUNK, Result};

/// Makes the iterator of `gmatch`. Its state is in Lua, where the collector can see it.
const ITERATOR: &str = "local step = ... \
    return function(subject, pattern) \
        local from = 0 \
        local function advance(to, ...) from = to return ... end \
        return function() return advance(step(subject, pattern, from)) end \
    end";

const INDEX: &str = "local table, key = ... return table[key]";

pub(super) fn install(lua: &Lua, module: &Table) -> Result<()> {
    define(lua, module, "rep", rep)?;
    define(lua, module, "find", find)?;
    define(lua, module, "match", first_match)?;
    let index = lua.load(INDEX).set_name(RUNTIME_CHUNK).into_function()?;
    define(lua, module, "gsub", move |call| gsub(call, &index))?;
    let step = function(lua, next_match)?;
    let iterator: Function = lua.load(ITERATOR).set_name(RUNTIME_CHUNK).call(step)?;
    let gmatch = function(lua, move |call| {
        iterator.call::<Function>((call.string(1)?, call.string(2)?))
    })?;
    module.raw_set("gfind", &gmatch)?;
    module.raw_set("gmatch", gmatch)
}

fn rep(call: &Arguments) -> Result<LuaString> {
    let text = call.string(1)?.as_bytes();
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

/// The offsets where a match may start.
fn starts(from: usize, subject: &[u8], is_anchored: bool) -> Range<usize> {
    from..1 + if is_anchored { from } else { subject.len() }
}

/// The captures of a match, or all of it if there are none.
fn captures(matcher: &Matcher, whole: &Range<usize>) -> Result<MultiValue> {
    let indexes = 0..matcher.capture_count().max(1);
    indexes.map(|index| matcher.capture(index, whole)).collect()
}

fn find(call: &Arguments) -> Result<MultiValue> {
    let (subject, pattern) = (call.string(1)?.as_bytes(), call.string(2)?.as_bytes());
    let from = start_offset(call, subject.len())?;
    let is_special = |byte| b"^$*+?.([%-".contains(byte);
    let (unanchored, is_anchored) = strip_anchor(&pattern);
    let mut matcher = Matcher::new(call.lua, &subject, unanchored);
    let found = if is_truthy(call.get(4)) || !until_nul(&pattern).iter().any(is_special) {
        let offset = memchr::memmem::find(&subject[from..], &pattern);
        offset.map(|offset| from + offset..from + offset + pattern.len())
    } else {
        matcher.search(starts(from, &subject, is_anchored))?
    };
    let Some(whole) = found else {
        return Value::Nil.into_lua_multi(call.lua);
    };
    let bounds = [whole.start + 1, whole.end].map(|bound| Ok(Value::Number(bound as f64)));
    let captures = (0..matcher.capture_count()).map(|index| matcher.capture(index, &whole));
    bounds.into_iter().chain(captures).collect()
}

fn first_match(call: &Arguments) -> Result<MultiValue> {
    let (subject, pattern) = (call.string(1)?.as_bytes(), call.string(2)?.as_bytes());
    let from = start_offset(call, subject.len())?;
    let (pattern, is_anchored) = strip_anchor(&pattern);
    let mut matcher = Matcher::new(call.lua, &subject, pattern);
    match matcher.search(starts(from, &subject, is_anchored))? {
        Some(whole) => captures(&matcher, &whole),
        None => Value::Nil.into_lua_multi(call.lua),
    }
}

/// One step of `gmatch`: the offset to go on from, and the captures if anything matched.
fn next_match(call: &Arguments) -> Result<(usize, MultiValue)> {
    let (subject, pattern) = (call.string(1)?.as_bytes(), call.string(2)?.as_bytes());
    let from = call.integer(3)? as usize;
    let mut matcher = Matcher::new(call.lua, &subject, &pattern);
    match matcher.search(starts(from, &subject, false))? {
        Some(whole) => Ok((whole.end.max(whole.start + 1), captures(&matcher, &whole)?)),
        None => Ok((from, MultiValue::new())),
    }
}

fn gsub(call: &Arguments, index: &Function) -> Result<(LuaString, i32)> {
    let (subject, pattern) = (call.string(1)?.as_bytes(), call.string(2)?.as_bytes());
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
        && let Some(whole) = matcher.search(starts(from, &subject, is_anchored))?
    {
        output.push(&subject[copied..whole.start])?;
        let matched = &subject[whole.clone()];
        match &template {
            Some(template) => expand(call, template, matched, &matcher, &whole, &mut output)?,
            None => match look_up(call, index, &matcher, &whole)? {
                Some(replacement) => output.push(&replacement.as_bytes())?,
                None => output.push(matched)?,
            },
        }
        (copied, from) = (whole.end, whole.end.max(whole.start + 1));
        count += 1;
    }
    output.push(&subject[copied..])?;
    Ok((call.lua.create_string(&*output)?, count))
}

/// Writes `template`, with `%0` for the match and `%1` to `%9` for its captures.
fn expand(
    call: &Arguments,
    mut template: &[u8],
    matched: &[u8],
    matcher: &Matcher,
    whole: &Range<usize>,
    output: &mut Buffer,
) -> Result<()> {
    while let Some(escape) = memchr::memchr(b'%', template) {
        budget::spend(1)?;
        output.push(&template[..escape])?;
        match template.get(escape + 1).copied().unwrap_or(0) {
            b'0' => output.push(matched)?,
            digit @ b'1'..=b'9' => {
                let capture = matcher.capture(usize::from(digit - b'1'), whole)?;
                output.push(&call.lua.unpack::<LuaString>(capture)?.as_bytes())?;
            }
            other => output.push(&[other])?,
        }
        template = template.get(escape + 2..).unwrap_or_default();
    }
    output.push(template)
}

/// What the table or function given to `gsub` has for a match. `None` keeps the match.
fn look_up(
    call: &Arguments,
    index: &Function,
    matcher: &Matcher,
    whole: &Range<usize>,
) -> Result<Option<LuaString>> {
    let value = match call.get(3) {
        Value::Table(table) if !table.has_metatable() => {
            table.raw_get(matcher.capture(0, whole)?)?
        }
        Value::Table(table) => call_back(call.lua, (index, table, matcher.capture(0, whole)?))?,
        function => call_back(call.lua, (function, captures(matcher, whole)?))?,
    };
    match to_text(call.lua, &value)? {
        None if is_truthy(&value) => Err(call.error(format!(
            "invalid replacement value (a {})",
            type_name(&value)
        ))),
        text => Ok(text),
    }
}
