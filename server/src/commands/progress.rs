//! Progress bars on standard error. They show only on a terminal, and leave nothing behind.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub(super) fn of_bytes(doing: &'static str, total: u64) -> ProgressBar {
    bar(doing, total, "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")
}

pub(super) fn of_events(doing: &'static str, total: u64) -> ProgressBar {
    bar(doing, total, "{msg} {wide_bar} {human_pos}/{human_len} events, {eta} left")
}

fn bar(doing: &'static str, total: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    ProgressBar::new(total).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}
