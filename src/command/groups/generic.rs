//! The generic commands.

use super::vocabulary::*;

pub(super) const COMMANDS: &[Command] = &[];
