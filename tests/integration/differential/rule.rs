//! How each command's replies are compared: byte for byte, unless Redis itself could answer
//! differently the next time.
//!
//! A rule may first send probes, which change nothing and go to the oracle alone.

use std::collections::BTreeSet;
use std::time::Duration;

use super::stream_rule;
use crate::case::Compare;
use crate::frame::{self, bulk, children, header, is_error, leaves};
use crate::server::Step;

/// The grammar's absolute deadlines lie past this Unix time in seconds, and relative ones before.
const ABSOLUTE_DEADLINES: i64 = 50_000_000_000;
const INTSET_MAX: usize = 512;
const SCRATCH_KEY: &[u8] = b"scratch";

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Exact,
    /// Exact while every key is packed; otherwise compared in this way.
    Listing(Compare),
    /// Redis gathers the result in a hash table, unless it is a small set of integers.
    SetAlgebra,
    /// Exact, but what it stores from a hash table has no defined order.
    SetStore,
    Keys,
    /// Exact, unless the encoding may have come about by chance.
    Encoding,
    /// Depends on the server's internals.
    Kind,
    /// A time left, in units of so many milliseconds.
    TimeLeft(i64),
    /// A deadline, in units of so many milliseconds.
    Deadline(i64),
    /// Random elements of what this command lists.
    Sample(&'static str),
    /// Random members that are removed. The oracle then removes those the subject chose.
    Pop,
    /// A full iteration, with the cursor at this index.
    Scan(usize),
    /// Defined only if the sorted set at this index has one score throughout.
    Lexical(usize),
    /// Defined unless ties, or no sorting at all, let the order of a hash table show.
    Sort,
    /// Exact, but for the times of deliveries and the shape of Redis's radix tree.
    Deliveries,
    /// Exact, unless the ID came from the clock.
    NewId,
}

pub enum Verdict {
    Same,
    Different,
    /// Both may be right, and the keyspaces may differ from here on.
    Diverged,
}

/// All that was seen of one step.
pub struct Evidence<'a> {
    pub step: &'a Step,
    pub probes: &'a [Vec<u8>],
    pub expected: &'a [u8],
    pub actual: &'a [u8],
    /// The subject's replies to the rest of a scan.
    pub later_pages: &'a [Vec<u8>],
}

impl Rule {
    pub fn of(step: &Step) -> Self {
        match step.name().as_str() {
            "SMEMBERS" | "SINTER" | "HKEYS" | "HVALS" => Self::Listing(Compare::Unordered),
            "HGETALL" => Self::Listing(Compare::Pairs),
            "SUNION" | "SDIFF" => Self::SetAlgebra,
            "SUNIONSTORE" | "SDIFFSTORE" | "SINTERSTORE" => Self::SetStore,
            "KEYS" => Self::Keys,
            "OBJECT" if step.has("ENCODING") => Self::Encoding,
            "OBJECT" if step.has("IDLETIME") || step.has("REFCOUNT") => Self::Kind,
            // Help is in larder's own words.
            "OBJECT" if step.has("HELP") => Self::Kind,
            // larder writes older encodings. The tests of `rdb` exchange payloads with Redis.
            "DUMP" => Self::Kind,
            "FUNCTION" if step.has("DUMP") => Self::Kind,
            "TTL" | "HTTL" => Self::TimeLeft(1000),
            "PTTL" | "HPTTL" => Self::TimeLeft(1),
            "EXPIRETIME" | "HEXPIRETIME" => Self::Deadline(1000),
            "PEXPIRETIME" | "HPEXPIRETIME" => Self::Deadline(1),
            "RANDOMKEY" => Self::Sample("KEYS"),
            "SRANDMEMBER" => Self::Sample("SMEMBERS"),
            "HRANDFIELD" => Self::Sample("HGETALL"),
            "ZRANDMEMBER" => Self::Sample("ZRANGE"),
            "SPOP" if step.argv.len() > 1 => Self::Pop,
            "SCAN" => Self::Scan(1),
            "SSCAN" | "HSCAN" | "ZSCAN" => Self::Scan(2),
            "ZRANGEBYLEX" | "ZREVRANGEBYLEX" | "ZLEXCOUNT" | "ZREMRANGEBYLEX" => Self::Lexical(1),
            "ZRANGE" if step.has("BYLEX") => Self::Lexical(1),
            "ZRANGESTORE" if step.has("BYLEX") => Self::Lexical(2),
            "SORT" | "SORT_RO" => Self::Sort,
            "XINFO" | "XPENDING" | "XREADGROUP" => Self::Deliveries,
            "XADD" => Self::NewId,
            _ => Self::Exact,
        }
    }

