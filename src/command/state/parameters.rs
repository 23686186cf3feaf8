//! Redis's configuration parameters: which there are, what values they take, and what they hold.
//!
//! `parameters.txt` lists them. A value is checked in full before anything is changed.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use super::durability::{self, DurabilitySetting};
use super::output_limits::{self, OutputLimit, OutputLimits};
use crate::command::args::{is_keyword, size};
use crate::engine::{KeyspaceEvents, PolicyChoice, Resource, Txn};
use crate::keyspace::Instance;
use crate::sync::{AtomicI64, Mutex, Ordering::Relaxed};
use crate::types::integer;
use crate::{Bytes, Error, Eviction, Result};

pub(in crate::command) struct Parameter {
    /// The name, and any older one.
    pub(in crate::command) names: Vec<&'static str>,
    access: Access,
    syntax: Syntax,
    default: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Settable,
    /// Another value would be a promise that larder does not keep.
    Fixed,
    Immutable,
    Protected,
}

enum Syntax {
    Text,
    YesOrNo,
    OneOf(Vec<&'static str>),
    Integer(RangeInclusive<i64>),
    /// A number of bytes, perhaps with a unit.
    Memory(RangeInclusive<i64>),
}

/// The numbers that commands consult as they run.
#[derive(Clone, Copy)]
pub(in crate::command) enum Tunable {
    SlowMicros,
    SlowLogLen,
    SlowLogWords,
    SlowLogWordLen,
    TrackedKeys,
    #[cfg(feature = "lua")]
    BusyMillis,
}

/// Their names, in that order.
const TUNABLES: [&str; 6] = [
    "slowlog-log-slower-than",
    "slowlog-max-len",
    "slowlog-entry-max-argc",
    "slowlog-entry-max-string-len",
    "tracking-table-max-keys",
    "busy-reply-threshold",
];

/// A checked value, ready to be applied.
pub(in crate::command) enum Setting {
    Limit(Resource, Option<usize>),
    Policy(Eviction),
    Samples(usize),
    Backlog(usize),
    Events(KeyspaceEvents),
    OutputLimits(Vec<OutputLimit>),
    Durability(DurabilitySetting),
    /// That of the default user, which is not kept here.
    Password(Bytes),
    /// Read back. It has no effect unless it is a [`Tunable`] or sizes the nodes of streams.
    Remembered(&'static str, String),
}

impl Parameter {
    pub(in crate::command) fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Parameter>> = LazyLock::new(|| {
            let lines = include_str!("parameters.txt").lines();
            let rows = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
            rows.map(|row| Parameter::from_row(row).expect(row))
                .collect()
        });
        &ALL
    }

    /// The parameter, and its own spelling of `name`.
    pub(in crate::command) fn find(name: &[u8]) -> Option<(&'static Self, &'static str)> {
        Self::spellings().find(|(_, spelling)| is_keyword(name, spelling))
    }

    /// Every name, with its parameter.
    pub(in crate::command) fn spellings() -> impl Iterator<Item = (&'static Self, &'static str)> {
        Self::all()
            .iter()
            .flat_map(|it| it.names.iter().map(move |&name| (it, name)))
    }

    fn from_row(row: &'static str) -> Option<Self> {
        let (head, default) = row.split_once(" =")?;
        let mut words = head.split_whitespace();
        let names = words.next()?.split(',').collect();
        let access = match words.next()? {
            "settable" => Access::Settable,
            "fixed" => Access::Fixed,
            "immutable" => Access::Immutable,
            "protected" => Access::Protected,
            _ => return None,
        };
        let range = |word: &str| {
            let (min, max) = word.split_once("..")?;
            let max = if max.is_empty() {
                i64::MAX
            } else {
                max.parse().ok()?
            };
            Some(min.parse().ok()?..=max)
        };
        let syntax = match words.next() {
            None => Syntax::Text,
            Some("yes-or-no") => Syntax::YesOrNo,
            Some("one-of") => Syntax::OneOf(words.collect()),
            Some("integer") => Syntax::Integer(range(words.next()?)?),
            Some("memory") => Syntax::Memory(range(words.next()?)?),
            Some(_) => return None,
        };
        Some(Self {
            names,
            access,
            syntax,
            default: default.trim(),
        })
    }

