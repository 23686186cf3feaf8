//! Events of keys, and the messages that they are published as.

use super::classes::KeyspaceEvents;
use super::message::Message;
use super::registry::Topic;
use crate::engine::store::{Bytes, Key};

/// What happened to a key, under Redis's name for it.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    name: &'static str,
    class: KeyspaceEvents,
}

impl Event {
    pub(in crate::engine) const DEL: Self = Self::generic("del");
    pub(crate) const EXPIRE: Self = Self::generic("expire");
    pub(in crate::engine) const PERSIST: Self = Self::generic("persist");
    pub(in crate::engine) const EXPIRED: Self = Self::of(KeyspaceEvents::EXPIRED, "expired");
    pub(in crate::engine) const HEXPIRED: Self = Self::hash("hexpired");
    pub(in crate::engine) const EVICTED: Self = Self::of(KeyspaceEvents::EVICTED, "evicted");
    pub(in crate::engine) const NEW: Self = Self::of(KeyspaceEvents::NEW, "new");
    pub(in crate::engine) const MISS: Self = Self::of(KeyspaceEvents::KEY_MISS, "keymiss");
    pub(in crate::engine) const OVERWRITTEN: Self =
        Self::of(KeyspaceEvents::OVERWRITTEN, "overwritten");
    pub(in crate::engine) const TYPE_CHANGED: Self =
        Self::of(KeyspaceEvents::TYPE_CHANGED, "type_changed");

    pub(crate) const fn generic(name: &'static str) -> Self {
        Self::of(KeyspaceEvents::GENERIC, name)
    }

    pub(crate) const fn string(name: &'static str) -> Self {
        Self::of(KeyspaceEvents::STRING, name)
    }

    pub(crate) const fn list(name: &'static str) -> Self {
        Self::of(KeyspaceEvents::LIST, name)
    }

    pub(crate) const fn set(name: &'static str) -> Self {
        Self::of(KeyspaceEvents::SET, name)
    }

    pub(crate) const fn hash(name: &'static str) -> Self {
        Self::of(KeyspaceEvents::HASH, name)
    }

    pub(crate) const fn sorted_set(name: &'static str) -> Self {
        Self::of(KeyspaceEvents::SORTED_SET, name)
    }

    pub(crate) const fn stream(name: &'static str) -> Self {
        Self::of(KeyspaceEvents::STREAM, name)
    }

    const fn of(class: KeyspaceEvents, name: &'static str) -> Self {
        Self { name, class }
    }

    pub(in crate::engine) fn is_removal(self) -> bool {
        [Self::DEL.name, Self::EXPIRED.name, Self::EVICTED.name].contains(&self.name)
    }

    #[inline(always)]
    pub(in crate::engine) fn is_among(self, events: KeyspaceEvents) -> bool {
        events.contains(self.class)
    }
}

/// An event that waits for its transaction to commit.
pub(in crate::engine) struct Notification {
    /// The setting when it happened.
    channels: KeyspaceEvents,
    name: &'static str,
    db: u8,
    key: Bytes,
    /// The fields of a hash that it concerns, if a channel is to tell of them.
    fields: Vec<Bytes>,
}

impl Notification {
    pub(in crate::engine) fn new<'f>(
        channels: KeyspaceEvents,
        event: Event,
        key: &Key,
        fields: impl Iterator<Item = &'f [u8]>,
    ) -> Self {
        let fields = channels.has_subkey_channels().then_some(fields);
        Self {
            channels,
            name: event.name,
            db: key.db,
            key: key.name.into(),
            fields: fields.into_iter().flatten().map(Bytes::from).collect(),
        }
    }

    pub(super) fn for_each_message(&self, mut publish: impl FnMut(Message)) {
        let (name, key) = (self.name.as_bytes(), &self.key[..]);
        let mut digits = itoa::Buffer::new();
        let db = digits.format(self.db).as_bytes();
        let mut send = |family: &str, subject: &[&[u8]], payload: &[&[u8]]| {
            let channel = [
                b"__",
                family.as_bytes(),
                b"@",
                db,
                b"__:",
                &subject.concat(),
            ];
            publish(Message::new(
                Topic::Channel,
                channel.concat(),
                payload.concat(),
            ));
        };
        let is_on = |channel| self.channels.contains(channel);

        if is_on(KeyspaceEvents::KEYSPACE) {
            send("keyspace", &[key], &[name]);
        }
        if is_on(KeyspaceEvents::KEYEVENT) {
            send("keyevent", &[name], &[key]);
        }
        if self.fields.is_empty() {
            return;
        }
        let fields: Vec<_> = self.fields.iter().map(|it| with_length(it)).collect();
        let fields = fields.join(&b',');
        if is_on(KeyspaceEvents::SUBKEYSPACE) {
            send("subkeyspace", &[key], &[name, b"|", &fields]);
        }
        if is_on(KeyspaceEvents::SUBKEYEVENT) {
            send("subkeyevent", &[name], &[&with_length(key), b"|", &fields]);
        }
        // A line break in the key would pass for the separator.
        if is_on(KeyspaceEvents::SUBKEYSPACE_ITEM) && !key.contains(&b'\n') {
            for field in &self.fields {
                send("subkeyspaceitem", &[key, b"\n", field], &[name]);
            }
        }
        if is_on(KeyspaceEvents::SUBKEYSPACE_EVENT) {
            send("subkeyspaceevent", &[name, b"|", key], &[&fields]);
        }
    }
}

fn with_length(text: &[u8]) -> Vec<u8> {
    [
        itoa::Buffer::new().format(text.len()).as_bytes(),
        b":",
        text,
    ]
    .concat()
}
