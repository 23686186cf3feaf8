//! How a typed method reaches the engine, from a keyspace or from inside a transaction.

use std::{array, iter};

use either::Either::{self, Left, Right};
use smallvec::SmallVec;

use super::convert::ToBytes;
use crate::Result;
use crate::engine::{Key, Txn, View};

/// A list of arguments, which is usually short.
pub(crate) type Few<T> = SmallVec<[T; FEW]>;

const FEW: usize = 8;

/// The three things in which a keyspace and a transaction differ, and what follows from them.
pub(crate) trait Access: Sized {
    /// The key of this name in the selected database.
    fn key<'a>(&self, name: &'a [u8]) -> Key<'a>;

    fn read_key<R>(&self, key: &Key, read: impl FnOnce(View) -> Result<R>) -> Result<R>;

    fn write_keys<R>(&self, keys: &[Key], write: impl FnOnce(&mut Txn) -> Result<R>) -> Result<R>;

    /// A faster [`write_keys`](Self::write_keys) for one key.
    fn write_key<R>(&self, key: &Key, write: impl FnOnce(&mut Txn) -> Result<R>) -> Result<R> {
        self.write_keys(&[*key], write)
    }

    #[inline(always)]
    fn read<R>(&self, key: impl ToBytes, read: impl FnOnce(View) -> Result<R>) -> Result<R> {
        self.read_key(&self.key(key.to_bytes().as_ref()), read)
    }

    #[inline(always)]
    fn write<R>(
        &self,
        key: impl ToBytes,
        write: impl FnOnce(&mut Txn, &Key) -> Result<R>,
    ) -> Result<R> {
        let name = key.to_bytes();
        let key = self.key(name.as_ref());
        self.write_key(
            &key,
            #[inline(always)]
            |txn| write(txn, &key),
        )
    }

    fn write_two<R>(
        &self,
        first: impl ToBytes,
        second: impl ToBytes,
        write: impl FnOnce(&mut Txn, &Key, &Key) -> Result<R>,
    ) -> Result<R> {
        let names = (first.to_bytes(), second.to_bytes());
        let keys = [self.key(names.0.as_ref()), self.key(names.1.as_ref())];
        self.write_keys(&keys, |txn| write(txn, &keys[0], &keys[1]))
    }

    fn write_many<R>(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        write: impl FnOnce(&mut Txn, &[Key]) -> Result<R>,
    ) -> Result<R> {
        with_slices(keys, |names| {
            let keys: Few<_> = names.iter().map(|name| self.key(name)).collect();
            self.write_keys(&keys, |txn| write(txn, &keys))
        })
    }

    fn write_into<R>(
        &self,
        destination: impl ToBytes,
        sources: impl IntoIterator<Item: ToBytes>,
        write: impl FnOnce(&mut Txn, &Key, &[Key]) -> Result<R>,
    ) -> Result<R> {
        let destination = destination.to_bytes();
        with_slices(sources, |sources| {
            let names = iter::once(destination.as_ref()).chain(sources.iter().copied());
            let keys: Few<_> = names.map(|name| self.key(name)).collect();
            self.write_keys(&keys, |txn| write(txn, &keys[0], &keys[1..]))
        })
    }
}

/// Converts `items` before any lock is taken, and lends their bytes to `body`.
#[inline]
pub(crate) fn with_slices<R>(
    items: impl IntoIterator<Item: ToBytes>,
    body: impl FnOnce(&[&[u8]]) -> R,
) -> R {
    // Filling three `Few`s costs as much as a lookup. Work on arrays is unrolled, and mostly
    // disappears when the caller's length is a constant.
    let mut items = items.into_iter().fuse();
    let first: [_; FEW] = array::from_fn(|_| items.next());
    if let Some(next) = items.next() {
        let all: Vec<_> = (first.into_iter().flatten().chain([next]).chain(items)).collect();
        let converted: Vec<_> = all.iter().map(ToBytes::to_bytes).collect();
        return body(&Vec::from_iter(converted.iter().map(AsRef::as_ref)));
    }
    let converted: [_; FEW] = array::from_fn(|at| first[at].as_ref().map(ToBytes::to_bytes));
    let (mut slices, mut len) = ([&[][..]; FEW], 0);
    while let Some(Some(bytes)) = converted.get(len) {
        slices[len] = bytes.as_ref();
        len += 1;
    }
    body(&slices[..len])
}

/// Tells a single item, which is the usual case and needs no list, from any other number.
#[inline(always)]
pub(super) fn one_or_list<T>(items: impl IntoIterator<Item = T>) -> Either<T, Few<T>> {
    let mut items = items.into_iter().fuse();
    match (items.next(), items.next()) {
        (Some(only), None) => Left(only),
        (first, second) => Right(first.into_iter().chain(second).chain(items).collect()),
    }
}
