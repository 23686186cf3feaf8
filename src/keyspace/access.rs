//! How a typed method reaches the engine, from a keyspace or from inside a transaction.

use std::iter;
use std::time::Duration;

use super::{Blocked, Few, Instance, ToBytes, with_slices};
use crate::engine::{Key, Message, Request, Txn, View};
use crate::sync::Arc;
use crate::{Error, Result};

/// The few things in which a keyspace and a transaction differ, and what follows from them.
pub(crate) trait Access: Sized {
    /// The key of this name in the selected database.
    fn key<'a>(&self, name: &'a [u8]) -> Key<'a>;

    fn read_key<R>(&self, key: &Key, read: impl FnOnce(View) -> Result<R>) -> Result<R>;

    fn write_keys<R>(&self, keys: &[Key], write: impl FnOnce(&mut Txn) -> Result<R>) -> Result<R>;

    /// The keyspace, if a call may wait for others to write to it.
    fn waits_in(&self) -> Option<&Arc<Instance>>;

    /// A faster [`write_keys`](Self::write_keys) for one key.
    fn write_key<R>(&self, key: &Key, write: impl FnOnce(&mut Txn) -> Result<R>) -> Result<R> {
        self.write_keys(&[*key], write)
    }

    /// [`read`](Self::read), for a brief look at a key that is likely to hold a string.
    #[inline(always)]
    fn read_lock_free<R>(
        &self,
        key: impl ToBytes,
        read: impl FnOnce(View) -> Result<R>,
    ) -> Result<R> {
        self.read(key, read)
    }

    /// Publishes `message`, and returns how many subscriptions it reaches.
    fn publish_message(&self, message: Message) -> Result<usize> {
        self.write_keys(&[], |txn| Ok(txn.publish(message)))
    }

    /// Runs `read` on each key, all at one instant.
    fn read_keys<R>(&self, keys: &[Key], read: impl Fn(View) -> R) -> Result<Vec<R>> {
        self.write_keys(keys, |txn| txn.view_each(keys, read))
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
        self.with_keys(keys, |keys| self.write_keys(keys, |txn| write(txn, keys)))
    }

    fn with_keys<R>(
        &self,
        names: impl IntoIterator<Item: ToBytes>,
        body: impl FnOnce(&[Key]) -> R,
    ) -> R {
        with_slices(names, |names| {
            body(&Few::from_iter(names.iter().map(|name| self.key(name))))
        })
    }

    /// Attempts a request for `keys`, and waits if that finds nothing.
    fn block<T: Send>(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        timeout: Option<Duration>,
        request: impl FnOnce(&[Key]) -> Result<Request<T>>,
    ) -> Blocked<T> {
        self.block_with(keys, timeout, |_, keys| request(keys))
    }

    /// [`block`](Self::block), for a request that depends on what its keys hold at first.
    fn block_with<T: Send>(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        timeout: Option<Duration>,
        request: impl FnOnce(&mut Txn, &[Key]) -> Result<Request<T>>,
    ) -> Blocked<T> {
        let call = self.write_many(keys, |txn, keys| {
            if keys.is_empty() {
                return Err(Error::InvalidArgument("there is no key to wait for"));
            }
            let mut request = request(txn, keys)?;
            Ok(match self.waits_in() {
                Some(instance) => Blocked::begun(txn.take_or_wait(request, timeout)?, instance),
                None => Blocked::settled(Ok(request.attempt(txn)?.map(|it| it.value))),
            })
        });
        call.unwrap_or_else(|error| Blocked::settled(Err(error)))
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
