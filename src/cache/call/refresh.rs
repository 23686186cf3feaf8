//! Loading a key ahead of its expiry, on a thread of the cache.
//!
//! A refresh leads a flight only once it runs, so no caller waits for one that is still queued.

use std::future::ready;

use super::{Call, OnFailure};
use crate::Bytes;
use crate::cache::rules::{Found, Rules};
use crate::cache::waiting::{Caller, at_once};
use crate::sync::Arc;

/// With this many refreshes queued or running, the next is left to a later read.
const MAX_REFRESHES: usize = 64;

/// Its key is among [`Rules::refreshing`] until it is dropped.
struct Refresh<T> {
    rules: Arc<Rules<T>>,
    key: Bytes,
}

impl<T: 'static> Rules<T> {
    /// Sees to a key that is due in the background. Returns false if that is up to the caller.
    pub(in crate::cache) fn refresh_elsewhere(self: &Arc<Self>, key: &Bytes) -> bool {
        // An untracked copy lives so briefly that it would always be due.
        let is_pointless = self.levels.is_offline(key);
        if is_pointless || self.refresher.is_none() {
            return is_pointless;
        }
        let mut refreshing = self.refreshing.lock();
        if refreshing.len() < MAX_REFRESHES && refreshing.insert(key.clone()) {
            drop(refreshing);
            let (rules, key) = (self.clone(), key.clone());
            let refresh = Refresh { rules, key };
            self.levels.refreshers.run(move || refresh.run());
        }
        true
    }
}

impl<T: 'static> Refresh<T> {
    fn run(&self) {
        let (rules, levels, key) = (&self.rules, &self.rules.levels, &self.key);
        let (Some(refresher), Ok(found @ Found::Due(_))) =
            (&rules.refresher, rules.look_again(key))
        else {
            return;
        };
        let user_key = levels.local.user_key(key).into();
        let mut loader = |_| ready(refresher(&user_key).map(|value| vec![value]));
        let mut call = Call::new(
            rules,
            Caller::Thread,
            OnFailure::Fail,
            [(key.clone(), found)],
        );
        if let Ok(lead) = (levels.local.flights).lead(key, levels.part_of(key), call.number) {
            let _counted = at_once(call.pursue(vec![(0, lead)], &mut loader));
        }
    }
}

impl<T> Drop for Refresh<T> {
    fn drop(&mut self) {
        self.rules.refreshing.lock().remove(&self.key);
    }
}
