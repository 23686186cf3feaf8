//! The charts of `docs/performance.md`, as SVG.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const FONT: &str = "sans-serif";
/// Told apart with any kind of colour vision. larder's is the first.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(150, 150, 150),
];

/// One trace: its capacities, and each contender's hit percent at them.
pub struct Curves<'a> {
    pub trace: &'a str,
    pub capacities: Vec<f64>,
    pub percents: Vec<(&'a str, &'a [f64])>,
}

pub fn hit_ratios(path: &Path, traces: &[Curves]) -> Result<()> {
    let rows = traces.len().div_ceil(3);
    let page = SVGBackend::new(path, (900, 30 + 250 * rows as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    let page = page.titled("Hit percent against capacity in keys", (FONT, 20))?;
    for (index, (panel, curves)) in page.split_evenly((rows, 3)).iter().zip(traces).enumerate() {
        let capacities = &curves.capacities;
        let span = capacities[0] * 0.9..capacities[capacities.len() - 1] * 1.1;
        let percents = || curves.percents.iter().flat_map(|it| it.1).copied();
        let (low, high) = (
            percents().fold(100.0, f64::min),
            percents().fold(0.0, f64::max),
        );
        let mut chart = ChartBuilder::on(panel)
            .caption(curves.trace, (FONT, 16))
            .margin(12)
            .x_label_area_size(22)
            .y_label_area_size(28)
            .build_cartesian_2d(
                span.log_scale().with_key_points(capacities.clone()),
                low - 2.0..high + 2.0,
            )?;
        let whole = |number: &f64| format!("{number:.0}");
        (chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1)))
        .y_labels(6)
        .x_label_formatter(&whole)
        .y_label_formatter(&whole)
        .draw()?;
        for (&(name, percents), colour) in curves.percents.iter().zip(COLOURS).rev() {
            let points = capacities.iter().copied().zip(percents.iter().copied());
            let style = colour.stroke_width(2);
            (chart
                .draw_series(LineSeries::new(points, style))?
                .label(name))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        if index == traces.len() / 2 {
            let corner = SeriesLabelPosition::LowerRight;
            chart.configure_series_labels().position(corner).draw()?;
        }
    }
    Ok(page.present()?)
}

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
