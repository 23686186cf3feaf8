//! The integration tests: one binary, with a module per topic.

#[cfg(unix)]
mod adaptive;
mod bad_input;
mod bitmaps;
mod blocking;
mod blocking_streams;
mod blocking_threads;
mod cache;
#[cfg(unix)]
mod case;
mod cluster_rules;
mod command_table;
#[cfg(unix)]
mod config;
mod conformance;
mod connection;
mod determinism;
#[cfg(all(unix, feature = "lua", feature = "test-server"))]
mod dialogues;
#[cfg(unix)]
mod differential;
mod durability;
mod eviction;
mod expiry;
mod faults;
mod fixtures;
#[cfg(unix)]
mod frame;
mod generic;
mod geo;
mod hashes;
mod hit_ratio;
mod hyperloglogs;
mod inspection;
mod keys;
#[cfg(unix)]
mod larder_server;
mod layers;
mod limits;
mod listener;
mod lists;
mod lock_free;
mod locks;
mod manual_time;
mod multi;
mod notifications;
mod persistence;
mod persistence_commands;
mod policy;
mod public_types;
mod pubsub;
#[cfg(unix)]
mod rdb;
#[cfg(all(unix, feature = "cluster", feature = "sentinel"))]
mod real_redis;
#[cfg(all(unix, feature = "tokio", feature = "test-server"))]
mod redis_rs;
#[cfg(unix)]
mod redis_server;
mod replication;
mod ring;
mod scan;
mod scripts;
mod serde_values;
#[cfg(unix)]
mod server;
#[cfg(unix)]
mod serving;
mod sets;
mod shifts;
mod sorted_sets;
mod streams;
mod strings;
#[cfg(all(feature = "test-server", feature = "tokio", feature = "lua"))]
mod test_server;
mod threads;
mod tour;
mod tracking;
mod transactions;
