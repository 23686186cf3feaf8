//! A reply as redis-rs would have parsed it off the wire.
//!
//! Common replies skip the wire. The rest go through redis-rs's own parser, which is the only way
//! to build its errors.

use redis::{RedisResult, Value};

use crate::Reply;
use crate::resp::Protocol::{self, Resp2, Resp3};
use crate::resp::encode_reply;
use crate::types::double;

/// `reply` is one reply, and so no [`Reply::Sequence`].
pub(super) fn to_value(reply: &Reply, protocol: Protocol) -> RedisResult<Value> {
    let value = |reply| to_value(reply, protocol);
    Ok(match (reply, protocol) {
        (Reply::Status(_), _) if reply.is_ok() => Value::Okay,
        (Reply::Status(line), _) if is_word(line) => {
            Value::SimpleString(String::from_utf8_lossy(line).into())
        }
        (Reply::Integer(number), _) => Value::Int(*number),
        (Reply::Bulk(bytes), _) => Value::BulkString(bytes.to_vec()),
        (Reply::Null | Reply::NullArray, _) => Value::Nil,
        (Reply::Double(number), Resp2) => Value::BulkString(double::print(*number).to_vec()),
        (Reply::Double(number), Resp3) => Value::Double(*number),
        (Reply::Array(items), _) | (Reply::Set(items), Resp2) => Value::Array(each(items, value)?),
        (Reply::Set(members), Resp3) => Value::Set(each(members, value)?),
        (Reply::Map(pairs) | Reply::Pairs(pairs), Resp2) => {
            let pairs = each(pairs, |(first, second)| Ok([value(first)?, value(second)?]))?;
            Value::Array(pairs.into_flattened())
        }
        (Reply::Map(pairs) | Reply::NestedMap(pairs), Resp3) => {
            Value::Map(each(pairs, |(name, item)| {
                Ok((value(name)?, value(item)?))
            })?)
        }
        (Reply::NestedMap(pairs), Resp2) | (Reply::Pairs(pairs), Resp3) => {
            Value::Array(each(pairs, |(first, second)| {
                Ok(Value::Array(vec![value(first)?, value(second)?]))
            })?)
        }
        _ => over_the_wire(reply, protocol)?,
    })
}

fn is_word(line: &[u8]) -> bool {
    line.iter().all(u8::is_ascii_alphabetic)
}

/// Allocates once, where collecting results would grow by steps.
fn each<'a, T, U>(
    items: &'a [T],
    convert: impl Fn(&'a T) -> RedisResult<U>,
) -> RedisResult<Vec<U>> {
    let mut converted = Vec::with_capacity(items.len());
    for item in items {
        converted.push(convert(item)?);
    }
    Ok(converted)
}

#[cold]
fn over_the_wire(reply: &Reply, protocol: Protocol) -> RedisResult<Value> {
    let mut wire = Vec::new();
    encode_reply(reply, protocol, &mut wire);
    redis::parse_redis_value(&wire)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_the_wire_changes_no_value() {
        let mut replies = vec![
            Reply::ok(),
            Reply::status("QUEUED"),
            Reply::status(""),
            Reply::status("two\r\nlines"),
            Reply::error("WRONGTYPE no"),
            Reply::Integer(i64::MIN),
            Reply::bulk(&b"\xff\r\n"[..]),
            Reply::Null,
            Reply::NullArray,
            Reply::Decimal("1.10".into()),
            Reply::Boolean(true),
            Reply::BigNumber("12345678901234567890123".into()),
            Reply::text("some text"),
        ];
        replies.extend([0.1, 3.0, 1e300, 5e-324, f64::NEG_INFINITY].map(Reply::Double));
        for _depth in 0..2 {
            let items = replies.clone();
            let pairs: Vec<_> = items.iter().cloned().zip(items[1..].to_vec()).collect();
            replies.extend([Reply::Array, Reply::Set].map(|of| of(items.clone())));
            replies
                .extend([Reply::Map, Reply::NestedMap, Reply::Pairs].map(|of| of(pairs.clone())));
        }
        for (reply, protocol) in replies.iter().flat_map(|it| [(it, Resp2), (it, Resp3)]) {
            let parsed = over_the_wire(reply, protocol).unwrap();
            assert_eq!(to_value(reply, protocol).unwrap(), parsed, "{protocol:?}");
        }
    }
}
