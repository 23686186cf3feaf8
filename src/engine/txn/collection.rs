//! The write guard for collections.
//!
//! A [`Writer`] lends its collection for reading only. Each type's mutators are in a file of their
//! own, with the element-level change that they record. Dropping the writer settles the key:
//! it is created, charged for its new size, or removed if it is now empty.

use std::iter;

use std::mem;
use std::ops::Deref;

use super::{KeyGuard, Txn};
use crate::Result;
use crate::engine::effect::{Change, RemovalCause};
use crate::engine::pubsub::Event;
use crate::engine::store::{Entry, Key, Lane};
use crate::engine::view::Shared;
use crate::types::object::Collection;
use crate::types::text::MAX_LEN;

/// About what a collection spends on an element beside its bytes.
const ELEMENT_OVERHEAD: usize = 8;

impl<'e> Txn<'_, 'e> {
    /// Opens a collection for changes that need no admission, such as removing elements.
    #[inline(always)]
    pub(crate) fn write<'g, T: Collection>(
        &'g mut self,
        key: &Key<'g>,
    ) -> Result<Option<Writer<'g, 'e, T>>> {
        let key = self.open(key)?;
        let size = size_as::<T>(&key)?;
        Ok(key.exists().then(|| Writer::new(key, size)))
    }

    /// Opens a collection, empty if the key is missing, and admits the elements that may be added.
    /// Nothing that is done with the writer can fail.
    #[inline(always)]
    pub(crate) fn grow<'g, 'a, T: Collection>(
        &'g mut self,
        key: &Key<'g>,
        incoming: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Writer<'g, 'e, T>> {
        self.grow_indexed(key, incoming, 0)
    }

    /// [`grow`](Self::grow), for elements that also take `index_bytes` in an index.
    #[inline(always)]
    pub(crate) fn grow_indexed<'g, 'a, T: Collection>(
        &'g mut self,
        key: &Key<'g>,
        incoming: impl IntoIterator<Item = &'a [u8]>,
        index_bytes: usize,
    ) -> Result<Writer<'g, 'e, T>> {
        let mut key = self.open(key)?;
        let size = size_as::<T>(&key)?;
        admit_elements(&mut key, size, incoming, index_bytes)?;
        Ok(Writer::new(key, size))
    }

    /// Opens a collection for elements that were taken from it. Being full is no reason to lose them.
    pub(crate) fn take_back<'g, T: Collection>(
        &'g mut self,
        key: &Key<'g>,
    ) -> Result<Writer<'g, 'e, T>> {
        let key = self.open(key)?;
        let size = size_as::<T>(&key)?;
        Ok(Writer::new(key, size))
    }

    /// A collection to read while other keys are opened. Drop it before writing to the same key,
    /// or the write has to copy it.
    pub(crate) fn share<T: Collection>(&mut self, key: &Key) -> Result<Option<Shared<T>>> {
        self.view(key)?.share()
    }
}

/// The size of the key's entry, or of a new one, if it may hold a `T`. This is a use of the key.
#[inline(always)]
fn size_as<T: Collection>(key: &KeyGuard) -> Result<usize> {
    let view = key.view();
    Ok(match view.get::<T>()?.zip(view.entry()) {
        Some((collection, entry)) => entry.own_size() + collection.heap_bytes(),
        None => Entry::size_with_object(key.key.name.len().min(MAX_LEN), 0, false),
    })
}

/// Admits `elements` to an entry of `size` bytes.
#[inline(always)]
fn admit_elements<'a>(
    key: &mut KeyGuard,
    mut size: usize,
    elements: impl IntoIterator<Item = &'a [u8]>,
    index_bytes: usize,
) -> Result<()> {
    key.check_name()?;
    for element in elements {
        KeyGuard::check_length(element)?;
        size = size.saturating_add(element.len() + ELEMENT_OVERHEAD);
    }
    size = size.saturating_add(index_bytes);
    key.admit(size, key.position.map_or(Lane::Untimed, |at| at.lane))
}

