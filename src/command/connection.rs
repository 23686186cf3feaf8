//! A client's view of a keyspace, without a socket.

use super::dispatch;
use super::reply::Reply;
use super::resp::Protocol;
use super::session::Session;
use crate::keyspace::with_slices;
use crate::{Keyspace, ToBytes};

/// Runs Redis commands by name, and remembers what a Redis connection would.
pub struct Connection {
    db: Keyspace,
    session: Session,
}

impl Keyspace {
    /// Opens a connection, with this handle's database selected.
    pub fn connect(&self) -> Connection {
        let session = Session {
            db: self.database() as u8,
            protocol: Protocol::Resp2,
        };
        Connection {
            db: self.clone(),
            session,
        }
    }
}

impl Connection {
    /// Runs one command. A failure is a [`Reply::Error`] with Redis's text.
    pub fn execute(&mut self, command: impl IntoIterator<Item: ToBytes>) -> Reply {
        with_slices(command, |argv| {
            dispatch::execute(self.db.engine(), &mut self.session, argv)
        })
    }

    /// The protocol version that `HELLO` chose.
    pub fn protocol(&self) -> Protocol {
        self.session.protocol
    }
}
