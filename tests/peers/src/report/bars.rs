//! The table as bars. A ratio that should be small is turned over, so that better is always to the right.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::line::{self, Line};
use super::svg::{self, Area, BLUE, Drawn, FONT, GRID, INK, ORANGE};

const WIDTH: i32 = 1180;
const LEFT: i32 = 640;
const RIGHT: i32 = 1090;
const TOP: i32 = 62;
const PITCH: i32 = 26;
const AXIS_HEIGHT: i32 = 34;
/// The axis spans these powers of two. A bar beyond them is cut, and its label still has the figure.
const POWERS: (f64, f64) = (-3.0, 5.0);

pub(super) fn draw(lines: &[Line]) -> Drawn<String> {
    let lines = Vec::from_iter(lines.iter().filter(|line| line.is_drawn));
    let bottom = TOP + PITCH * lines.len().max(1) as i32;
    svg::render((WIDTH as u32, (bottom + AXIS_HEIGHT) as u32), |area| {
        heading(area)?;
        let mut chart = ChartBuilder::on(area)
            .margin_left(LEFT)
            .margin_right(WIDTH - RIGHT)
            .margin_top(TOP)
            .x_label_area_size(AXIS_HEIGHT)
            .build_cartesian_2d(POWERS.0..POWERS.1, 0..1)?;
        let times = |power: &f64| match power.abs().exp2() {
            factor if *power < 0.0 => format!("1/{factor:.0}"),
            factor => format!("{factor:.0}x"),
        };
        chart
            .configure_mesh()
            .disable_y_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .label_style(FONT)
            .x_label_formatter(&times)
            .draw()?;
        let x_of = |merit: f64| chart.backend_coord(&(merit.log2().clamp(POWERS.0, POWERS.1), 0)).0;
        let even = x_of(1.0);
        area.draw(&PathElement::new([(even, TOP), (even, bottom)], INK))?;

        for (index, line) in (0..).zip(lines) {
            let y = TOP + PITCH * index + PITCH / 2;
            text(area, (12, y), HPos::Left, &line.work)?;
            text(area, (LEFT - 10, y), HPos::Right, &line.peer.name)?;
            let end = x_of(line.target.merit(line.ratio));
            let colour = if end >= even { BLUE } else { ORANGE };
            area.draw(&Rectangle::new([(even, y - 7), (end, y + 7)], colour.filled()))?;

            text(area, (RIGHT + 16, y), HPos::Left, &line::times(line.target.merit(line.ratio)))?;
        }
        Ok(())
    })
}

fn heading(area: &Area<'_>) -> Drawn {
    text(area, (12, 20), HPos::Left, "quorlog beside its peers, and beside itself: further right is better")?;
    for (x, colour, label) in [(LEFT, BLUE, "ahead"), (LEFT + 130, ORANGE, "behind")] {
        area.draw(&Rectangle::new([(x, 13), (x + 14, 27)], colour.filled()))?;
        text(area, (x + 20, 20), HPos::Left, label)?;
    }

    text(area, ((LEFT + RIGHT) / 2, TOP - 12), HPos::Center, "times as good")
}

/// The point is halfway up the text. plotters escapes markup, but not the controls that XML forbids.
fn text(area: &Area<'_>, point: (i32, i32), anchor: HPos, text: &str) -> Drawn {
    let style = FONT.into_font().color(&INK).pos(Pos::new(anchor, VPos::Center));
    area.draw_text(&text.replace(char::is_control, " "), &style, point)
}
