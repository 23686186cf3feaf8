//! The sparse encoding: runs of equal registers.
//!
//! | bits | run |
//! |---|---|
//! | `00llllll` | 1 to 64 zeros |
//! | `01llllll llllllll` | 1 to 16,384 zeros |
//! | `1rrrrrll` | 1 to 4 registers of rank 1 to 32 |
//!
//! The same registers have many spellings. Runs are split and joined exactly when Redis does it,
//! since the bytes show in GET and their length decides when the string turns dense.

use std::iter;

use smallvec::SmallVec;

use super::{Invalid, Registers, Update, zeros};

const LONG_ZEROS: u8 = 0x40;
const RANKED: u8 = 0x80;
const MAX_SHORT_ZEROS: usize = 64;
const MAX_RANKED_LEN: usize = 4;
const MAX_RANK: u8 = 32;
/// How many steps the search for runs to join takes after a change.
const JOIN_STEPS: usize = 5;

#[derive(Clone, Copy)]
struct Run {
    rank: u8,
    len: usize,
    /// Where its bytes start and end.
    start: usize,
    end: usize,
}

fn run_at(body: &[u8], start: usize) -> Option<Run> {
    let byte = *body.get(start)?;
    let (rank, more, size) = match byte {
        ..LONG_ZEROS => (0, byte.into(), 1),
        LONG_ZEROS..RANKED => {
            // If the string is cut short here, Redis reads the NUL that ends it.
            let low = body.get(start + 1).map_or(0, |&low| low);
            (0, u16::from_be_bytes([byte - LONG_ZEROS, low]), 2)
        }
        RANKED.. => ((byte - RANKED) / 4 + 1, (byte % 4).into(), 1),
    };
    Some(Run {
        rank,
        len: usize::from(more) + 1,
        start,
        end: start + size,
    })
}

fn runs(body: &[u8]) -> impl Iterator<Item = Run> {
    iter::successors(run_at(body, 0), |run| run_at(body, run.end))
}

fn ranked_byte(rank: u8, len: usize) -> u8 {
    RANKED + (rank - 1) * 4 + (len - 1) as u8
}

fn push_run(bytes: &mut SmallVec<[u8; 8]>, rank: u8, len: usize) {
    match (rank, len) {
        (_, 0) => {}
        (1.., _) => bytes.push(ranked_byte(rank, len)),
        (0, ..=MAX_SHORT_ZEROS) => bytes.push((len - 1) as u8),
        (0, _) => bytes.extend([LONG_ZEROS + ((len - 1) >> 8) as u8, (len - 1) as u8]),
    }
}

pub(super) fn unpack(body: &[u8]) -> Result<Registers, Invalid> {
    let mut registers = zeros();
    let mut rest = &mut registers[..];
    for run in runs(body) {
        let covered = rest.split_off_mut(..run.len).ok_or(Invalid::Corrupted)?;
        if run.rank > 0 {
            covered.fill(run.rank);
        }
    }
    rest.is_empty()
        .then_some(registers)
        .ok_or(Invalid::Corrupted)
}

/// The runs in the notation of PFDEBUG DECODE.
pub(super) fn describe(body: &[u8]) -> String {
    let mut text = String::new();
    for Run {
        rank,
        len,
        start,
        end,
    } in runs(body)
    {
        text += &match (rank, end - start) {
            (0, 1) => format!("z:{len} "),
            (0, _) => format!("Z:{len} "),
            _ => format!("v:{rank},{len} "),
        };
    }
    text.pop();
    text
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    /// Nothing changed: the rank is too high for a run, or the body would grow too long.
    NeedsDense,
}

/// Raises one register. Like Redis, this notices damage only up to that register.
pub(super) fn raise(
    body: &mut Vec<u8>,
    update: Update,
    max_len: usize,
) -> Result<Outcome, Invalid> {
    if update.rank > MAX_RANK {
        return Ok(Outcome::NeedsDense);
    }
    let (previous_start, run, before) = locate(body, update.index).ok_or(Invalid::Corrupted)?;
    if run.rank >= update.rank {
        return Ok(Outcome::Done);
    }
    let mut split = SmallVec::new();
    push_run(&mut split, run.rank, before);
    push_run(&mut split, update.rank, 1);
    push_run(&mut split, run.rank, run.len - before - 1);

    let growth = split.len().saturating_sub(run.end - run.start);
    if growth > 0 && body.len() + growth > max_len {
        return Ok(Outcome::NeedsDense);
    }
    // A string that was cut short in this run stays a byte short.
    let missing = run.end.saturating_sub(body.len());
    split.truncate(split.len() - missing);
    body.splice(run.start..run.end - missing, split);
    join_runs(body, previous_start);
    Ok(Outcome::Done)
}

/// Finds the run that holds register `index`. Returns where the run before it starts, the run,
/// and the register's place in it.
fn locate(body: &[u8], mut index: usize) -> Option<(usize, Run, usize)> {
    let mut previous_start = 0;
    for run in runs(body) {
        if index < run.len {
            return Some((previous_start, run, index));
        }
        index -= run.len;
        previous_start = run.start;
    }
    None
}

fn join_runs(body: &mut Vec<u8>, mut at: usize) {
    for _ in 0..JOIN_STEPS {
        let Some((run, next)) =
            run_at(body, at).and_then(|run| Some((run, run_at(body, run.end)?)))
        else {
            return;
        };
        if run.rank > 0 && run.rank == next.rank && run.len + next.len <= MAX_RANKED_LEN {
            body[run.start] = ranked_byte(run.rank, run.len + next.len);
            body.remove(next.start);
        } else {
            at = next.start;
        }
    }
}
