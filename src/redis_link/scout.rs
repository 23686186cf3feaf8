//! The thread that keeps asking where the primaries are, so that no job has to wait for that.

use std::time::Duration;

use redis::RedisResult;

use super::hub::Hub;
use super::layout::Layout;
use crate::sync::{Arc, Background, thread};

/// However many redirections come, the servers are not asked more often than this.
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

/// Servers that know the layout.
pub(super) trait Directory: Send + 'static {
    /// How many ping intervals pass between two lookups.
    const PERIOD: u32;

    /// The layout, which is the same allocation for as long as nothing has changed. It is in
    /// doubt if the primaries of the last one could not be used.
    fn look_up(&mut self, hub: &Arc<Hub>, is_in_doubt: bool) -> RedisResult<Arc<Layout>>;
}

pub(super) fn start<D: Directory>(hub: &Arc<Hub>, mut directory: D) -> RedisResult<Background> {
    hub.spawn(move |hub| {
        let mut doubt = Some(false);
        while let Some(is_in_doubt) = doubt {
            hub.publish(directory.look_up(hub, is_in_doubt));
            thread::sleep(SHORTEST_PERIOD);
            doubt = hub.next_doubt(hub.timing.ping_interval * D::PERIOD);
        }
    })
}
