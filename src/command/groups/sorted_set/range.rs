//! The commands on a range of ranks, scores or members.

use std::ops::Bound;

use crate::command::groups::prelude::*;
use crate::ops::sorted_set::range::{self, Selection, Span};
use crate::types::double;
use crate::types::sorted_set::LexBound;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum By {
    Rank,
    Score,
    Lex,
}

/// What the name of a command says, and so its options cannot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    General,
    Store,
    Up(By),
    Down(By),
}

pub(super) fn zcount(key: View, args: Args, by: By) -> Outcome {
    Ok(range::zcount(key, span(args, by, false)?)?.into())
}

pub(super) fn zrange(key: View, args: Args, form: Form) -> Outcome {
    let (selection, with_scores) = selection(args, form)?;
    Ok(if with_scores {
        Reply::Pairs(range::zrange(key, selection, |(member, score)| {
            (member.into(), score.into())
        })?)
    } else {
        Reply::Array(range::zrange(key, selection, |(member, _)| member.into())?)
    })
}

pub(super) fn zrangestore(txn: &mut Txn, mut args: Args) -> Outcome {
    let (destination, source) = (args.key()?, args.key()?);
    let (selection, _) = selection(args, Form::Store)?;
    Ok(range::zrangestore(txn, &destination, &source, selection)?.into())
}

pub(super) fn zremrange(txn: &mut Txn, mut args: Args, by: By) -> Outcome {
    let key = args.key()?;
    Ok(range::zremrange(txn, &key, span(args, by, false)?)?.into())
}

/// Reads two bounds and the options after them. Also returns whether scores are wanted.
fn selection(mut args: Args<'_>, form: Form) -> Outcome<(Selection<'_>, bool)> {
    let bounds = args;
    args.take(2)?;
    let (mut by, mut from_top) = match form {
        Form::General | Form::Store => (None, None),
        Form::Up(by) => (Some(by), Some(false)),
        Form::Down(by) => (Some(by), Some(true)),
    };
    let (mut offset, mut count, mut with_scores) = (0, -1, false);
    while !args.is_empty() {
        if form != Form::Store && args.accept("WITHSCORES") {
            with_scores = true;
        } else if args.accept_with("LIMIT", 2) {
            (offset, count) = (args.integer()?, args.integer()?);
        } else if from_top.is_none() && args.accept("REV") {
            from_top = Some(true);
        } else if by.is_none() {
            by = Some(args.one_of(&[("BYSCORE", By::Score), ("BYLEX", By::Lex)])?);
        } else {
            return Err(Refusal::SYNTAX);
        }
    }
    let (by, from_top) = (by.unwrap_or(By::Rank), from_top.unwrap_or(false));
    if by == By::Rank && count != -1 {
        return Err(Refusal::Err(
            "syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
        ));
    }
    if by == By::Lex && with_scores {
        return Err(Refusal::Err(
            "syntax error, WITHSCORES not supported in combination with BYLEX",
        ));
    }
    let selection = Selection {
        span: span(bounds, by, from_top)?,
        from_top,
        skip: if by == By::Rank { 0 } else { size(offset) },
        take: size(count),
    };
    Ok((selection, with_scores))
}

fn span(mut args: Args<'_>, by: By, highest_first: bool) -> Outcome<Span<'_>> {
    if by == By::Rank {
        return Ok(Span::Ranks(args.index_range()?));
    }
    let (first, second) = (args.bytes()?, args.bytes()?);
    let (min, max) = if highest_first {
        (second, first)
    } else {
        (first, second)
    };
    Ok(match by {
        By::Lex => Span::Members(lex_bound(min)?, lex_bound(max)?),
        _ => Span::Scores(score_bound(min)?, score_bound(max)?),
    })
}

fn score_bound(text: &[u8]) -> Outcome<Bound<f64>> {
    match text {
        [b'(', number @ ..] => double::parse_bound(number).map(Bound::Excluded),
        number => double::parse_bound(number).map(Bound::Included),
    }
    .ok_or(Refusal::Err("min or max is not a float"))
}

fn lex_bound(text: &[u8]) -> Outcome<LexBound<'_>> {
    // Redis reads the two extremes only as far as a zero byte.
    match text {
        [b'-'] | [b'-', 0, ..] => Ok(LexBound::Lowest),
        [b'+'] | [b'+', 0, ..] => Ok(LexBound::Highest),
        [b'[', member @ ..] => Ok(LexBound::Included(member)),
        [b'(', member @ ..] => Ok(LexBound::Excluded(member)),
        _ => Err(Refusal::Err("min or max not valid string range item")),
    }
}
