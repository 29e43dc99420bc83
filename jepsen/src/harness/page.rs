//! The HTML report: the verdict, the totals and two charts, above the timeline's counter-examples.

use std::fmt::{self, Display};
use std::ops::Range;

use plotters::prelude::*;

use super::Findings;
use crate::history::{Call, History, Note, NoteKind, Operation, Outcome, Refusal};
use crate::timeline::chart::FAULT;
use crate::timeline::figure::{self, Area, Drawn, FONT, GRID, LEFT, RIGHT, Tooltip};
use crate::timeline::{self, Escaped};

const HEIGHT: u32 = 190;
const COLOURS: [RGBColor; 2] = [RGBColor(0x17, 0x60, 0xb0), RGBColor(0xc4, 0x16, 0x2a)];
const MOST_BUCKETS: u64 = 300;
const SECOND_US: u64 = 1_000_000;
/// A shorter gap between writes may be the clients' own pause.
const OUTAGE_US: u64 = SECOND_US;

pub(super) fn html(findings: &Findings) -> String {
    let (title, summary) =
        (format!("{}: {}", findings.verdict(), findings.title), Summary(findings).to_string());
    timeline::html_with(&title, &summary, &findings.history, &findings.report.violations)
}

struct Summary<'a>(&'a Findings);

fn end_us(operation: &Operation) -> u64 {
    operation.completed.unwrap_or(operation.invoked).time_us
}

fn seconds(time_us: u64) -> f64 {
    time_us as f64 / 1e6
}

fn is_answered(operation: &Operation) -> bool {
    !matches!(operation.outcome, Outcome::Unknown | Outcome::Refused(Refusal::Unavailable))
}

fn faults(history: &History) -> impl Iterator<Item = &Note> {
    history.notes.iter().filter(|note| note.kind == NoteKind::Fault)
}

/// The spans in which writes were waiting or failing, and none was answered.
fn outages(history: &History) -> Vec<Range<u64>> {
    let is_write = |operation: &&Operation| matches!(operation.call, Call::Append(_) | Call::Ingest(_));
    let writes = Vec::from_iter(history.operations.iter().filter(is_write));
    let mut marks =
        Vec::from_iter(writes.iter().filter(|write| is_answered(write)).map(|write| end_us(write)));
    marks.extend(writes.iter().map(|write| write.invoked.time_us).min());
    marks.extend(writes.iter().map(|write| end_us(write)).max());
    marks.sort_unstable();
    let was_tried = |gap: &Range<u64>| {
        let latest = gap.end - OUTAGE_US / 2;
        writes.iter().any(|write| write.invoked.time_us < latest && end_us(write) > gap.start + OUTAGE_US / 2)
    };
    let gaps = marks.windows(2).map(|pair| pair[0]..pair[1]);
    gaps.filter(|gap| gap.end - gap.start >= OUTAGE_US && was_tried(gap)).collect()
}

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Findings { history, report, .. } = self.0;
        if let Some(first) = report.violations.first() {
            writeln!(
                f,
                "<p class=\"violation\">{}<br>Each counter-example is below the charts.</p>",
                Escaped(first)
            )?;
        }
        writeln!(f, "<ul>")?;
        self.0.totals().iter().try_for_each(|line| writeln!(f, "<li>{}</li>", Escaped(line)))?;
        writeln!(f, "</ul>")?;

        let until_us = history.operations.iter().map(end_us).max().unwrap_or(0).max(1);
        let bucket_us = until_us.div_ceil(MOST_BUCKETS).max(SECOND_US / 2);
        let mut buckets = vec![(Vec::new(), 0_u32); (until_us / bucket_us + 1) as usize];
        for operation in &history.operations {
            let (latencies_us, failed) = &mut buckets[(end_us(operation) / bucket_us) as usize];
            if is_answered(operation) {
                latencies_us.push(end_us(operation).saturating_sub(operation.invoked.time_us));
            } else {
                *failed += 1;
            }
        }
        buckets.iter_mut().for_each(|(latencies_us, _)| latencies_us.sort_unstable());
        let rate = |count: usize| Some(count as f64 / seconds(bucket_us));
        let percentile = |percent: usize| {
            let of = |sorted: &Vec<u64>| sorted.get(sorted.len() * percent / 100).map(|&us| us as f64 / 1e3);
            buckets.iter().map(|(sorted, _)| of(sorted)).collect()
        };
        let outages = outages(history);
        let plot = |title, lines| Plot { title, lines, history, outages: &outages, until_us, bucket_us };
        let answered = buckets.iter().map(|(latencies_us, _)| rate(latencies_us.len())).collect();
        let failed = buckets.iter().map(|&(_, failed)| rate(failed as usize)).collect();
        plot("Operations a second", [("answered", answered), ("failed", failed)]).fmt(f)?;
        plot("Latency in ms", [("median", percentile(50)), ("99th percentile", percentile(99))]).fmt(f)?;

        let total_us = outages.iter().map(|span| span.end - span.start).sum();
        writeln!(f, "<h2>Unavailable spans: {}, of {:.1} s in all</h2>", outages.len(), seconds(total_us))?;
        writeln!(
            f,
            "<p>No write was answered for a second or more. The charts underline these in black, and shade faults.</p><ul>"
        )?;
        for span in &outages {
            let overlaps = |note: &&Note| {
                note.from_us < span.end && note.until_us.is_none_or(|until| until > span.start)
            };
            let during = Vec::from_iter(faults(history).filter(overlaps).map(|note| note.text.as_str()));
            let during = if during.is_empty() { "no fault".into() } else { during.join("; ") };
            writeln!(
                f,
                "<li>{:.1} s to {:.1} s ({})</li>",
                seconds(span.start),
                seconds(span.end),
                Escaped(during)
            )?;
        }
        writeln!(f, "</ul>")
    }
}

