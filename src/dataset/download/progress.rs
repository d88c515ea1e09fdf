//! Shows a download's progress on standard error.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// A bar on a terminal, and elsewhere a line every [`LINE_INTERVAL`].
pub(super) enum DownloadProgress {
    Bar(ProgressBar),
    Lines { total: Option<u64>, last_line: Instant },
}

impl DownloadProgress {
    pub fn new(done: u64, total: Option<u64>) -> Self {
        if !io::stderr().is_terminal() {
            return Self::Lines { total, last_line: Instant::now() };
        }
        let template = match total {
            Some(_) => "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
            None => "{spinner} {bytes}, {bytes_per_sec}",
        };
        let style = ProgressStyle::with_template(template).expect("both templates are valid");
        let bar =
            total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style).with_position(done);
        bar.reset_eta();
        Self::Bar(bar)
    }

    pub fn show(&mut self, done: u64) {
        match self {
            Self::Bar(bar) => bar.set_position(done),
            Self::Lines { total, last_line } if last_line.elapsed() >= LINE_INTERVAL => {
                *last_line = Instant::now();
                let of_total = total.map_or_else(String::new, |total| format!(" of {}", HumanBytes(total)));
                // A closed standard error must not end the download.
                let _ = writeln!(io::stderr(), "downloaded {}{of_total}", HumanBytes(done));
            }
            Self::Lines { .. } => {}
        }
    }
}
