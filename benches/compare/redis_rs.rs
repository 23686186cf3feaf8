//! larder in a test's place of Redis: the cost of starting afresh, and of a command through redis-rs.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use larder::prelude::*;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, ConnectionLike, Value};
use tokio::runtime::{self, Runtime};

use crate::options::Options;
use crate::output;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{self, Report};
use crate::statistics::median;
use crate::types::redis::{ABSENT, Redis};

/// They can be repeated without the data growing. The last starts the sweeper's thread.
const TEN_COMMANDS: [fn() -> Cmd; 10] = [
    || Cmd::set("greeting", "hello"),
    || Cmd::get("greeting"),
    || Cmd::incr("visits", 1),
    || Cmd::hset("user:1", "name", "Ann"),
    || Cmd::hgetall("user:1"),
    || Cmd::rpush("jobs", "resize"),
    || Cmd::lpop("jobs", None),
    || Cmd::sadd("tags", "red"),
    || Cmd::zadd("board", "ann", 10),
    || Cmd::set_ex("code", 4711, 60),
];

/// Runs the ten commands so many times.
type Side<'a> = &'a mut dyn FnMut(usize) -> Result<()>;

const SPEEDUP: f64 = 30.0;
const TURN: Duration = Duration::from_millis(100);

fn run_ten(connection: &mut impl ConnectionLike, times: usize) -> Result<()> {
    for command in (0..times).flat_map(|_| TEN_COMMANDS) {
        black_box(command().query::<Value>(connection)?);
    }
    Ok(())
}

async fn run_ten_async(connection: &mut MultiplexedConnection, times: usize) -> Result<()> {
    for command in (0..times).flat_map(|_| TEN_COMMANDS) {
        black_box(command().query_async::<Value>(connection).await?);
    }
    Ok(())
}

pub fn run(options: &Options) -> Result<Report> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let mut report = Report::default();
    fresh_keyspaces(options, &runtime, &mut report)?;
    match Redis::start_on_loopback()? {
        Some((_server, url)) => commands(options, &runtime, &Client::open(url)?, &mut report)?,
        None => report.paragraph(ABSENT),
    }
    Ok(report)
}

fn fresh_keyspaces(options: &Options, runtime: &Runtime, report: &mut Report) -> Result<()> {
    let sync_life = || run_ten(&mut Keyspace::new().connect(), 1);
    let async_life = || {
        runtime.block_on(async {
            run_ten_async(&mut Keyspace::new().connect_multiplexed().await?, 1).await?;
            // The keyspace is dropped by the task that serves it.
            while runtime.metrics().num_alive_tasks() > 0 {
                tokio::task::yield_now().await;
            }
            Ok(())
        })
    };
    let lives: [(_, &dyn Fn() -> Result<()>); 2] = [
        ("fresh, sync: µs", &sync_life),
        ("fresh, async: µs", &async_life),
    ];

    let (runs, mut table) = (options.full_or_quick(5001, 501), report::scorecard());
    for (label, life) in lives.into_iter().filter(|it| options.picks_row(it.0)) {
        let micros = (0..runs).map(|_| {
            let start = Instant::now();
            life().map(|()| start.elapsed().as_secs_f64() * 1e6)
        });
        let micros = median(micros.collect::<Result<Vec<_>>>()?);
        table.add_row(report::score(label, micros, Some(AtMost(200.0))));
    }
    let caption = "A new keyspace, a redis-rs connection, ten commands and drop";
    report.table(format!("{caption}: the median of {runs}."), table);
    Ok(())
}

fn commands(
    options: &Options,
    runtime: &Runtime,
    client: &Client,
    report: &mut Report,
) -> Result<()> {
    let turns = options.full_or_quick(21, 5);
    let mut table = output::table(["", "larder, ns", "Redis, ns", "ratio", "target", "met"]);
    let mut race = |label: &str, ours: Side, theirs: Side| -> Result<()> {
        if options.picks_row(label) {
            let [ours, theirs] = take_turns(turns, [&mut *ours, &mut *theirs])?;
            // Most of an async command's time is redis-rs's own.
            let target = (!label.contains("async")).then_some(AtLeast(SPEEDUP));
            let [label, ratio, target, met] = report::score(label, theirs / ours, target);
            let [ours, theirs] = [ours, theirs].map(|nanos| format!("{nanos:.0}"));
            table.add_row([label, ours, theirs, ratio, target, met]);
        }
        Ok(())
    };

    let (mut ours, mut theirs) = (Keyspace::new().connect(), client.get_connection()?);
    race(
        "command, sync",
        &mut |times| run_ten(&mut ours, times),
        &mut |times| run_ten(&mut theirs, times),
    )?;

    let like_ours = AsyncConnectionConfig::new().set_response_timeout(None);
    let theirs = client.get_multiplexed_async_connection_with_config(&like_ours);
    let mut theirs = runtime.block_on(theirs)?;
    let mut ours = runtime.block_on(Keyspace::new().connect_multiplexed())?;
    race(
        "command, async",
        &mut |times| runtime.block_on(run_ten_async(&mut ours, times)),
        &mut |times| runtime.block_on(run_ten_async(&mut theirs, times)),
    )?;

    let caption = format!(
        "The same ten commands, built, sent and answered one at a time, in process and on Redis \
         over loopback TCP: the median of {turns} turns. The async runtime has one thread."
    );
    report.table(caption, table);
    Ok(())
}

/// Each side's nanoseconds for a command.
fn take_turns(turns: usize, mut sides: [Side; 2]) -> Result<[f64; 2]> {
    const TIMES: usize = 20;
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..turns {
        for (run_ten, samples) in sides.iter_mut().zip(&mut samples) {
            let (start, mut commands) = (Instant::now(), 0);
            while start.elapsed() < TURN {
                run_ten(TIMES)?;
                commands += TIMES * TEN_COMMANDS.len();
            }
            samples.push(start.elapsed().as_secs_f64() * 1e9 / commands as f64);
        }
    }
    Ok(samples.map(median))
}
