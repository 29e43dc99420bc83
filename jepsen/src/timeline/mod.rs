//! A history as one HTML page, with no script and no outside asset.
//!
//! Each violation gets its sentence, its operations and a chart of the moments around them. A chart of the
//! whole run follows. Text goes through [`Escaped`], except where plotters draws and escapes it.

pub(crate) mod chart;
pub(crate) mod figure;

use std::fmt::{self, Display, Write};

use plotters::style::RGBColor;

use self::chart::{Chart, KEY};
use crate::Violation;
use crate::history::{History, Operation};

const STYLE: &str = include_str!("style.css");

/// The page for a history, with `violations` highlighted.
pub fn html(title: &str, history: &History, violations: &[Violation]) -> String {
    html_with(title, "", history, violations)
}

/// The same, with `summary` under the title. That is HTML, so the caller escapes any text in it.
pub(crate) fn html_with(title: &str, summary: &str, history: &History, violations: &[Violation]) -> String {
    Page { title, summary, history, violations }.to_string()
}

struct Page<'a> {
    title: &'a str,
    summary: &'a str,
    history: &'a History,
    violations: &'a [Violation],
}

/// Text that stays text in an element or a quoted attribute.
pub(crate) struct Escaped<T>(pub T);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { history, violations, .. } = *self;
        let title = Escaped(self.title);
        writeln!(f, "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>{title}</title>")?;
        writeln!(f, "<style>\n{STYLE}</style>\n<h1>{title}</h1>\n{}", self.summary)?;
        writeln!(f, "<h2>Key to the timelines</h2>\n<p class=\"legend\">")?;
        for (name, RGBColor(red, green, blue)) in KEY {
            writeln!(f, "<span style=\"background:rgb({red},{green},{blue})\">{name}</span>")?;
        }
        writeln!(f, "<span class=\"involved\">involved</span> Point at a bar for its details.</p>")?;

        for violation in violations {
            writeln!(f, "<section class=\"violation\">\n<h2>{}</h2>\n<ul>", Escaped(violation))?;
            let involved = &violation.operations;
            let operations: Vec<_> =
                history.operations.iter().filter(|op| involved.contains(&op.id)).collect();
            for operation in &operations {
                writeln!(f, "<li><code>{}</code></li>", Escaped(operation))?;
            }
            writeln!(f, "</ul>")?;
            let times = operations.iter().flat_map(|operation| times(operation));
            if let Some((from, until)) = times.clone().min().zip(times.max()) {
                let margin = (until - from) / 4 + 1;
                let (from_us, until_us) = (from.saturating_sub(margin), until.saturating_add(margin));
                write!(f, "{}", Chart { history, involved, from_us, until_us })?;
            }
            writeln!(f, "</section>")?;
        }

        let involved: Vec<_> =
            violations.iter().flat_map(|violation| &violation.operations).copied().collect();
        let notes = history.notes.iter().map(|note| note.until_us.unwrap_or(0).max(note.from_us));
        let until_us = history.operations.iter().flat_map(times).chain(notes).max().unwrap_or(0).max(1);
        writeln!(f, "<h2>The whole run: {} operations</h2>", history.operations.len())?;
        writeln!(f, "{}</html>", Chart { history, involved: &involved, from_us: 0, until_us })
    }
}

fn times(operation: &Operation) -> [u64; 2] {
    [operation.invoked.time_us, operation.completed.unwrap_or(operation.invoked).time_us]
}

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            c if c.is_control() => write!(f, "{}", c.escape_default()),
            c => f.write_char(c),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::html;
    use crate::history::{Append, Appended, Event, History, NoteKind, Read, Recorder};

    const MS: Duration = Duration::from_millis(1);

    /// A history whose one acknowledged event is lost, with `text` wherever text can go.
    fn lost_event(text: &str, reads: u32) -> History {
        let mut recorder = Recorder::default();
        recorder.begin(MS, Some(text), NoteKind::Leader, text);
        recorder.note(2 * MS, None, NoteKind::Fault, text);
        for client in 0..reads {
            recorder.invoke(MS, client % 3, text, Read::default());
        }
        let events = vec![Event { id: 1, tags: vec![text.into()], ..Event::default() }];
        let id = recorder.invoke(3 * MS, 7, text, Append { events, ..Append::default() });
        recorder.ok(5 * MS, id, Appended { first: 0 });
        recorder.finish()
    }

    fn page(title: &str, history: &History) -> String {
        html(title, history, &crate::check(history).violations)
    }

    #[test]
    fn a_violation_is_stated_listed_and_highlighted_in_both_charts() {
        let page = page("run", &lost_event("n1", 1));
        assert!(page.contains("<h2>durability is broken") && page.contains("<li><code>#1 client 7"));
        assert_eq!(page.matches("<span class=\"involved\" style").count(), 2);
        for part in [
            "fill=\"#8FC1F2\"",
            "fill=\"#F5AB98\"",
            "\nclient 7\n",
            "\nn1\n",
            "\ncluster\n",
            "title=\"#1 client 7",
        ] {
            assert!(page.contains(part), "{part}");
        }
    }

    #[test]
    fn text_stays_text() {
        let text = "</title><script>\u{1b}\"";
        let page = page(text, &lost_event(text, 1));
        assert!(!page.contains("<script") && !page.contains('\u{1b}'));
        assert!(page.contains("&#60;script&#62;"));
    }

    #[test]
    fn a_long_history_is_thinned_but_keeps_its_violation() {
        let page = page("run", &lost_event("n1", 20_000));
        assert!(page.len() < 2_000_000 && page.contains("1 in 7 operations"));
        assert_eq!(page.matches("<span class=\"involved\" style").count(), 2);
    }

    #[test]
    fn the_latest_time_has_a_chart() {
        let mut history = lost_event("n1", 1);
        history.notes[0].until_us = Some(u64::MAX);
        assert!(page("run", &history).contains("\n10000000000000s\n"));
    }

    #[test]
    fn an_empty_history_has_a_page() {
        let page = page("run", &History::default());
        assert!(page.contains("0 operations") && !page.contains("NaN"));
    }
}
