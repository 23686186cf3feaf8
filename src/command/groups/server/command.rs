//! `COMMAND`: the table, as clients read it.

use super::key_flags;
use crate::command::groups::prelude::*;
use crate::command::resp::REDIS_VERSION;
use crate::command::table::{Row, Table, flag};
use crate::types::glob::Glob;

const FLAGS: Flags = LOADING | STALE;

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    Command::new("command", 1, FLAGS, Session(info)),
    Command::new("command|count", 2, FLAGS, Session(count)),
    Command::new("command|docs", -2, FLAGS, Session(docs)),
    Command::new("command|getkeys", -3, FLAGS, Session(getkeys)),
    Command::new("command|getkeysandflags", -3, FLAGS, Session(getkeysandflags)),
    Command::new("command|help", 2, FLAGS, Session(|_, _| help("COMMAND", HELP))),
    Command::new("command|info", -2, FLAGS, Session(info)),
    Command::new("command|list", -2, FLAGS, Session(list)),
];

#[rustfmt::skip]
const HELP: Help = &[
    ("COUNT", "How many commands there are."),
    ("DOCS [<name> ...]", "The group of these commands, or of all."),
    ("GETKEYS <command> <arg> ...", "The keys among the arguments."),
    ("GETKEYSANDFLAGS <command> <arg> ...", "Those keys, each with what is done to it."),
    ("INFO [<name> ...]", "Arity, flags and key positions."),
    ("LIST [FILTERBY (MODULE|ACLCAT|PATTERN) <value>]", "The names of commands and subcommands."),
];

/// How many names one call may ask about. Each can be answered with kilobytes.
const MAX_NAMES: usize = 10_000;

fn count(session: &mut Session, _: Args) -> Outcome {
    Ok(session.server.table.commands().len().into())
}

fn info(session: &mut Session, args: Args) -> Outcome {
    let table = session.server.table;
    let rows = named_or_all(table, args)?.into_iter();
    Ok(rows.map(|row| row.map(|it| describe(table, it))).collect())
}

fn docs(session: &mut Session, args: Args) -> Outcome {
    let table = session.server.table;
    let rows = named_or_all(table, args)?.into_iter().flatten();
    Ok(Reply::map(rows.map(|row| document(table, row))))
}

fn named_or_all<'t>(table: &'t Table, args: Args) -> Outcome<Vec<Option<&'t Row>>> {
    let find = |name| table.rows().iter().find(|row| is_keyword(name, row.name));
    match args.len() {
        0 => Ok(table.commands().iter().map(Some).collect()),
        1..=MAX_NAMES => Ok(args.rest.iter().copied().map(find).collect()),
        _ => Err(Refusal::Err("too many command names")),
    }
}

fn describe(table: &Table, row: &Row) -> Reply {
    let flags = flag::NAMES.iter().filter(|(flag, _)| row.has(*flag));
    let flags = flags
        .map(|&(_, name)| name)
        .chain(row.movable_keys.map(|_| "movablekeys"));
    let (first, last, step) = row
        .keys
        .map_or((0, 0, 0), |keys| (keys.first, keys.last, keys.step));
    let (tips, key_specs) = (Reply::Set(Vec::new()), Reply::Set(Vec::new()));
    let subcommands = match table.subcommands(row) {
        [] => Reply::Set(Vec::new()),
        rows => rows.iter().map(|it| describe(table, it)).collect(),
    };
    Reply::array([
        row.name.into(),
        Reply::Integer(row.arity as i64),
        Reply::set(flags.map(Reply::status)),
        first.into(),
        Reply::Integer(last as i64),
        step.into(),
        Reply::set(categories(row).map(|name| Reply::status(format!("@{name}")))),
        tips,
        key_specs,
        subcommands,
    ])
}

/// The ACL categories that follow from a command's group and flags.
fn categories(row: &Row) -> impl Iterator<Item = &'static str> {
    let data_type = match row.group {
        "sorted-set" => "sortedset",
        "transactions" => "transaction",
        group => group,
    };
    let is_data_type = !matches!(row.group, "generic" | "connection" | "server");
    let categories = [
        ("keyspace", !is_data_type && row.has(READONLY | WRITE)),
        ("read", row.has(READONLY)),
        ("write", row.has(WRITE)),
        (data_type, is_data_type),
        ("admin", row.has(ADMIN)),
        ("fast", row.has(FAST)),
        ("slow", !row.has(FAST)),
        ("blocking", row.has(BLOCKING)),
        ("dangerous", row.has(ADMIN)),
        ("connection", row.group == "connection"),
    ];
    categories
        .into_iter()
        .filter_map(|(name, applies)| applies.then_some(name))
}

fn document(table: &Table, row: &Row) -> (&'static str, Reply) {
    let summary = format!("See the documentation of Redis {REDIS_VERSION}.");
    let mut fields = vec![
        ("summary", Reply::from(summary)),
        ("group", row.group.into()),
    ];
    fields.push(match table.subcommands(row) {
        [] => ("arguments", Reply::Array(Vec::new())),
        rows => (
            "subcommands",
            Reply::map(rows.iter().map(|it| document(table, it))),
        ),
    });
    (row.name, Reply::map(fields))
}

fn list(session: &mut Session, mut args: Args) -> Outcome {
    let names = |passes: &dyn Fn(&Row) -> bool| {
        Ok(session
            .server
            .table
            .rows()
            .iter()
            .filter(|row| passes(row))
            .map(|row| row.name)
            .collect())
    };
    if args.is_empty() {
        names(&|_| true)
    } else if args.len() != 3 || !args.accept("filterby") {
        Err(Refusal::SYNTAX)
    } else if args.accept("module") {
        names(&|_| false)
    } else if args.accept("aclcat") {
        let wanted = args.bytes()?;
        names(&|row| categories(row).any(|name| is_keyword(wanted, name)))
    } else if args.accept("pattern") {
        let pattern = Glob::new(&args.bytes()?.to_ascii_lowercase())?;
        names(&|row| pattern.matches(row.name.as_bytes()))
    } else {
        Err(Refusal::SYNTAX)
    }
}

fn getkeys(session: &mut Session, args: Args) -> Outcome {
    let (_, keys) = find_keys(session.server.table, args.rest)?;
    Ok(keys.into())
}

fn getkeysandflags(session: &mut Session, args: Args) -> Outcome {
    let (row, keys) = find_keys(session.server.table, args.rest)?;
    let with_flags = |(index, key)| {
        let flags = key_flags::of(row, args.rest, index).split(' ');
        Reply::array([Reply::from(key), Reply::set(flags.map(Reply::status))])
    };
    Ok(keys.into_iter().enumerate().map(with_flags).collect())
}

fn find_keys<'a>(table: &'a Table, argv: Words<'a>) -> Outcome<(&'a Row, Vec<&'a [u8]>)> {
    let row = (table.resolve(argv)).or(Err(Refusal::Err("Invalid command specified")))?;
    // A shard channel is routed like a key, but is none.
    if (row.keys.is_none() && row.movable_keys.is_none()) || row.group == "pubsub" {
        return Err(Refusal::Err("The command has no key arguments"));
    }
    if !row.accepts(argv.len()) {
        return Err(Refusal::Err(
            "Invalid number of arguments specified for command",
        ));
    }
    let keys = row.key_names(argv).into_vec();
    if keys.is_empty() && !row.has(NO_MANDATORY_KEYS) {
        return Err(Refusal::Err("Invalid arguments specified for command"));
    }
    Ok((row, keys))
}
