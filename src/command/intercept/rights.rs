//! What a user without all rights may not do.

use crate::command::state::{Client, Status};
use crate::command::table::Row;

/// Fails with Redis's reason if the client's user lacks a right that the command needs.
pub(in crate::command) fn check(client: &Client, row: &Row, argv: &[&[u8]]) -> Result<(), String> {
    let has_keys = || row.group != "pubsub" && !row.key_names(argv).is_empty();
    let has_channels = || {
        let name = row.name;
        matches!(
            name,
            "publish" | "spublish" | "subscribe" | "psubscribe" | "ssubscribe"
        )
    };
    if client.is(Status::NoCommands) {
        let user = String::from_utf8_lossy(client.info.lock().user()).into_owned();
        let command = row.name;
        Err(format!(
            "User {user} has no permissions to run the '{command}' command"
        ))
    } else if client.is(Status::NoKeys) && has_keys() {
        Err("No permissions to access a key".into())
    } else if client.is(Status::NoChannels) && has_channels() {
        Err("No permissions to access a channel".into())
    } else {
        Ok(())
    }
}
