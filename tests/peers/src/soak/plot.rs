//! The soak's throughput and memory over time, one above the other.

use super::Sample;
use crate::report::svg::{Anchor, BLUE, GRID, ORANGE, Svg};

const LEFT: f64 = 60.0;
const RIGHT: f64 = 870.0;
const PANEL_HEIGHT: f64 = 180.0;

pub(super) fn draw(samples: &[Sample]) -> String {
    let mut svg = Svg::new(RIGHT + 30.0, 510.0);
    let series = |value: fn(&Sample) -> f64| -> Vec<_> {
        samples.iter().map(|sample| (sample.end_seconds, value(sample))).collect()
    };
    panel(
        &mut svg,
        40.0,
        "Conditional appends, thousands a second",
        BLUE,
        &series(|sample| sample.rate / 1e3),
    );
    panel(&mut svg, 290.0, "Resident memory, MiB", ORANGE, &series(|sample| sample.resident_mib));
    svg.finish()
}

fn panel(svg: &mut Svg, top: f64, title: &str, colour: &str, points: &[(f64, f64)]) {
    let (seconds, most) = points.iter().fold((1.0, 5.0), |(x, y), point| (point.0.max(x), point.1.max(y)));
    let (x_step, y_step) = (round_step(seconds), round_step(most));
    let y_steps = (most / y_step).ceil();
    let x_of = |x: f64| LEFT + (RIGHT - LEFT) * x / seconds;
    let y_of = |y: f64| top + PANEL_HEIGHT * (1.0 - y / (y_steps * y_step));

    svg.text((LEFT, top - 18.0), Anchor::Start, title);
    for y in (0..=y_steps as u32).map(|step| f64::from(step) * y_step) {
        svg.line([(LEFT, y_of(y)), (RIGHT, y_of(y))], GRID, 1.0);
        svg.text((LEFT - 8.0, y_of(y)), Anchor::End, &format!("{y:.0}"));
    }
    for x in (0..=(seconds / x_step + 0.01) as u32).map(|step| f64::from(step) * x_step) {
        svg.text((x_of(x), y_of(0.0) + 16.0), Anchor::Middle, &format!("{x:.0} s"));
    }
    svg.line(points.iter().map(|&(x, y)| (x_of(x), y_of(y))), colour, 1.5);
}

/// One, two or five times a power of ten, of which at most seven make up `span`.
fn round_step(span: f64) -> f64 {
    let power = 10_f64.powf((span / 7.0).log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|factor| factor * power)
        .find(|step| span / step <= 7.0)
        .unwrap_or(10.0 * power)
}
