//! `CLIENT`: naming, listing, pausing and closing connections.

use std::time::SystemTime;

use super::tracking::{caching, getredir, redirect_id, tracking, trackinginfo};
use crate::command::groups::blocking::milliseconds;
use crate::command::groups::prelude::*;
use crate::command::session::ReplyMode;
use crate::command::state::{
    Client, ClientInfo, PauseMode, ServerState, Status, TrackingMode, seconds_between,
};
use crate::engine::SubscriptionCounts;
use crate::sync::Arc;

const FLAGS: Flags = NOSCRIPT | LOADING | STALE;

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    Command::new("client|caching", 3, FLAGS, Session(caching)),
    Command::new("client|getname", 2, FLAGS, Session(getname)),
    Command::new("client|getredir", 2, FLAGS, Session(getredir)),
    Command::new("client|help", 2, LOADING | STALE, Session(|_, _| help("CLIENT", HELP))),
    Command::new("client|id", 2, FLAGS, Session(id)),
    Command::new("client|info", 2, FLAGS, Session(info)),
    Command::new("client|kill", -3, ADMIN | FLAGS, Session(kill)),
    Command::new("client|list", -2, ADMIN | FLAGS, Session(list)),
    Command::new("client|no-evict", 3, ADMIN | FLAGS, Session(no_evict)),
    Command::new("client|no-touch", 3, FLAGS, Session(no_touch)),
    Command::new("client|pause", -3, ADMIN | FLAGS, Session(pause)),
    Command::new("client|reply", 3, FLAGS, Session(reply)),
    Command::new("client|setinfo", 4, FLAGS, Session(setinfo)),
    Command::new("client|setname", 3, FLAGS, Session(setname)),
    Command::new("client|tracking", -3, FLAGS, Session(tracking)),
    Command::new("client|trackinginfo", 2, FLAGS, Session(trackinginfo)),
    Command::new("client|unblock", -3, ADMIN | FLAGS, Session(unblock)),
    Command::new("client|unpause", 2, ADMIN | FLAGS, Session(unpause)),
];

#[rustfmt::skip]
const HELP: Help = &[
    ("CACHING (YES|NO)", "Track the next command's keys under OPTIN, or not under OPTOUT."),
    ("GETNAME", "This connection's name."),
    ("GETREDIR", "The connection that gets this one's invalidations."),
    ("ID", "This connection's number."),
    ("INFO", "This connection's line of LIST."),
    ("KILL <addr>", "Close the connection with this address."),
    ("KILL (ID|ADDR|LADDR|TYPE|USER|MAXAGE|SKIPME) <value> ...", "Close the connections that pass every filter."),
    ("LIST [TYPE <type> | ID <id> ...]", "A line for each connection."),
    ("NO-EVICT (ON|OFF)", "Set a flag. No connection is ever evicted."),
    ("NO-TOUCH (ON|OFF)", "Hide this connection's reads from eviction."),
    ("PAUSE <milliseconds> [WRITE|ALL]", "Hold back the commands of all connections."),
    ("REPLY (ON|OFF|SKIP)", "Get all replies, none, or all but the next."),
    ("SETINFO (LIB-NAME|LIB-VER) <value>", "Name the client library."),
    ("SETNAME <name>", "Name this connection."),
    ("TRACKING (ON|OFF) [REDIRECT <id>] [BCAST] [PREFIX <prefix> ...] [OPTIN] [OPTOUT] [NOLOOP]", "Be told when keys change."),
    ("TRACKINGINFO", "This connection's options of TRACKING."),
    ("UNBLOCK <id> [TIMEOUT|ERROR]", "End the wait of a blocked connection."),
    ("UNPAUSE", "End a pause."),
];

const SWITCH: &[(&str, bool)] = &[("on", true), ("off", false)];

fn id(session: &mut Session, _: Args) -> Outcome {
    Ok(session.client.id.into())
}

fn getname(session: &mut Session, _: Args) -> Outcome {
    let name = &session.client.info.lock().name;
    Ok((!name.is_empty()).then_some(name.as_str()).into())
}

fn setname(session: &mut Session, mut args: Args) -> Outcome {
    session.client.info.lock().name = name(args.bytes()?)?;
    Ok(Reply::ok())
}

fn setinfo(session: &mut Session, mut args: Args) -> Outcome {
    let attribute = args.bytes()?;
    let info = &mut *session.client.info.lock();
    let field = if is_keyword(attribute, "lib-name") {
        &mut info.library
    } else if is_keyword(attribute, "lib-ver") {
        &mut info.library_version
    } else {
        return Err(Refusal::quoting("Unrecognized option", attribute));
    };
    *field = label(attribute, args.bytes()?)?;
    Ok(Reply::ok())
}

pub(super) fn name(word: &[u8]) -> Outcome<String> {
    label(b"Client names", word)
}

