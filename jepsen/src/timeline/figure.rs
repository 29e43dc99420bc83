//! A picture that plotters draws, under the tooltips that it cannot.
//!
//! Each tooltip is an HTML element, which the style sheet places by the picture's own pixels.

use std::fmt::{self, Display};
use std::io;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::Escaped;

/// The style sheet has this too.
const WIDTH: u32 = 1400;
/// The room on each side of the time axis.
pub(crate) const LEFT: u32 = 110;
pub(crate) const RIGHT: u32 = 40;

pub(crate) const FONT: (&str, u32) = ("monospace", 14);
pub(crate) const GRID: RGBColor = RGBColor(0xe2, 0xe6, 0xeb);

pub(crate) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub(crate) type Drawn = Result<Vec<Tooltip>, DrawingAreaErrorKind<io::Error>>;

/// A rectangle that shows `details` when it is pointed at.
pub(crate) struct Tooltip {
    /// The top left and the bottom right, in pixels.
    pub corners: [(i32, i32); 2],
    /// Whether to outline it as part of a violation.
    pub involved: bool,
    /// Written inside, as far as it fits.
    pub label: String,
    pub details: String,
}

/// Writes what `draw` draws, with the tooltips that it returns.
pub(crate) fn write(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    height: u32,
    draw: impl FnOnce(&Area<'_>) -> Drawn,
) -> fmt::Result {
    let mut svg = String::new();
    let tooltips = draw(&SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area())
        .expect("drawing into a string does no IO");
    write!(f, "<figure aria-label=\"{}\">{svg}", Escaped(name))?;
    tooltips.iter().try_for_each(|tooltip| writeln!(f, "{tooltip}"))?;
    writeln!(f, "</figure>")
}

/// The label of a tick on the time axis.
pub(crate) fn seconds(time_us: &i128) -> String {
    format!("{}s", *time_us as f64 / 1e6)
}

impl Display for Tooltip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NARROWEST_LABEL: i32 = 24;
        let [(x, y), (right, bottom)] = self.corners;
        let (width, height) = (right - x, bottom - y);
        write!(
            f,
            r#"<span{} style="--x:{x};--y:{y};--w:{width};--h:{height}" title="{}">{}</span>"#,
            if self.involved { r#" class="involved""# } else { "" },
            Escaped(&self.details),
            Escaped(if width < NARROWEST_LABEL { "" } else { &self.label }),
        )
    }
}
