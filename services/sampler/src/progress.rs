//! Shows on stderr how far a large data set has loaded.

use std::io::{Write, stderr};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A smaller data set gets no bar, since it loads before one could be read.
const ROWS_MIN: usize = 10_000;
/// If stderr is not a terminal, up to this many lines are printed in place of the bar.
const LINES: usize = 10;

pub(crate) struct Progress {
    split: &'static str,
    done: usize,
    total: usize,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(split: &'static str, total: usize) -> Self {
        let bar = (total >= ROWS_MIN).then(|| {
            let template = "loading {prefix} rows {wide_bar} {pos}/{len}, {eta} left";
            ProgressBar::new(total as u64)
                .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
                .with_prefix(split)
                .with_finish(ProgressFinish::AndClear)
        });
        Self { split, done: 0, total, bar }
    }

    pub fn advance(&mut self, rows: usize) {
        let Self { split, done, total, bar: Some(bar) } = self else { return };
        let lines_before = *done * LINES / *total;
        *done += rows;
        bar.set_position(*done as u64);
        if bar.is_hidden() && *done * LINES / *total > lines_before {
            // A closed stderr is no reason to stop loading.
            let _ = writeln!(stderr(), "loading {split} rows: {done} of {total}");
        }
    }
}
