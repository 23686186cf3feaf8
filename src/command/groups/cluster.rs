//! What a keyspace with cluster rules answers of a cluster's own commands.

use super::vocabulary::*;
use crate::types::slot;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("asking", 1, FAST, Session(accept)),
    Command::new("cluster", -2, 0, Subcommands(SUBCOMMANDS)),
    Command::new("readonly", 1, LOADING | STALE | FAST, Session(accept)),
    Command::new("readwrite", 1, LOADING | STALE | FAST, Session(accept)),
];

const SUBCOMMANDS: &[Command] = &[
    Command::new("cluster|help", 2, LOADING | STALE, Session(cluster_help)),
    Command::new("cluster|keyslot", 3, LOADING | STALE, Session(keyslot)),
];

/// Refuses `command` under cluster rules, where there is only database 0.
pub(super) fn forbid(args: Args, command: &str) -> Outcome<()> {
    if args.has_cluster_rules {
        let message = format!("{command} is not allowed in cluster mode");
        return Err(Refusal::err(message));
    }
    Ok(())
}

fn require(args: Args) -> Outcome<()> {
    let disabled = Refusal::Err("This instance has cluster support disabled");
    args.has_cluster_rules.then_some(()).ok_or(disabled)
}

/// These change nothing on a primary that has every slot.
fn accept(_: &mut Session, args: Args) -> Outcome {
    Ok(require(args)?.into())
}

fn cluster_help(_: &mut Session, args: Args) -> Outcome {
    require(args)?;
    help("CLUSTER", &[("KEYSLOT <key>", "The hash slot of a key.")])
}

fn keyslot(_: &mut Session, mut args: Args) -> Outcome {
    require(args)?;
    Ok(i64::from(slot::of_key(args.bytes()?)).into())
}
