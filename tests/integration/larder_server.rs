//! larder, as something that answers like Redis.

use larder::prelude::*;
use larder::resp::encode_reply;

use crate::server::{Server, Step};

#[derive(Default)]
pub struct LarderServer {
    pub db: Keyspace,
    connections: Vec<Connection>,
}

impl From<Keyspace> for LarderServer {
    fn from(db: Keyspace) -> Self {
        let connections = Vec::new();
        Self { db, connections }
    }
}

impl Server for LarderServer {
    fn reset(&mut self) {
        *self = Self::default();
    }

    fn call(&mut self, step: &Step) -> Vec<u8> {
        while self.connections.len() <= step.connection {
            self.connections.push(self.db.connect());
        }
        let connection = &mut self.connections[step.connection];
        let reply = connection.execute(&step.argv);
        let mut wire = Vec::new();
        encode_reply(&reply, connection.protocol(), &mut wire);
        wire
    }
}
