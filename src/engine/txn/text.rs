//! The write guard's changes to strings, which are written over in place where they can be.

use smallvec::SmallVec;

use super::KeyGuard;
use super::journal::TxnState;
use super::rollback::Undo;
use crate::engine::effect::Change;
use crate::engine::pubsub::Event;
use crate::engine::store::{Entry, Lane, Slot};
use crate::engine::time::Millis;
use crate::types::object::Object;
use crate::types::patch::{Patch, patched};
use crate::types::text::{MAX_LEN, Text};
use crate::{Error, Result};

/// A string that grows beyond this moves out of line, where it has room to grow further.
const GROWS_INLINE: usize = 256;

impl KeyGuard<'_, '_> {
    /// Replaces whatever the key holds with a string.
    #[inline(always)]
    pub(crate) fn set_text(
        &mut self,
        text: &[u8],
        deadline: Option<Millis>,
        event: Event,
    ) -> Result<()> {
        self.put_text(text, deadline, event)?;
        self.record_put();
        Ok(())
    }

    /// [`set_text`](Self::set_text) as the last change of an operation, which is cheaper to replicate.
    #[inline(always)]
    pub(crate) fn finish_with_text(
        &mut self,
        text: &[u8],
        deadline: Option<Millis>,
        event: Event,
    ) -> Result<()> {
        self.put_text(text, deadline, event)?;
        self.record_put_by(TxnState::push_last_put);
        Ok(())
    }

    #[inline(always)]
    fn put_text(&mut self, text: &[u8], deadline: Option<Millis>, event: Event) -> Result<()> {
        self.view().touch();
        // A listener is owed the old value, so that cannot be written over, and a subscriber its type.
        if self.state.has_listener() || self.state.wants_events() {
            self.apart(|it| it.replace_observed(text, deadline, event))?;
        } else if !self.overwrite(text, deadline) {
            self.apart(|it| it.replace_text(text, deadline))?;
        }
        Ok(())
    }

    /// Replaces whatever the key holds with a string of `len` bytes, which is made only once it
    /// has been admitted.
    pub(crate) fn set_text_with(
        &mut self,
        len: usize,
        make: impl FnOnce() -> Vec<u8>,
    ) -> Result<()> {
        self.check_name()?;
        let size = Entry::size_with_text(self.key.name.len(), len, false);
        self.admit(size, Lane::Untimed)?;
        self.replace(Entry::with_text(self.key.name, &make(), None));
        self.record_put();
        Ok(())
    }

    /// Changes the key's string, or creates it. The key keeps its deadline.
    #[inline]
    pub(crate) fn update_text(&mut self, text: &[u8]) -> Result<()> {
        self.store_text(text)?;
        self.record_put();
        Ok(())
    }

    /// Applies patches that were made for the key's string: all of them, or on an error none.
    pub(crate) fn patch_text(&mut self, patches: &[Patch]) -> Result<()> {
        if patches.iter().all(Patch::keeps_length) {
            let write = |patch: &Patch| self.write_text(patch.range.start, &patch.bytes).map(drop);
            return patches.iter().try_for_each(write);
        }
        self.store_text(&patched(self.stored_text()?, patches))?;
        for patch in patches {
            self.record(|| Change::Spliced(patch.clone()));
        }
        Ok(())
    }

    /// Applies a patch that may have been made for another string.
    pub(in crate::engine) fn apply_patch(&mut self, patch: &Patch) -> Result<()> {
        if self.stored_text()?.get(patch.range.clone()).is_none() {
            return Err(Error::IndexOutOfRange);
        }
        self.patch_text(std::slice::from_ref(patch))
    }

    /// Grows the key's string with zeros to at least `len` bytes. Writes within them cannot fail.
    pub(crate) fn pad_text(&mut self, len: usize) -> Result<()> {
        self.write_text(len, &[]).map(drop)
    }

    /// Writes `bytes` into the key's string at `offset`, creating and padding it as needed.
    /// Returns the string's length.
    pub(crate) fn write_text(&mut self, offset: usize, bytes: &[u8]) -> Result<usize> {
        let end = offset
            .checked_add(bytes.len())
            .filter(|&end| end <= MAX_LEN);
        let end = end.ok_or(Error::TooLong)?;
        let old = self.stored_text()?;
        let (old_len, len) = (old.len(), old.len().max(end));
        if self.exists() && old.get(offset..end) == Some(bytes) {
            return Ok(len);
        }

        let is_inline = self
            .slot()
            .is_none_or(|slot| slot.entry().object().is_none());
        match self.position {
            Some(at) if is_inline && len == old_len => self.edit(at, |table| {
                let text = table.inline_text_mut(at.index).expect("it is inline");
                text[offset..end].copy_from_slice(bytes);
            }),
            _ if is_inline && len <= GROWS_INLINE => {
                let mut text = old.to_vec();
                text.resize(len, 0);
                text[offset..end].copy_from_slice(bytes);
                return self.update_text(&text).map(|()| len);
            }
            _ => self.write_out_of_line(offset, bytes, len)?,
        }
        self.record(|| Change::Written {
            offset,
            bytes: bytes.into(),
        });
        Ok(len)
    }

