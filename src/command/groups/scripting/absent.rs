//! What the commands that need Lua answer in a build without it.

use crate::command::groups::prelude::*;
use crate::command::handler::Handlers;
use crate::engine::DynamicTxn;

pub(super) use self::{manage as script_exists, manage as script_load};
pub(super) use self::{
    manage as function_delete, manage as function_list, manage as function_load,
    manage as function_restore,
};
pub(super) use self::{run as eval, run as evalsha, run as fcall};

const ABSENT: Refusal = Refusal::Err("scripts and functions need larder's Cargo feature \"lua\"");

pub(super) fn run<const MAY_WRITE: bool>(
    _: &Handlers,
    _: &mut Session,
    _: &mut DynamicTxn,
    _: Args,
) -> Outcome {
    Err(ABSENT)
}

pub(super) fn manage(_: &mut Session, _: &mut Txn, _: Args) -> Outcome {
    Err(ABSENT)
}

pub(super) fn forget_scripts(_: &Session) {}

pub(super) fn function_stats(_: &mut Session, _: Args) -> Outcome {
    Err(ABSENT)
}

pub(super) fn kill(_: &Session, _is_for_function: bool) -> Option<Outcome> {
    None
}
