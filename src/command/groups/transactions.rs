//! `MULTI`, `EXEC` and `WATCH`.

use std::mem;

use smallvec::SmallVec;

use super::connection::database;
use super::prelude::*;
use crate::command::dispatch::Dispatcher;
use crate::command::handler::Handlers;
use crate::command::session::Queue;
use crate::engine::{Scope, Txn, Watch};
use crate::keyspace::Few;

const FLAGS: Flags = NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("discard", 1, FLAGS, Session(discard)),
    Command::new("exec", 1, NOSCRIPT | LOADING | STALE | SKIP_SLOWLOG, Exec(exec)),
    Command::new("multi", 1, FLAGS, Session(multi)),
    Command::new("unwatch", 1, FLAGS, Session(unwatch)),
    Command::new("watch", -2, FLAGS, Session(watch)).keys(1, -1, 1),
];

fn multi(session: &mut Session, _: Args) -> Outcome {
    if mem::replace(&mut session.multi.is_open, true) {
        return Err(Refusal::Err("MULTI calls can not be nested"));
    }
    session.update_client_multi();
    Ok(Reply::ok())
}

fn discard(session: &mut Session, _: Args) -> Outcome {
    if !session.multi.is_open {
        return Err(Refusal::Err("DISCARD without MULTI"));
    }
    session.end_multi();
    Ok(Reply::ok())
}

fn watch(session: &mut Session, mut args: Args) -> Outcome {
    if session.multi.is_open {
        return Err(Refusal::Err("WATCH inside MULTI is not allowed"));
    }
    let watch = (session.multi.watch).get_or_insert_with(|| Watch::new(args.engine));
    if !watch.is_tripped() {
        for key in args.remaining_keys()? {
            watch.add(args.engine, &key)?;
        }
    }
    session.update_client_multi();
    Ok(Reply::ok())
}

fn unwatch(session: &mut Session, _: Args) -> Outcome {
    session.multi.watch = None;
    session.update_client_multi();
    Ok(Reply::ok())
}

fn exec(handlers: &'static Handlers, session: &mut Session, args: Args) -> Outcome {
    if !mem::take(&mut session.multi.is_open) {
        return Err(Refusal::Err("EXEC without MULTI"));
    }
    let (queue, watch) = (
        mem::take(&mut session.multi.queue),
        session.multi.watch.take(),
    );
    let outcome = if mem::take(&mut session.multi.has_errors) {
        let aborted = "EXECABORT Transaction discarded because of previous errors.";
        Err(Refusal::Line(aborted.into()))
    } else {
        run_queue(handlers, session, &queue, watch.as_ref(), args)
    };
    session.multi.queue = queue;
    session.end_multi();
    outcome
}

fn run_queue(
    handlers: &'static Handlers,
    session: &mut Session,
    queue: &Queue,
    watch: Option<&Watch>,
    args: Args,
) -> Outcome {
    let engine = args.engine;
    let dispatcher = Dispatcher { engine, handlers };
    let mut words = SmallVec::<[_; 16]>::new();
    words.extend(queue.words());
    let (mut keys, mut everything, mut db) = (Few::new(), false, args.db);
    keys.extend(watch.into_iter().flat_map(Watch::keys));
    for (row, argv) in queue.commands(&words) {
        everything |= (row.reaches_any_key)(argv);
        row.for_each_key(argv, |name| keys.push(engine.key(db, name)));
        if row.name == "select" {
            let rest = &argv[1..];
            db = database(Args { rest, ..args }).unwrap_or(db);
        }
    }
    let scope = if everything {
        Scope::Everything
    } else {
        Scope::Keys(&keys)
    };

    Ok(engine.transact(scope, |txn| {
        if let Some(watch) = watch
            && !watch.is_intact(txn)?
        {
            return Ok(Reply::NullArray);
        }
        txn.admit_the_rest();
        let mut replies = Vec::with_capacity(queue.len());
        let mut run = |session: &mut Session, txn: &mut Txn| {
            for (row, argv) in queue.commands(&words) {
                let reply = dispatcher.call_within(session, txn, row, argv);
                session.server.counters.count_if_error(&reply);
                match reply {
                    // Redis would send an array that is an element short.
                    Reply::Sequence(parts) if parts.is_empty() => replies.push(Reply::ok()),
                    Reply::Sequence(parts) => replies.extend(parts),
                    reply => replies.push(reply),
                }
            }
        };
        let may_be_undone = engine.has_sink() && hands_data_out(queue, &words);
        session.with_time_frozen(|session| match may_be_undone {
            true => txn.all_or_nothing(|txn| {
                txn.undo_all_if_not_durable();
                run(session, txn);
                Ok::<_, crate::Error>(())
            }),
            false => {
                run(session, txn);
                Ok(())
            }
        })?;
        Ok(array_of(queue.len(), replies))
    })?)
}

/// Whether the replies may be all that is left of some data. Only then is it worth keeping the old
/// values, which makes each write copy a part of its collection.
fn hands_data_out(queue: &Queue, words: &[&[u8]]) -> bool {
    #[rustfmt::skip]
    const TAKING: &[&str] = &[
        "lpop", "rpop", "lmpop", "lmove", "rpoplpush", "spop", "zpopmin", "zpopmax", "zmpop",
        "getdel", "getset", "getex", "hgetdel", "hgetex", "setbit", "bitfield", "sort",
        "xreadgroup", "xclaim", "xautoclaim", "eval", "evalsha", "fcall",
    ];
    let mut commands = queue.commands(words);
    queue.writes
        && queue.len() > 1
        && commands.any(|(row, argv)| match row.name {
            "set" => argv
                .iter()
                .skip(3)
                .any(|it| it.eq_ignore_ascii_case(b"get")),
            name => row.has(READONLY) || row.has(BLOCKING) || TAKING.contains(&name),
        })
}

/// An array of `len` replies. As in Redis, what `SUBSCRIBE` has added beyond those follows it.
fn array_of(len: usize, mut replies: Vec<Reply>) -> Reply {
    if replies.len() == len {
        return Reply::Array(replies);
    }
    let surplus = replies.split_off(len);
    Reply::Sequence([Reply::Array(replies)].into_iter().chain(surplus).collect())
}