    /// `len` is the string's length afterwards.
    fn write_out_of_line(&mut self, offset: usize, bytes: &[u8], len: usize) -> Result<()> {
        let old = self
            .slot()
            .and_then(|slot| slot.entry().object()?.as_text());
        let old_capacity = old.map(Text::capacity);
        let capacity = match old_capacity {
            Some(capacity) if capacity >= len => capacity,
            // Room to grow is not worth refusing the write for.
            _ if self.exists() => self
                .admit_capacity(Text::roomy(len))
                .or_else(|_| self.admit_capacity(len))?,
            _ => self.admit_capacity(len)?,
        };

        let write = |text: &mut Text| text.write_at(offset, bytes, capacity);
        if old_capacity == Some(capacity) {
            let undo = |slot: &Slot| {
                let old = slot.entry().text().unwrap_or_default();
                let range = offset.min(old.len())..offset + bytes.len();
                let bytes = SmallVec::from_slice(&old[range.start..range.end.min(old.len())]);
                Undo::Bytes(Patch { range, bytes })
            };
            self.with_undo(undo, |key| key.edit_text(write));
        } else if old_capacity.is_some() {
            self.edit_text(write);
        } else {
            let mut text = Text::with_capacity(self.stored_text()?, capacity);
            write(&mut text);
            let (text, deadline) = (Object::Text(text), self.view().deadline());
            self.store_update(Entry::with_object(self.key.name, text, deadline));
        }
        Ok(())
    }

    /// Changes the key's string, which is out of line.
    pub(super) fn edit_text(&mut self, edit: impl FnOnce(&mut Text)) {
        let at = self.position.expect("the key exists");
        self.edit(at, |table| {
            let text = table.object_mut(at.index).and_then(Object::as_text_mut);
            edit(text.expect("the string is out of line"));
        });
    }

    /// The string, empty for a missing key, without counting a use.
    pub(crate) fn stored_text(&self) -> Result<&[u8]> {
        self.slot()
            .map_or(Ok(&[]), |slot| slot.entry().text().ok_or(Error::WrongType))
    }

    /// Replaces a string by one of the same size, which needs no admission and no accounting.
    #[inline(always)]
    fn overwrite(&mut self, text: &[u8], deadline: Option<Millis>) -> bool {
        let Some(at) = self.position else {
            return false;
        };
        self.keep_old_value();
        let table = self.database.table_mut(at.lane);
        let done = table.overwrite(at.index, text, deadline);
        if done {
            self.schedule(deadline);
        }
        done
    }

    /// Stores a string that needs room of its own, and tells of a new key.
    #[inline(never)]
    fn replace_text(&mut self, text: &[u8], deadline: Option<Millis>) -> Result<()> {
        let size = self.admit_text(text, deadline)?;
        let is_alike =
            |old: &Entry| old.has_inline_text() && old.deadline().is_some() == deadline.is_some();
        match (self.position, self.slot().map(Slot::entry)) {
            (Some(at), Some(old)) if is_alike(old) => {
                let before = old.size();
                self.keep_old_value();
                let table = self.database.table_mut(at.lane);
                table.replace_text(at.index, text, deadline);
                self.resized(at, before, size);
                self.schedule(deadline);
            }
            _ => self.store_update(Entry::with_text(self.key.name, text, deadline)),
        }
        Ok(())
    }

    #[inline(never)]
    fn replace_observed(
        &mut self,
        text: &[u8],
        deadline: Option<Millis>,
        event: Event,
    ) -> Result<()> {
        self.admit_text(text, deadline)?;
        self.replace(Entry::with_text(self.key.name, text, deadline));
        self.emit(event);
        Ok(())
    }

    #[inline]
    fn store_text(&mut self, text: &[u8]) -> Result<()> {
        let deadline = self.view().deadline();
        match self.overwrite(text, deadline) {
            true => Ok(()),
            false => self.replace_text(text, deadline),
        }
    }

    #[inline(always)]
    fn store_update(&mut self, entry: Entry) {
        match self.store(entry) {
            Some(old) => self.state.free(old),
            None => self.emit(Event::NEW),
        }
    }

    /// Returns the size that the entry will have.
    #[inline(always)]
    fn admit_text(&mut self, text: &[u8], deadline: Option<Millis>) -> Result<usize> {
        self.check_name()?;
        Self::check_length(text)?;
        let size = Entry::size_with_text(self.key.name.len(), text.len(), deadline.is_some());
        self.admit(size, Lane::when_due(deadline))?;
        Ok(size)
    }

    fn admit_capacity(&mut self, capacity: usize) -> Result<usize> {
        self.check_name()?;
        let (deadline, heap_bytes) = (self.view().deadline(), Text::heap_bytes_for(capacity));
        let size = Entry::size_with_object(self.key.name.len(), heap_bytes, deadline.is_some());
        self.admit(size, Lane::when_due(deadline))?;
        Ok(capacity)
    }
}
