//! What a run found, with each distinct mismatch as a line for `cases.jsonl`.

use std::fmt;

use super::episode::Mismatch;
use crate::case::Case;
use crate::frame;

/// How much of a reply or a command is shown. The case has all of it.
const SHOWN_BYTES: usize = 300;

#[derive(Default)]
pub struct Report {
    /// Generated commands that were compared, not counting the reading of final states.
    pub commands: usize,
    pub episodes: usize,
    /// Episodes cut short by a write whose effect Redis leaves undefined.
    pub diverged: usize,
    /// Commands left out of the rest of the run, because they kept hiding what comes after them.
    pub muted: Vec<String>,
    pub findings: Vec<Finding>,
}

pub struct Finding {
    /// As `LARDER_DIFF_SEED`, with the same filter, this makes the episode the first.
    pub seed: u64,
    pub mismatch: Mismatch,
}

impl Finding {
    /// Equal for findings that probably have one cause.
    pub fn signature(&self) -> (String, Vec<u8>, Vec<u8>) {
        let kind = |reply: &[u8]| {
            reply
                .iter()
                .copied()
                .take(if frame::is_error(reply) { 24 } else { 1 })
                .collect()
        };
        let Self { mismatch, .. } = self;
        (
            mismatch.step().name(),
            kind(mismatch.expected_reply()),
            kind(&mismatch.actual),
        )
    }

    pub fn case(&self) -> Case {
        Case {
            name: format!(
                "{}-seed-{}",
                self.mismatch.step().name().to_lowercase(),
                self.seed
            ),
            group: "types".into(),
            source: None,
            protocol: Some(self.mismatch.episode.protocol).filter(|&version| version != 2),
            steps: self.mismatch.exchanges(),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |bytes: &[u8]| {
            bytes[..bytes.len().min(SHOWN_BYTES)]
                .escape_ascii()
                .to_string()
        };
        writeln!(
            f,
            "mismatch under RESP{}, seed {}:",
            self.mismatch.episode.protocol, self.seed
        )?;
        for step in &self.mismatch.episode.steps {
            writeln!(
                f,
                "  {}> {}",
                step.connection,
                shown(&step.argv.join(&b' '))
            )?;
        }
        writeln!(f, "  expected {}", shown(self.mismatch.expected_reply()))?;
        writeln!(f, "  got      {}", shown(&self.mismatch.actual))?;
        writeln!(f, "{}", serde_json::to_string(&self.case()).unwrap())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            commands,
            episodes,
            diverged,
            muted,
            findings,
        } = self;
        findings
            .iter()
            .try_for_each(|finding| writeln!(f, "{finding}"))?;
        write!(
            f,
            "{commands} commands in {episodes} episodes ({diverged} cut short), "
        )?;
        write!(
            f,
            "{} distinct mismatches, muted: {muted:?}",
            findings.len()
        )
    }
}
