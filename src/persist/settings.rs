//! How much may be lost, and when snapshots are taken.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, Result};

/// When the log is synced. In every mode a write reaches the operating system before its call
/// returns, so the modes differ only in what a loss of power can cost.
///
/// It parses from and prints as Redis's names: `always`, `everysec` and `no`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[doc(alias = "appendfsync")]
pub enum Fsync {
    /// Before each write returns. Threads that write at the same time share a sync.
    #[default]
    Always,
    /// Once a second, in the background.
    EverySec,
    /// When the operating system sees fit, and on closing.
    No,
}

impl Fsync {
    fn name(self) -> &'static str {
        match self {
            Self::Always => "always",
            Self::EverySec => "everysec",
            Self::No => "no",
        }
    }
}

impl fmt::Display for Fsync {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Fsync {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut modes = [Self::Always, Self::EverySec, Self::No].into_iter();
        let unknown = || format!("{name:?} is not an fsync mode: use always, everysec or no");
        (modes.find(|mode| mode.name().eq_ignore_ascii_case(name)))
            .ok_or_else(|| Error::InvalidSetting(unknown().into()))
    }
}

/// Take a snapshot once the last is this old, if there have been this many changes since.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SaveRule {
    /// The least time since the last snapshot, by the keyspace's clock.
    pub after: Duration,
    /// The least number of changes to keys or their elements.
    pub changes: u64,
}

impl SaveRule {
    /// Redis's `save <seconds> <changes>`.
    pub const fn new(seconds: u64, changes: u64) -> Self {
        Self {
            after: Duration::from_secs(seconds),
            changes,
        }
    }
}

/// The settings of persistence. The defaults lose no write that has returned.
///
/// ```
/// use larder::persistence::{Durability, Fsync, SaveRule};
/// use larder::Keyspace;
///
/// let hourly_snapshots = Durability::default()
///     .fsync(Fsync::EverySec)
///     .save([SaveRule::new(3600, 1)]);
/// # let directory = tempfile::tempdir().unwrap();
/// let db = Keyspace::builder().durability(hourly_snapshots).open(&directory)?;
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Durability {
    /// Whether writes are logged, if there is a store for the log. They are by default.
    #[doc(alias = "appendonly")]
    pub log: bool,
    /// When the log is synced.
    pub fsync: Fsync,
    /// When snapshots are taken. `None` means never while writes are logged, and otherwise Redis's
    /// rules: after an hour and 1 change, 5 minutes and 100, or a minute and 10,000.
    pub save: Option<Vec<SaveRule>>,
    /// The log is rewritten once it is this large beside its snapshot: by default 100%, so that
    /// the stored data has doubled. 0 means never.
    #[doc(alias = "auto-aof-rewrite-percentage")]
    pub rewrite_percent: u32,
    /// It is not rewritten until the two have this many bytes together: by default 64 MiB.
    #[doc(alias = "auto-aof-rewrite-min-size")]
    pub rewrite_min_bytes: u64,
}

impl Default for Durability {
    fn default() -> Self {
        Self {
            log: true,
            fsync: Fsync::default(),
            save: None,
            rewrite_percent: 100,
            rewrite_min_bytes: 64 << 20,
        }
    }
}

impl Durability {
    /// Turns the log on or off. Without it, a crash loses all since the last snapshot.
    pub fn log(self, log: bool) -> Self {
        Self { log, ..self }
    }

    /// Chooses when the log is synced.
    pub fn fsync(self, fsync: Fsync) -> Self {
        Self { fsync, ..self }
    }

    /// Takes a snapshot whenever one of `rules` is met.
    pub fn save(self, rules: impl IntoIterator<Item = SaveRule>) -> Self {
        let save = Some(rules.into_iter().collect());
        Self { save, ..self }
    }

    /// Chooses when the log is rewritten.
    pub fn rewrite(self, percent: u32, min_bytes: u64) -> Self {
        Self {
            rewrite_percent: percent,
            rewrite_min_bytes: min_bytes,
            ..self
        }
    }

    /// The rules in force.
    pub fn save_rules(&self) -> &[SaveRule] {
        const REDIS: &[SaveRule] = &[
            SaveRule::new(3600, 1),
            SaveRule::new(300, 100),
            SaveRule::new(60, 10_000),
        ];
        let default = if self.log { &[] } else { REDIS };
        self.save.as_deref().unwrap_or(default)
    }

    pub(super) fn wants_rewrite(&self, snapshot_bytes: u64, log_bytes: u64) -> bool {
        let grown = snapshot_bytes.saturating_mul(self.rewrite_percent.into()) / 100;
        self.rewrite_percent > 0
            && log_bytes >= grown
            && snapshot_bytes + log_bytes >= self.rewrite_min_bytes
    }
}
