//! The first line of a script (`#!lua flags=...`) or of a library (`#!lua name=...`).
//!
//! The code that follows keeps that line's break, so its line numbers are those of the source.

use super::error_reply;
use crate::types::shebang::{self, line, split_words};
use crate::{Bytes, Reply};

/// What a script or function declares about itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Flags(u8);

impl Flags {
    pub(crate) const NO_WRITES: Self = Self(1);
    pub(crate) const ALLOW_OOM: Self = Self(1 << 1);
    pub(crate) const ALLOW_STALE: Self = Self(1 << 2);
    pub(crate) const NO_CLUSTER: Self = Self(1 << 3);
    pub(crate) const ALLOW_CROSS_SLOT_KEYS: Self = Self(1 << 4);

    const NAMED: [(&str, Self); 5] = [
        ("no-writes", Self::NO_WRITES),
        ("allow-oom", Self::ALLOW_OOM),
        ("allow-stale", Self::ALLOW_STALE),
        ("no-cluster", Self::NO_CLUSTER),
        ("allow-cross-slot-keys", Self::ALLOW_CROSS_SLOT_KEYS),
    ];

    pub(crate) fn contains(self, flags: Self) -> bool {
        self.0 & flags.0 == flags.0
    }

    /// The flags in the order of `FUNCTION LIST`.
    pub(crate) fn names(self) -> impl Iterator<Item = &'static str> {
        let named = Self::NAMED.into_iter();
        named.filter_map(move |(name, flag)| self.contains(flag).then_some(name))
    }

    /// These flags and the one called `name`, if there is one.
    pub(super) fn with(self, name: &[u8]) -> Option<Self> {
        let (_, flag) = Self::NAMED
            .iter()
            .find(|(known, _)| known.as_bytes() == name)?;
        Some(Self(self.0 | flag.0))
    }
}

/// The code of `source`, without its shebang.
pub(super) fn code(source: &[u8]) -> &[u8] {
    &source[line(source).map_or(0, <[u8]>::len)..]
}

/// The flags of a script, or `None` if it has no shebang.
pub(super) fn script_flags(source: &[u8]) -> Result<Option<Flags>, Reply> {
    if !source.starts_with(b"#!") {
        return Ok(None);
    }
    let line = line(source).ok_or_else(|| Reply::error("ERR Invalid script shebang"))?;
    let words = split_words(line).unwrap_or_default();
    let Some((engine, options)) = words.split_first() else {
        return Err(Reply::error("ERR Invalid engine in script shebang"));
    };
    if **engine != *b"#!lua" {
        return Err(error_reply(&[
            b"ERR Unexpected engine in script shebang: ",
            engine,
        ]));
    }
    let mut flags = Flags::default();
    for option in options {
        let names = option.strip_prefix(b"flags=");
        let names =
            names.ok_or_else(|| error_reply(&[b"ERR Unknown lua shebang option: ", option]))?;
        for name in names
            .split(|&byte| byte == b',')
            .filter(|_| !names.is_empty())
        {
            let unexpected = || error_reply(&[b"ERR Unexpected flag in script shebang: ", name]);
            flags = flags.with(name).ok_or_else(unexpected)?;
        }
    }
    Ok(Some(flags))
}

/// The name that a library gives itself.
pub(super) fn library_name(source: &[u8]) -> Result<Bytes, Reply> {
    let name = shebang::library_name(source);
    name.map(Bytes::from)
        .map_err(|complaint| error_reply(&[b"ERR ", &complaint]))
}
