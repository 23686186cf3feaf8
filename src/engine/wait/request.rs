//! What a waiter wants done, as `ops` describes it to the engine.

use smallvec::SmallVec;

use crate::engine::store::{Key, OwnedKey};
use crate::engine::time::Millis;
use crate::engine::txn::Txn;
use crate::types::object::Kind;
use crate::{Error, Result};

pub(super) type Attempt<T> = Box<dyn FnMut(&mut Txn, &[Key]) -> Result<Option<Taken<T>>> + Send>;
pub(super) type Forecast = Box<dyn Fn(&mut Txn, &[Key]) -> Option<Millis> + Send + Sync>;
pub(super) type GiveBack = Box<dyn FnOnce(&mut Txn, &[Key]) -> Result<()> + Send>;

/// Which changes to a key are worth another attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wanted {
    /// Those that leave it with a value of this kind.
    Value(Kind),
    /// All, its removal too.
    AnyChange,
}

pub(crate) struct Request<T> {
    /// Every key that an attempt may open.
    pub(super) keys: Box<[OwnedKey]>,
    /// How many of the keys, from the first, are waited for.
    pub(super) awaited: usize,
    pub(super) wanted: Wanted,
    pub(super) attempt: Attempt<T>,
    pub(super) forecast: Option<Forecast>,
    pub(super) is_counted: bool,
}

impl<T: 'static> Request<T> {
    /// Waits for any of `keys`. Each `attempt` gets them all, locked, and gives `None` to wait on.
    pub(crate) fn new(
        keys: &[Key],
        wanted: Wanted,
        attempt: impl FnMut(&mut Txn, &[Key]) -> Result<Option<Taken<T>>> + Send + 'static,
    ) -> Self {
        Self {
            keys: keys.iter().map(OwnedKey::from).collect(),
            awaited: keys.len(),
            wanted,
            attempt: Box::new(attempt),
            forecast: None,
            is_counted: true,
        }
    }

    pub(super) fn nothing() -> Self {
        Self::new(&[], Wanted::AnyChange, |_, _| Ok(None))
    }

    /// Waits for the first key alone, and only uses the others.
    pub(crate) fn awaiting_first(self) -> Self {
        Self { awaited: 1, ..self }
    }

    /// For a request that blocks nobody, and so is not counted among the blocked calls.
    pub(crate) fn in_background(self) -> Self {
        let is_counted = false;
        Self { is_counted, ..self }
    }

    /// For a request that time alone may satisfy, or whose attempts leave a trace. While it waits,
    /// `forecast` says from when an attempt would end the wait, if no key changes before that.
    pub(crate) fn with_forecast(
        self,
        forecast: impl Fn(&mut Txn, &[Key]) -> Option<Millis> + Send + Sync + 'static,
    ) -> Self {
        let forecast = Some(Box::new(forecast) as _);
        Self { forecast, ..self }
    }

    /// Lets `explain` find a value that stands for an error, while the keys are still locked.
    pub(crate) fn or_else(
        self,
        explain: impl Fn(&mut Txn, &[Key], Error) -> Result<T> + Send + 'static,
    ) -> Self {
        let mut attempt = self.attempt;
        let attempt = Box::new(move |txn: &mut Txn, keys: &[Key]| {
            attempt(txn, keys).or_else(|error| Ok(Some(Taken::seen(explain(txn, keys, error)?))))
        });
        Self { attempt, ..self }
    }

    pub(crate) fn map<U>(self, convert: impl Fn(T) -> U + Send + 'static) -> Request<U> {
        let mut attempt = self.attempt;
        Request {
            keys: self.keys,
            awaited: self.awaited,
            wanted: self.wanted,
            forecast: self.forecast,
            is_counted: self.is_counted,
            attempt: Box::new(move |txn, keys| {
                Ok(attempt(txn, keys)?.map(|taken| Taken {
                    value: convert(taken.value),
                    give_back: taken.give_back,
                }))
            }),
        }
    }

    pub(crate) fn attempt(&mut self, txn: &mut Txn) -> Result<Option<Taken<T>>> {
        (self.attempt)(txn, &borrowed(&self.keys))
    }
}

/// What an attempt has found.
pub(crate) struct Taken<T> {
    pub(crate) value: T,
    pub(super) give_back: Option<GiveBack>,
}

impl<T> Taken<T> {
    /// A value that is still in its key, so that nothing is lost if nobody collects it.
    pub(crate) fn seen(value: T) -> Self {
        Self {
            value,
            give_back: None,
        }
    }

    /// A value that has left its key, and how to return it if nobody collects it.
    pub(crate) fn removed(
        value: T,
        give_back: impl FnOnce(&mut Txn, &[Key]) -> Result<()> + Send + 'static,
    ) -> Self {
        Self {
            value,
            give_back: Some(Box::new(give_back)),
        }
    }
}

pub(super) fn borrowed(keys: &[OwnedKey]) -> SmallVec<[Key<'_>; 4]> {
    keys.iter().map(OwnedKey::as_key).collect()
}
