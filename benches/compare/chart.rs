//! The chart of speed in `docs/performance.md`, as SVG.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::curves::{COLOURS, FONT};

/// A group of bars for each row, with one for each of `names` that has a figure.
pub fn throughput(path: &Path, names: &[&str], rows: &[(&str, Vec<Option<f64>>)]) -> Result<()> {
    let group = names.len() as f64 + 1.0;
    let height = 90 + (rows.len() as f64 * group * 12.0) as u32;
    let page = SVGBackend::new(path, (900, height)).into_drawing_area();
    page.fill(&WHITE)?;
    let fastest = rows
        .iter()
        .flat_map(|row| row.1.iter().flatten())
        .fold(0.0, |a, &b| b.max(a));
    let mut chart = ChartBuilder::on(&page)
        .caption("Millions of accesses a second", (FONT, 20))
        .margin(12)
        .margin_left(280)
        .build_cartesian_2d(0.0..fastest * 1.08, rows.len() as f64 * group..0.0)?;
    let anchored = |side| TextStyle::from((FONT, 14)).pos(Pos::new(side, VPos::Center));
    for (place, (&name, colour)) in names.iter().zip(COLOURS).enumerate() {
        let bars = rows.iter().enumerate().filter_map(|(row, (_, figures))| {
            Some((figures[place]?, row as f64 * group + place as f64))
        });
        let bar =
            |(figure, top)| Rectangle::new([(0.0, top), (figure, top + 0.9)], colour.filled());
        (chart.draw_series(bars.clone().map(bar))?.label(name))
            .legend(move |(x, y)| Rectangle::new([(x, y - 5), (x + 18, y + 5)], colour.filled()));
        for (figure, top) in bars {
            let (x, y) = chart.backend_coord(&(figure, top + 0.45));
            page.draw_text(&format!("{figure:.1}"), &anchored(HPos::Left), (x + 4, y))?;
        }
    }
    for (row, (label, _)) in rows.iter().enumerate() {
        let (x, y) = chart.backend_coord(&(0.0, (row as f64 + 0.5) * group - 0.5));
        page.draw_text(label, &anchored(HPos::Right), (x - 8, y))?;
    }
    let corner = SeriesLabelPosition::LowerRight;
    chart.configure_series_labels().position(corner).draw()?;
    Ok(page.present()?)
}
