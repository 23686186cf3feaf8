//! One RESP3 connection to one server, on which nothing waits longer than the timeout.
//!
//! Replies and pushes share it. Pushes go to the link's subscribers in the order of the stream, so
//! they have heard of every change that was reported before a reply by the time it is returned.

use std::collections::HashMap;

use redis::{Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue, Value};

use super::request::{name_of, parse};
use super::shared::Shared;
use super::{LinkResult, socket, tls};
use crate::Cause;
use crate::sync::Arc;

/// The bytes under a connection. After an error, its replies may be out of step: drop it.
pub(super) trait Transport: Send {
    fn send(&mut self, commands: &[u8]) -> LinkResult<()>;

    /// The next reply, which may be a refusal. `None` if a signal made it go missing.
    fn receive(&mut self) -> LinkResult<Option<Value>>;

    /// Fails if the connection is known to have ended. No reply may be due.
    fn check(&mut self) -> LinkResult<()>;

    /// Whether pushes are read only along with a reply.
    fn needs_polling(&self) -> bool;
}

pub(super) struct Connection {
    pub(super) server: ConnectionInfo,
    transport: Box<dyn Transport>,
}

impl Connection {
    /// Connects, logs in and selects the database.
    pub(super) fn open(shared: &Arc<Shared>, server: &ConnectionInfo) -> LinkResult<Self> {
        let target = server.clone();
        let transport = shared.connect_in_time(server.addr(), move |shared| match target.addr() {
            ConnectionAddr::TcpTls { .. } => tls::connect(shared, target),
            address => socket::connect(shared, address),
        });
        let mut connection = Self {
            transport: transport.map_err(|cause| blame(server, cause))?,
            server: server.clone(),
        };
        let settings = server.redis_settings();
        let user = settings.username().unwrap_or("default");
        let login = settings.password().map(|password| ("AUTH", user, password));
        connection.ask::<()>(hello().arg(login))?;
        if settings.db() != 0 {
            connection.ask::<()>(redis::cmd("SELECT").arg(settings.db()))?;
        }
        Ok(connection)
    }

    pub(super) fn send(&mut self, commands: &[u8]) -> LinkResult<()> {
        (self.transport.send(commands)).map_err(|cause| blame(&self.server, cause))
    }

    /// See [`Transport::receive`].
    pub(super) fn receive(&mut self) -> LinkResult<Option<Value>> {
        (self.transport.receive()).map_err(|cause| blame(&self.server, cause))
    }

    pub(super) fn check(&mut self) -> LinkResult<()> {
        (self.transport.check()).map_err(|cause| blame(&self.server, cause))
    }

    pub(super) fn needs_polling(&self) -> bool {
        self.transport.needs_polling()
    }

    /// Runs a command that may be repeated.
    pub(super) fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> LinkResult<T> {
        self.try_ask(command)?
    }

    /// Like [`ask`](Self::ask). After the inner error, the connection can still be used.
    pub(super) fn try_ask<T: FromRedisValue>(
        &mut self,
        command: &Cmd,
    ) -> LinkResult<LinkResult<T>> {
        loop {
            self.send(&command.get_packed_command())?;
            if let Some(reply) = self.receive()? {
                let (address, name) = (self.server.addr(), name_of(command));
                let refused = |it| Cause::after(format_args!("{address} refused {name}"), it);
                return Ok(reply.extract_error().map_err(refused).and_then(parse));
            }
        }
    }

    /// Asks for the server's role. `HELLO` gives it, and unlike `ROLE` needs no permission.
    pub(super) fn send_ping(&mut self) -> LinkResult<()> {
        self.send(&hello().get_packed_command())
    }

    /// Reads the answer to a ping, and fails unless it comes from a primary.
    pub(super) fn receive_ping(&mut self) -> LinkResult<()> {
        let mut fields: HashMap<String, Value> = match self.receive()? {
            Some(reply) => parse(reply).map_err(|cause| blame(&self.server, cause))?,
            None => self.ask(&hello())?,
        };
        match fields.remove("role").map(parse::<String>) {
            Some(Ok(role)) if role == "master" => Ok(()),
            Some(_) => Err(self.fault("it is not a primary")),
            None => Err(self.fault("it is not a Redis server that holds keys")),
        }
    }

    pub(super) fn fault(&self, what: &str) -> Cause {
        blame(&self.server, what.into())
    }
}

fn hello() -> Cmd {
    redis::cmd("HELLO").arg(3).take()
}

fn blame(server: &ConnectionInfo, cause: Cause) -> Cause {
    cause.within(server.addr())
}
