//! Loading a key ahead of its expiry, in the background.
//!
//! A refresh claims its key only once it runs, so no caller waits for one that is still queued.

use std::future::ready;
use std::slice;

use super::handle::Inner;
use super::load::{Call, Miss, OnFailure, at_once};
use super::values::Found;
use crate::sync::{Arc, Caller, OnDrop};
use crate::{Bytes, Result};

/// With this many refreshes queued or running, the next is left to a later read.
const MAX_REFRESHES: usize = 64;

impl<T: 'static> Inner<T> {
    /// Sees to a key that is due in the background. Returns false if that is up to the caller.
    pub(super) fn refresh_elsewhere(self: &Arc<Self>, key: &[u8]) -> bool {
        // An untracked copy lives so briefly that it would always be due.
        let is_pointless = self.shared.linked().is_some_and(|it| it.is_offline(key));
        if is_pointless || self.refresher.is_none() {
            return is_pointless;
        }
        let mut refreshing = self.refreshing.lock();
        if refreshing.len() < MAX_REFRESHES && refreshing.insert(key.into()) {
            drop(refreshing);
            let (cache, key) = (self.clone(), Bytes::from(key));
            self.shared.db.instance().caches.refreshers.run(move || {
                let _done = OnDrop(|| _ = cache.refreshing.lock().remove(&key));
                let _counted = at_once(cache.refresh(&key));
            });
        }
        true
    }

    async fn refresh(self: &Arc<Self>, key: &Bytes) -> Result<()> {
        let (Some(refresher), found @ Found::Due(_)) = (&self.refresher, self.find(key)?) else {
            return Ok(());
        };
        let mut call = Call::new(self, Caller::Thread, OnFailure::Fail);
        let mut miss = Miss::new(key, found);
        call.lead_or_join(&mut miss)?;
        if self.shared.link.is_some() {
            call.ask_second_level(slice::from_mut(&mut miss)).await;
        }
        if miss.is_to_load() {
            (call.load_claimed(&mut miss, || ready(refresher(key)))).await?;
        }
        Ok(())
    }
}
