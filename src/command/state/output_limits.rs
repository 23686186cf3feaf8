//! The parameter `client-output-buffer-limit`. The hard limits of `pubsub` and `slave` take effect,
//! as the bytes that may wait for a subscriber or a replica. The other figures are only read back.

use super::parameters::parse_memory;
use crate::engine::{BufferLimit, Engine};
use crate::types::integer;

const CLASSES: [&str; 3] = ["normal", "slave", "pubsub"];
const REPLICA: usize = 1;
const PUBSUB: usize = 2;

/// A class of client, with its hard limit, soft limit and seconds. A limit of 0 is none.
pub(in crate::command) struct OutputLimit(usize, [i64; 3]);

pub(super) fn parse(value: &str) -> Result<Vec<OutputLimit>, &'static str> {
    let words: Vec<_> = value.split_terminator(' ').collect();
    let (rows, []) = words.as_chunks() else {
        return Err("Wrong number of arguments in buffer limit configuration.");
    };
    let parse_row = |&[class, hard, soft, seconds]: &[&str; 4]| {
        let class = class.to_ascii_lowercase().replace("replica", "slave");
        let class = (CLASSES.iter().position(|name| *name == class))
            .ok_or("Invalid client class specified in buffer limit configuration.")?;
        let [hard, soft] = [hard, soft].map(|size| parse_memory(size.as_bytes()));
        match (hard, soft, integer::parse(seconds.as_bytes())) {
            (Some(hard), Some(soft), Some(seconds @ 0..)) => {
                Ok(OutputLimit(class, [hard, soft, seconds]))
            }
            _ => Err("Error in hard, soft or soft_seconds setting in buffer limit configuration."),
        }
    };
    rows.iter().map(parse_row).collect()
}

/// The figures of each class. The engine holds those that take effect.
pub(super) struct OutputLimits([[i64; 3]; 3]);

impl Default for OutputLimits {
    fn default() -> Self {
        Self([[0; 3], [0, 64 << 20, 60], [0, 8 << 20, 60]])
    }
}

impl OutputLimits {
    pub(super) fn describe(&self, engine: &Engine) -> String {
        let mut figures = self.0;
        let shown = |bytes| i64::try_from(bytes).ok().filter(|_| bytes != usize::MAX);
        figures[REPLICA][0] = shown(engine.replication_log.max_lag()).unwrap_or(0);
        figures[PUBSUB][0] = shown(engine.broker.buffer_limit().bytes).unwrap_or(0);
        let rows = CLASSES.iter().zip(figures);
        let rows =
            rows.map(|(class, [hard, soft, seconds])| format!("{class} {hard} {soft} {seconds}"));
        rows.collect::<Vec<_>>().join(" ")
    }

    pub(super) fn set(&mut self, engine: &Engine, limits: &[OutputLimit]) {
        for &OutputLimit(class, figures) in limits {
            self.0[class] = figures;
            let bytes = usize::try_from(figures[0]).ok().filter(|&bytes| bytes > 0);
            if class == REPLICA {
                engine
                    .replication_log
                    .set_max_lag(bytes.unwrap_or(usize::MAX));
            } else if class == PUBSUB {
                engine.broker.set_buffer_limit(BufferLimit {
                    bytes: bytes.unwrap_or(usize::MAX),
                    ..engine.broker.buffer_limit()
                });
            }
        }
    }
}