/// A word that cannot break up a line of `CLIENT LIST`.
fn label(subject: &[u8], word: &[u8]) -> Outcome<String> {
    if word.iter().all(u8::is_ascii_graphic) {
        return Ok(String::from_utf8_lossy(word).into_owned());
    }
    let rule = b" cannot contain spaces, newlines or special characters.";
    Err(Refusal::err([subject, rule].concat()))
}

fn no_evict(session: &mut Session, mut args: Args) -> Outcome {
    session.client.info.lock().no_evict = args.one_of(SWITCH)?;
    Ok(Reply::ok())
}

fn no_touch(session: &mut Session, mut args: Args) -> Outcome {
    session.set_no_touch(args.one_of(SWITCH)?);
    Ok(Reply::ok())
}

fn reply(session: &mut Session, mut args: Args) -> Outcome {
    let wanted = args.one_of(&[
        ("on", ReplyMode::All),
        ("off", ReplyMode::None),
        ("skip", ReplyMode::AfterNext),
    ])?;
    if (session.reply_mode, wanted) != (ReplyMode::None, ReplyMode::AfterNext) {
        session.reply_mode = wanted;
    }
    Ok(Reply::ok())
}

fn info(session: &mut Session, args: Args) -> Outcome {
    Ok(Reply::text(describe(
        &session.client,
        &session.server,
        args.engine.time(),
    )))
}

fn list(session: &mut Session, mut args: Args) -> Outcome {
    let clients = &session.server.clients;
    let listed = if args.is_empty() {
        clients.all()
    } else if args.len() == 2 && args.accept("type") {
        let wanted = client_type(args.bytes()?)?;
        let mut all = clients.all();
        all.retain(|client| type_of(client) == wanted);
        all
    } else if args.len() >= 2 && args.accept("id") {
        let mut ids = Vec::new();
        while !args.is_empty() {
            ids.extend(u64::try_from(args.any_integer_or("Invalid client ID")?));
        }
        // Listing a client once bounds the reply by what is stored.
        ids.sort_unstable();
        ids.dedup();
        ids.into_iter().filter_map(|id| clients.get(id)).collect()
    } else {
        return Err(Refusal::SYNTAX);
    };
    let now = args.engine.time();
    Ok(Reply::text(
        listed
            .iter()
            .map(|client| describe(client, &session.server, now))
            .collect::<String>(),
    ))
}

/// A client's line in `CLIENT LIST`. Parsers insist on the fields that are always 0 here.
fn describe(client: &Client, server: &ServerState, now: SystemTime) -> String {
    let (id, address, local) = (client.id, client.address(), client.local_address());
    let age = seconds_between(client.opened, now);
    let idle = seconds_between(client.last_active(now), now);
    let command = (client.last_command(server.table)).map_or("NULL", |row| row.name);
    let (queued, watched) = (client.queued_commands(), client.watched_keys());
    let SubscriptionCounts {
        channels,
        patterns,
        shard_channels,
    } = client.subscriptions();
    let tracking = server.tracking.options(client);
    let (redirect, tracking) = (redirect_id(tracking.as_ref()), tracking.unwrap_or_default());
    let (is_subscribed, is_blocked) = (client.is_subscribed(), client.is_blocked());
    let info = client.info.lock();
    let ClientInfo {
        name,
        library,
        library_version,
        db,
        ..
    } = &*info;
    let flags = [
        ('O', client.is(Status::Monitor)),
        ('P', is_subscribed),
        ('x', queued >= 0),
        ('b', is_blocked),
        ('t', client.is(Status::Tracking)),
        ('R', tracking.is_redirect_broken),
        ('B', tracking.mode == TrackingMode::Broadcast),
        ('e', info.no_evict),
        ('T', info.no_touch),
    ];
    let flags = String::from_iter(flags.iter().filter(|it| it.1).map(|it| it.0));
    let flags = if flags.is_empty() { "N" } else { &flags };
    let user = String::from_utf8_lossy(info.user());
    let (resp, commands) = (info.protocol.version(), client.commands_run());
    format!(
        "id={id} addr={address} laddr={local} fd=-1 name={name} age={age} idle={idle} \
         flags={flags} db={db} sub={channels} psub={patterns} ssub={shard_channels} \
         multi={queued} watch={watched} qbuf=0 qbuf-free=0 \
         argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem=0 tot-mem=0 events=r \
         cmd={command} user={user} redir={redirect} resp={resp} lib-name={library} \
         lib-ver={library_version} tot-cmds={commands}\n"
    )
}

fn type_of(client: &Client) -> &'static str {
    if client.is_subscribed() {
        "pubsub"
    } else {
        "normal"
    }
}

fn client_type(word: &[u8]) -> Outcome<&'static str> {
    let types = ["normal", "master", "replica", "slave", "pubsub"];
    let known = types.into_iter().find(|name| is_keyword(word, name));
    known.ok_or_else(|| Refusal::quoting("Unknown client type", word))
}

