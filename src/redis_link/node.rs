//! One connection to one server, on which nothing waits longer than the timeout.

use std::collections::HashMap;
use std::time::Duration;

use redis::{
    Client, Cmd, Connection, ConnectionAddr, ConnectionInfo, ErrorKind, FromRedisValue,
    ProtocolVersion, RedisError, RedisResult, Value,
};

/// After an error, its replies may be out of step: drop it.
pub(super) struct Node {
    pub(super) server: ConnectionInfo,
    pub(super) connection: Connection,
}

impl Node {
    pub(super) fn connect(server: &ConnectionInfo, timeout: Duration) -> RedisResult<Self> {
        let resp3 = (server.redis_settings().clone()).set_protocol(ProtocolVersion::RESP3);
        let eager = server.tcp_settings().clone().set_nodelay(true);
        let settings = server.clone().set_redis_settings(resp3);
        let connect = || -> RedisResult<_> {
            let client = Client::open(settings.set_tcp_settings(eager))?;
            let connection = client.get_connection_with_timeout(timeout)?;
            connection.set_read_timeout(Some(timeout))?;
            connection.set_write_timeout(Some(timeout))?;
            Ok(connection)
        };
        Ok(Self {
            connection: connect().map_err(|error| blame(server.addr(), &error))?,
            server: server.clone(),
        })
    }

    pub(super) fn send(&mut self, commands: &[u8]) -> RedisResult<()> {
        let sent = self.connection.send_packed_command(commands);
        sent.map_err(|error| blame(self.server.addr(), &error))
    }

    /// The next reply, which may be a refusal.
    pub(super) fn receive(&mut self) -> RedisResult<Value> {
        match self.connection.recv_response() {
            // With tracking redirected, the only push is that the listener's connection is gone.
            Ok(Value::Push { .. }) => Err(self.fault("tracking has ended")),
            reply => reply.map_err(|error| blame(self.server.addr(), &error)),
        }
    }

    pub(super) fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        self.send(&command.get_packed_command())?;
        let reply = self.receive()?.extract_error();
        let parsed = reply.and_then(|reply| Ok(T::from_redis_value(reply)?));
        parsed.map_err(|error| blame(self.server.addr(), &error))
    }

    /// Checks that the server is a primary. `HELLO` says so, and unlike `ROLE` needs no permission.
    pub(super) fn check_role(&mut self) -> RedisResult<()> {
        match self.introduction::<String>("role")?.as_str() {
            "master" => Ok(()),
            _ => Err(self.fault("it is not a primary")),
        }
    }

    pub(super) fn id(&mut self) -> RedisResult<u64> {
        self.introduction("id")
    }

    pub(super) fn fault(&self, what: &str) -> RedisError {
        blame(self.server.addr(), &what)
    }

    fn introduction<T: FromRedisValue>(&mut self, field: &str) -> RedisResult<T> {
        let mut fields: HashMap<String, Value> = self.ask(redis::cmd("HELLO").arg(3))?;
        let value = fields.remove(field).map(T::from_redis_value);
        Ok(value.ok_or_else(|| self.fault("it is not a Redis server that holds keys"))??)
    }
}

fn blame(address: &ConnectionAddr, error: &dyn std::fmt::Display) -> RedisError {
    (ErrorKind::Io, "no link", format!("{address}: {error}")).into()
}
