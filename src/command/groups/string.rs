//! The string commands.

use super::vocabulary::*;

pub(super) const COMMANDS: &[Command] = &[];
