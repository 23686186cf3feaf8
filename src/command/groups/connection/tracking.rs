//! The subcommands of `CLIENT` for client-side caching.

use crate::Bytes;
use crate::command::groups::prelude::*;
use crate::command::state::TrackingMode::{Broadcast, OptIn, OptOut, Reads};
use crate::command::state::TrackingOptions;

pub(super) fn tracking(session: &mut Session, mut args: Args) -> Outcome {
    let (server, client) = (&session.server, &session.client);
    let mut switch = args;
    args.bytes()?;
    let (mut redirect, mut prefixes) = (None, Vec::new());
    let [mut broadcast, mut opt_in, mut opt_out, mut no_loop] = [false; 4];
    while !args.is_empty() {
        if args.accept_with("redirect", 1) {
            if redirect.is_some() {
                return Err(Refusal::Err(
                    "A client can only redirect to a single other client",
                ));
            }
            let id = u64::try_from(args.integer()?).ok();
            let missing = Refusal::Err("The client ID you want redirect to does not exist");
            redirect = Some(id.and_then(|id| server.clients.get(id)).ok_or(missing)?);
        } else if args.accept_with("prefix", 1) {
            prefixes.push(args.bytes()?);
        } else if !args.accept_flag([
            ("bcast", &mut broadcast),
            ("optin", &mut opt_in),
            ("optout", &mut opt_out),
            ("noloop", &mut no_loop),
        ]) {
            return Err(Refusal::SYNTAX);
        }
    }
    if !switch.one_of(&[("on", true), ("off", false)])? {
        server.tracking.disable(client);
        return Ok(Reply::ok());
    }

    let earlier = server.tracking.options(client);
    let was = earlier.as_ref().map(|options| options.mode);
    let refuse = |message| Err(Refusal::Err(message));
    let mode = match (broadcast, opt_in, opt_out) {
        (false, ..) if !prefixes.is_empty() => {
            return refuse("PREFIX option requires BCAST mode to be enabled");
        }
        _ if was.is_some_and(|was| (was == Broadcast) != broadcast) => {
            return refuse(
                "You can't switch BCAST mode on/off before disabling tracking for this client, and \
                 then re-enabling it with a different mode.",
            );
        }
        (true, false, false) => Broadcast,
        (true, ..) => return refuse("OPTIN and OPTOUT are not compatible with BCAST"),
        (_, true, true) => return refuse("You can't specify both OPTIN mode and OPTOUT mode"),
        (_, true, _) => OptIn,
        (_, _, true) => OptOut,
        _ => Reads,
    };
    if matches!((was, mode), (Some(OptIn), OptOut) | (Some(OptOut), OptIn)) {
        return refuse(
            "You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, and \
             then re-enabling it with a different mode.",
        );
    }
    let mut options = TrackingOptions {
        mode,
        no_loop,
        redirect,
        is_redirect_broken: false,
        ..earlier.unwrap_or_default()
    };
    check_overlaps(&options, &prefixes)?;
    if broadcast && prefixes.is_empty() {
        prefixes.push(b"");
    }
    (options.prefixes).extend(prefixes.into_iter().map(Bytes::from));

    client.subscriber(args.engine);
    if let Some(target) = &options.redirect {
        // Whoever serves it has to start listening for pushes.
        target.subscriber(args.engine);
        session.to_wake.push(target.clone());
    }
    server.tracking.enable(args.engine, client, options);
    Ok(Reply::ok())
}

/// How many prefixes a client may have. Each is compared with every other, and with every change.
const MAX_PREFIXES: usize = 10_000;

fn check_overlaps(options: &TrackingOptions, new: &[&[u8]]) -> Outcome<()> {
    if options.prefixes.len() + new.len() > MAX_PREFIXES {
        return Err(Refusal::Err("too many prefixes"));
    }
    for (at, &prefix) in new.iter().enumerate() {
        let existing = options.prefixes.iter().map(|it| ("an existing", &**it));
        let provided = new[at + 1..].iter().map(|&it| ("another provided", it));
        let overlaps =
            |(_, other): &(_, &[u8])| other.starts_with(prefix) || prefix.starts_with(other);
        if let Some((kind, other)) = existing.chain(provided).find(overlaps) {
            let middle = format!("' overlaps with {kind} prefix '");
            let rule = b"'. Prefixes for a single client must not overlap.";
            let (prefix, other) = (until_nul(prefix), until_nul(other));
            return Err(Refusal::err(
                [b"Prefix '", prefix, middle.as_bytes(), other, rule].concat(),
            ));
        }
    }
    Ok(())
}

pub(super) fn caching(session: &mut Session, mut args: Args) -> Outcome {
    let tracking = &session.server.tracking;
    let options = tracking.options(&session.client).ok_or(Refusal::Err(
        "CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT \
         mode enabled",
    ))?;
    let (mode, choice) = args.one_of(&[("yes", (OptIn, "YES")), ("no", (OptOut, "NO"))])?;
    if options.mode != mode {
        let mode = if mode == OptIn { "OPTIN" } else { "OPTOUT" };
        return Err(Refusal::err(format!(
            "CLIENT CACHING {choice} is only valid when tracking is enabled in {mode} mode."
        )));
    }
    tracking.note_caching(&session.client);
    Ok(Reply::ok())
}

pub(super) fn getredir(session: &mut Session, _: Args) -> Outcome {
    let options = session.server.tracking.options(&session.client);
    Ok(redirect_id(options.as_ref()).into())
}

/// 0 for a client that is told itself, and -1 for one that does not track.
pub(super) fn redirect_id(options: Option<&TrackingOptions>) -> i64 {
    options.map_or(-1, |it| it.redirect.as_ref().map_or(0, |to| to.id as i64))
}

pub(super) fn trackinginfo(session: &mut Session, _: Args) -> Outcome {
    let options = session.server.tracking.options(&session.client);
    let (is_on, redirect) = (options.is_some(), redirect_id(options.as_ref()));
    let it = options.unwrap_or_default();
    let flags = [
        (if is_on { "on" } else { "off" }, true),
        ("bcast", it.mode == Broadcast),
        ("optin", it.mode == OptIn),
        ("caching-yes", it.mode == OptIn && it.has_sent_caching),
        ("optout", it.mode == OptOut),
        ("caching-no", it.mode == OptOut && it.has_sent_caching),
        ("noloop", it.no_loop),
        ("broken_redirect", it.is_redirect_broken),
    ];
    let flags = flags.iter().filter(|(_, is_set)| *is_set);
    Ok(Reply::map([
        ("flags", Reply::set(flags.map(|&(name, _)| name))),
        ("redirect", redirect.into()),
        ("prefixes", Reply::array(it.prefixes)),
    ]))
}
