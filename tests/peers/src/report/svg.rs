//! The few shapes that the plots need, on white.

pub const INK: &str = "#222222";
pub const GRID: &str = "#dddddd";
pub const BLUE: &str = "#2b6cb0";
pub const ORANGE: &str = "#dd6b20";

/// Pixels from the left and from the top.
pub type Point = (f64, f64);

#[derive(Clone, Copy)]
pub enum Anchor {
    Start,
    Middle,
    End,
}

pub struct Svg(String);

impl Svg {
    pub fn new(width: f64, height: f64) -> Self {
        let mut svg = Self(format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
             viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='13'>\n"
        ));
        svg.rectangle((0.0, 0.0), (width, height), "white");
        svg
    }

    pub fn rectangle(&mut self, corner: Point, opposite: Point, colour: &str) {
        let (x, y) = (corner.0.min(opposite.0), corner.1.min(opposite.1));
        let (width, height) = ((corner.0 - opposite.0).abs(), (corner.1 - opposite.1).abs());
        self.0 += &format!(
            "<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='{colour}'/>\n"
        );
    }

    pub fn line(&mut self, points: impl IntoIterator<Item = Point>, colour: &str, width: f64) {
        let points: Vec<_> = points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        let points = points.join(" ");
        self.0 +=
            &format!("<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='{width}'/>\n");
    }

    /// The point is halfway up the text.
    pub fn text(&mut self, (x, y): Point, anchor: Anchor, text: &str) {
        let anchor = match anchor {
            Anchor::Start => "start",
            Anchor::Middle => "middle",
            Anchor::End => "end",
        };
        let (y, text) = (y + 4.5, text.replace('&', "&amp;").replace('<', "&lt;"));
        self.0 += &format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}' fill='{INK}'>{text}</text>\n");
    }

    pub fn finish(self) -> String {
        self.0 + "</svg>"
    }
}
