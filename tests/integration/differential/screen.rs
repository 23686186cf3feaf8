//! Keeps out commands that cannot be compared: those that would make a server allocate gigabytes
//! or block, those whose outcome would depend on how fast the test runs, and those that meet a
//! bug of Redis's own.

use super::{Step, number};

const SHORTEST_LIFETIME: i64 = 100_000_000;
const LIFETIME_SPACING: i64 = 100_000;
const LIFETIMES: i64 = 9973;
/// The timeout of the stream reads in `blocking.txt`, which no other grammar can produce.
const LONG_BLOCK: &[u8] = b"86400007";
const HOUR: i64 = 3_600_000;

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
        // Keys that are dead already are stored, and counted until a sweep that nobody can time.
        "MSETEX" => step
            .after(&["EXAT", "PXAT"], 1)
            .all(|time| number(time).is_none_or(|time| !(1..50_000_000_000).contains(&time))),
        // Redis lets a time to live overflow, which is a bug.
        "RESTORE" if !step.has("ABSTTL") => {
            is_steady_ttl(step.argument(2)) && second.is_none_or(|ttl| ttl < i64::MAX - 1)
        }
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
        "BLPOP" | "BRPOP" | "BLMOVE" | "BRPOPLPUSH" | "BZPOPMIN" | "BZPOPMAX" => {
            is_long_wait(step.argument(step.argv.len() - 1))
        }
        "BLMPOP" | "BZMPOP" => is_long_wait(step.argument(1)),
        "XREAD" | "XREADGROUP" => {
            step.after(&["BLOCK"], 1)
                .all(|it| it == LONG_BLOCK || is_refused_timeout(it))
                && step.after(&["CLAIM"], 1).all(is_steady_idle)
                && !loses_its_claim(step)
        }
        "XCLAIM" | "XAUTOCLAIM" => {
            let backdating = step
                .after(&["IDLE"], 1)
                .all(|idle| number(idle).is_none_or(|it| it <= 0 || it % HOUR == 0));
            // Redis allocates for COUNT entries up front.
            let is_modest =
                |count| number(count).is_none_or(|it| !(1 << 20..1 << 59).contains(&it));
            is_steady_idle(step.argument(4))
                && backdating
                && step.after(&["COUNT"], 1).all(is_modest)
        }
        // Redis lets this counter overflow, which is a bug.
        "XSETID" => step
            .after(&["ENTRIESADDED"], 1)
            .all(|count| number(count).is_none_or(|it| it < 1 << 62)),
        "XPENDING" => step.after(&["IDLE"], 1).all(is_steady_idle),
        // Redis forgets a message with an old ID within a second, and larder at once.
        "XIDMPRECORD" => {
            step.argument(4).len() > 13
                || step
                    .argument(4)
                    .first()
                    .is_none_or(|it| !b"0123456789+ ".contains(it))
        }
        // Redis lists several libraries in the order of a hash table, and quotes line breaks raw.
        "FUNCTION" if step.has("LIST") => {
            step.after(&["LIBRARYNAME"], 1).next().is_some() && !step.argv.concat().contains(&b'\n')
        }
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

/// Whether a timeout in seconds is refused, or outlasts an episode.
fn is_long_wait(timeout: &[u8]) -> bool {
    let seconds = String::from_utf8_lossy(timeout).parse::<f64>();
    timeout != b"1e-400" && !seconds.is_ok_and(|it| it > 0.0 && it < 100.0)
}

/// Whether no entry reaches this idle time while the test runs. Entries are backdated by whole hours.
fn is_steady_idle(idle: &[u8]) -> bool {
    number(idle).is_none_or(|idle| idle <= 0 || idle % HOUR == HOUR / 2 || idle > 1 << 50)
}

/// Whether Redis would ignore CLAIM for a stream because an earlier one asks for pending entries.
fn loses_its_claim(step: &Step) -> bool {
    let is_streams = |word: &Vec<u8>| word.eq_ignore_ascii_case(b"STREAMS");
    let listed = step.argv.splitn(2, is_streams).nth(1).unwrap_or_default();
    let ids = &listed[listed.len() / 2..];
    step.has("CLAIM") && ids.iter().rev().skip(1).any(|id| id != b">")
}

fn is_refused_timeout(timeout: &[u8]) -> bool {
    number(timeout).is_none_or(|millis| !(0..i64::MAX - 1).contains(&millis))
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
