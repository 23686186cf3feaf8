//! The arguments and the reply that `SCAN`, `HSCAN`, `SSCAN` and `ZSCAN` share.

use super::prelude::*;
use crate::command::args::parse_unsigned;
use crate::ops::members::{Page, Step};
use crate::types::glob::Glob;
use crate::types::object::Collection;

const DEFAULT_COUNT: usize = 10;

pub(super) fn cursor(args: &mut Args) -> Outcome<u64> {
    parse_unsigned(args.bytes()?).ok_or(Refusal::Err("invalid cursor"))
}

/// Reads `MATCH` and `COUNT`. `own_option` takes one of the command's own, or returns false.
pub(super) fn options<'a>(
    cursor: u64,
    mut args: Args<'a>,
    mut own_option: impl FnMut(&mut Args<'a>) -> Outcome<bool>,
) -> Outcome<Step> {
    let mut step = Step {
        cursor,
        count: DEFAULT_COUNT,
        pattern: None,
    };
    while !args.is_empty() {
        if args.accept("MATCH") {
            step.pattern = Some(Glob::new(args.bytes()?)?);
        } else if args.accept("COUNT") {
            step.count = match args.integer()? {
                ..=0 => return Err(Refusal::SYNTAX),
                count => size(count),
            };
        } else if !own_option(&mut args)? {
            return Err(if args.accept("NOVALUES") {
                Refusal::Err("NOVALUES option can only be used in HSCAN")
            } else {
                Refusal::SYNTAX
            });
        }
    }
    Ok(step)
}

/// Reads the cursor and [`options`] for a collection. Those of a missing key go unchecked.
pub(super) fn step<'a, T: Collection>(
    key: View,
    mut args: Args<'a>,
    own_option: impl FnMut(&mut Args<'a>) -> Outcome<bool>,
) -> Outcome<Step> {
    let cursor = cursor(&mut args)?;
    if key.get::<T>()?.is_none() {
        args.rest = &[];
    }
    options(cursor, args, own_option)
}

/// The next cursor, and the parts of all items in one flat array.
pub(super) fn reply(Page { cursor, items }: Page<impl IntoIterator<Item: Into<Reply>>>) -> Reply {
    let mut flat = Vec::with_capacity(2 * items.len());
    (items.into_iter().flatten()).for_each(|part| flat.push(part.into()));
    page(cursor, Reply::Array(flat))
}

pub(super) fn page(cursor: u64, items: Reply) -> Reply {
    (itoa::Buffer::new().format(cursor), items).into()
}
