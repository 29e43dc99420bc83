//! The canvas, font and colours that the plots share.

use std::io;

use plotters::coord::Shift;
use plotters::prelude::*;

pub const INK: RGBColor = RGBColor(0x22, 0x22, 0x22);
pub const GRID: RGBColor = RGBColor(0xdd, 0xdd, 0xdd);
pub const BLUE: RGBColor = RGBColor(0x2b, 0x6c, 0xb0);
pub const ORANGE: RGBColor = RGBColor(0xdd, 0x6b, 0x20);
pub const FONT: (&str, u32) = ("sans-serif", 16);

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<io::Error>>;

/// The SVG of what `draw` draws on white.
pub fn render(size: (u32, u32), draw: impl FnOnce(&Area<'_>) -> Drawn) -> Drawn<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        area.fill(&WHITE)?;
        draw(&area)?;
        area.present()?;
    }
    Ok(svg.trim_end().to_owned())
}
