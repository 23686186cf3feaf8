//! The bitmap commands.

use std::ops::Bound;

use super::prelude::*;
use crate::Error;
use crate::keyspace::Few;
use crate::ops::bitmap;
use crate::ops::bitmap::BitFieldOp;
use crate::types::bitfield::{BitField, Encoding, Overflow};
use crate::types::bitmap::BitOperator;
use crate::types::integer;
use crate::types::span::Span;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("bitcount", -2, READONLY, Read(bitcount)),
    Command::new("bitfield", -2, WRITE | DENYOOM, Data(bitfield)),
    Command::new("bitfield_ro", -2, READONLY | FAST, Read(bitfield_ro)),
    Command::new("bitop", -4, WRITE | DENYOOM, Data(bitop)).keys(2, -1, 1),
    Command::new("bitpos", -3, READONLY, Read(bitpos)),
    Command::new("getbit", 3, READONLY | FAST, Read(getbit)),
    Command::new("setbit", 4, WRITE | DENYOOM, Data(setbit)),
];

const OPERATORS: &[(&str, BitOperator)] = &[
    ("AND", BitOperator::And),
    ("OR", BitOperator::Or),
    ("XOR", BitOperator::Xor),
    ("NOT", BitOperator::Not),
    ("DIFF", BitOperator::Diff),
    ("DIFF1", BitOperator::Diff1),
    ("ANDOR", BitOperator::AndOr),
    ("ONE", BitOperator::One),
];

const OVERFLOWS: &[(&str, Overflow)] = &[
    ("WRAP", Overflow::Wrap),
    ("SAT", Overflow::Saturate),
    ("FAIL", Overflow::Fail),
];

type SpanOf = fn((Bound<i64>, Bound<i64>)) -> Span;
const UNITS: &[(&str, SpanOf)] = &[("BYTE", Span::bytes), ("BIT", Span::bits)];

fn getbit(key: View, mut args: Args) -> Outcome {
    Ok(bitmap::getbit(key, offset(args.bytes()?, 1)?)?.into())
}

fn setbit(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, offset) = (args.key()?, offset(args.bytes()?, 1)?);
    let bit = args.integer_or(0..=1, "bit is not an integer or out of range")?;
    Ok(bitmap::setbit(txn, &key, offset, bit == 1)?.into())
}

/// The offset that `word` gives as a count of `unit_bits`.
fn offset(word: &[u8], unit_bits: u32) -> Outcome<u32> {
    integer::parse(word)
        .and_then(|count| u32::try_from(count).ok()?.checked_mul(unit_bits))
        .ok_or(Refusal::Err("bit offset is not an integer or out of range"))
}

fn bitcount(key: View, mut args: Args) -> Outcome {
    let span = match args.len() {
        0 => Span::bytes(..),
        2 | 3 => {
            let ends = (
                Bound::Included(args.integer()?),
                Bound::Included(args.integer()?),
            );
            unit(args)?(ends)
        }
        _ => return Err(Refusal::SYNTAX),
    };
    Ok(bitmap::bitcount(key, span)?.into())
}

fn bitpos(key: View, mut args: Args) -> Outcome {
    let bit = match args.integer()? {
        bit @ (0 | 1) => bit == 1,
        _ => return Err(Refusal::Err("The bit argument must be 1 or 0.")),
    };
    let span = match args.len() {
        0 => Span::bytes(..),
        1 => Span::bytes(args.integer()?..),
        2 | 3 => {
            // Redis reads the unit before the end.
            let (start, mut end) = (args.integer()?, args);
            args.bytes()?;
            unit(args)?((Bound::Included(start), Bound::Included(end.integer()?)))
        }
        _ => return Err(Refusal::SYNTAX),
    };
    Ok(bitmap::bitpos(key, bit, span)?.map_or(Reply::Integer(-1), Reply::from))
}

fn unit(mut args: Args) -> Outcome<SpanOf> {
    if args.is_empty() {
        Ok(Span::bytes)
    } else {
        args.one_of(UNITS)
    }
}

fn bitop(txn: &mut Txn, mut args: Args) -> Outcome {
    let name = args.rest[0];
    let (operator, destination) = (args.one_of(OPERATORS)?, args.key()?);
    let len = bitmap::bitop(txn, operator, &destination, &args.remaining_keys()?);
    len.map(Reply::from)
        .map_err(|error| match (error, operator) {
            (Error::InvalidArgument(_), BitOperator::Not) => {
                Refusal::Err("BITOP NOT must be called with a single source key.")
            }
            (Error::InvalidArgument(_), _) => {
                let name = name.to_ascii_uppercase();
                Refusal::err(
                    [
                        b"BITOP ",
                        &name[..],
                        b" must be called with at least two source keys.",
                    ]
                    .concat(),
                )
            }
            (other, _) => other.into(),
        })
}

fn bitfield(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(bitmap::bitfield(txn, &args.key()?, &steps(args)?)?.into())
}

fn bitfield_ro(key: View, args: Args) -> Outcome {
    let read = |step| match step {
        BitFieldOp::Get(field) => Ok(field),
        _ => Err(Refusal::Err("BITFIELD_RO only supports the GET subcommand")),
    };
    let fields: Few<_> = steps(args)?.into_iter().map(read).collect::<Outcome<_>>()?;
    Ok(bitmap::bitfield_ro(key, &fields)?.into())
}

fn steps(mut args: Args) -> Outcome<Few<BitFieldOp>> {
    let (mut steps, mut overflow) = (Few::new(), Overflow::default());
    while !args.is_empty() {
        if args.accept_with("OVERFLOW", 1) {
            overflow = args
                .accept_any(OVERFLOWS)
                .ok_or(Refusal::Err("Invalid OVERFLOW type specified"))?;
        } else if args.accept_with("GET", 2) {
            steps.push(BitFieldOp::Get(field(&mut args)?));
        } else if args.accept_with("SET", 3) {
            steps.push(BitFieldOp::Set(
                field(&mut args)?,
                args.integer()?,
                overflow,
            ));
        } else if args.accept_with("INCRBY", 3) {
            steps.push(BitFieldOp::Add(
                field(&mut args)?,
                args.integer()?,
                overflow,
            ));
        } else {
            return Err(Refusal::SYNTAX);
        }
    }
    Ok(steps)
}

fn field(args: &mut Args) -> Outcome<BitField> {
    let encoding = Encoding::parse(args.bytes()?).ok_or(Refusal::Err(
        "Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
    ))?;
    let offset = match args.bytes()? {
        [b'#', fields @ ..] => offset(fields, encoding.bits())?,
        bits => offset(bits, 1)?,
    };
    Ok(BitField { encoding, offset })
}
