//! The sorted set commands.

use super::vocabulary::*;

pub(super) const COMMANDS: &[Command] = &[];
