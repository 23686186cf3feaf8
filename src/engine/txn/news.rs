//! Telling those who are interested in a key that it has changed.
//!
//! A change to a key that is in its shard's registry is noted in the journal. A rollback forgets
//! the note, and commit acts on it before unlocking.

use super::books::Books;
use super::{KeyGuard, Locked, Txn, locked_mut};
use crate::engine::changes::Interests;
use crate::engine::store::{Key, OwnedKey};

impl KeyGuard<'_, '_> {
    /// Notes that the key has changed, if anybody is interested.
    #[inline(always)]
    pub(super) fn note_change(&mut self) {
        if !self.interests.is_empty() {
            self.tell_interested();
        }
    }

    #[cold]
    fn tell_interested(&mut self) {
        self.books.note_change(self.interests, self.key);
        if self.exists() {
            self.note_for_waiters();
        }
    }

    pub(super) fn note_for_waiters(&mut self) {
        let interest = self.interests.get(&self.key);
        if let Some(interest) = interest.filter(|it| !it.waiters.is_empty()) {
            let stirred = &mut self.books.journal().stirred;
            if stirred.last() != Some(&interest.key) {
                stirred.push(interest.key.clone());
            }
        }
    }
}

impl Books<'_> {
    fn note_change(&mut self, interests: &Interests, key: Key) {
        if let Some(interest) = interests.get(&key) {
            let news = &mut self.journal().news;
            if news.last() != Some(&interest.key) {
                news.push(interest.key.clone());
            }
        }
    }
}

impl Txn<'_, '_> {
    /// Whether the transaction has changed a key that somebody is interested in.
    pub(in crate::engine) fn has_news(&self) -> bool {
        let journal = self.books.journal.as_ref();
        journal.is_some_and(|journal| !journal.news.is_empty())
    }

    /// Notes a change to each registered key of `databases` that is alive in any of them. They are
    /// about to be emptied or swapped.
    pub(super) fn note_upheaval(&mut self, databases: &[u8]) {
        for (_, shard) in self.shards.iter_mut() {
            let registered = shard.interests.iter().map(|interest| &interest.key);
            let affected = registered.filter(|key| databases.contains(&key.as_key().db));
            for owned in affected.cloned().collect::<Vec<_>>() {
                let mut is_alive = false;
                for &db in databases {
                    let key = owned.as_key().in_database(db);
                    is_alive |= KeyGuard::open(shard, &mut self.books, key).exists();
                }
                if is_alive {
                    self.books.journal().news.push(owned);
                }
            }
        }
    }
}

pub(super) fn trip_watchers(shards: &mut [Locked], news: &[OwnedKey]) {
    for key in news.iter().map(OwnedKey::as_key) {
        let shard = locked_mut(shards, key.address.shard).expect("the key was written under it");
        let watchers = shard.interests.get(&key).map(|it| &it.watchers);
        watchers.into_iter().flatten().for_each(|it| it.trip());
    }
}
