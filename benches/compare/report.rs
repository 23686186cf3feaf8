//! What a section prints: paragraphs, tables, and figures held against their targets.

use std::fmt;

use comfy_table::Table;

use crate::output;

#[derive(Default)]
pub struct Report {
    blocks: Vec<String>,
}

impl Report {
    pub fn paragraph(&mut self, text: impl Into<String>) {
        self.blocks.push(text.into());
    }

    /// Adds a table under its caption, or neither if the filter left it no rows.
    pub fn table(&mut self, caption: impl Into<String>, table: Table) {
        if !table.is_empty() {
            self.paragraph(caption);
            self.blocks.push(output::render(table));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.blocks.join("\n\n"))
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    /// No further than this from zero.
    Within(f64),
}

impl Target {
    pub fn is_met_by(self, figure: f64) -> bool {
        match self {
            Self::AtLeast(bound) => figure >= bound,
            Self::AtMost(bound) => figure <= bound,
            Self::Within(bound) => figure.abs() <= bound,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(f, "≥ {bound}"),
            Self::AtMost(bound) => write!(f, "≤ {bound}"),
            Self::Within(bound) => write!(f, "± {bound}"),
        }
    }
}

pub fn verdict(met: bool) -> String {
    if met { "yes" } else { "**no**" }.into()
}

/// A table for rows made by [`score`].
pub fn scorecard() -> Table {
    output::table(["", "measured", "target", "met"])
}

pub fn score(label: &str, figure: f64, target: Option<Target>) -> [String; 4] {
    [
        label.into(),
        format!("{figure:.2}"),
        target.map_or_else(String::new, |target| target.to_string()),
        target.map_or_else(String::new, |target| verdict(target.is_met_by(figure))),
    ]
}
