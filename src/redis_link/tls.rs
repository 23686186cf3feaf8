//! A connection with TLS, through whichever back end the program has chosen for redis-rs.
//!
//! It sees pushes only while it reads, and cannot be written to meanwhile. So it is polled.

use std::error::Error;
use std::io;
use std::time::Duration;

use redis::io::tcp::socket2::TcpKeepalive;
use redis::{Client, ConnectionInfo, RedisConnectionInfo, RedisError, RedisResult, Value};

use super::LinkResult;
use super::connection::Transport;
use super::shared::Shared;
use crate::Cause;
use crate::sync::Arc;

/// Keepalive probes end a handshake that was given up, if its peer has vanished.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(10);

struct Tls {
    shared: Arc<Shared>,
    connection: redis::Connection,
}

pub(super) fn connect(
    shared: &Arc<Shared>,
    server: ConnectionInfo,
) -> LinkResult<Box<dyn Transport>> {
    let mut tcp = server.tcp_settings().clone().set_nodelay(true);
    if tcp.keepalive().is_none() {
        tcp = tcp.set_keepalive(TcpKeepalive::new().with_time(KEEPALIVE_AFTER));
    }
    // With these, redis-rs sends no commands of its own.
    let silent = RedisConnectionInfo::default().set_skip_set_lib_name();
    let server = server.set_tcp_settings(tcp).set_redis_settings(silent);
    let timeout = shared.settings.timeout;
    let connect = || -> RedisResult<_> {
        let connection = Client::open(server)?.get_connection_with_timeout(timeout)?;
        connection.set_read_timeout(Some(timeout))?;
        connection.set_write_timeout(Some(timeout))?;
        Ok(connection)
    };
    Ok(Box::new(Tls {
        connection: connect().map_err(Cause::new)?,
        shared: shared.clone(),
    }))
}

impl Tls {
    fn cause(&self, error: RedisError) -> Cause {
        match error.is_timeout() {
            true => self.shared.timed_out(),
            false => Cause::new(error),
        }
    }
}

impl Transport for Tls {
    fn send(&mut self, commands: &[u8]) -> LinkResult<()> {
        (self.connection.send_packed_command(commands)).map_err(|error| self.cause(error))
    }

    fn receive(&mut self) -> LinkResult<Option<Value>> {
        loop {
            match self.connection.recv_response() {
                Ok(message) => {
                    if let Some(reply) = self.shared.subscribers.take_push(message) {
                        return Ok(Some(reply));
                    }
                }
                // redis-rs will skip this reply, so the later ones are in step.
                Err(error) if is_interrupted(&error) => return Ok(None),
                Err(error) => return Err(self.cause(error)),
            }
        }
    }

    fn check(&mut self) -> LinkResult<()> {
        Ok(())
    }

    fn needs_polling(&self) -> bool {
        true
    }
}

fn is_interrupted(error: &RedisError) -> bool {
    let source = (error.source()).and_then(|it| it.downcast_ref::<Arc<dyn Error + Send + Sync>>());
    let source = source.and_then(|it| it.downcast_ref::<io::Error>());
    source.is_some_and(|it| it.kind() == io::ErrorKind::Interrupted)
}
