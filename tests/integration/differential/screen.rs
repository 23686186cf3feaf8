//! Keeps out commands that cannot be compared: those that would make a server allocate gigabytes
//! or block, those whose outcome would depend on how fast the test runs, and those that meet a
//! bug of Redis's own.

use super::{Step, number};

const SHORTEST_LIFETIME: i64 = 100_000_000;
const LIFETIME_SPACING: i64 = 100_000;
const LIFETIMES: i64 = 9973;

/// The `n`th relative TTL. Even as milliseconds they are over a day long and 100 s apart, so
/// nothing expires and no two deadlines race, under GT and LT or in a hash's order of fields.
pub fn lifetime(n: i64) -> i64 {
    SHORTEST_LIFETIME + n * 6007 % LIFETIMES * LIFETIME_SPACING
}

pub fn admits(step: &Step) -> bool {
    let second = number(step.argument(2));
    let outside = |range: std::ops::Range<i64>| second.is_none_or(|n| !range.contains(&n));
    let by_name = match step.name().as_str() {
        "EXPIRE" | "PEXPIRE" | "HEXPIRE" | "HPEXPIRE" | "SETEX" | "PSETEX" => {
            is_steady_ttl(step.argument(2))
        }
        // Redis stores keys that are dead already, and counts them until it next sweeps.
        "MSETEX" => step
            .after(&["EXAT", "PXAT"], 1)
            .all(|time| number(time).is_none_or(|time| !(1..50_000_000_000).contains(&time))),
        "SETRANGE" => outside(5000..1 << 29),
        "SETBIT" => is_near_bit(step.argument(2)),
        "BITFIELD" => {
            step.after(&["SET", "INCRBY"], 2).all(is_near_bit) && !saturates_wrongly(step)
        }
        "SRANDMEMBER" | "HRANDFIELD" | "ZRANDMEMBER" => outside(i64::MIN + 1..-2000),
        // Redis cuts this index to 32 bits, which is a bug.
        "LSET" => second.is_none_or(|index| i32::try_from(index).is_ok()),
        "WAIT" | "WAITAOF" => step
            .argv
            .iter()
            .rev()
            .skip(1)
            .all(|wanted| number(wanted).is_none_or(|n| n <= 0)),
        // Redis answers this twice, with the value and then an error, which is a bug.
        "SET" if step.has("GET") => step
            .after(&["IFDEQ", "IFDNE"], 1)
            .all(|digest| digest.len() == 16),
        // It takes seconds.
        "PFSELFTEST" => step.argv.len() > 1,
        _ => true,
    };
    by_name && step.after(&["EX", "PX"], 1).all(is_steady_ttl)
}

/// Whether `ttl` is refused, deletes at once, or came from [`lifetime`].
fn is_steady_ttl(ttl: &[u8]) -> bool {
    let lifetimes = SHORTEST_LIFETIME..SHORTEST_LIFETIME + LIFETIMES * LIFETIME_SPACING;
    number(ttl).is_none_or(|ttl| {
        ttl <= 0 || ttl >= i64::MAX - 1 || lifetimes.contains(&ttl) && ttl % LIFETIME_SPACING == 0
    })
}

/// Whether writing at this bit offset is refused or keeps the string short.
fn is_near_bit(offset: &[u8]) -> bool {
    match offset.strip_prefix(b"#") {
        Some(fields) => number(fields).is_none_or(|n| (-1..500).contains(&n)),
        None => number(offset).is_none_or(|bit| !(40_000..1 << 32).contains(&bit)),
    }
}

/// Whether BITFIELD may set a value so low that Redis's check overflows and stores the maximum.
fn saturates_wrongly(step: &Step) -> bool {
    let is_low = |value| number(value).is_some_and(|value| value < i64::MIN / 2);
    step.has("SAT") && step.after(&["SET"], 3).any(is_low)
}
