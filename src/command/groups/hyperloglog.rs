//! The hyperloglog commands.

use super::vocabulary::*;

pub(super) const COMMANDS: &[Command] = &[];
