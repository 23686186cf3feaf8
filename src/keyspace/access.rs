//! How a typed method reaches the engine, from a keyspace or from inside a transaction.

use smallvec::SmallVec;

use super::convert::ToBytes;
use crate::Result;
use crate::engine::{Key, Txn, View};

/// A list of arguments, which is usually short.
pub(crate) type Few<T> = SmallVec<[T; 8]>;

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
            let names = std::iter::once(destination.as_ref()).chain(sources.iter().copied());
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
    // Collecting would copy each list once more, which costs as much as a lookup.
    let mut owned = Few::new();
    items.into_iter().for_each(|item| owned.push(item));
    let mut converted = Few::new();
    owned
        .iter()
        .for_each(|item| converted.push(item.to_bytes()));
    let mut slices = Few::new();
    converted
        .iter()
        .for_each(|bytes| slices.push(bytes.as_ref()));
    body(&slices)
}
