//! Naming events and publishing messages.
//!
//! Both wait in the journal, in order. A rollback forgets them, and commit delivers them. An
//! operation names its own event; creation, deletion, overwriting and misses are named here.

use std::iter;

use super::books::Books;
use super::{KeyGuard, Txn};
use crate::Result;
use crate::engine::pubsub::{Event, KeyspaceEvents, Message, Notice, Notification};
use crate::engine::read::View;
use crate::engine::store::Key;
use crate::types::object::Kind;

/// The types of a key's value before and after it was replaced whole.
#[derive(Clone, Copy)]
pub(crate) struct Overwrite {
    pub(super) old: Option<Kind>,
    pub(super) new: Kind,
}

impl KeyGuard<'_, '_> {
    /// Names what the operation did. That counts as a change, even if the value is the same.
    #[inline(always)]
    pub(crate) fn notify(&mut self, event: Event) {
        self.note_change();
        self.emit(event);
    }

    /// The key for a read, which counts as a hit or a miss.
    #[inline]
    pub(crate) fn counted(&mut self) -> View<'_> {
        self.emit_if_missing();
        self.view().counted()
    }

    #[inline]
    pub(in crate::engine) fn emit_if_missing(&mut self) {
        if !self.exists() {
            self.emit(Event::MISS);
        }
    }

    /// Tells that the key is about to get a whole value of this type.
    #[cold]
    pub(super) fn emit_replacement(&mut self, new: Kind) {
        match self.view().kind() {
            None => self.emit(Event::NEW),
            old => self.books.emit_overwrite(self.key, Overwrite { old, new }),
        }
    }

    #[inline(always)]
    pub(super) fn emit(&mut self, event: Event) {
        self.books.emit(self.key, event, iter::empty());
    }
}

impl Books<'_> {
    #[inline(always)]
    pub(super) fn wants_events(&self) -> bool {
        self.engine.broker.wanted() != KeyspaceEvents::NONE
    }

    #[inline(always)]
    pub(super) fn emit<'f>(
        &mut self,
        key: Key,
        event: Event,
        fields: impl Iterator<Item = &'f [u8]>,
    ) {
        if self.wants_events() {
            self.push_event(key, event, fields);
        }
    }

    /// Tells of a value that has given way to another, if there was one.
    #[inline(always)]
    pub(super) fn emit_overwrite(&mut self, key: Key, Overwrite { old, new }: Overwrite) {
        if let Some(old) = old {
            self.emit(key, Event::OVERWRITTEN, iter::empty());
            if old != new {
                self.emit(key, Event::TYPE_CHANGED, iter::empty());
            }
        }
    }

    /// Keeps a notice, with `bytes` of its own, until commit.
    fn hold(&mut self, notice: Notice, bytes: usize) {
        let journal = self.journal();
        journal.held_bytes = journal
            .held_bytes
            .saturating_add(size_of::<Notice>() + bytes);
        journal.notices.push(notice);
    }

    #[cold]
    fn push_event<'f>(&mut self, key: Key, event: Event, fields: impl Iterator<Item = &'f [u8]>) {
        let wanted = self.engine.broker.wanted();
        // Effects do not say which operation made them, but they do say why a key went.
        let is_known = !self.replaying || (event.is_removal() && self.engine.is_replica());
        if event.is_among(wanted) && is_known {
            let notification = Notification::new(wanted, event, &key, fields);
            self.hold(Notice::Event(notification), key.name.len());
        }
    }
}

impl Txn<'_, '_> {
    /// Publishes `message` on commit, and returns how many subscriptions it would reach now.
    pub(crate) fn publish(&mut self, message: Message) -> usize {
        let receivers = self.books.engine.broker.count_receivers(&message);
        if receivers > 0 {
            let size = message.size() as usize;
            self.books.hold(Notice::Message(message), size);
        }
        receivers
    }

    /// Names an event of a key that the transaction has changed.
    #[inline]
    pub(crate) fn notify(&mut self, key: &Key, event: Event) {
        self.books.emit(*key, event, iter::empty());
    }

    /// Tells of the value that a copy or a rename has replaced, if there was one.
    pub(crate) fn notify_overwrite(&mut self, key: &Key, overwrite: Overwrite) {
        self.books.emit_overwrite(*key, overwrite);
    }

    /// Runs `first` and then `second`, and tells of their events in the opposite order.
    pub(crate) fn with_events_swapped(
        &mut self,
        first: impl FnOnce(&mut Self) -> Result<()>,
        second: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let count = |txn: &Self| txn.books.journal.as_ref().map_or(0, |it| it.notices.len());
        let start = count(self);
        first(self)?;
        let middle = count(self);
        second(self)?;
        if let Some(journal) = &mut self.books.journal {
            journal.notices[start..].rotate_left(middle - start);
        }
        Ok(())
    }
}
