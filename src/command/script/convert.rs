//! Replies as Lua values and Lua values as replies, under either protocol version.
//!
//! Tables are read raw, so no script code runs during a conversion.

use mlua::{IntoLua, Lua, Table, Value};

use super::arguments::{as_number, truncate};
use super::budget::{self, Reservation};
use super::exception::{Result, error_table};
use super::heap::{self, OBJECT_SIZE};
use crate::command::args::until_nul;
use crate::command::resp::{MAX_DEPTH, Protocol};
use crate::types::double;
use crate::{Bytes, Reply};

/// The deepest reply of a script, which leaves `EXEC` room to wrap it.
const MAX_NESTING: usize = MAX_DEPTH - 2;

/// What an allocator adds to a block, for its header and alignment.
const BLOCK_OVERHEAD: usize = 16;

/// What a script gets for a command's `reply`.
pub(super) fn to_lua(lua: &Lua, reply: &Reply, protocol: Protocol) -> Result<Value> {
    match reply {
        Reply::Integer(_) | Reply::Null => lua_value(lua, reply, protocol),
        _ => heap::allocating(lua, size_in_lua(reply), || lua_value(lua, reply, protocol)),
    }
}

/// At least the bytes that `reply` takes as a Lua value.
fn size_in_lua(reply: &Reply) -> usize {
    let content = match reply {
        Reply::Status(text)
        | Reply::Error(text)
        | Reply::Bulk(text)
        | Reply::Decimal(text)
        | Reply::BigNumber(text)
        | Reply::Verbatim { text, .. } => text.len(),
        Reply::Array(items) | Reply::Set(items) | Reply::Push(items) | Reply::Sequence(items) => {
            (items.iter().map(size_in_lua)).fold(0, usize::saturating_add)
        }
        Reply::Map(pairs) | Reply::NestedMap(pairs) | Reply::Pairs(pairs) => {
            let items = pairs.iter().flat_map(|(first, second)| [first, second]);
            items.map(size_in_lua).fold(0, usize::saturating_add)
        }
        Reply::Integer(_)
        | Reply::Double(_)
        | Reply::Boolean(_)
        | Reply::Null
        | Reply::NullArray => 0,
    };
    content.saturating_add(2 * OBJECT_SIZE)
}

fn lua_value(lua: &Lua, reply: &Reply, protocol: Protocol) -> Result<Value> {
    let is_resp3 = protocol == Protocol::Resp3;
    let text = |bytes: &[u8]| {
        budget::spend(bytes.len())?;
        lua.create_string(bytes).map(Value::String)
    };
    let tagged = |tag: &str, value| lua.create_table_from([(tag, value)]).map(Value::Table);
    let convert = |reply| lua_value(lua, reply, protocol);
    match reply {
        Reply::Status(line) => tagged("ok", text(line)?),
        Reply::Error(line) => {
            let table = error_table(lua, line)?;
            table.raw_set("ignore_error_stats_update", true)?;
            Ok(Value::Table(table))
        }
        Reply::Integer(number) => Ok(Value::Number(*number as f64)),
        Reply::Null | Reply::NullArray if is_resp3 => Ok(Value::Nil),
        Reply::Null | Reply::NullArray => Ok(Value::Boolean(false)),
        Reply::Boolean(truth) if is_resp3 => Ok(Value::Boolean(*truth)),
        Reply::Boolean(truth) => Ok(Value::Integer((*truth).into())),
        Reply::Double(number) if is_resp3 => tagged("double", Value::Number(*number)),
        Reply::Double(number) => text(&double::print(*number)),
        Reply::Decimal(_) if is_resp3 => tagged("double", reply.as_double().into_lua(lua)?),
        Reply::BigNumber(digits) if is_resp3 => tagged("big_number", text(digits)?),
        Reply::Verbatim { format, text: body } if is_resp3 => {
            let fields = [("string", text(body)?), ("format", text(format)?)];
            tagged(
                "verbatim_string",
                lua.create_table_from(fields)?.into_lua(lua)?,
            )
        }
        Reply::Bulk(bytes)
        | Reply::Decimal(bytes)
        | Reply::BigNumber(bytes)
        | Reply::Verbatim { text: bytes, .. } => text(bytes),
        Reply::Set(members) if is_resp3 => {
            let set = lua.create_table()?;
            for member in members {
                set.raw_set(convert(member)?, true)?;
            }
            tagged("set", Value::Table(set))
        }
        Reply::Map(entries) | Reply::NestedMap(entries) if is_resp3 => {
            let map = lua.create_table()?;
            for (name, value) in entries {
                map.raw_set(convert(name)?, convert(value)?)?;
            }
            tagged("map", Value::Table(map))
        }
        Reply::Array(items) | Reply::Set(items) | Reply::Push(items) | Reply::Sequence(items) => {
            sequence(lua, items.iter().map(convert))
        }
        Reply::Pairs(pairs) if is_resp3 => nested_pairs(lua, pairs, protocol),
        Reply::NestedMap(pairs) => nested_pairs(lua, pairs, protocol),
        Reply::Map(pairs) | Reply::Pairs(pairs) => {
            let items = pairs.iter().flat_map(|(first, second)| [first, second]);
            sequence(lua, items.map(convert))
        }
    }
}

fn nested_pairs(lua: &Lua, pairs: &[(Reply, Reply)], protocol: Protocol) -> Result<Value> {
    let pair = |(first, second): &(Reply, Reply)| {
        let items = [first, second].into_iter();
        sequence(lua, items.map(|item| lua_value(lua, item, protocol)))
    };
    sequence(lua, pairs.iter().map(pair))
}

