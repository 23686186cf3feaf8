//! Writes requests and replies. No text that they hold can break the framing.

use super::Protocol::{self, Resp2, Resp3};
use crate::Reply;
use crate::types::double;

/// Appends a request, the command's name and then its arguments, to `output`.
///
/// ```
/// let mut output = Vec::new();
/// larder::resp::encode_request(&["GET", "k"], &mut output);
/// assert_eq!(output, b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n");
/// ```
pub fn encode_request(arguments: &[impl AsRef<[u8]>], output: &mut Vec<u8>) {
    number(b'*', arguments.len(), output);
    for argument in arguments {
        bulk(argument.as_ref(), output);
    }
}

/// Appends `reply` to `output`, as Redis writes it under `protocol`.
///
/// A CR or LF in a status or an error becomes a space, as in Redis.
///
/// ```
/// use larder::{Reply, resp::{Protocol, encode_reply}};
///
/// let mut output = Vec::new();
/// encode_reply(&Reply::Null, Protocol::Resp2, &mut output);
/// encode_reply(&Reply::Null, Protocol::Resp3, &mut output);
/// assert_eq!(output, b"$-1\r\n_\r\n");
/// ```
pub fn encode_reply(reply: &Reply, protocol: Protocol, output: &mut Vec<u8>) {
    match (reply, protocol) {
        (Reply::Status(text), _) => line(b'+', text, output),
        (Reply::Error(text), _) => line(b'-', text, output),
        (Reply::Integer(value), _) => number(b':', *value, output),
        (Reply::Bulk(bytes), _)
        | (
            Reply::Decimal(bytes) | Reply::BigNumber(bytes) | Reply::Verbatim { text: bytes, .. },
            Resp2,
        ) => {
            bulk(bytes, output);
        }
        (Reply::Decimal(digits), Resp3) => line(b',', digits, output),
        (Reply::BigNumber(digits), Resp3) => line(b'(', digits, output),
        (Reply::Verbatim { format, text }, Resp3) => {
            number(b'=', format.len() + 1 + text.len(), output);
            append(&[format, b":", text, b"\r\n"], output);
        }
        (Reply::Null, Resp2) => line(b'$', b"-1", output),
        (Reply::NullArray, Resp2) => line(b'*', b"-1", output),
        (Reply::Null | Reply::NullArray, Resp3) => line(b'_', b"", output),
        (Reply::Double(value), Resp2) => bulk(&double::print(*value), output),
        (Reply::Double(value), Resp3) => line(b',', &double::print(*value), output),
        (Reply::Boolean(truth), Resp2) => number(b':', u8::from(*truth), output),
        (Reply::Boolean(truth), Resp3) => line(b'#', if *truth { b"t" } else { b"f" }, output),
        (Reply::Array(items), _) | (Reply::Set(items) | Reply::Push(items), Resp2) => {
            aggregate(b'*', items, protocol, output);
        }
        (Reply::Set(members), Resp3) => aggregate(b'~', members, protocol, output),
        (Reply::Push(items), Resp3) => aggregate(b'>', items, protocol, output),
        (Reply::Map(pairs) | Reply::Pairs(pairs), Resp2) => {
            number(b'*', 2 * pairs.len(), output);
            each_pair(b"", pairs, protocol, output);
        }
        (Reply::Map(pairs) | Reply::NestedMap(pairs), Resp3) => {
            number(b'%', pairs.len(), output);
            each_pair(b"", pairs, protocol, output);
        }
        (Reply::NestedMap(pairs), Resp2) | (Reply::Pairs(pairs), Resp3) => {
            number(b'*', pairs.len(), output);
            each_pair(b"*2\r\n", pairs, protocol, output);
        }
        (Reply::Sequence(replies), _) => each(replies, protocol, output),
    }
}

fn aggregate(kind: u8, items: &[Reply], protocol: Protocol, output: &mut Vec<u8>) {
    number(kind, items.len(), output);
    each(items, protocol, output);
}

fn each(replies: &[Reply], protocol: Protocol, output: &mut Vec<u8>) {
    for reply in replies {
        encode_reply(reply, protocol, output);
    }
}

fn each_pair(prefix: &[u8], pairs: &[(Reply, Reply)], protocol: Protocol, output: &mut Vec<u8>) {
    for (first, second) in pairs {
        output.extend_from_slice(prefix);
        encode_reply(first, protocol, output);
        encode_reply(second, protocol, output);
    }
}

fn bulk(bytes: &[u8], output: &mut Vec<u8>) {
    number(b'$', bytes.len(), output);
    append(&[bytes, b"\r\n"], output);
}

fn number(kind: u8, value: impl itoa::Integer, output: &mut Vec<u8>) {
    append(
        &[
            &[kind],
            itoa::Buffer::new().format(value).as_bytes(),
            b"\r\n",
        ],
        output,
    );
}

fn line(kind: u8, text: &[u8], output: &mut Vec<u8>) {
    output.push(kind);
    output.extend(text.iter().map(|&byte| {
        if matches!(byte, b'\r' | b'\n') {
            b' '
        } else {
            byte
        }
    }));
    output.extend_from_slice(b"\r\n");
}

#[inline]
fn append(parts: &[&[u8]], output: &mut Vec<u8>) {
    output.reserve(parts.iter().map(|part| part.len()).sum());
    for part in parts {
        output.extend_from_slice(part);
    }
}
