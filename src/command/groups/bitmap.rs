//! The bitmap commands.

use super::vocabulary::*;

pub(super) const COMMANDS: &[Command] = &[];