fn unblock(session: &mut Session, mut args: Args) -> Outcome {
    let with_error = match args.rest {
        [_] => false,
        [_, reason] if is_keyword(reason, "timeout") => false,
        [_, reason] if is_keyword(reason, "error") => true,
        [_, _] => {
            return Err(Refusal::Err(
                "CLIENT UNBLOCK reason should be TIMEOUT or ERROR",
            ));
        }
        _ => return Err(args.misuse_of("CLIENT")),
    };
    let id = u64::try_from(args.integer()?).ok();
    let client = id.and_then(|id| session.server.clients.get(id));
    let unblocked = client.filter(|client| !client.is_paused() && client.unblock(with_error));
    session.to_wake.extend(unblocked.clone());
    Ok(unblocked.is_some().into())
}

fn pause(session: &mut Session, mut args: Args) -> Outcome {
    if args.len() > 2 {
        return Err(args.misuse_of("CLIENT"));
    }
    let mut timeout = args;
    args.bytes()?;
    let paused = args.accept_any(&[("write", PauseMode::Writes), ("all", PauseMode::Everything)]);
    (args.end()).or(Err(Refusal::Err("CLIENT PAUSE mode must be WRITE or ALL")))?;
    if let Some(duration) = milliseconds(&mut timeout)? {
        let (server, weak) = (&session.server, Arc::downgrade(&session.server));
        let paused = paused.unwrap_or(PauseMode::Everything);
        server.pause.begin(paused, &server.hooks, |timer| {
            args.engine.after(duration, move || {
                weak.upgrade()
                    .inspect(|it| it.pause.expire(timer, &it.hooks));
            })
        });
    }
    Ok(Reply::ok())
}

fn unpause(session: &mut Session, _: Args) -> Outcome {
    let released = session.server.pause.end(&session.server.hooks);
    session.to_wake.extend(released);
    Ok(Reply::ok())
}

fn kill(session: &mut Session, args: Args) -> Outcome {
    if let [address] = *args.rest {
        let filter = Filter {
            address: Some(address),
            ..Filter::default()
        };
        return match close_matching(session, &filter, args.engine.time()) {
            0 => Err(Refusal::Err("No such client")),
            _ => Ok(Reply::ok()),
        };
    }
    let filter = Filter::parse(args, session)?;
    Ok(close_matching(session, &filter, args.engine.time()).into())
}

fn close_matching(session: &mut Session, filter: &Filter, now: SystemTime) -> usize {
    let mut matching = session.server.clients.all();
    matching.retain(|client| filter.passes(client, now));
    let count = matching.len();
    session.kill(matching);
    count
}

/// Which clients `CLIENT KILL` closes.
#[derive(Default)]
struct Filter<'a> {
    id: Option<u64>,
    spared_id: Option<u64>,
    address: Option<&'a [u8]>,
    local_address: Option<&'a [u8]>,
    client_type: Option<&'static str>,
    user: Option<&'a [u8]>,
    min_age: u64,
}

impl<'a> Filter<'a> {
    fn parse(mut args: Args<'a>, session: &Session) -> Outcome<Self> {
        let own_id = session.client.id;
        let mut filter = Self {
            spared_id: Some(own_id),
            ..Self::default()
        };
        while !args.is_empty() {
            if args.accept("id") {
                let id = args.integer_or(1..=i64::MAX, "client-id should be greater than 0")?;
                filter.id = Some(id.unsigned_abs());
            } else if args.accept("maxage") {
                let malformed = "maxage is not an integer or out of range";
                filter.min_age = match args.any_integer_or(malformed)? {
                    ..=0 => return Err(Refusal::Err("maxage should be greater than 0")),
                    age => age.unsigned_abs(),
                };
            } else if args.accept("type") {
                filter.client_type = Some(client_type(args.bytes()?)?);
            } else if args.accept("addr") {
                filter.address = Some(args.bytes()?);
            } else if args.accept("laddr") {
                filter.local_address = Some(args.bytes()?);
            } else if args.accept("skipme") {
                filter.spared_id = args.one_of(&[("yes", Some(own_id)), ("no", None)])?;
            } else if args.accept("user") {
                let user = args.bytes()?;
                if !session.server.users.contains(user) {
                    return Err(Refusal::quoting("No such user", user));
                }
                filter.user = Some(user);
            } else {
                return Err(Refusal::SYNTAX);
            }
        }
        Ok(filter)
    }

    fn passes(&self, client: &Client, now: SystemTime) -> bool {
        self.client_type.is_none_or(|it| it == type_of(client))
            && self.spared_id != Some(client.id)
            && self.id.is_none_or(|id| id == client.id)
            && self
                .address
                .is_none_or(|it| it == client.address().as_bytes())
            && self
                .local_address
                .is_none_or(|it| it == client.local_address().as_bytes())
            && self.user.is_none_or(|it| it == client.info.lock().user())
            && seconds_between(client.opened, now) >= self.min_age
    }
}
