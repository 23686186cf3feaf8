//! A command's properties, under Redis's names and in the order in which it lists them.

pub(in crate::command) type Flags = u32;

pub(in crate::command) const WRITE: Flags = 1 << 0;
pub(in crate::command) const READONLY: Flags = 1 << 1;
/// Refused while the keyspace is over its limit.
pub(in crate::command) const DENYOOM: Flags = 1 << 2;
pub(in crate::command) const ADMIN: Flags = 1 << 3;
pub(in crate::command) const PUBSUB: Flags = 1 << 4;
pub(in crate::command) const NOSCRIPT: Flags = 1 << 5;
pub(in crate::command) const BLOCKING: Flags = 1 << 6;
pub(in crate::command) const LOADING: Flags = 1 << 7;
pub(in crate::command) const STALE: Flags = 1 << 8;
pub(in crate::command) const SKIP_MONITOR: Flags = 1 << 9;
pub(in crate::command) const SKIP_SLOWLOG: Flags = 1 << 10;
pub(in crate::command) const FAST: Flags = 1 << 11;
pub(in crate::command) const NO_AUTH: Flags = 1 << 12;
pub(in crate::command) const NO_MANDATORY_KEYS: Flags = 1 << 13;
pub(in crate::command) const NO_ASYNC_LOADING: Flags = 1 << 14;
pub(in crate::command) const NO_MULTI: Flags = 1 << 15;
pub(in crate::command) const ALLOW_BUSY: Flags = 1 << 16;

pub(in crate::command) const NAMES: &[(Flags, &str)] = &[
    (WRITE, "write"),
    (READONLY, "readonly"),
    (DENYOOM, "denyoom"),
    (ADMIN, "admin"),
    (PUBSUB, "pubsub"),
    (NOSCRIPT, "noscript"),
    (BLOCKING, "blocking"),
    (LOADING, "loading"),
    (STALE, "stale"),
    (SKIP_MONITOR, "skip_monitor"),
    (SKIP_SLOWLOG, "skip_slowlog"),
    (FAST, "fast"),
    (NO_AUTH, "no_auth"),
    (NO_MANDATORY_KEYS, "no_mandatory_keys"),
    (NO_ASYNC_LOADING, "no_async_loading"),
    (NO_MULTI, "no_multi"),
    (ALLOW_BUSY, "allow_busy"),
];
