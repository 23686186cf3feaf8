//! Keeping a keyspace across restarts.

#![cfg_attr(not(test), expect(dead_code, reason = "only the tests encode so far"))]

pub(crate) mod codec;
