//! The pages of the crate's `docs` folder. This module exists only in the documentation.

/// Each page is a module, so that rustdoc shows it and runs its samples.
macro_rules! pages {
    ($($(#[$condition:meta])* $module:ident: $file:literal,)*) => {$(
        $(#[$condition])*
        #[doc = include_str!(concat!("../../docs/", $file))]
        #[doc = include_str!("links.html")]
        pub mod $module {}
    )*};
}

pages! {
    blocking: "blocking.md",
    caching: "caching.md",
    commands: "commands.md",
    eviction: "eviction.md",
    expiry: "expiry.md",
    format: "format.md",
    limits: "limits.md",
    locks: "locks.md",
    persistence: "persistence.md",
    pubsub: "pubsub.md",
    rdb: "rdb.md",
    replication: "replication.md",
    #[cfg(any(not(doctest), feature = "lua"))]
    scripts: "scripts.md",
    #[cfg(any(not(doctest), feature = "redis"))]
    second_level: "second-level.md",
    streams: "streams.md",
    #[cfg(any(not(doctest), all(feature = "tokio", feature = "test-server", feature = "lua")))]
    testing: "testing.md",
    transactions: "transactions.md",
}
