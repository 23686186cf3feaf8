//! The thread that reads one primary's invalidations.
//!
//! A connection of redis-rs sees pushes only while it reads, and cannot write meanwhile. So
//! tracking is redirected to a second connection, which does little else.

use std::time::Duration;

use redis::{PushKind, RedisError, RedisResult, Value};

use super::hub::Hub;
use super::node::Node;
use crate::sync::{Arc, AtomicBool, Background, Instant, OnceLock, Ordering::Relaxed};

/// A read cannot be interrupted, so this is how long the thread may take to end.
const READ_SLICE: Duration = Duration::from_millis(50);

pub(super) struct Listener {
    shared: Arc<Shared>,
    thread: Background,
}

#[derive(Default)]
struct Shared {
    is_dismissed: AtomicBool,
    failure: OnceLock<RedisError>,
}

impl Listener {
    /// Has the server track what `tracked` reads, and reports the changes to the hub's audience.
    pub(super) fn start(hub: &Arc<Hub>, tracked: &mut Node) -> RedisResult<Self> {
        let mut node = Node::connect(&tracked.server, hub.timing.timeout)?;
        // NOLOOP would also hide the evictions that this link's commands cause. Those keys would
        // then be untracked, with their copies alive.
        let mut track = redis::cmd("CLIENT");
        tracked.ask::<()>(track.arg(&["TRACKING", "ON", "REDIRECT"]).arg(node.id()?))?;
        node.connection.set_read_timeout(Some(READ_SLICE))?;

        let shared = Arc::new(Shared::default());
        let own = shared.clone();
        let thread = hub.spawn(move |hub| {
            if let Err(error) = listen(hub, node, &own.is_dismissed) {
                own.failure.get_or_init(|| error);
                hub.alert();
            }
        })?;
        Ok(Self { shared, thread })
    }

    pub(super) fn check(&self) -> RedisResult<()> {
        self.shared.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Tells the thread to end. Dropping waits for that.
    pub(super) fn dismiss(&self) {
        self.shared.is_dismissed.store(true, Relaxed);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.dismiss();
        self.thread.join();
    }
}

fn listen(hub: &Hub, mut node: Node, is_dismissed: &AtomicBool) -> RedisResult<()> {
    // After a read has timed out, redis-rs discards the next reply, and would discard a PONG.
    // The answer to this is a push.
    let ping = redis::cmd("UNSUBSCRIBE").get_packed_command();
    let (mut heard_at, mut pinged_at) = (Instant::now(), None);
    while !is_dismissed.load(Relaxed) {
        let read_at = Instant::now();
        match node.connection.recv_response() {
            Ok(message) => {
                report(hub, message);
                (heard_at, pinged_at) = (Instant::now(), None);
            }
            Err(error) if !error.is_timeout() => return Err(node.fault(&error.to_string())),
            Err(_) if pinged_at.is_some_and(|at| read_at >= at + hub.timing.timeout) => {
                return Err(node.fault("a ping got no answer"));
            }
            Err(_) if pinged_at.is_none() && heard_at.elapsed() >= hub.timing.ping_interval => {
                node.send(&ping)?;
                pinged_at = Some(Instant::now());
            }
            Err(_) => {}
        }
    }
    Ok(())
}

fn report(hub: &Hub, message: Value) {
    let Value::Push {
        kind: PushKind::Invalidate,
        data,
    } = message
    else {
        return;
    };
    let Some(Value::Array(keys)) = data.first() else {
        return hub.audience.all_changed();
    };
    for key in keys {
        match key {
            Value::BulkString(key) => hub.audience.changed(key),
            _ => hub.audience.all_changed(),
        }
    }
}
