//! The command line: which rows to measure, and how thoroughly.

use std::path::PathBuf;

use clap::Parser;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};

use crate::SECTIONS;

/// Measures larder beside its peers and against its targets, and prints Markdown tables.
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
pub struct Options {
    /// Run only this section
    #[arg(value_parser = PossibleValuesParser::new(SECTIONS.iter().map(|section| section.name)))]
    section: Option<String>,

    /// Run only the rows whose label contains all of these, such as: set 10k "2 threads"
    pub filter: Vec<String>,

    /// Take a few seconds a section: rougher figures, and fewer peers and traces
    #[arg(long)]
    pub quick: bool,

    /// How many elements the data of `type-speed` has
    #[arg(long, default_value_t = 100_000, value_parser = RangedU64ValueParser::<usize>::new().range(10_000..=1_000_000))]
    pub elements: usize,

    /// The folder with the access traces and their reference.tsv
    #[arg(long, value_name = "FOLDER", default_value = "../shared/traces")]
    pub traces: PathBuf,

    /// Draw the charts of `speed` and `hit-ratio` into this folder
    #[arg(long, value_name = "FOLDER")]
    pub charts: Option<PathBuf>,

    /// Print the figure of one memory row; this is how that section runs its child processes
    #[arg(long, hide = true)]
    pub probe: Option<String>,

    /// Passed by `cargo bench`
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Options {
    pub fn picks_section(&self, name: &str) -> bool {
        self.section.as_ref().is_none_or(|section| section == name)
    }

    pub fn picks_row(&self, label: &str) -> bool {
        self.filter.iter().all(|part| label.contains(part))
    }

    /// Chooses between a setting's value in a full run and in a quick one.
    pub fn full_or_quick<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}
