//! The soak's throughput and memory over time, one above the other.

use plotters::prelude::*;

use super::Sample;
use crate::report::svg::{self, Area, BLUE, Drawn, FONT, GRID, ORANGE};

pub(super) fn draw(samples: &[Sample]) -> Drawn<String> {
    let series = |value: fn(&Sample) -> f64| -> Vec<_> {
        samples.iter().map(|sample| (sample.end_seconds, value(sample))).collect()
    };
    svg::render((900, 510), |area| {
        let (upper, lower) = area.split_vertically(255);
        panel(&upper, "Conditional appends, thousands a second", BLUE, series(|sample| sample.rate / 1e3))?;
        panel(&lower, "Resident memory, MiB", ORANGE, series(|sample| sample.resident_mib))
    })
}

fn panel(area: &Area<'_>, title: &str, colour: RGBColor, points: Vec<(f64, f64)>) -> Drawn {
    let (seconds, most) = points.iter().fold((10.0, 5.0), |(x, y), point| (point.0.max(x), point.1.max(y)));
    let mut chart = ChartBuilder::on(area)
        .caption(title, FONT)
        .margin_top(10)
        .margin_right(30)
        .x_label_area_size(30)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..seconds, 0.0..most * 1.1)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(FONT)
        .y_labels(8)
        .x_label_formatter(&|seconds| format!("{seconds:.0} s"))
        .y_label_formatter(&|value| format!("{value:.0}"))
        .draw()?;
    chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
    Ok(())
}
