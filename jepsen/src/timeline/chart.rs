//! One span of time as a figure: a lane for the cluster, each node and each client, with a row for each bar that
//! would otherwise cover another.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use plotters::prelude::*;

use super::figure::{self, Area, Drawn, FONT, GRID, LEFT, RIGHT, Tooltip};
use crate::history::{History, NoteKind, OpId, Operation, Outcome};

const OK: RGBColor = RGBColor(0xb4, 0xe0, 0xbd);
const REFUSED: RGBColor = RGBColor(0xf8, 0xdc, 0x96);
const UNKNOWN: RGBColor = RGBColor(0xd8, 0xcd, 0xf0);
const LEADER: RGBColor = RGBColor(0x8f, 0xc1, 0xf2);
const TERM: RGBColor = RGBColor(0xe0, 0xec, 0xf8);
pub(crate) const FAULT: RGBColor = RGBColor(0xf5, 0xab, 0x98);
const INFO: RGBColor = RGBColor(0xd5, 0xd9, 0xde);
pub(super) const KEY: [(&str, RGBColor); 7] = [
    ("ok", OK),
    ("refused", REFUSED),
    ("unknown", UNKNOWN),
    ("leader", LEADER),
    ("term", TERM),
    ("fault", FAULT),
    ("info", INFO),
];

const AXIS_HEIGHT: i32 = 24;
const ROW_HEIGHT: i32 = 18;
/// Above each bar, and below a lane's last.
const GAP: i32 = 3;
const NAME_CHARS: usize = 15;
/// More than this makes a page that is slow to open and too dense to read.
const MOST_OPERATIONS: usize = 3_000;

pub(super) struct Chart<'a> {
    pub history: &'a History,
    pub involved: &'a [OpId],
    pub from_us: u64,
    /// Above `from_us`.
    pub until_us: u64,
}

/// In the order in which they are drawn.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Lane<'a> {
    Cluster,
    Node(&'a str),
    Client(u32),
}

struct Bar {
    from_us: u64,
    until_us: u64,
    colour: RGBColor,
    involved: bool,
    label: String,
    details: String,
}

impl Chart<'_> {
    /// Each lane's bars, and how many operations there are for each one drawn.
    fn lanes(&self) -> (BTreeMap<Lane<'_>, Vec<Bar>>, usize) {
        let mut lanes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let shows = |from_us, until_us| from_us <= self.until_us && until_us >= self.from_us;
        for note in &self.history.notes {
            let (from_us, until_us) = (note.from_us, note.until_us.unwrap_or(u64::MAX));
            let colour = match note.kind {
                NoteKind::Fault => FAULT,
                NoteKind::Leader => LEADER,
                NoteKind::Term => TERM,
                NoteKind::Info => INFO,
            };
            let bars = lanes.entry(note.node.as_deref().map_or(Lane::Cluster, Lane::Node)).or_default();
            if shows(from_us, until_us) {
                let details = format!("{} (from {:.6}s)", note.text, from_us as f64 / 1e6);
                let label = note.text.clone();
                bars.push(Bar { from_us, until_us, colour, involved: false, label, details });
            }
        }
        let end_us = |operation: &Operation| operation.completed.map_or(u64::MAX, |moment| moment.time_us);
        let visible = self.history.operations.iter().filter(|op| shows(op.invoked.time_us, end_us(op)));
        let stride = visible.clone().count().div_ceil(MOST_OPERATIONS).max(1);
        for (index, operation) in visible.enumerate() {
            let involved = self.involved.contains(&operation.id);
            if !involved && index % stride != 0 {
                continue;
            }
            let colour = match operation.outcome {
                Outcome::Ok(_) => OK,
                Outcome::Refused(_) => REFUSED,
                Outcome::Unknown => UNKNOWN,
            };
            lanes.entry(Lane::Client(operation.client)).or_default().push(Bar {
                from_us: operation.invoked.time_us,
                until_us: end_us(operation),
                colour,
                involved,
                label: format!("{} {}", operation.id, operation.call.family()),
                details: operation.to_string(),
            });
        }
        (lanes, stride)
    }

    fn draw(&self, area: &Area<'_>, lanes: Vec<(Lane<'_>, Vec<Vec<Bar>>)>) -> Drawn {
        let mut chart = ChartBuilder::on(area)
            .margin_left(LEFT)
            .margin_right(RIGHT)
            .top_x_label_area_size(AXIS_HEIGHT)
            .build_cartesian_2d(i128::from(self.from_us)..i128::from(self.until_us), 0..1)?;
        chart
            .configure_mesh()
            .disable_y_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .label_style(FONT)
            .x_label_formatter(&figure::seconds)
            .draw()?;
        let x = |time_us: u64| chart.backend_coord(&(time_us.clamp(self.from_us, self.until_us).into(), 0)).0;

        let (mut tooltips, mut y) = (Vec::new(), AXIS_HEIGHT);
        for (lane, rows) in lanes {
            area.draw(&PathElement::new([(0, y), (x(self.until_us), y)], GRID))?;
            area.draw(&Text::new(lane.name(), (0, y + 2 * GAP), FONT))?;
            for row in rows {
                for Bar { from_us, until_us, colour, involved, label, details } in row {
                    let corners = [(x(from_us), y + GAP), (x(until_us).max(x(from_us) + 2), y + ROW_HEIGHT)];
                    area.draw(&Rectangle::new(corners, colour.filled()))?;
                    tooltips.push(Tooltip { corners, involved, label, details });
                }
                y += ROW_HEIGHT;
            }
            y += GAP;
        }
        Ok(tooltips)
    }
}

impl Lane<'_> {
    fn name(&self) -> String {
        let name = match self {
            Self::Cluster => "cluster".to_owned(),
            // plotters escapes markup, but not control characters.
            Self::Node(name) => name.escape_debug().to_string(),
            Self::Client(client) => format!("client {client}"),
        };
        if name.chars().count() <= NAME_CHARS {
            return name;
        }
        name.chars().take(NAME_CHARS - 1).chain(['…']).collect()
    }
}

/// Puts each bar in the first row that is free by the time that it starts.
fn rows(mut bars: Vec<Bar>) -> Vec<Vec<Bar>> {
    bars.sort_by_key(|bar| bar.from_us);
    let mut rows: Vec<Vec<Bar>> = vec![Vec::new()];
    for bar in bars {
        match rows.iter_mut().find(|row| row.last().is_none_or(|last| last.until_us <= bar.from_us)) {
            Some(row) => row.push(bar),
            None => rows.push(vec![bar]),
        }
    }
    rows
}

impl Display for Chart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lanes, stride) = self.lanes();
        if stride > 1 {
            writeln!(
                f,
                "<p>This chart shows 1 in {stride} operations, and all that a violation involves.</p>"
            )?;
        }
        let lanes: Vec<_> = lanes.into_iter().map(|(lane, bars)| (lane, rows(bars))).collect();
        let height: i32 = lanes.iter().map(|(_, rows)| rows.len() as i32 * ROW_HEIGHT + GAP).sum();
        figure::write(f, "timeline", (AXIS_HEIGHT + height + GAP) as u32, |area| self.draw(area, lanes))
    }
}