    /// Appends what the oracle runs for `step`, given the subject's reply: the probes, and last
    /// the command whose reply is the expected one.
    pub fn brief_oracle(self, step: &Step, actual: &[u8], script: &mut Vec<Step>) {
        let ask = |words: &[&[u8]]| Step::new(step.connection, words);
        let encoding = |key: &[u8]| ask(&[b"OBJECT", b"ENCODING", key]);
        let key = step.argument(1);
        let mut command = step.clone();
        match self {
            Self::Listing(_) | Self::SetAlgebra | Self::SetStore => {
                script.extend(step.argv[1..].iter().map(|key| encoding(key)));
            }
            Self::Sort => script.extend([
                encoding(key),
                ask(&[b"TYPE", key]),
                ask(&[b"LRANGE", key, b"0", b"-1"]),
                ask(&[b"SMEMBERS", key]),
                ask(&[b"ZRANGE", key, b"0", b"-1"]),
            ]),
            Self::Encoding => script.push(ask(&[b"TYPE", step.argument(2)])),
            Self::Sample("KEYS") => script.push(ask(&[b"KEYS", b"*"])),
            Self::Sample("ZRANGE") => {
                script.push(ask(&[b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"]))
            }
            Self::Sample(listing) => script.push(ask(&[listing.as_bytes(), key])),
            Self::Lexical(at) => script.extend(
                [&b"0"[..], b"-1"]
                    .map(|end| ask(&[b"ZRANGE", step.argument(at), end, end, b"WITHSCORES"])),
            ),
            Self::Scan(_) => {
                let mut at_once = step.clone();
                at_once.argv.extend([b"COUNT".into(), b"1000000".into()]);
                script.extend([encoding(key), at_once]);
            }
            Self::Pop => {
                let mut remove = ask(&[b"SREM", key]);
                remove
                    .argv
                    .extend(leaves(actual).into_iter().filter_map(bulk).map(Vec::from));
                script.extend([encoding(key), ask(&[b"COPY", key, SCRATCH_KEY]), remove]);
                command.argv[1] = SCRATCH_KEY.into();
            }
            _ => {}
        }
        script.push(command);
    }

    /// What the oracle runs after [`brief_oracle`](Self::brief_oracle), to leave no trace.
    pub fn clean_up(self, step: &Step) -> Option<Step> {
        (self == Self::Pop).then(|| Step::new(step.connection, &[b"DEL", SCRATCH_KEY]))
    }
}

/// Applies the rules to the steps of one episode, in order.
#[derive(Default)]
pub struct Judge {
    /// The most by which the two servers can have run a command apart.
    pub skew: Duration,
    /// Whether a set was filled from a hash table, so that even a packed one may be in any order.
    sets_shuffled: bool,
}

impl Judge {
    /// Also returns how a recorded case should compare this reply.
    pub fn judge(&mut self, rule: Rule, seen: &Evidence) -> (Verdict, Compare) {
        let Evidence {
            step,
            probes,
            expected,
            actual,
            ..
        } = *seen;
        let verdict = |same| {
            if same {
                Verdict::Same
            } else {
                Verdict::Different
            }
        };
        let by = |compare: Compare| (verdict(compare.accepts(expected, actual)), compare);
        let loosely = |same| (verdict(same), Compare::Kind);
        let undefined = |writes| match by(Compare::Kind) {
            (Verdict::Same, compare) if writes => (Verdict::Diverged, compare),
            judged => judged,
        };
        if is_error(expected) {
            return by(Compare::Exact);
        }
        let encodings = || probes.iter().filter_map(|probe| bulk(probe));
        let any_table = encodings().any(|encoding| encoding == b"hashtable");
        let may_be_set = step.name().starts_with('S');
        let in_order = !(any_table || self.sets_shuffled && may_be_set);
        match rule {
            Rule::Listing(compare) if !in_order => by(compare),
            Rule::SetAlgebra
                if children(expected).len() > INTSET_MAX
                    || encodings().any(|it| it != b"intset") =>
            {
                by(Compare::Unordered)
            }
            Rule::SetStore => {
                self.sets_shuffled |= any_table;
                by(Compare::Exact)
            }
            Rule::Keys => by(Compare::Unordered),
            Rule::Encoding if self.sets_shuffled && probes[0] == b"+set\r\n" => by(Compare::Kind),
            // In Redis a string's encoding shows which commands made it. Only `int` shows its value.
            Rule::Encoding if probes[0] == b"+string\r\n" && bulk(expected) != Some(b"int") => {
                by(Compare::Kind)
            }
            // Redis converts a hash that is only offered a deadline. See docs/commands.md.
            Rule::Encoding if bulk(expected) == Some(b"listpackex") => {
                loosely(matches!(bulk(actual), Some(b"listpack" | b"listpackex")))
            }
            Rule::Kind => by(Compare::Kind),
            Rule::TimeLeft(unit) => self.times(seen, unit, i64::MAX),
            Rule::Deadline(unit) => self.times(seen, unit, ABSOLUTE_DEADLINES * 1000 / unit),
            Rule::Sample(listing) => loosely(is_sample(seen, listing)),
            Rule::Pop => {
                self.sets_shuffled |= any_table;
                let popped = leaves(actual).into_iter().filter_map(bulk).count();
                let removed = frame::integer(&probes[2]).unwrap_or(0);
                loosely(same_shape(expected, actual) && removed == popped as i64)
            }
            Rule::Scan(at) => {
                let packed = matches!(
                    bulk(&probes[0]),
                    Some(b"listpack" | b"listpackex" | b"intset")
                );
                if at == 2 && packed && in_order {
                    by(Compare::Exact)
                } else {
                    loosely(
                        page(actual).is_some() && (step.argument(at) != b"0" || scanned_all(seen)),
                    )
                }
            }
            Rule::Lexical(_) if leaves(&probes[0]).last() != leaves(&probes[1]).last() => {
                undefined(matches!(
                    step.name().as_str(),
                    "ZREMRANGEBYLEX" | "ZRANGESTORE"
                ))
            }
            Rule::Sort if !is_sort_defined(seen, in_order) => undefined(step.has("STORE")),
            Rule::Deliveries if expected != actual => {
                loosely(stream_rule::same_but_for_times(seen, self.skew))
            }
            Rule::NewId
                if expected != actual && stream_rule::both_from_the_clock(seen, self.skew) =>
            {
                undefined(true)
            }
            _ => by(Compare::Exact),
        }
    }

    /// Positive times below `exact_from` may differ by the skew, and by one for rounding.
    fn times(&self, seen: &Evidence, unit: i64, exact_from: i64) -> (Verdict, Compare) {
        let tolerance = self.skew.as_millis() as u64 / unit as u64 + 2;
        let drifting = |time| frame::integer(time).filter(|time| (1..exact_from).contains(time));
        let (expected, actual) = (leaves(seen.expected), leaves(seen.actual));
        let close = expected.iter().zip(&actual).all(|(left, right)| {
            match (drifting(left), drifting(right)) {
                (Some(left), Some(right)) => left.abs_diff(right) <= tolerance,
                _ => left == right,
            }
        });
        let same = close && same_shape(seen.expected, seen.actual);
        let steady = expected.iter().all(|time| drifting(time).is_none());
        (
            if same {
                Verdict::Same
            } else {
                Verdict::Different
            },
            if steady {
                Compare::Exact
            } else {
                Compare::Kind
            },
        )
    }
}

fn is_sort_defined(seen: &Evidence, sets_in_order: bool) -> bool {
    let Evidence { step, probes, .. } = *seen;
    let (is_set, is_sorted_set) = (probes[1] == b"+set\r\n", probes[1] == b"+zset\r\n");
    let shuffled = is_set && !sets_in_order;
    let by = step.after(&["BY"], 1).collect::<Vec<_>>();
    if by.iter().any(|pattern| !pattern.contains(&b'*')) {
        return !shuffled || step.has("STORE");
    }
    // Numbers that tie are ordered by element. Text ties when it is looked up, or is collated only
    // up to a zero byte, and then stays as it came, except in the partial sort of LIMIT.
    let has_zero_byte = probes[2..].iter().any(|listing| listing.contains(&0));
    let may_tie = step.has("ALPHA") && (!by.is_empty() || !step.has("STORE") && has_zero_byte);
    !(may_tie && (shuffled || is_sorted_set || step.has("LIMIT")))
}

/// Whether the types, the nulls and the numbers of elements agree.
fn same_shape(left: &[u8], right: &[u8]) -> bool {
    if frame::is_aggregate(left) {
        header(left) == header(right)
            && children(left)
                .iter()
                .zip(children(right))
                .all(|(left, right)| same_shape(left, right))
    } else {
        left.first() == right.first() && bulk(left).is_some() == bulk(right).is_some()
    }
}

/// Whether the subject picked what is there, and nothing twice unless the count is negative.
fn is_sample(seen: &Evidence, listing: &str) -> bool {
    let stride = if matches!(listing, "HGETALL" | "ZRANGE") {
        2
    } else {
        1
    };
    let width = if seen.step.argv.len() > 3 { stride } else { 1 };
    let (population, picks) = (leaves(&seen.probes[0]), leaves(seen.actual));
    let population: BTreeSet<_> = population
        .chunks(stride)
        .map(|entry| &entry[..width])
        .collect();
    let distinct: BTreeSet<_> = picks.chunks(width).collect();
    let may_repeat = seen.step.argument(2).starts_with(b"-");
    if population.is_empty() {
        return seen.expected == seen.actual;
    }
    same_shape(seen.expected, seen.actual)
        && distinct.is_subset(&population)
        && (may_repeat || distinct.len() * width == picks.len())
}

/// The cursor and the elements of a reply to a scan.
pub fn page(reply: &[u8]) -> Option<(&[u8], Vec<&[u8]>)> {
    match children(reply)[..] {
        [cursor, elements] if reply.starts_with(b"*") && elements.starts_with(b"*") => {
            Some((bulk(cursor)?, children(elements)))
        }
        _ => None,
    }
}

/// Whether the subject's iteration ended, having given what the oracle gives in one step.
fn scanned_all(seen: &Evidence) -> bool {
    let paired =
        matches!(seen.step.name().as_str(), "HSCAN" | "ZSCAN") && !seen.step.has("NOVALUES");
    let gather = |replies: Vec<&[u8]>| {
        let (mut entries, mut finished) = (BTreeSet::new(), false);
        for reply in replies {
            let (cursor, elements) = page(reply)?;
            entries.extend(elements.chunks(1 + usize::from(paired)).map(<[_]>::concat));
            finished = cursor == b"0";
        }
        finished.then_some(entries)
    };
    let pages = std::iter::once(seen.actual).chain(seen.later_pages.iter().map(Vec::as_slice));
    gather(pages.collect()).is_some_and(|entries| Some(entries) == gather(vec![&seen.probes[1]]))
}
