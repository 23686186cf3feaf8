//! Users, their passwords and their rights.
//!
//! A user has all commands or none, and likewise keys and channels. A client's status carries a
//! copy of what its user lacks, which is kept current under this module's lock.

use std::collections::BTreeMap;

use super::client::{Client, DEFAULT_USER, Status};
use super::clients::Clients;
use crate::Bytes;
use crate::command::refusal::{Outcome, Refusal};
use crate::sync::{Arc, Mutex};

#[derive(Clone, Default)]
struct User {
    is_enabled: bool,
    takes_any_password: bool,
    passwords: Vec<Bytes>,
    /// Those of test servers. Only the clients of such a server are asked for one.
    server_passwords: Vec<Bytes>,
    has_commands: bool,
    has_keys: bool,
    has_channels: bool,
}

impl User {
    fn needs_password_from(&self, client: &Client) -> bool {
        let is_guarded = client.socket.is_some_and(|it| it.has_password);
        !self.takes_any_password || (is_guarded && !self.server_passwords.is_empty())
    }

    fn is_open_to(&self, client: &Client) -> bool {
        self.is_enabled && !self.needs_password_from(client)
    }

    /// Takes as long for a near miss as for any other.
    fn has_password(&self, guess: &[u8]) -> bool {
        let differences = |password: &Bytes| {
            let pairs = password.iter().zip(guess);
            pairs.fold(password.len() ^ guess.len(), |sum, (a, b)| {
                sum | usize::from(a ^ b)
            })
        };
        let mut passwords = self.passwords.iter().chain(&self.server_passwords);
        passwords.any(|password| differences(password) == 0)
    }

    fn forget_passwords(&mut self, takes_any_password: bool) {
        self.takes_any_password = takes_any_password;
        self.passwords.clear();
        self.server_passwords.clear();
    }

    /// Applies one rule of `ACL SETUSER`, or says what is wrong with it.
    fn apply(&mut self, rule: &[u8]) -> Result<(), &'static str> {
        match &rule.to_ascii_lowercase()[..] {
            b"on" => self.is_enabled = true,
            b"off" => self.is_enabled = false,
            b"nopass" => self.forget_passwords(true),
            b"resetpass" => self.forget_passwords(false),
            b"allcommands" | b"+@all" => self.has_commands = true,
            b"nocommands" | b"-@all" => self.has_commands = false,
            b"allkeys" | b"~*" => self.has_keys = true,
            b"resetkeys" => self.has_keys = false,
            b"allchannels" | b"&*" => self.has_channels = true,
            b"resetchannels" => self.has_channels = false,
            b"reset" => *self = Self::default(),
            // Payloads are always checked, and there are no selectors.
            b"" | b"sanitize-payload" | b"skip-sanitize-payload" | b"clearselectors" => {}
            [b'>', ..] => {
                self.takes_any_password = false;
                if !self.passwords.contains(&rule[1..].into()) {
                    self.passwords.push(rule[1..].into());
                }
            }
            [b'<', ..] if !self.has_password(&rule[1..]) => {
                return Err("The password you are trying to remove from the user does not exist");
            }
            [b'<', ..] => {
                self.passwords.retain(|it| **it != rule[1..]);
                self.takes_any_password = false;
                self.server_passwords.retain(|it| **it != rule[1..]);
            }
            [b'#' | b'!', ..] => return Err("larder does not support hashed passwords"),
            [b'+' | b'-' | b'~' | b'%' | b'&' | b'(', ..] => {
                return Err("larder enforces only all or none of the commands, keys and channels");
            }
            _ => return Err("Syntax error"),
        }
        Ok(())
    }

    fn give_rights_to(&self, client: &Client) {
        client.set(Status::NoCommands, !self.has_commands);
        client.set(Status::NoKeys, !self.has_keys);
        client.set(Status::NoChannels, !self.has_channels);
    }
}

pub(in crate::command) struct Users(Mutex<State>);

struct State {
    by_name: BTreeMap<Bytes, User>,
    /// The value of the parameter `requirepass`.
    requirepass: Bytes,
}

impl State {
    fn default_user(&mut self) -> &mut User {
        let user = self.by_name.get_mut(DEFAULT_USER);
        user.expect("it cannot be deleted")
    }
}

