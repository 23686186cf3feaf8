//! The password of a test server.

use crate::Keyspace;
use crate::command::groups::server_state;
use crate::command::state::ServerState;
use crate::sync::Arc;

/// One more password of the default user, until this is dropped. Only clients of a server that
/// has a password are asked for it.
pub(crate) struct ServerPassword {
    server: Arc<ServerState>,
    password: String,
}

impl ServerPassword {
    pub(crate) fn add(db: &Keyspace, password: String) -> Self {
        let server = server_state(db);
        server.users.add_server_password(password.as_bytes());
        Self { server, password }
    }

    /// Makes sure that there is a user with this name, this password and all rights.
    pub(crate) fn add_user(&self, name: &str, password: &str) -> crate::Result<()> {
        let password = format!(">{password}");
        let rules = ["on", &password, "+@all", "~*", "&*"].map(str::as_bytes);
        let added = (self.server.users).set(name.as_bytes(), &rules, &self.server.clients);
        let problem = "a user's name cannot contain spaces or null characters";
        added.or(Err(crate::Error::InvalidArgument(problem)))
    }
}

impl Drop for ServerPassword {
    fn drop(&mut self) {
        (self.server.users).remove_server_password(self.password.as_bytes());
    }
}
