//! The log and snapshots, on the temporary folder's file system and beside a real Redis.

mod logging;
mod reloading;
mod under_load;

use anyhow::Result;

use crate::options::Options;
use crate::report::Report;

pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    logging::run(options, &mut report)?;
    under_load::run(options, &mut report)?;
    reloading::run(options, &mut report)?;
    Ok(report)
}
