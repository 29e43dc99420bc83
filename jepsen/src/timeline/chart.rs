//! One span of time as SVG: a lane for the cluster, each node and each client, with a row for each bar that
//! would otherwise cover another.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use super::Escaped;
use crate::history::{History, NoteKind, OpId, Operation, Outcome};

const LABEL_WIDTH: f64 = 110.0;
const PLOT_WIDTH: f64 = 1250.0;
const MARGIN: f64 = 40.0;
const ROW_HEIGHT: usize = 18;
const CHAR_WIDTH: f64 = 6.7;
const TICKS: u32 = 10;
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
    class: String,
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
            let class = match note.kind {
                NoteKind::Fault => "fault",
                NoteKind::Leader => "leader",
                NoteKind::Term => "term",
                NoteKind::Info => "info",
            };
            let bars = lanes.entry(note.node.as_deref().map_or(Lane::Cluster, Lane::Node)).or_default();
            if shows(from_us, until_us) {
                let details = format!("{} (from {:.6}s)", note.text, from_us as f64 / 1e6);
                bars.push(Bar { from_us, until_us, class: class.into(), label: note.text.clone(), details });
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
            let outcome = match operation.outcome {
                Outcome::Ok(_) => "ok",
                Outcome::Refused(_) => "refused",
                Outcome::Unknown => "unknown",
            };
            lanes.entry(Lane::Client(operation.client)).or_default().push(Bar {
                from_us: operation.invoked.time_us,
                until_us: end_us(operation),
                class: format!("{outcome}{}", if involved { " involved" } else { "" }),
                label: format!("{} {}", operation.id, operation.call.family()),
                details: operation.to_string(),
            });
        }
        (lanes, stride)
    }

    fn x(&self, time_us: u64) -> f64 {
        let into = time_us.clamp(self.from_us, self.until_us) - self.from_us;
        LABEL_WIDTH + PLOT_WIDTH * into as f64 / (self.until_us - self.from_us) as f64
    }

    fn draw_axis(&self, f: &mut fmt::Formatter<'_>, height: usize) -> fmt::Result {
        let step_s = (self.until_us - self.from_us) as f64 / 1e6 / f64::from(TICKS);
        let digits = (1.0 - step_s.log10()).ceil().clamp(0.0, 7.0) as usize;
        for tick in (0..=TICKS).map(f64::from) {
            let x = LABEL_WIDTH + PLOT_WIDTH * tick / f64::from(TICKS);
            let seconds = self.from_us as f64 / 1e6 + step_s * tick;
            write!(f, r#"<line x1="{x}" x2="{x}" y1="{ROW_HEIGHT}" y2="{height}"/>"#)?;
            writeln!(f, r#"<text x="{x}" y="12" text-anchor="middle">{seconds:.digits$}s</text>"#)?;
        }
        Ok(())
    }

    fn draw_bar(&self, f: &mut fmt::Formatter<'_>, bar: &Bar, y: usize) -> fmt::Result {
        let x = self.x(bar.from_us);
        let (width, height) = ((self.x(bar.until_us) - x).max(2.0), ROW_HEIGHT - 3);
        write!(f, r#"<g class="{}"><title>{}</title>"#, bar.class, Escaped(&bar.details))?;
        write!(f, r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{height}" rx="2"/>"#)?;
        let label = fit(&bar.label, width - 4.0);
        if label.chars().count() > 2 {
            write!(f, r#"<text x="{:.1}" y="{}">{}</text>"#, x + 3.0, y + 11, Escaped(label))?;
        }
        writeln!(f, "</g>")
    }
}

/// As much of `text` as fits in `width`.
fn fit(text: &str, width: f64) -> String {
    let room = (width / CHAR_WIDTH) as usize;
    if text.chars().count() <= room {
        return text.to_owned();
    }
    text.chars().take(room.saturating_sub(1)).chain(['…']).collect()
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
        let height = ROW_HEIGHT + lanes.iter().map(|(_, rows)| rows.len() * ROW_HEIGHT + 3).sum::<usize>();
        let width = LABEL_WIDTH + PLOT_WIDTH + MARGIN;
        writeln!(f, r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="timeline">"#)?;
        self.draw_axis(f, height)?;
        let mut y = ROW_HEIGHT;
        for (lane, rows) in lanes {
            let name = match lane {
                Lane::Cluster => "cluster".to_owned(),
                Lane::Node(name) => fit(name, LABEL_WIDTH),
                Lane::Client(client) => format!("client {client}"),
            };
            write!(f, r#"<line x1="0" x2="{width}" y1="{y}" y2="{y}"/>"#)?;
            writeln!(f, r#"<text x="0" y="{}">{}</text>"#, y + 14, Escaped(name))?;
            y += 3;
            for row in rows {
                row.iter().try_for_each(|bar| self.draw_bar(f, bar, y))?;
                y += ROW_HEIGHT;
            }
        }
        writeln!(f, "</svg>")
    }
}
