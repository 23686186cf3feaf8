//! The commands that run, load and list scripts and functions.

use std::time::Duration;

use super::host::{self, Permissions, Run};
use crate::command::dispatch::Dispatcher;
use crate::command::groups::prelude::*;
use crate::command::handler::Handlers;
use crate::command::script::{
    Digest, Invocation, NO_SCRIPT, RestorePolicy, Retention, Runtime, Scripts,
};
use crate::command::state::{RunningFunction, RunningScript, ServerState};
use crate::engine::DynamicTxn;
use crate::persist::rdb::payload;
use crate::types::glob::Glob;

pub(super) fn eval<const MAY_WRITE: bool>(
    handlers: &'static Handlers,
    session: &mut Session,
    txn: &mut DynamicTxn,
    mut args: Args,
) -> Outcome {
    let source = args.bytes()?;
    run_script::<MAY_WRITE>(handlers, session, txn, args, |runtime| {
        Ok((runtime.scripts).load(source, Retention::WhileRecent, runtime.limits)??)
    })
}

pub(super) fn evalsha<const MAY_WRITE: bool>(
    handlers: &'static Handlers,
    session: &mut Session,
    txn: &mut DynamicTxn,
    mut args: Args,
) -> Outcome {
    let digest = Digest::parse(args.bytes()?).ok_or_else(|| Refusal::Line(NO_SCRIPT.into()))?;
    run_script::<MAY_WRITE>(handlers, session, txn, args, |_| Ok(digest))
}

/// Runs the cached script that `find` names.
fn run_script<const MAY_WRITE: bool>(
    handlers: &'static Handlers,
    session: &mut Session,
    txn: &mut DynamicTxn,
    mut args: Args,
    find: impl FnOnce(&mut Runtime) -> Outcome<Digest>,
) -> Outcome {
    let (inputs, engine) = (inputs(args.integer()?, args)?, args.engine);
    let server = session.server.clone();
    let runtime = &mut *server.lua.lock();
    let digest = find(runtime)?;
    let flags = runtime.scripts.flags(&digest);
    let permissions = Permissions::new(engine, session, flags, inputs.0, MAY_WRITE)?;
    let run = Run {
        dispatcher: Dispatcher { engine, handlers },
        server: &server,
        name: digest.as_bytes(),
        function: &|| None,
    };
    host::run(run, session, txn, permissions, |host| {
        (runtime.scripts).run(&digest, Invocation::new(inputs, host, runtime.limits))
    })
}

pub(super) fn fcall<const MAY_WRITE: bool>(
    handlers: &'static Handlers,
    session: &mut Session,
    txn: &mut DynamicTxn,
    mut args: Args,
) -> Outcome {
    let (command, engine, server) = (args, args.engine, session.server.clone());
    let (name, mut runtime) = (args.bytes()?, server.lua.lock());
    let (limits, functions) = (runtime.limits, runtime.functions(engine));
    let flags = functions
        .flags(name)
        .ok_or(Refusal::Err("Function not found"))?;
    let key_count = args.any_integer_or("Bad number of keys provided")?;
    let (inputs, counts) = (inputs(key_count, args)?, functions.counts());
    let permissions = Permissions::new(engine, session, Some(flags), inputs.0, MAY_WRITE)?;
    let run = Run {
        dispatcher: Dispatcher { engine, handlers },
        server: &server,
        name,
        function: &|| {
            Some(RunningFunction {
                name: name.into(),
                command: [command.name].iter().chain(command.rest).copied().collect(),
                counts,
            })
        },
    };
    host::run(run, session, txn, permissions, |host| {
        functions.call(name, Invocation::new(inputs, host, limits))
    })
}

/// The keys, and the arguments after them.
fn inputs(key_count: i64, args: Args<'_>) -> Outcome<(Words<'_>, Words<'_>)> {
    if key_count < 0 {
        return Err(Refusal::Err("Number of keys can't be negative"));
    }
    let split = usize::try_from(key_count)
        .ok()
        .and_then(|at| args.rest.split_at_checked(at));
    split.ok_or(Refusal::Err(
        "Number of keys can't be greater than number of args",
    ))
}

pub(super) fn script_load(session: &mut Session, _: &mut Txn, mut args: Args) -> Outcome {
    let Runtime {
        scripts, limits, ..
    } = &mut *session.server.lua.lock();
    let digest = scripts.load(args.bytes()?, Retention::UntilFlushed, *limits)??;
    Ok(digest.as_bytes().into())
}

pub(super) fn script_exists(session: &mut Session, _: &mut Txn, args: Args) -> Outcome {
    let scripts = &session.server.lua.lock().scripts;
    let exists = |word: &&[u8]| Digest::parse(word).is_some_and(|it| scripts.contains(&it));
    Ok(args.rest.iter().map(exists).map(Reply::from).collect())
}

