//! The settings of persistence, as a configuration file has them.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::units;
use crate::persistence::{Durability, Fsync, SaveRule};

#[derive(Deserialize)]
#[serde(
    remote = "Durability",
    default = "Durability::default",
    deny_unknown_fields
)]
struct DurabilityFields {
    log: bool,
    fsync: Fsync,
    save: Option<Vec<SaveRule>>,
    rewrite_percent: u32,
    #[serde(deserialize_with = "units::size")]
    rewrite_min_bytes: u64,
}

#[derive(Deserialize)]
#[serde(remote = "SaveRule", deny_unknown_fields)]
struct SaveRuleFields {
    #[serde(deserialize_with = "units::duration")]
    after: Duration,
    changes: u64,
}

/// Reads the fields by their names, with [durations and sizes](crate::config) as people write them.
/// One that is left out has its default.
impl<'de> Deserialize<'de> for Durability {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        DurabilityFields::deserialize(deserializer)
    }
}

/// Reads such as `{ after = "5m", changes = 100 }`.
impl<'de> Deserialize<'de> for SaveRule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        SaveRuleFields::deserialize(deserializer)
    }
}
