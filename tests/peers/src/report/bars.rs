//! The table as bars. A ratio that should be small is turned over, so that better is always to the right.

use super::line::Line;
use super::svg::{Anchor, BLUE, GRID, INK, ORANGE, Svg};

const WIDTH: f64 = 1180.0;
const LEFT: f64 = 560.0;
const RIGHT: f64 = 1010.0;
const TOP: f64 = 62.0;
const PITCH: f64 = 26.0;
/// The axis spans these powers of two. A bar beyond them is cut, and its label still has the figure.
const POWERS: (i32, i32) = (-3, 5);

fn x_of(merit: f64) -> f64 {
    let (least, most) = (f64::from(POWERS.0), f64::from(POWERS.1));
    LEFT + (RIGHT - LEFT) * (merit.log2().clamp(least, most) - least) / (most - least)
}

pub(super) fn draw(lines: &[Line]) -> String {
    let bottom = TOP + PITCH * lines.len() as f64;
    let mut svg = Svg::new(WIDTH, bottom + 34.0);
    svg.text((12.0, 20.0), Anchor::Start, "quorlog against its peers: further right is better");
    for (x, colour, label) in [(LEFT, BLUE, "target met"), (LEFT + 130.0, ORANGE, "target missed")] {
        svg.rectangle((x, 13.0), (x + 14.0, 27.0), colour);
        svg.text((x + 20.0, 20.0), Anchor::Start, label);
    }
    svg.line([(LEFT + 290.0, 10.0), (LEFT + 290.0, 30.0)], INK, 3.0);
    svg.text((LEFT + 300.0, 20.0), Anchor::Start, "target");
    svg.text((RIGHT + 16.0, TOP - 12.0), Anchor::Start, "ratio (target)");

    for power in POWERS.0..=POWERS.1 {
        let x = x_of(2_f64.powi(power));
        svg.line([(x, TOP), (x, bottom)], if power == 0 { INK } else { GRID }, 1.0);
        let label = if power < 0 { format!("1/{}", 1 << -power) } else { format!("{}x", 1 << power) };
        svg.text((x, bottom + 14.0), Anchor::Middle, &label);
    }
    svg.text(((LEFT + RIGHT) / 2.0, TOP - 12.0), Anchor::Middle, "times as good as the peer");

    for (index, line) in lines.iter().enumerate() {
        let y = TOP + PITCH * (index as f64 + 0.5);
        svg.text((28.0, y), Anchor::End, &line.row.to_string());
        svg.text((38.0, y), Anchor::Start, &line.work);
        svg.text((LEFT - 10.0, y), Anchor::End, &line.peer.name);
        let (end, goal) = (x_of(line.target.merit(line.ratio)), x_of(line.target.merit(line.target.bound())));
        svg.rectangle((x_of(1.0), y - 7.0), (end, y + 7.0), if line.met { BLUE } else { ORANGE });
        svg.line([(goal, y - 11.0), (goal, y + 11.0)], INK, 3.0);
        svg.text((RIGHT + 16.0, y), Anchor::Start, &format!("{} ({})", line.shown_ratio(), line.target));
    }
    svg.finish()
}