    /// Why no value at all may be set.
    pub(in crate::command) fn why_locked(&self) -> Option<&'static str> {
        match self.access {
            Access::Immutable => Some("can't set immutable config"),
            Access::Protected => Some("can't set protected config"),
            Access::Settable | Access::Fixed => None,
        }
    }

    /// What it would mean to set `value`, or the reason to refuse it.
    pub(in crate::command) fn check(
        &self,
        instance: &Instance,
        value: &[u8],
    ) -> Result<Setting, String> {
        // The one value that Redis lacks is left out of the list that a refusal shows.
        if self.names[0] == "maxmemory-policy" && is_keyword(value, Eviction::Adaptive.name()) {
            return Ok(Setting::Policy(Eviction::Adaptive));
        }
        if self.names[0] == "requirepass" {
            return Ok(Setting::Password(value.into()));
        }
        let value = self.syntax.normalize(value)?;
        if let Ok(persistence) = instance.persistence()
            && let Some(setting) = durability::check(persistence, self.names[0], &value)?
        {
            return Ok(Setting::Durability(setting));
        }
        let unsupported = || format!("larder does not support '{value}' here");
        if self.access == Access::Fixed && value != self.default {
            return Err(format!("larder supports only '{}' here", self.default));
        }
        // Redis's 0 is no limit, and so is one beyond the address space.
        let limit = || value.parse().ok().filter(|&limit| limit > 0);
        Ok(match self.names[0] {
            "maxmemory" => Setting::Limit(Resource::Bytes, limit()),
            "maxkeys" => Setting::Limit(Resource::Keys, limit()),
            "maxmemory-policy" => Setting::Policy(value.parse().map_err(|_| unsupported())?),
            "maxmemory-samples" => Setting::Samples(value.parse().map_err(|_| unsupported())?),
            "repl-backlog-size" => Setting::Backlog(value.parse().map_err(|_| unsupported())?),
            "notify-keyspace-events" => {
                Setting::Events(value.parse().map_err(|it: Error| it.to_string())?)
            }
            "client-output-buffer-limit" => Setting::OutputLimits(output_limits::parse(&value)?),
            name => Setting::Remembered(name, value),
        })
    }
}

impl Syntax {
    /// The value as `CONFIG GET` shows it.
    fn normalize(&self, value: &[u8]) -> Result<String, String> {
        let choose = |words: &[&str]| {
            words
                .iter()
                .find(|word| is_keyword(value, word))
                .map(ToString::to_string)
        };
        let within = |number: i64, range: &RangeInclusive<i64>| {
            let (min, max) = (range.start(), range.end());
            (range.contains(&number).then(|| number.to_string()))
                .ok_or_else(|| format!("argument must be between {min} and {max} inclusive"))
        };
        match self {
            Self::Text => Ok(String::from_utf8_lossy(value).into_owned()),
            Self::YesOrNo => Ok(choose(&["yes", "no"]).ok_or("argument must be 'yes' or 'no'")?),
            Self::OneOf(words) => choose(words).ok_or_else(|| {
                format!(
                    "argument(s) must be one of the following: {}",
                    words.join(", ")
                )
            }),
            Self::Integer(range) => {
                let malformed = "argument couldn't be parsed into an integer";
                within(integer::parse(value).ok_or(malformed)?, range)
            }
            Self::Memory(range) => within(
                parse_memory(value).ok_or("argument must be a memory value")?,
                range,
            ),
        }
    }
}

pub(super) fn parse_memory(value: &[u8]) -> Option<i64> {
    const UNITS: &[(&str, i64)] = &[
        ("", 1),
        ("b", 1),
        ("k", 1_000),
        ("kb", 1 << 10),
        ("m", 1_000_000),
        ("mb", 1 << 20),
        ("g", 1_000_000_000),
        ("gb", 1 << 30),
    ];
    let (digits, unit) = value.split_at(value.iter().take_while(|it| it.is_ascii_digit()).count());
    let (_, factor) = UNITS.iter().find(|(name, _)| is_keyword(unit, name))?;
    let append =
        |number: i64, digit: &u8| number.checked_mul(10)?.checked_add((digit - b'0').into());
    digits.iter().try_fold(0, append)?.checked_mul(*factor)
}

