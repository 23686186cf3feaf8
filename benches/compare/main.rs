//! larder beside its peers and against its targets, as Markdown tables.
//!
//! ```text
//! cargo bench                                  everything
//! cargo bench -- speed                         one section
//! cargo bench -- speed set 1M --quick          a rough look at the rows that match
//! cargo bench -- type-speed --elements 10000   data that fits the processor's caches
//! ```
//!
//! Sections that compare with a server start the one that `LARDER_REDIS_SERVER` names, and
//! `type-memory` also `LARDER_VALKEY_SERVER`. It preloads `LARDER_JEMALLOC` for a second figure.
//!
//! A section is one module and one line of [`SECTIONS`].

#[path = "../../examples/replay/src/contender.rs"]
mod contender;
#[path = "../../examples/replay/src/curves.rs"]
mod curves;
#[path = "../../examples/replay/src/delimited.rs"]
mod delimited;
#[path = "../../examples/replay/src/heap.rs"]
mod heap;
#[path = "../../examples/replay/src/output.rs"]
mod output;
#[expect(dead_code, reason = "only hit ratios are taken from it")]
#[path = "../../examples/replay/src/replay.rs"]
mod replay;
#[path = "../../tests/integration/shifts/generator.rs"]
mod shifts;
#[path = "../../examples/replay/src/trace.rs"]
mod trace;
#[path = "../../examples/replay/src/workload.rs"]
mod workload;

mod cache;
mod chart;
mod expiry;
mod hit_ratio;
mod lineup;
mod loading;
mod memory;
mod options;
#[cfg(unix)]
mod persistence;
#[cfg(target_os = "linux")]
mod rdb;
#[cfg(all(unix, feature = "tokio"))]
mod redis_rs;
mod replication;
mod report;
#[cfg(all(unix, feature = "redis"))]
mod second_level;
mod speed;
mod startup;
mod statistics;
#[cfg(unix)]
mod types;

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::options::Options;
use crate::report::Report;

struct Section {
    name: &'static str,
    run: fn(&Options) -> Result<Report>,
}

#[rustfmt::skip]
const SECTIONS: &[Section] = &[
    Section { name: "speed", run: speed::run },
    Section { name: "scale", run: speed::scale::run },
    Section { name: "memory", run: memory::run },
    #[cfg(unix)] Section { name: "type-speed", run: types::speed::run },
    #[cfg(unix)] Section { name: "type-scaling", run: types::scaling::run },
    #[cfg(unix)] Section { name: "type-memory", run: types::memory::run },
    Section { name: "loading", run: loading::run },
    Section { name: "cache", run: cache::run },
    #[cfg(all(unix, feature = "redis"))] Section { name: "second-level", run: second_level::run },
    Section { name: "hit-ratio", run: hit_ratio::run },
    Section { name: "expiry", run: expiry::run },
    #[cfg(unix)] Section { name: "persistence", run: persistence::run },
    #[cfg(target_os = "linux")] Section { name: "rdb", run: rdb::run },
    Section { name: "replication", run: replication::run },
    Section { name: "startup", run: startup::run },
    #[cfg(all(unix, feature = "tokio"))] Section { name: "redis-rs", run: redis_rs::run },
];

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this program too, unoptimised and with libtest's arguments.
    if !env::args_os().any(|argument| argument == "--bench") {
        eprintln!("The benchmarks run only under `cargo bench`, which passes --bench.");
        return ExitCode::SUCCESS;
    }
    output::exit_code(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    if let Some(label) = &options.probe {
        #[cfg(unix)]
        if let Some(row) = types::memory::Resident::labelled(label) {
            return output::print(row.in_this_process()?);
        }
        #[cfg(target_os = "linux")]
        if let Some(request) = label.strip_prefix("rdb ") {
            return output::print(rdb::run_probe(request, options)?);
        }
        return memory::run_probe(label);
    }
    let mut printed = false;
    for section in SECTIONS {
        if !options.picks_section(section.name) {
            continue;
        }
        let report = (section.run)(options).context(section.name)?;
        if !report.is_empty() {
            output::print(format!("## {}\n\n{report}", section.name))?;
            printed = true;
        }
    }
    ensure!(
        printed,
        "no row's label contains all of {:?}",
        options.filter
    );
    Ok(())
}
