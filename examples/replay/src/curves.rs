//! Charts of hit ratio against capacity, as SVG.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

pub const FONT: &str = "sans-serif";
/// Told apart with any kind of colour vision. larder's is the first.
pub const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(150, 150, 150),
];

/// One trace: its capacities in rising order, and each cache's hit percent at them.
pub struct Panel {
    pub title: String,
    pub capacities: Vec<f64>,
    pub capacity_label: fn(&f64) -> String,
    pub percents: Vec<(String, Vec<f64>)>,
}

/// Draws the panels three to a row.
pub fn draw(path: &Path, panels: &[Panel]) -> Result<()> {
    let (rows, columns) = (panels.len().div_ceil(3), panels.len().min(3));
    let height = (30 + 250 * rows as u32).max(540);
    let page = SVGBackend::new(path, (900, height)).into_drawing_area();
    page.fill(&WHITE)?;
    let page = page.titled("Hit percent against capacity", (FONT, 20))?;
    let areas = page.split_evenly((rows, columns));
    for (index, (area, panel)) in areas.iter().zip(panels).enumerate() {
        let capacities = &panel.capacities;
        let span = capacities[0] * 0.8..capacities[capacities.len() - 1] * 1.25;
        let percents = || panel.percents.iter().flat_map(|it| &it.1).copied();
        let low = percents().fold(100.0, f64::min) - 2.0;
        let high = percents().fold(0.0, f64::max) + 2.0;
        let mut chart = ChartBuilder::on(area)
            .caption(&panel.title, (FONT, 16))
            .margin(12)
            .x_label_area_size(22)
            .y_label_area_size(28)
            .build_cartesian_2d(
                span.log_scale().with_key_points(capacities.clone()),
                low.max(0.0)..high.min(100.0),
            )?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .y_labels(6)
            .x_label_formatter(&panel.capacity_label)
            .y_label_formatter(&|percent| format!("{percent}"))
            .draw()?;
        let more_colours = (0..).map(|number| Palette99::pick(number).to_rgba());
        let colours = COLOURS.iter().map(Color::to_rgba).chain(more_colours);
        for ((name, percents), colour) in panel.percents.iter().zip(colours) {
            let points = capacities.iter().copied().zip(percents.iter().copied());
            let style = colour.stroke_width(2);
            chart
                .draw_series(LineSeries::new(points, style))?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        if index == panels.len() / 2 {
            let corner = SeriesLabelPosition::LowerRight;
            chart.configure_series_labels().position(corner).draw()?;
        }
    }
    Ok(page.present()?)
}
