//! Who is subscribed to what, looked up from either side. A name is listed only while it has a
//! subscriber, and a subscriber only while its mailbox is open.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::classes::KeyspaceEvents;
use super::mailbox::{BufferLimit, Mailbox};
use super::message::Message;
use crate::Result;
use crate::engine::store::Bytes;
use crate::sync::Arc;
use crate::types::glob::Glob;

/// The kinds of thing to subscribe to. Each has its own names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Topic {
    Channel,
    Pattern,
    /// No pattern matches one of these.
    ShardChannel,
}

impl Topic {
    const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::ShardChannel];
}

/// A number of names for each topic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct SubscriptionCounts {
    pub(crate) channels: usize,
    pub(crate) patterns: usize,
    pub(crate) shard_channels: usize,
}

impl SubscriptionCounts {
    fn of(count: impl Fn(usize) -> usize) -> Self {
        let [channels, patterns, shard_channels] = Topic::ALL.map(|it| count(it as usize));
        Self {
            channels,
            patterns,
            shard_channels,
        }
    }

    #[inline]
    pub(crate) fn total(self) -> usize {
        self.channels + self.patterns + self.shard_channels
    }
}

#[derive(Default)]
pub(super) struct Registry {
    pub(super) events: KeyspaceEvents,
    pub(super) limit: BufferLimit,
    subscribers: [BTreeMap<Bytes, Subscribers>; 3],
    members: BTreeMap<u64, Member>,
    last_id: u64,
    is_shut_down: bool,
}

/// The subscribers of one name.
struct Subscribers {
    /// A pattern's text, for the messages that it matches to share, and its compiled form.
    pattern: Option<(Arc<Bytes>, Glob)>,
    /// By the member's ID.
    mailboxes: BTreeMap<u64, Arc<Mailbox>>,
}

struct Member {
    mailbox: Arc<Mailbox>,
    names: [BTreeSet<Bytes>; 3],
}

impl Registry {
    /// Returns the new member's ID.
    pub(super) fn join(&mut self, mailbox: Arc<Mailbox>) -> u64 {
        self.last_id += 1;
        if self.is_shut_down {
            mailbox.close();
        } else {
            let member = Member {
                mailbox,
                names: <_>::default(),
            };
            self.members.insert(self.last_id, member);
        }
        self.last_id
    }

    pub(super) fn unsubscribe_from_all(&mut self, id: u64) {
        for topic in Topic::ALL {
            for name in self.names_of(id, topic) {
                self.unsubscribe(id, topic, &name);
            }
        }
    }

    pub(super) fn leave(&mut self, id: u64) {
        self.unsubscribe_from_all(id);
        if let Some(member) = self.members.remove(&id) {
            member.mailbox.close();
        }
    }

    /// Closes every mailbox, and returns them.
    pub(super) fn shut_down(&mut self) -> Vec<Arc<Mailbox>> {
        self.is_shut_down = true;
        self.subscribers = <_>::default();
        let members = mem::take(&mut self.members).into_values();
        let mailboxes = members.map(|member| member.mailbox);
        mailboxes.inspect(|mailbox| mailbox.close()).collect()
    }

    /// `glob` is `name` compiled, if that is a pattern.
    pub(super) fn subscribe(&mut self, id: u64, topic: Topic, name: &[u8], glob: Option<Glob>) {
        let Some(member) = self.members.get_mut(&id) else {
            return;
        };
        member.names[topic as usize].insert(name.into());
        let subscribers = self.subscribers[topic as usize].entry(name.into());
        let subscribers = subscribers.or_insert_with(|| Subscribers {
            pattern: glob.map(|glob| (Arc::new(name.into()), glob)),
            mailboxes: BTreeMap::new(),
        });
        subscribers.mailboxes.insert(id, member.mailbox.clone());
    }

    pub(super) fn unsubscribe(&mut self, id: u64, topic: Topic, name: &[u8]) {
        let by_name = &mut self.subscribers[topic as usize];
        if let Some((member, subscribers)) = self.members.get_mut(&id).zip(by_name.get_mut(name)) {
            member.names[topic as usize].remove(name);
            subscribers.mailboxes.remove(&id);
            if subscribers.mailboxes.is_empty() {
                by_name.remove(name);
            }
        }
    }

    pub(super) fn names_of(&self, id: u64, topic: Topic) -> Vec<Bytes> {
        let member = self.members.get(&id).into_iter();
        let names = member.flat_map(|member| &member.names[topic as usize]);
        names.cloned().collect()
    }

    pub(super) fn counts_of(&self, id: u64) -> SubscriptionCounts {
        let member = self.members.get(&id);
        SubscriptionCounts::of(|topic| member.map_or(0, |member| member.names[topic].len()))
    }

    pub(super) fn counts(&self) -> SubscriptionCounts {
        SubscriptionCounts::of(|topic| self.subscribers[topic].len())
    }

    pub(super) fn names(&self, topic: Topic, pattern: Option<&[u8]>) -> Result<Vec<Bytes>> {
        let glob = pattern.map(Glob::new).transpose()?;
        let names = self.subscribers[topic as usize].keys();
        let matching = names.filter(|name| glob.as_ref().is_none_or(|it| matches(it, name)));
        Ok(matching.cloned().collect())
    }

    pub(super) fn count_subscribers(&self, topic: Topic, name: &[u8]) -> usize {
        let subscribers = self.subscribers[topic as usize].get(name);
        subscribers.map_or(0, |subscribers| subscribers.mailboxes.len())
    }

    /// The configured events, unless none of them could reach anybody.
    pub(super) fn wanted(&self) -> KeyspaceEvents {
        let counts = self.counts();
        if counts.channels + counts.patterns > 0 && self.events.has_channels() {
            self.events
        } else {
            KeyspaceEvents::NONE
        }
    }

    /// How many subscriptions `message` reaches.
    pub(super) fn count_receivers(&self, message: &Message) -> usize {
        self.reached_by(message).map(|it| it.mailboxes.len()).sum()
    }

    /// The subscribers of the message's channel, and of each pattern that matches it.
    fn reached_by(&self, message: &Message) -> impl Iterator<Item = &Subscribers> {
        let channel = &message.channel()[..];
        let direct = self.subscribers[message.topic() as usize].get(channel);
        let patterns = (!message.is_sharded()).then(|| &self.subscribers[Topic::Pattern as usize]);
        let matching = patterns
            .into_iter()
            .flat_map(BTreeMap::values)
            .filter(|it| {
                let pattern = it.pattern.as_ref();
                pattern.is_some_and(|(_, glob)| matches(glob, channel))
            });
        direct.into_iter().chain(matching)
    }

    /// Returns how many subscriptions it reached.
    pub(super) fn deliver(&mut self, message: &Message, to_wake: &mut Vec<Arc<Mailbox>>) -> usize {
        let (mut overflowed, mut reached) = (Vec::new(), 0);
        self.reached_by(message).for_each(|subscribers| {
            let pattern = subscribers.pattern.as_ref().map(|(text, _)| text);
            for (&id, mailbox) in &subscribers.mailboxes {
                if mailbox.push(message.matched_by(pattern), self.limit) {
                    to_wake.push(mailbox.clone());
                    overflowed.extend(mailbox.is_closed().then_some(id));
                }
            }
            reached += subscribers.mailboxes.len();
        });
        overflowed.into_iter().for_each(|id| self.leave(id));
        reached
    }
}

/// A lone star matches the empty key, but not the empty channel.
fn matches(glob: &Glob, channel: &[u8]) -> bool {
    glob.matches(channel) && !(channel.is_empty() && glob.matches(b"*"))
}
