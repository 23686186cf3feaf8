//! `CLIENT PAUSE`: which commands are held back, and the clients that wait for its end.

use std::collections::BTreeMap;

use super::client::Client;
use super::hooks::{Hook, Hooks};
use crate::engine::Waiter;
use crate::sync::{Arc, Mutex, TimerGuard};

/// What a pause holds back. The greater holds back more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::command) enum PauseMode {
    Writes,
    Everything,
}

#[derive(Default)]
pub(in crate::command) struct Pause(Mutex<State>);

#[derive(Default)]
struct State {
    paused: Option<PauseMode>,
    /// The timers that have yet to go off, by number. As in Redis, pauses that overlap act as the
    /// strictest of them until the last has ended.
    timers: BTreeMap<u64, TimerGuard>,
    next_timer: u64,
    /// In the order in which their commands arrived.
    held: Vec<(Arc<Client>, Arc<Waiter>)>,
}

impl Pause {
    /// `set_timer` arranges for [`expire`](Self::expire) to be called with the number it is given.
    pub(in crate::command) fn begin(
        &self,
        paused: PauseMode,
        hooks: &Hooks,
        set_timer: impl FnOnce(u64) -> TimerGuard,
    ) {
        let state = &mut *self.0.lock();
        state.paused = state.paused.max(Some(paused));
        (state.timers).insert(state.next_timer, set_timer(state.next_timer));
        state.next_timer += 1;
        hooks.set(Hook::Pause, true);
    }

    pub(in crate::command) fn paused(&self) -> Option<PauseMode> {
        self.0.lock().paused
    }

    /// Ends `waiter` with the pause, or now if that is over.
    pub(in crate::command) fn hold(&self, client: &Arc<Client>, waiter: Arc<Waiter>) {
        let mut state = self.0.lock();
        match state.paused {
            Some(_) => {
                state.held.retain(|(_, earlier)| earlier.is_open());
                state.held.push((client.clone(), waiter));
            }
            None => _ = waiter.end(),
        }
    }

    /// No shard may be locked.
    pub(in crate::command) fn expire(&self, timer: u64, hooks: &Hooks) {
        let released = self.end_if(hooks, |timers| {
            timers.remove(&timer).is_some() && timers.is_empty()
        });
        released.iter().for_each(|client| client.wake());
    }

    /// Ends the pause. Returns the clients that have to be woken, in order.
    pub(in crate::command) fn end(&self, hooks: &Hooks) -> Vec<Arc<Client>> {
        self.end_if(hooks, |_| true)
    }

    fn end_if(
        &self,
        hooks: &Hooks,
        is_over: impl FnOnce(&mut BTreeMap<u64, TimerGuard>) -> bool,
    ) -> Vec<Arc<Client>> {
        let mut state = self.0.lock();
        if !is_over(&mut state.timers) {
            return Vec::new();
        }
        state.paused = None;
        state.timers.clear();
        hooks.set(Hook::Pause, false);
        let released = state.held.drain(..).filter(|(_, waiter)| waiter.end());
        released.map(|(client, _)| client).collect()
    }
}
