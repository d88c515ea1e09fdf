//! Writes the progress: a view that is redrawn in place where the terminal has room, and otherwise lines.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use async_channel::Receiver;
use indicatif::{ProgressBar, ProgressStyle};
use terminal_size::{Height, Width, terminal_size_of};

use crate::analysis::Requests;
use crate::base::text::printable;
use crate::cli::console;
use crate::model::main_metrics::MainMetrics;

const PLAIN_LINE_EVERY: Duration = Duration::from_secs(10);
const POINTS_HEADING: &str = "Points so far";
const BAR_STEPS: u64 = 1000;
const MIN_COLUMNS: usize = 60;
const MIN_ROWS: usize = 16;
/// The heading, the charts, the bar, and some to spare.
const ROWS_BESIDES_POINTS: usize = 9;

pub(super) enum DisplayUpdate {
    Line(String),
    RunStarted,
    Status(PointStatus),
    Finished(FinishedPoint),
    /// The run's last point has ended.
    Clear,
}

pub(super) struct PointStatus {
    pub point: String,
    /// From 0 to 1.
    pub share_done: f64,
    pub text: String,
    /// Whether, without a live view, it is written as a line now and then.
    pub is_logged: bool,
    pub charts: Vec<String>,
}

pub(super) struct FinishedPoint {
    pub name: String,
    pub main: &'static MainMetrics,
    pub throughput: String,
    pub p50_ms: String,
    pub p95_ms: String,
    pub requests: Requests,
    pub remarks: Vec<String>,
}

impl FinishedPoint {
    fn line(&self) -> String {
        let Self { name, main, throughput, p50_ms, requests: Requests { ok, failed, .. }, .. } = self;
        let (unit, latency) = (main.unit, main.latency.title());
        let line =
            format!("{name}: {throughput} {unit}, {latency} p50 {p50_ms} ms, {ok} ok, {failed} failed");
        [&[line], self.remarks.as_slice()].concat().join(", ")
    }
}

struct Screen {
    bar: Option<ProgressBar>,
    /// Those that only the live view has shown.
    points: Vec<FinishedPoint>,
    last_line: Instant,
}

pub(super) fn draw(updates: &Receiver<DisplayUpdate>) {
    let mut screen = Screen { bar: None, points: Vec::new(), last_line: Instant::now() };
    while let Ok(update) = updates.recv_blocking() {
        match update {
            DisplayUpdate::Line(line) => screen.say(&line),
            DisplayUpdate::RunStarted => screen.keep_points(),
            DisplayUpdate::Status(status) => screen.show(&status),
            DisplayUpdate::Finished(point) if screen.bar.is_some() => screen.points.push(point),
            DisplayUpdate::Finished(point) => screen.say(&point.line()),
            DisplayUpdate::Clear => screen.clear(),
        }
    }
    screen.clear();
    // The result is about to repeat them, unless it goes to a file.
    if !io::stdout().is_terminal() {
        screen.keep_points();
    }
}

/// Columns and rows. Absent unless standard error is a terminal with room for the live view.
fn room() -> Option<(usize, usize)> {
    let (Width(columns), Height(rows)) = terminal_size_of(io::stderr())?;
    let (columns, rows) = (usize::from(columns), usize::from(rows));
    let can_redraw = std::env::var("TERM").is_ok_and(|name| name != "dumb");
    (can_redraw && columns >= MIN_COLUMNS && rows >= MIN_ROWS).then_some((columns, rows))
}

impl Screen {
    fn say(&mut self, line: &str) {
        match &self.bar {
            Some(bar) => bar.suspend(|| console::say_wrapped(line)),
            None => console::say_wrapped(line),
        }
        self.last_line = Instant::now();
    }

    fn clear(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }

    /// Writes the live view's points as lines, which stay.
    fn keep_points(&mut self) {
        for point in std::mem::take(&mut self.points) {
            self.say(&point.line());
        }
    }

    fn show(&mut self, status: &PointStatus) {
        let Some((columns, rows)) = room() else {
            self.clear();
            self.keep_points();
            if status.is_logged && self.last_line.elapsed() >= PLAIN_LINE_EVERY {
                self.say(&format!("{}: {}", status.point, status.text));
            }
            return;
        };
        let mut lines = table(&self.points[self.points.len().saturating_sub(rows - ROWS_BESIDES_POINTS)..]);
        lines.extend(status.charts.iter().cloned());
        // A line that wrapped would not be erased whole.
        let fitted = |line: &String| printable(line).chars().take(columns - 1).collect::<String>() + "\n";
        let above: String = lines.iter().map(fitted).collect();
        let bar = self.bar.get_or_insert_with(|| {
            let style =
                ProgressStyle::with_template("{prefix} {bar:10} {wide_msg}").expect("the template is valid");
            ProgressBar::new(BAR_STEPS).with_style(style)
        });
        bar.set_prefix(above + &printable(&status.point));
        bar.set_message(status.text.clone());
        bar.set_position((status.share_done * BAR_STEPS as f64) as u64);
    }
}

fn table(points: &[FinishedPoint]) -> Vec<String> {
    let Some(name_width) = points.iter().map(|point| point.name.len()).max() else { return Vec::new() };
    let name_width = name_width.max(POINTS_HEADING.len());
    let main = points[0].main;
    let rate_width = main.unit.len().max(6);
    let row = |name: &str, [rate, p50, p95, ok, failed]: [&str; 5], remarks: &str| {
        format!("{name:name_width$} {rate:>rate_width$} {p50:>8} {p95:>6} {ok:>5} {failed:>4} {remarks}")
    };
    let mut lines = vec![row(
        POINTS_HEADING,
        [main.unit, &format!("{} p50", main.latency.title()), "p95 ms", "OK", "Fail"],
        "",
    )];
    for point in points {
        let [ok, failed] = [point.requests.ok, point.requests.failed].map(|count| count.to_string());
        let cells = [&point.throughput, &point.p50_ms, &point.p95_ms, &ok, &failed];
        lines.push(row(&point.name, cells.map(String::as_str), &point.remarks.join(", ")));
    }
    lines
}