/// The values that were set and that the engine does not hold.
pub(in crate::command) struct Parameters {
    tunables: [AtomicI64; TUNABLES.len()],
    remembered: Mutex<BTreeMap<&'static str, String>>,
    output_limits: Mutex<OutputLimits>,
}

impl Default for Parameters {
    fn default() -> Self {
        static DEFAULTS: LazyLock<[i64; TUNABLES.len()]> = LazyLock::new(|| {
            let default = |name: &str| Parameter::find(name.as_bytes())?.0.default.parse().ok();
            TUNABLES.map(|name| default(name).expect(name))
        });
        Self {
            tunables: DEFAULTS.map(AtomicI64::new),
            remembered: Mutex::default(),
            output_limits: Mutex::default(),
        }
    }
}

impl Parameters {
    #[inline]
    pub(in crate::command) fn number(&self, tunable: Tunable) -> i64 {
        self.tunables[tunable as usize].load(Relaxed)
    }

    pub(in crate::command) fn size(&self, tunable: Tunable) -> usize {
        size(self.number(tunable))
    }

    pub(in crate::command) fn get(&self, instance: &Instance, parameter: &Parameter) -> String {
        if let Ok(persistence) = instance.persistence()
            && let Some(value) = durability::get(persistence, parameter.names[0])
        {
            return value;
        }
        let engine = &instance.engine;
        let limit = |resource| engine.limit(resource).unwrap_or(0).to_string();
        match parameter.names[0] {
            "maxmemory" => limit(Resource::Bytes),
            "maxkeys" => limit(Resource::Keys),
            "maxmemory-policy" => engine.policy_name(),
            "maxmemory-samples" => engine.eviction_samples().to_string(),
            "repl-backlog-size" => engine.replication_log.backlog_size().to_string(),
            "notify-keyspace-events" => engine.broker.events().to_string(),
            "client-output-buffer-limit" => self.output_limits.lock().describe(engine),
            "cluster-enabled" if instance.has_cluster_rules => "yes".into(),
            name => self
                .remembered
                .lock()
                .get(name)
                .map_or(parameter.default, String::as_str)
                .to_owned(),
        }
    }

    /// Needs a transaction over every shard.
    pub(in crate::command) fn set(
        &self,
        instance: &Instance,
        txn: &mut Txn,
        setting: Setting,
    ) -> Result<()> {
        let engine = &instance.engine;
        match setting {
            Setting::Limit(resource, limit) => txn.change_limit(resource, limit)?,
            Setting::Policy(policy) => txn.set_policy(PolicyChoice::Named(policy)),
            Setting::Samples(samples) => engine.set_eviction_samples(samples)?,
            Setting::Backlog(bytes) => engine.replication_log.set_backlog_size(bytes),
            Setting::Events(events) => engine.set_events(events),
            Setting::OutputLimits(limits) => self.output_limits.lock().set(engine, &limits),
            Setting::Durability(setting) => {
                let persistence = instance.persistence()?;
                persistence.set_durability(setting.apply(persistence.durability()))?;
            }
            Setting::Password(_) => {}
            Setting::Remembered(name, value) => {
                let number = || value.parse().expect("it has been checked");
                let mut blocks = engine.block_limits();
                match (name, TUNABLES.iter().position(|it| *it == name)) {
                    (_, Some(at)) => self.tunables[at].store(number(), Relaxed),
                    ("stream-node-max-entries", _) => blocks.entries = size(number()),
                    ("stream-node-max-bytes", _) => blocks.bytes = size(number()),
                    _ => {}
                }
                engine.set_block_limits(blocks);
                self.remembered.lock().insert(name, value);
            }
        }
        Ok(())
    }
}