/// A table of `items`, numbered from 1.
fn sequence(lua: &Lua, items: impl Iterator<Item = Result<Value>>) -> Result<Value> {
    let table = lua.create_table_with_capacity(items.size_hint().0, 0)?;
    for (index, item) in items.enumerate() {
        table.raw_seti(index + 1, item?)?;
    }
    Ok(Value::Table(table))
}

/// The reply for what a script returned, given the version that it chose with `redis.setresp`.
pub(super) fn to_reply(value: &Value, protocol: Protocol) -> Result<Reply> {
    let reservation = Reservation::default();
    ReplyBuilder {
        protocol,
        reservation,
    }
    .value(value, 0)
}

/// Counts what it builds, because a small table can refer to itself or to a long string many times.
struct ReplyBuilder {
    protocol: Protocol,
    reservation: Reservation,
}

impl ReplyBuilder {
    fn value(&mut self, value: &Value, depth: usize) -> Result<Reply> {
        Ok(match value {
            Value::String(text) => Reply::Bulk(self.copy(&text.as_bytes(), |text| text.into())?),
            Value::Boolean(truth) if self.protocol == Protocol::Resp3 => Reply::Boolean(*truth),
            Value::Boolean(true) => Reply::Integer(1),
            Value::Table(_) if depth >= MAX_NESTING => {
                Reply::Error(self.copy(b"ERR reached lua stack limit", one_line)?)
            }
            Value::Table(table) => budget::with_stack(|| self.table(table, depth + 1))?,
            other => as_number(other).map_or(Reply::Null, |n| Reply::Integer(truncate(n))),
        })
    }

    fn copy(&mut self, text: &[u8], clean: fn(&[u8]) -> Bytes) -> Result<Bytes> {
        self.reservation.grow(text.len() + BLOCK_OVERHEAD)?;
        Ok(clean(text))
    }

    /// The `len` elements of an aggregate, in a block of just their size.
    fn collect<S, T>(
        &mut self,
        len: usize,
        sources: impl Iterator<Item = Result<S>>,
        convert: impl Fn(&mut Self, S) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.reservation
            .grow(len * size_of::<T>() + BLOCK_OVERHEAD)?;
        let mut elements = Vec::with_capacity(len);
        for source in sources {
            elements.push(convert(self, source?)?);
        }
        Ok(elements)
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<Reply> {
        if let Some(reply) = self.tagged(table, depth)? {
            return Ok(reply);
        }
        // The reply ends at the first nil, which Lua's own length may lie far beyond.
        let len = table.sequence_values::<bool>().count();
        let items = self.collect(len, table.sequence_values(), |this, item| {
            this.value(&item, depth)
        });
        items.map(Reply::Array)
    }

    /// The reply of a table such as `{ok = 'OK'}`. The first tag in this order wins.
    fn tagged(&mut self, table: &Table, depth: usize) -> Result<Option<Reply>> {
        if let Value::String(line) = table.raw_get("err")? {
            let line = self.copy(until_nul(&line.as_bytes()), error_line)?;
            return Ok(Some(Reply::Error(line)));
        }
        if let Value::String(line) = table.raw_get("ok")? {
            let line = self.copy(until_nul(&line.as_bytes()), one_line)?;
            return Ok(Some(Reply::Status(line)));
        }
        if let Some(number) = as_number(&table.raw_get("double")?) {
            return Ok(Some(Reply::Double(number)));
        }
        if let Value::String(digits) = table.raw_get("big_number")? {
            return Ok(Some(Reply::BigNumber(
                self.copy(&digits.as_bytes(), one_line)?,
            )));
        }
        if let Value::Table(fields) = table.raw_get("verbatim_string")?
            && let Value::String(kind) = fields.raw_get("format")?
            && let Value::String(text) = fields.raw_get("string")?
        {
            let kind = kind.as_bytes();
            let format = std::array::from_fn(|at| *until_nul(&kind).get(at).unwrap_or(&b' '));
            let text = self.copy(&text.as_bytes(), |text| text.into())?;
            return Ok(Some(Reply::Verbatim { format, text }));
        }
        if let Value::Table(map) = table.raw_get("map")? {
            let len = map.pairs::<bool, bool>().count();
            let entries = self.collect(len, map.pairs(), |this, (name, value)| {
                Ok((this.value(&name, depth)?, this.value(&value, depth)?))
            });
            return Ok(Some(Reply::Map(entries?)));
        }
        if let Value::Table(set) = table.raw_get("set")? {
            let len = set.pairs::<bool, bool>().count();
            let members = self.collect(len, set.pairs(), |this, (member, _): (_, bool)| {
                this.value(&member, depth)
            });
            return Ok(Some(Reply::Set(members?)));
        }
        Ok(None)
    }
}

/// `text` with spaces for its line breaks, which would end a reply early.
pub(super) fn one_line(text: &[u8]) -> Bytes {
    let bytes = text
        .iter()
        .map(|byte| if is_break(byte) { b' ' } else { *byte });
    bytes.collect::<Vec<_>>().into()
}

fn error_line(text: &[u8]) -> Bytes {
    let end = text.iter().rposition(|byte| !is_break(byte));
    one_line(&text[..end.map_or(0, |last| last + 1)])
}

pub(super) fn is_break(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}
