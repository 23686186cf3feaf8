//! The reply to a `HELP` subcommand.

use crate::Reply;

/// Each subcommand's usage and meaning, laid out as Redis does.
pub(super) fn help(command: &str, subcommands: &[(&str, &str)]) -> Reply {
    let mut lines = vec![format!(
        "{command} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"
    )];
    for (usage, meaning) in subcommands.iter().chain(&[("HELP", "Print this help.")]) {
        lines.extend([usage.to_string(), format!("    {meaning}")]);
    }
    lines.into_iter().map(Reply::status).collect()
}