pub(super) fn forget_scripts(session: &Session) {
    session.server.lua.lock().scripts = Scripts::default();
}

pub(super) fn function_load(session: &mut Session, txn: &mut Txn, mut args: Args) -> Outcome {
    let options = args.take(args.len() - 1)?;
    if let Some(unknown) = options.iter().find(|word| !is_keyword(word, "replace")) {
        return Err(Refusal::err(
            [b"Unknown option given: ", until_nul(unknown)].concat(),
        ));
    }
    let mut runtime = session.server.lua.lock();
    let name = runtime.load_library(args.engine, txn, args.bytes()?, !options.is_empty());
    Ok(name?.into())
}

pub(super) fn function_restore(session: &mut Session, txn: &mut Txn, mut args: Args) -> Outcome {
    if args.len() > 2 {
        return Err(args.misuse_of("FUNCTION"));
    }
    let payload = args.bytes()?;
    let policy = args.accept_any(&RestorePolicy::NAMED).unwrap_or_default();
    args.end().or(Err(Refusal::Err(
        "Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
    )))?;
    let sources = payload::library_sources(payload).map_err(Refusal::Err)?;
    let mut runtime = session.server.lua.lock();
    let libraries = runtime.check_libraries(args.engine, &sources, policy)?;
    let added = libraries.iter().map(|(name, code)| name.len() + code.len());
    let present = args.engine.libraries();
    let replaced = match policy {
        RestorePolicy::Flush => present.size(),
        _ => (libraries.iter().map(|(name, _)| present.size_of(name))).sum(),
    };
    drop(present);
    txn.admit_libraries(added.sum(), replaced)?;
    if policy == RestorePolicy::Flush {
        txn.flush_libraries()?;
    }
    runtime.store_libraries(args.engine, txn, &libraries)?;
    Ok(Reply::ok())
}

pub(super) fn function_delete(session: &mut Session, txn: &mut Txn, mut args: Args) -> Outcome {
    let mut runtime = session.server.lua.lock();
    let deleted = runtime.delete_library(args.engine, txn, args.bytes()?)?;
    deleted
        .then(Reply::ok)
        .ok_or(Refusal::Err("Library not found"))
}

pub(super) fn function_list(session: &mut Session, _: &mut Txn, mut args: Args) -> Outcome {
    let (mut with_code, mut pattern) = (false, None);
    while let Some(word) = args.optional() {
        if !with_code && is_keyword(word, "withcode") {
            with_code = true;
        } else if pattern.is_none() && is_keyword(word, "libraryname") {
            let missing = Refusal::Err("library name argument was not given");
            pattern = Some(args.optional().ok_or(missing)?.to_ascii_lowercase());
        } else {
            return Err(Refusal::err(
                [b"Unknown argument ", until_nul(word)].concat(),
            ));
        }
    }
    let pattern = Glob::new(pattern.as_deref().unwrap_or(b"*"))?;
    let mut runtime = session.server.lua.lock();
    let libraries = runtime.functions(args.engine).libraries();
    Ok(libraries
        .filter(|library| pattern.matches(&library.name.to_ascii_lowercase()))
        .map(|library| library.describe(with_code))
        .collect())
}

/// Waits until no script runs, or returns the one that has become busy. Inside `MULTI` none runs,
/// since the callers' rows ask for every shard.
fn wait_for_script(server: &ServerState) -> Option<RunningScript> {
    const POLL: Duration = Duration::from_millis(1);
    loop {
        let busy = server.busy.get();
        if busy.is_some() || server.lua.try_lock_for(POLL).is_some() {
            return busy;
        }
    }
}

/// The reply to `FUNCTION KILL` or `SCRIPT KILL`, if there is something to kill.
pub(super) fn kill(session: &Session, is_for_function: bool) -> Option<Outcome> {
    wait_for_script(&session.server)?;
    session.server.busy.kill(is_for_function)
}

pub(super) fn function_stats(session: &mut Session, args: Args) -> Outcome {
    let (running, (libraries, functions)) = match wait_for_script(&session.server) {
        Some(script) => {
            let function = script.function.clone().ok_or_else(|| script.refusal())?;
            let running = Reply::map([
                ("name", function.name),
                ("command", function.command),
                ("duration_ms", (script.elapsed.as_millis() as u64).into()),
            ]);
            (running, function.counts)
        }
        None => {
            let mut runtime = session.server.lua.lock();
            (Reply::Null, runtime.functions(args.engine).counts())
        }
    };
    let counts = Reply::map([
        ("libraries_count", libraries),
        ("functions_count", functions),
    ]);
    Ok(Reply::map([
        ("running_script", running),
        ("engines", Reply::map([("LUA", counts)])),
    ]))
}
