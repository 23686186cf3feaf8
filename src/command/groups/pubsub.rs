//! Subscribing, publishing, and `PUBSUB`.

use super::prelude::*;
use crate::engine::Topic::{self, Channel, Pattern, ShardChannel};
use crate::engine::{Message, SubscriptionCounts};

const UNSUBSCRIBE: Flags = PUBSUB | NOSCRIPT | LOADING | STALE;
const SUBSCRIBE: Flags = DENYOOM | UNSUBSCRIBE;
const QUERY: Flags = PUBSUB | LOADING | STALE;
const PUBLISH: Flags = QUERY | FAST;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("psubscribe", -2, SUBSCRIBE, Session(|session, args| subscribe(session, args, Pattern))),
    Command::new("publish", 3, PUBLISH, Publish(|args| message(args, Channel))),
    Command::new("pubsub", -2, 0, Subcommands(SUBCOMMANDS)),
    Command::new("punsubscribe", -1, UNSUBSCRIBE, Session(|session, args| unsubscribe(session, args, Pattern))),
    Command::new("spublish", 3, PUBLISH, Publish(|args| message(args, ShardChannel))).keys(1, 1, 1),
    Command::new("ssubscribe", -2, SUBSCRIBE, Session(|session, args| subscribe(session, args, ShardChannel))).keys(1, -1, 1),
    Command::new("subscribe", -2, SUBSCRIBE, Session(|session, args| subscribe(session, args, Channel))),
    Command::new("sunsubscribe", -1, UNSUBSCRIBE, Session(|session, args| unsubscribe(session, args, ShardChannel))).keys(1, -1, 1),
    Command::new("unsubscribe", -1, UNSUBSCRIBE, Session(|session, args| unsubscribe(session, args, Channel))),
];

#[rustfmt::skip]
const SUBCOMMANDS: &[Command] = &[
    Command::new("pubsub|channels", -2, QUERY, Session(|_, args| channels(args, Channel))),
    Command::new("pubsub|help", 2, LOADING | STALE, Session(|_, _| help("PUBSUB", HELP))),
    Command::new("pubsub|numpat", 2, QUERY, Session(numpat)),
    Command::new("pubsub|numsub", -2, QUERY, Session(|_, args| numsub(args, Channel))),
    Command::new("pubsub|shardchannels", -2, QUERY, Session(|_, args| channels(args, ShardChannel))),
    Command::new("pubsub|shardnumsub", -2, QUERY, Session(|_, args| numsub(args, ShardChannel))),
];

#[rustfmt::skip]
const HELP: Help = &[
    ("CHANNELS [<pattern>]", "The channels that have a subscriber."),
    ("NUMPAT", "How many patterns have a subscriber."),
    ("NUMSUB [<channel> ...]", "How many subscribe to each channel, patterns aside."),
    ("SHARDCHANNELS [<pattern>]", "The shard channels that have a subscriber."),
    ("SHARDNUMSUB [<channel> ...]", "How many subscribe to each shard channel."),
];

fn message(mut args: Args, topic: Topic) -> Outcome<Message> {
    Ok(Message::new(topic, args.bytes()?, args.bytes()?))
}

fn subscribe(session: &mut Session, args: Args, topic: Topic) -> Outcome {
    if topic == ShardChannel && session.is_nested() {
        return Err(Refusal::Err(
            "SSUBSCRIBE isn't allowed for a DENY BLOCKING client",
        ));
    }
    let subscriber = session.client.subscriber(args.engine);
    let counts = subscriber.subscribe(topic, args.rest)?;
    session.subscriptions = counts.last().copied().unwrap_or_default();
    let confirm = |(&name, count): (&&[u8], _)| confirmation("subscribe", topic, name, count);
    let replies = args.rest.iter().zip(counts).map(confirm);
    Ok(Reply::Sequence(replies.collect()))
}

/// Without names, it ends every subscription of this topic.
fn unsubscribe(session: &mut Session, args: Args, topic: Topic) -> Outcome {
    let subscriber = session.client.subscriber(args.engine);
    let names = match args.rest {
        [] => subscriber.names(topic),
        names => names.iter().map(|&name| name.into()).collect(),
    };
    let mut replies = Vec::new();
    for name in names {
        session.subscriptions = subscriber.unsubscribe(topic, &name);
        replies.push(confirmation(
            "unsubscribe",
            topic,
            name,
            session.subscriptions,
        ));
    }
    if replies.is_empty() {
        replies.push(confirmation(
            "unsubscribe",
            topic,
            Reply::Null,
            session.subscriptions,
        ));
    }
    Ok(Reply::Sequence(replies))
}

fn confirmation(
    verb: &str,
    topic: Topic,
    name: impl Into<Reply>,
    left: SubscriptionCounts,
) -> Reply {
    let (prefix, count) = match topic {
        Channel => ("", left.channels + left.patterns),
        Pattern => ("p", left.channels + left.patterns),
        ShardChannel => ("s", left.shard_channels),
    };
    Reply::Push(vec![
        [prefix, verb].concat().into(),
        name.into(),
        count.into(),
    ])
}

fn channels(args: Args, topic: Topic) -> Outcome {
    if args.len() > 1 {
        return Err(args.misuse_of("PUBSUB"));
    }
    let pattern = args.rest.first().copied();
    Ok(args.engine.broker.names(topic, pattern)?.into())
}

fn numpat(_: &mut Session, args: Args) -> Outcome {
    Ok(args.engine.broker.counts().patterns.into())
}

fn numsub(args: Args, topic: Topic) -> Outcome {
    let count = |name| args.engine.broker.count_subscribers(topic, name);
    let pairs = args
        .rest
        .iter()
        .map(|&name| [Reply::from(name), count(name).into()]);
    Ok(pairs.flatten().collect())
}
