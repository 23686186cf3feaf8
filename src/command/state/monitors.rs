//! The clients that have sent `MONITOR`.

use super::client::{Client, Status};
use super::hooks::{Hook, Hooks};
use crate::command::reply::Reply;
use crate::sync::{Arc, Mutex};

#[derive(Default)]
pub(in crate::command) struct Monitors(Mutex<Vec<Arc<Client>>>);

impl Monitors {
    pub(in crate::command) fn add(&self, client: &Arc<Client>, hooks: &Hooks) {
        let mut monitors = self.0.lock();
        monitors.push(client.clone());
        client.set(Status::Monitor, true);
        hooks.set(Hook::Monitors, true);
    }

    pub(super) fn remove(&self, client: &Client, hooks: &Hooks) {
        let mut monitors = self.0.lock();
        monitors.retain(|other| other.id != client.id);
        client.set(Status::Monitor, false);
        hooks.set(Hook::Monitors, !monitors.is_empty());
    }

    /// Returns the monitors that have to be woken.
    pub(in crate::command) fn send(&self, line: &Reply) -> Vec<Arc<Client>> {
        let monitors = self.0.lock();
        let idle = monitors.iter().filter(|monitor| monitor.push(line));
        idle.cloned().collect()
    }
}