/// A collection that is locked for writing.
pub(crate) struct Writer<'g, 'e, T: Collection> {
    pub(super) key: KeyGuard<'g, 'e>,
    /// The collection of a key that does not exist yet.
    fresh: T,
    /// The entry's size when it was opened.
    size_before: usize,
    has_changed: bool,
    /// Subscribers have been told that `fresh` is a new key.
    has_emitted_new: bool,
}

impl<'g, 'e, T: Collection> Writer<'g, 'e, T> {
    #[inline]
    fn new(key: KeyGuard<'g, 'e>, size_before: usize) -> Self {
        Self {
            key,
            fresh: T::default(),
            size_before,
            has_changed: false,
            has_emitted_new: false,
        }
    }

    /// Names what the operation did. That counts as a change, even if the value is the same.
    #[inline]
    pub(crate) fn notify(&mut self, event: Event) {
        self.key.note_change();
        self.notify_unwatched(event);
    }

    /// Names an event that is no change to watchers and waiters.
    #[inline]
    pub(crate) fn notify_unwatched(&mut self, event: Event) {
        self.name_event(event, iter::empty());
    }

    /// Names an event if it concerns any of `count` elements. Returns `count`.
    #[inline]
    pub(crate) fn notify_if_any(&mut self, event: Event, count: usize) -> usize {
        if count > 0 {
            self.notify(event);
        }
        count
    }

    /// Names an event that concerns these fields, if they are any.
    #[inline]
    pub(crate) fn notify_of<'f>(
        &mut self,
        event: Event,
        fields: impl IntoIterator<Item = &'f [u8], IntoIter: ExactSizeIterator>,
    ) {
        let fields = fields.into_iter();
        if fields.len() > 0 {
            self.key.note_change();
            self.name_event(event, fields);
        }
    }

    #[inline]
    fn name_event<'f>(&mut self, event: Event, fields: impl Iterator<Item = &'f [u8]>) {
        let key = &mut self.key;
        if key.state.wants_events() {
            if !key.exists() && !mem::replace(&mut self.has_emitted_new, true) {
                key.emit(Event::NEW);
            }
            key.state.emit(key.key, event, fields);
        }
    }

    /// Admits `bytes` more in an index of the elements that are there.
    pub(crate) fn admit_index(&mut self, bytes: usize) -> Result<()> {
        let size = self
            .key
            .slot()
            .map_or(self.size_before, |slot| slot.entry().size());
        admit_elements(&mut self.key, size, [], bytes)
    }

    /// The keyspace's seed, for a collection that may start to hash.
    #[inline]
    pub(super) fn seed(&self) -> u64 {
        self.key.state.engine.collection_seed()
    }

    /// The collection, for a mutator that then [records](Self::record) what it did.
    #[inline(always)]
    pub(super) fn unshared(&mut self) -> &mut T {
        let Some(at) = self.key.position else {
            return &mut self.fresh;
        };
        if !mem::replace(&mut self.has_changed, true) {
            self.key.keep_old_value();
        }
        let object = self.key.database.object_mut(at);
        object
            .and_then(T::of_mut)
            .expect("the type was checked on opening")
    }

    /// Records a real change. A new key is recorded whole instead, when it is stored.
    #[inline]
    pub(super) fn record(&mut self, change: impl FnOnce() -> Change) {
        if self.key.exists() {
            self.key.record(change);
        }
    }
}

impl<T: Collection> Deref for Writer<'_, '_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        let stored = self
            .key
            .slot()
            .and_then(|slot| T::of(slot.entry().object()?));
        stored.unwrap_or(&self.fresh)
    }
}

impl<T: Collection> Drop for Writer<'_, '_, T> {
    #[inline]
    fn drop(&mut self) {
        let key = &mut self.key;
        if let Some(at) = key.position.filter(|_| self.has_changed) {
            key.settle::<T>(at, self.size_before, RemovalCause::Deleted);
        } else if !self.fresh.is_spent() {
            key.create(mem::take(&mut self.fresh).into());
        } else if self.has_emitted_new {
            key.emit(Event::DEL);
        }
    }
}
