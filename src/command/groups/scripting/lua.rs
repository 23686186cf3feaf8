//! The commands that run, load and list scripts and functions.

use super::host::{self, Permissions};
use crate::command::groups::vocabulary::*;
use crate::command::script::{
    Digest, Invocation, NO_SCRIPT, RestorePolicy, Retention, Runtime, Scripts,
};
use crate::engine::{DynamicTxn, Engine};
use crate::persist::rdb::payload;
use crate::types::glob::Glob;

pub(super) fn eval<const MAY_WRITE: bool>(
    session: &mut Session,
    txn: &mut DynamicTxn,
    mut args: Args,
) -> Outcome {
    let source = args.bytes()?;
    let inputs = inputs(args.integer()?, args)?;
    let server = session.server.clone();
    let runtime = &mut *server.lua.lock();
    let digest = (runtime.scripts).load(source, Retention::WhileRecent, runtime.limits)??;
    run_cached(
        session,
        txn,
        args.engine,
        runtime,
        &digest,
        inputs,
        MAY_WRITE,
    )
}

pub(super) fn evalsha<const MAY_WRITE: bool>(
    session: &mut Session,
    txn: &mut DynamicTxn,
    mut args: Args,
) -> Outcome {
    let digest = Digest::parse(args.bytes()?).ok_or_else(|| Refusal::Line(NO_SCRIPT.into()))?;
    let inputs = inputs(args.integer()?, args)?;
    let server = session.server.clone();
    let runtime = &mut *server.lua.lock();
    run_cached(
        session,
        txn,
        args.engine,
        runtime,
        &digest,
        inputs,
        MAY_WRITE,
    )
}

fn run_cached(
    session: &mut Session,
    txn: &mut DynamicTxn,
    engine: &Engine,
    runtime: &mut Runtime,
    digest: &Digest,
    inputs: (Words, Words),
    may_write: bool,
) -> Outcome {
    let flags = runtime.scripts.flags(digest);
    let permissions = Permissions::new(engine, session, flags, inputs.0, may_write)?;
    host::run(engine, session, txn, permissions, |host| {
        (runtime.scripts).run(digest, Invocation::new(inputs, host, runtime.limits))
    })
}

pub(super) fn fcall<const MAY_WRITE: bool>(
    session: &mut Session,
    txn: &mut DynamicTxn,
    mut args: Args,
) -> Outcome {
    let (name, server) = (args.bytes()?, session.server.clone());
    let mut runtime = server.lua.lock();
    let (limits, functions) = (runtime.limits, runtime.functions(args.engine));
    let flags = functions
        .flags(name)
        .ok_or(Refusal::Err("Function not found"))?;
    let key_count = args.any_integer_or("Bad number of keys provided")?;
    let inputs = inputs(key_count, args)?;
    let permissions = Permissions::new(args.engine, session, Some(flags), inputs.0, MAY_WRITE)?;
    host::run(args.engine, session, txn, permissions, |host| {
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

pub(super) fn function_stats(session: &mut Session, _: &mut Txn, args: Args) -> Outcome {
    let (libraries, functions) = session.server.lua.lock().functions(args.engine).counts();
    let counts = Reply::map([
        ("libraries_count", libraries),
        ("functions_count", functions),
    ]);
    Ok(Reply::map([
        ("running_script", Reply::Null),
        ("engines", Reply::map([("LUA", counts)])),
    ]))
}
