//! INCREX, whose options differ from SET's: each comes at most once, and its bounds are integers
//! or floats according to its increment.

use super::deadline::{UNITS, Unit};
use super::prelude::*;
use crate::Error;
use crate::engine::Key;
use crate::ops::expiry::NewDeadline;
use crate::ops::increx::{self, Bounds, IncrMode, Increment};
use crate::ops::number::Number;
use crate::types::long_double::LongDouble;

#[derive(Clone, Copy)]
enum Amount {
    Integer(i64),
    Float(LongDouble),
}

#[derive(Default)]
struct Options<'a> {
    amount: Option<Amount>,
    min: Option<&'a [u8]>,
    max: Option<&'a [u8]>,
    saturate: bool,
    expiry: Option<(Unit, &'a [u8])>,
    persist: bool,
    keep_existing_deadline: bool,
}

pub(super) fn increx(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    let options = Options::parse(args)?;
    match options.amount.unwrap_or(Amount::Integer(1)) {
        Amount::Integer(amount) => {
            let Increment { value, applied } = add(txn, &key, amount, &options)?;
            Ok((value, applied).into())
        }
        Amount::Float(amount) => {
            let Increment { value, applied } = add(txn, &key, amount, &options)?;
            Ok(Reply::array(
                [value, applied].map(|number| Reply::Decimal(number.print())),
            ))
        }
    }
}

fn add<N: Number>(txn: &mut Txn, key: &Key, amount: N, options: &Options) -> Outcome<Increment<N>> {
    increx::increx(txn, key, amount, options.mode()?).map_err(|error| match error {
        Error::Overflow => Refusal::Err("applied increment would overflow"),
        Error::NotFinite => Refusal::Err("applied increment would be Infinity"),
        Error::Conversion(_) => Refusal::Err("value cannot be Infinity"),
        other => other.into(),
    })
}

impl<'a> Options<'a> {
    fn parse(mut args: Args<'a>) -> Outcome<Self> {
        let mut it = Self::default();
        while !args.is_empty() {
            let has_deadline = it.expiry.is_some() || it.persist;
            if it.amount.is_none() && args.accept("BYINT") {
                it.amount = Some(Amount::Integer(number("Increment", args.bytes()?)?));
            } else if it.amount.is_none() && args.accept("BYFLOAT") {
                let amount: LongDouble = number("Increment", args.bytes()?)?;
                if !amount.is_finite() {
                    return Err(Refusal::Err("BYFLOAT increment cannot be Infinity"));
                }
                it.amount = Some(Amount::Float(amount));
            } else if it.min.is_none() && args.accept("LBOUND") {
                it.min = Some(args.bytes()?);
            } else if it.max.is_none() && args.accept("UBOUND") {
                it.max = Some(args.bytes()?);
            } else if !it.saturate && args.accept("SATURATE") {
                it.saturate = true;
            } else if !it.keep_existing_deadline && !it.persist && args.accept("ENX") {
                it.keep_existing_deadline = true;
            } else if !it.keep_existing_deadline && !has_deadline && args.accept("PERSIST") {
                it.persist = true;
            } else if !has_deadline {
                it.expiry = Some((args.one_of(UNITS)?, args.bytes()?));
            } else {
                return Err(Refusal::SYNTAX);
            }
        }
        Ok(it)
    }

    fn mode<N: Number>(&self) -> Outcome<IncrMode<N>> {
        let min = self.min.map(|word| number("LBOUND", word)).transpose()?;
        let max = self.max.map(|word| number("UBOUND", word)).transpose()?;
        let bounds = Bounds::new(min, max)
            .map_err(|_| Refusal::Err("LBOUND can't be greater than UBOUND"))?;
        let deadline = match self.expiry {
            Some((unit, word)) => NewDeadline::Set(unit.positive(word)?),
            None if self.keep_existing_deadline => {
                return Err(Refusal::Err("ENX flag requires an expiration"));
            }
            None if self.persist => NewDeadline::Clear,
            None => NewDeadline::Keep,
        };
        Ok(IncrMode {
            bounds,
            saturate: self.saturate,
            deadline,
            keep_existing_deadline: self.keep_existing_deadline,
        })
    }
}

fn number<N: Number>(role: &str, word: &[u8]) -> Outcome<N> {
    N::parse(word).map_err(|error| match error {
        Error::NotAFloat => Refusal::err(format!("{role} is not a valid float")),
        _ => Refusal::err(format!("{role} is not an integer or out of range")),
    })
}
