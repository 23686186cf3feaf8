//! The commands that took longer than `slowlog-log-slower-than`.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use super::parameters::{Parameters, Tunable};
use crate::command::reply::Reply;
use crate::engine::since_epoch;
use crate::sync::Mutex;

pub(in crate::command) struct SlowCommand<'a> {
    pub(in crate::command) words: &'a [&'a [u8]],
    pub(in crate::command) time: SystemTime,
    pub(in crate::command) elapsed: Duration,
    /// The client's address and name.
    pub(in crate::command) address: String,
    pub(in crate::command) name: String,
}

#[derive(Default)]
pub(in crate::command) struct SlowLog(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    /// Newest first, each as `SLOWLOG GET` shows it.
    replies: VecDeque<Reply>,
    next_id: u64,
}

impl SlowLog {
    pub(in crate::command) fn add(&self, command: SlowCommand, parameters: &Parameters) {
        let words = abridge(command.words, parameters);
        let entries = &mut *self.0.lock();
        entries.replies.push_front(Reply::array([
            entries.next_id.into(),
            since_epoch(command.time).as_secs().into(),
            (command.elapsed.as_micros() as u64).into(),
            words,
            command.address.into(),
            command.name.into(),
        ]));
        entries.next_id += 1;
        (entries.replies).truncate(parameters.size(Tunable::SlowLogLen));
    }

    pub(in crate::command) fn newest(&self, count: usize) -> Reply {
        self.0.lock().replies.iter().take(count).cloned().collect()
    }

    pub(in crate::command) fn len(&self) -> usize {
        self.0.lock().replies.len()
    }

    pub(in crate::command) fn clear(&self) {
        self.0.lock().replies.clear();
    }
}

/// The first words, and the start of each, with a note of what is left out.
fn abridge(words: &[&[u8]], parameters: &Parameters) -> Reply {
    let max_words = parameters.size(Tunable::SlowLogWords);
    let max_len = parameters.size(Tunable::SlowLogWordLen);
    let kept = match words.len() > max_words {
        true => max_words - 1,
        false => words.len(),
    };
    let shorten = |&word: &&[u8]| match word.split_at_checked(max_len) {
        Some((start, rest @ [_, ..])) => {
            let note = format!("... ({} more bytes)", rest.len());
            Reply::bulk([start, note.as_bytes()].concat())
        }
        _ => word.into(),
    };
    let left_out = words.len() - kept;
    let note = (left_out > 0).then(|| format!("... ({left_out} more arguments)").into());
    words[..kept].iter().map(shorten).chain(note).collect()
}
