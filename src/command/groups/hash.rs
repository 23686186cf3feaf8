//! The hash commands.

use super::vocabulary::*;

pub(super) const COMMANDS: &[Command] = &[];