/// Two lines over the time of the run, with a value or a gap for each bucket.
struct Plot<'a> {
    title: &'a str,
    lines: [(&'a str, Vec<Option<f64>>); 2],
    history: &'a History,
    outages: &'a [Range<u64>],
    until_us: u64,
    bucket_us: u64,
}

impl Plot<'_> {
    fn draw(&self, area: &Area<'_>) -> Drawn {
        let at = |time_us: u64| i128::from(time_us.min(self.until_us));
        let values = self.lines.iter().flat_map(|(_, values)| values).flatten();
        let top = 1.05 * values.fold(1.0, |most: f64, &value| most.max(value));
        let mut chart = ChartBuilder::on(area)
            .margin_top(10)
            .margin_right(RIGHT)
            .y_label_area_size(LEFT)
            .x_label_area_size(30)
            .build_cartesian_2d(0..at(self.until_us), 0.0..top)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .label_style(FONT)
            .y_labels(6)
            .x_label_formatter(&figure::seconds)
            .draw()?;

        let mut tooltips = Vec::new();
        for note in faults(self.history) {
            let (left, y) = chart.backend_coord(&(at(note.from_us), top));
            let (right, bottom) = chart.backend_coord(&(at(note.until_us.unwrap_or(u64::MAX)), 0.0));
            let corners = [(left, y), (right.max(left + 1), bottom)];
            area.draw(&Rectangle::new(corners, FAULT.mix(0.4).filled()))?;
            tooltips.push(Tooltip {
                corners,
                involved: false,
                label: String::new(),
                details: note.text.clone(),
            });
        }
        for span in self.outages {
            let ends = [span.start, span.end].map(|time_us| chart.backend_coord(&(at(time_us), 0.0)));
            area.draw(&PathElement::new(ends.map(|(x, y)| (x, y + 4)), BLACK.stroke_width(4)))?;
        }
        for ((_, values), colour) in self.lines.iter().zip(COLOURS) {
            let points = Vec::from_iter((0_u64..).zip(values).map(|(bucket, value)| {
                let middle_us = bucket.saturating_mul(self.bucket_us).saturating_add(self.bucket_us / 2);
                value.map(|value| (at(middle_us), value))
            }));
            for unbroken in points.split(Option::is_none).filter(|points| !points.is_empty()) {
                chart.draw_series(LineSeries::new(
                    unbroken.iter().flatten().copied(),
                    colour.stroke_width(2),
                ))?;
            }
        }
        Ok(tooltips)
    }
}

impl Display for Plot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<h2>{}:", self.title)?;
        for ((name, _), RGBColor(red, green, blue)) in self.lines.iter().zip(COLOURS) {
            write!(f, r#" <span style="color:rgb({red},{green},{blue})">&#9473; {name}</span>"#)?;
        }
        writeln!(f, "</h2>")?;
        figure::write(f, self.title, HEIGHT, |area| self.draw(area))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Recorder;
    use crate::history::{Append, Appended};

    #[test]
    fn a_wait_is_an_outage_and_an_idle_gap_is_not() {
        let mut recorder = Recorder::default();
        for (first, (from_ms, until_ms)) in (0..).zip([(0, 10), (20, 3000), (9000, 9010)]) {
            let id = recorder.invoke(Duration::from_millis(from_ms), 0, "log", Append::default());
            recorder.ok(Duration::from_millis(until_ms), id, Appended { first });
        }
        recorder.note(Duration::from_secs(1), None, NoteKind::Fault, "<script>");
        recorder.note(Duration::from_secs(5), None, NoteKind::Fault, "later");
        let page = Findings::of("<script>".into(), recorder.finish()).html();
        assert!(
            page.contains("Unavailable spans: 1, of 3.0 s")
                && page.contains("<li>0.0 s to 3.0 s (&#60;script&#62;)<")
        );
        assert!(!page.contains("<script") && !page.contains("NaN"));
    }
}
