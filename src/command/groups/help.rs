//! The reply to a `HELP` subcommand.

use super::prelude::{Outcome, Reply};

/// Each subcommand's usage and meaning.
pub(super) type Help = &'static [(&'static str, &'static str)];

/// Lays them out as Redis does.
pub(super) fn help(command: &str, subcommands: Help) -> Outcome {
    let mut lines = vec![format!(
        "{command} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"
    )];
    for (usage, meaning) in subcommands.iter().chain(&[("HELP", "Print this help.")]) {
        lines.extend([usage.to_string(), format!("    {meaning}")]);
    }
    Ok(lines.into_iter().map(Reply::status).collect())
}
