//! The list of open connections.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::client::{Client, SocketInfo};
use crate::sync::{Arc, AtomicU64, Mutex, Ordering::Relaxed};

#[derive(Default)]
pub(in crate::command) struct Clients {
    last_id: AtomicU64,
    open: Mutex<BTreeMap<u64, Arc<Client>>>,
}

impl Clients {
    pub(super) fn open(&self, socket: Option<SocketInfo>, now: SystemTime) -> Arc<Client> {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let client = Arc::new(Client::new(id, socket, now));
        self.open.lock().insert(client.id, client.clone());
        client
    }

    pub(super) fn close(&self, client: &Client) {
        client.close();
        client.unblock(false);
        self.open.lock().remove(&client.id);
    }

    pub(in crate::command) fn get(&self, id: u64) -> Option<Arc<Client>> {
        let client = self.open.lock().get(&id).cloned();
        client.filter(|client| !client.is_closed())
    }

    /// Oldest first. One that was closed for falling behind is still in the map.
    pub(in crate::command) fn all(&self) -> Vec<Arc<Client>> {
        let open = self.open.lock();
        open.values()
            .filter(|it| !it.is_closed())
            .cloned()
            .collect()
    }

    pub(in crate::command) fn of_user(&self, name: &[u8]) -> Vec<Arc<Client>> {
        let mut all = self.all();
        all.retain(|client| client.info.lock().user() == name);
        all
    }
}
