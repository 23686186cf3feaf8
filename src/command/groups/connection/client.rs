//! `CLIENT`: naming, listing and closing connections.

use std::time::SystemTime;

use super::USER;
use crate::command::groups::vocabulary::*;
use crate::command::session::Replies;
use crate::command::state::Client;

const OWN: Flags = NOSCRIPT | LOADING | STALE;

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    Command::new("client|getname", 2, OWN, Session(getname)),
    Command::new("client|help", 2, LOADING | STALE, Session(|_, _| help("CLIENT", HELP))),
    Command::new("client|id", 2, OWN, Session(id)),
    Command::new("client|info", 2, OWN, Session(info)),
    Command::new("client|kill", -3, ADMIN | OWN, Session(kill)),
    Command::new("client|list", -2, ADMIN | OWN, Session(list)),
    Command::new("client|no-evict", 3, ADMIN | OWN, Session(no_evict)),
    Command::new("client|no-touch", 3, OWN, Session(no_touch)),
    Command::new("client|reply", 3, OWN, Session(reply)),
    Command::new("client|setinfo", 4, OWN, Session(setinfo)),
    Command::new("client|setname", 3, OWN, Session(setname)),
    Command::new("client|unblock", -3, ADMIN | OWN, Session(unblock)),
];

#[rustfmt::skip]
const HELP: Help = &[
    ("GETNAME", "This connection's name."),
    ("ID", "This connection's number."),
    ("INFO", "This connection's line of LIST."),
    ("KILL <addr>", "Close the connection with this address."),
    ("KILL (ID|ADDR|LADDR|TYPE|USER|MAXAGE|SKIPME) <value> ...", "Close the connections that pass every filter."),
    ("LIST [TYPE <type> | ID <id> ...]", "A line for each connection."),
    ("NO-EVICT (ON|OFF)", "Set a flag. No connection is ever evicted."),
    ("NO-TOUCH (ON|OFF)", "Hide this connection's reads from eviction."),
    ("REPLY (ON|OFF|SKIP)", "Get all replies, none, or all but the next."),
    ("SETINFO (LIB-NAME|LIB-VER) <value>", "Name the client library."),
    ("SETNAME <name>", "Name this connection."),
    ("UNBLOCK <id> [TIMEOUT|ERROR]", "End the wait of a blocked connection."),
];

const SWITCH: &[(&str, bool)] = &[("on", true), ("off", false)];

fn id(session: &mut Session, _: Args) -> Outcome {
    Ok(session.client.id.into())
}

fn getname(session: &mut Session, _: Args) -> Outcome {
    let name = &session.client.profile.lock().name;
    Ok((!name.is_empty()).then_some(name.as_str()).into())
}

fn setname(session: &mut Session, mut args: Args) -> Outcome {
    session.client.profile.lock().name = name(args.bytes()?)?;
    Ok(Reply::ok())
}

fn setinfo(session: &mut Session, mut args: Args) -> Outcome {
    let attribute = args.bytes()?;
    let profile = &mut *session.client.profile.lock();
    let field = if is_keyword(attribute, "lib-name") {
        &mut profile.library
    } else if is_keyword(attribute, "lib-ver") {
        &mut profile.library_version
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
    session.client.profile.lock().no_evict = args.one_of(SWITCH)?;
    Ok(Reply::ok())
}

fn no_touch(session: &mut Session, mut args: Args) -> Outcome {
    session.set_no_touch(args.one_of(SWITCH)?);
    Ok(Reply::ok())
}

fn reply(session: &mut Session, mut args: Args) -> Outcome {
    let wanted = args.one_of(&[
        ("on", Replies::All),
        ("off", Replies::None),
        ("skip", Replies::AfterNext),
    ])?;
    if (session.replies, wanted) != (Replies::None, Replies::AfterNext) {
        session.replies = wanted;
    }
    Ok(Reply::ok())
}

fn info(session: &mut Session, args: Args) -> Outcome {
    Ok(Reply::text(session.client.describe(args.engine.time())))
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
            .map(|client| client.describe(now))
            .collect::<String>(),
    ))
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
    let unblocked = client.filter(|client| client.unblock(with_error));
    session.to_wake.extend(unblocked.clone());
    Ok(unblocked.is_some().into())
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
    let filter = Filter::parse(args, session.client.id)?;
    Ok(close_matching(session, &filter, args.engine.time()).into())
}

fn close_matching(session: &mut Session, filter: &Filter, now: SystemTime) -> usize {
    let clients = &session.server.clients;
    let mut matching = clients.all();
    matching.retain(|client| filter.passes(client, now));
    matching.iter().for_each(|client| clients.close(client));
    session.to_wake.extend_from_slice(&matching);
    matching.len()
}

/// Which clients `CLIENT KILL` closes.
#[derive(Default)]
struct Filter<'a> {
    id: Option<u64>,
    spared_id: Option<u64>,
    address: Option<&'a [u8]>,
    local_address: Option<&'a [u8]>,
    client_type: Option<&'static str>,
    min_age: u64,
}

impl<'a> Filter<'a> {
    fn parse(mut args: Args<'a>, own_id: u64) -> Outcome<Self> {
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
                if user != USER {
                    return Err(Refusal::quoting("No such user", user));
                }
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
                .is_none_or(|it| it == Client::LOCAL_ADDRESS.as_bytes())
            && client.age(now) >= self.min_age
    }
}