impl Default for Users {
    fn default() -> Self {
        let default = User {
            is_enabled: true,
            takes_any_password: true,
            has_commands: true,
            has_keys: true,
            has_channels: true,
            ..User::default()
        };
        Self(Mutex::new(State {
            by_name: [(DEFAULT_USER.into(), default)].into(),
            requirepass: "".into(),
        }))
    }
}

impl Users {
    /// Makes `client` the default user, who may have to authenticate.
    pub(in crate::command) fn log_out(&self, client: &Client) {
        let mut state = self.0.lock();
        let user = state.default_user();
        client.info.lock().user = None;
        client.set(Status::Unauthenticated, !user.is_open_to(client));
        user.give_rights_to(client);
    }

    /// Returns whether the name and the password are right.
    pub(in crate::command) fn log_in(&self, client: &Client, name: &[u8], password: &[u8]) -> bool {
        let state = self.0.lock();
        let accepts = |user: &&User| {
            user.is_open_to(client) || (user.is_enabled && user.has_password(password))
        };
        let Some(user) = state.by_name.get(name).filter(accepts) else {
            return false;
        };
        client.info.lock().user = Some(name.into());
        client.set(Status::Unauthenticated, false);
        user.give_rights_to(client);
        true
    }

    /// Whether `client` has to authenticate before anything else.
    #[inline]
    pub(in crate::command) fn must_log_in(&self, client: &Client) -> bool {
        client.is(Status::Unauthenticated) && !self.0.lock().default_user().is_open_to(client)
    }

    pub(in crate::command) fn default_needs_password_from(&self, client: &Client) -> bool {
        self.0.lock().default_user().needs_password_from(client)
    }

    pub(in crate::command) fn names(&self) -> Vec<Bytes> {
        self.0.lock().by_name.keys().cloned().collect()
    }

    pub(in crate::command) fn contains(&self, name: &[u8]) -> bool {
        self.0.lock().by_name.contains_key(name)
    }

    /// Creates or changes a user, by all of `rules` or by none.
    pub(in crate::command) fn set(
        &self,
        name: &[u8],
        rules: &[&[u8]],
        clients: &Clients,
    ) -> Outcome<()> {
        if name.iter().any(|byte| b" \t\n\x0b\x0c\r\0".contains(byte)) {
            return Err(Refusal::Err(
                "Usernames can't contain spaces or null characters",
            ));
        }
        let mut state = self.0.lock();
        let mut user = state.by_name.get(name).cloned().unwrap_or_default();
        for rule in rules {
            user.apply(rule).map_err(|problem| {
                let start = b"Error in ACL SETUSER modifier '";
                Refusal::err([start, *rule, b"': ", problem.as_bytes()].concat())
            })?;
        }
        for client in clients.of_user(name) {
            user.give_rights_to(&client);
        }
        state.by_name.insert(name.into(), user);
        Ok(())
    }

    /// If there was such a user, returns its clients, which are to be closed.
    pub(in crate::command) fn delete(
        &self,
        name: &[u8],
        clients: &Clients,
    ) -> Option<Vec<Arc<Client>>> {
        let mut state = self.0.lock();
        state.by_name.remove(name).map(|_| clients.of_user(name))
    }

    pub(in crate::command) fn requirepass(&self, client: &Client) -> Bytes {
        let mut state = self.0.lock();
        let user = state.default_user();
        let servers = user.server_passwords.last().cloned();
        let is_servers = user.takes_any_password && user.needs_password_from(client);
        (servers.filter(|_| is_servers)).unwrap_or_else(|| state.requirepass.clone())
    }

    /// Makes this the default user's only password. An empty one lets everybody in.
    pub(in crate::command) fn set_requirepass(&self, password: Bytes) {
        let mut state = self.0.lock();
        let user = state.default_user();
        user.forget_passwords(password.is_empty());
        (user.passwords).extend((!password.is_empty()).then(|| password.clone()));
        state.requirepass = password;
    }
}

#[cfg(feature = "test-server")]
impl Users {
    pub(in crate::command) fn add_server_password(&self, password: &[u8]) {
        let mut state = self.0.lock();
        state.default_user().server_passwords.push(password.into());
    }

    pub(in crate::command) fn remove_server_password(&self, password: &[u8]) {
        let mut state = self.0.lock();
        let passwords = &mut state.default_user().server_passwords;
        if let Some(at) = passwords.iter().position(|it| **it == *password) {
            passwords.remove(at);
        }
    }
}
