//! The parameters that are the [`Durability`] of a keyspace with stores.

use crate::Result;
use crate::persist::{Durability, Fsync, Persistence, SNAPSHOT_FILE, SaveRule};

/// A checked value for one of them.
pub(in crate::command) enum DurabilitySetting {
    Log(bool),
    Fsync(Fsync),
    Save(Vec<SaveRule>),
    RewritePercent(u32),
    RewriteMinBytes(u64),
}

/// The parameter's value, if it is one of these.
pub(super) fn get(persistence: &Persistence, name: &str) -> Option<String> {
    let durability = persistence.durability();
    let spell = |rule: &SaveRule| format!("{} {}", rule.after.as_secs(), rule.changes);
    Some(match name {
        "appendonly" => if durability.log { "yes" } else { "no" }.into(),
        "appendfsync" => durability.fsync.to_string(),
        "save" => Vec::from_iter(durability.save_rules().iter().map(spell)).join(" "),
        "auto-aof-rewrite-percentage" => durability.rewrite_percent.to_string(),
        "auto-aof-rewrite-min-size" => durability.rewrite_min_bytes.to_string(),
        "stop-writes-on-bgsave-error" => "no".into(),
        "dir" => persistence.directory()?.display().to_string(),
        "dbfilename" => persistence.directory().map(|_| SNAPSHOT_FILE.into())?,
        _ => return None,
    })
}

/// What it would mean to set a value that has the parameter's syntax, if that is one of these.
pub(super) fn check(
    persistence: &Persistence,
    name: &str,
    value: &str,
) -> Result<Option<DurabilitySetting>, String> {
    Ok(match name {
        "appendonly" => {
            let log = value == "yes";
            (persistence.kinds.check_log(log)).map_err(|it| it.to_string())?;
            Some(DurabilitySetting::Log(log))
        }
        "appendfsync" => value.parse().ok().map(DurabilitySetting::Fsync),
        "save" => Some(DurabilitySetting::Save(
            parse_rules(value).ok_or("Invalid save parameters")?,
        )),
        "auto-aof-rewrite-percentage" => value.parse().ok().map(DurabilitySetting::RewritePercent),
        "auto-aof-rewrite-min-size" => value.parse().ok().map(DurabilitySetting::RewriteMinBytes),
        "stop-writes-on-bgsave-error" if value == "yes" => {
            return Err("larder supports only 'no' here".into());
        }
        _ => None,
    })
}

impl DurabilitySetting {
    pub(super) fn apply(self, durability: Durability) -> Durability {
        let (percent, min_bytes) = (durability.rewrite_percent, durability.rewrite_min_bytes);
        match self {
            Self::Log(log) => durability.log(log),
            Self::Fsync(fsync) => durability.fsync(fsync),
            Self::Save(rules) => durability.save(rules),
            Self::RewritePercent(percent) => durability.rewrite(percent, min_bytes),
            Self::RewriteMinBytes(min_bytes) => durability.rewrite(percent, min_bytes),
        }
    }
}

fn parse_rules(value: &str) -> Option<Vec<SaveRule>> {
    let numbers = value.split_whitespace().map(|word| word.parse().ok());
    let numbers = numbers.collect::<Option<Vec<u64>>>()?;
    let (pairs, []) = numbers.as_chunks() else {
        return None;
    };
    let rule =
        |&[seconds, changes]: &[u64; 2]| (seconds > 0).then(|| SaveRule::new(seconds, changes));
    pairs.iter().map(rule).collect()
}
