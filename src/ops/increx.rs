//! A counter with bounds and a deadline, written once for integers and for floats.

use super::expiry::NewDeadline;
use super::number::Number;
use crate::engine::{Key, Txn};
use crate::{Error, Result};

/// The values that a counter may take.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bounds<N> {
    min: N,
    max: N,
}

impl<N: Number> Bounds<N> {
    pub(crate) fn new(min: Option<N>, max: Option<N>) -> Result<Self> {
        let (least, greatest) = N::extremes();
        let (min, max) = (min.unwrap_or(least), max.unwrap_or(greatest));
        if min > max {
            return Err(Error::InvalidArgument("the lower bound is above the upper"));
        }
        Ok(Self { min, max })
    }

    /// The sum, or else the bound that it passes.
    fn add(self, value: N, amount: N) -> Result<N, N> {
        match value.plus(amount) {
            Some(sum) if sum < self.min => Err(self.min),
            Some(sum) if sum > self.max => Err(self.max),
            Some(sum) => Ok(sum),
            None if amount < N::ZERO => Err(self.min),
            None => Err(self.max),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct IncrMode<N> {
    pub(crate) bounds: Bounds<N>,
    pub(crate) saturate: bool,
    pub(crate) deadline: NewDeadline,
    pub(crate) keep_existing_deadline: bool,
}

/// What [`increx`](crate::data::CounterMethods::increx) did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Increment<N> {
    /// The counter's value afterwards.
    pub value: N,
    /// How much was added, which is zero if the bounds rejected the amount.
    pub applied: N,
}

/// Adds `amount`. A sum out of bounds is cut to them if `mode` says so, and otherwise rejected,
/// which leaves the key and its deadline as they are.
pub(crate) fn increx<N: Number>(
    txn: &mut Txn,
    key: &Key,
    amount: N,
    mode: IncrMode<N>,
) -> Result<Increment<N>> {
    let deadline = mode.deadline.resolve(txn)?;
    let mut key = txn.open(key)?;
    let old = N::stored_in(key.view().text()?)?;
    let (least, greatest) = N::extremes();
    if old < least || old > greatest {
        return Err(Error::Conversion("a finite number".into()));
    }
    let value = match mode.bounds.add(old, amount) {
        Ok(sum) => sum,
        Err(bound) if mode.saturate => bound,
        Err(_) => {
            return Ok(Increment {
                value: old,
                applied: N::ZERO,
            });
        }
    };
    let applied = value.minus(old).ok_or(N::OUT_OF_RANGE)?;

    let keeps_deadline = deadline == NewDeadline::Keep
        || (mode.keep_existing_deadline && key.view().deadline().is_some());
    let deadline = deadline.for_key(key.view());
    if keeps_deadline || deadline.is_none_or(|deadline| deadline > key.now()) {
        key.update_text(&value.print())?;
        key.notify(N::EVENT);
    }
    if !keeps_deadline {
        key.set_deadline(deadline);
    }
    Ok(Increment { value, applied })
}
