//! A sync or an async connection behind one async interface, so that a test is written once.

use std::sync::{Arc, Mutex};

use redis::aio::{self, MultiplexedConnection};
use redis::{Cmd, ConnectionLike, Pipeline, RedisFuture, Value};

pub type SyncConnection = Box<dyn ConnectionLike + Send>;

#[derive(Clone)]
pub enum Link {
    Sync(Arc<Mutex<SyncConnection>>),
    Async(MultiplexedConnection),
}

/// Makes the call that the sync API would, on a thread that may block.
fn on_a_thread<T: Send + 'static>(
    connection: &Arc<Mutex<SyncConnection>>,
    call: impl FnOnce(&mut dyn ConnectionLike) -> redis::RedisResult<T> + Send + 'static,
) -> RedisFuture<'static, T> {
    let connection = connection.clone();
    let call = tokio::task::spawn_blocking(move || call(&mut **connection.lock().unwrap()));
    Box::pin(async { call.await.unwrap() })
}

impl aio::ConnectionLike for Link {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Async(connection) => connection.req_packed_command(command),
            Self::Sync(connection) => {
                let command = command.clone();
                on_a_thread(connection, move |it| it.req_command(&command))
            }
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Async(connection) => connection.req_packed_commands(pipeline, offset, count),
            Self::Sync(connection) => {
                let packed = pipeline.get_packed_pipeline();
                on_a_thread(connection, move |it| {
                    it.req_packed_commands(&packed, offset, count)
                })
            }
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Async(connection) => connection.get_db(),
            Self::Sync(connection) => connection.lock().unwrap().get_db(),
        }
    }
}
