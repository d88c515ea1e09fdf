//! What `matrix --dry-run` shows.

use serde::Serialize;
use serde_json::json;

use super::document::{Block, Document};
use super::{Render, csv};
use crate::base::text::counted;
use crate::base::units::duration;
use crate::model::record::PlannedConfiguration;

#[derive(Serialize)]
pub(crate) struct MatrixPreview {
    pub dry_run: bool,
    pub configurations: Vec<PlannedConfiguration>,
    /// Those that are still to be made, in their order.
    pub launches: Vec<LaunchPreview>,
    /// With every start taking the whole of `--wait-ready`, and within `--total-seconds`.
    pub longest_seconds: f64,
}

#[derive(Serialize)]
pub(crate) struct LaunchPreview {
    pub configuration: String,
    pub command: Option<String>,
    pub stop: Option<String>,
    pub points: Vec<String>,
    pub longest_load_seconds: f64,
}

impl Render for MatrixPreview {
    fn document(&self) -> Document {
        let time = |seconds: f64| {
            if seconds.is_finite() { duration(seconds) } else { "the trace's own time".to_owned() }
        };
        let load_s: f64 = self.launches.iter().map(|launch| launch.longest_load_seconds).sum();
        let mut lines = vec![
            "Dry run: no server was started, and no load was sent.".to_owned(),
            format!(
                "{}. Launches to make: {}.",
                counted(self.configurations.len() as u64, "configuration"),
                self.launches.len()
            ),
            format!(
                "The load takes at most {}, and with the starts at most {}.",
                time(load_s.min(self.longest_seconds)),
                time(self.longest_seconds)
            ),
        ];
        for (launch, number) in self.launches.iter().zip(1..) {
            lines.extend([
                String::new(),
                format!("{number}. {}: {}", launch.configuration, launch.points.join(", ")),
            ]);
            lines.extend(launch.command.iter().map(|command| format!("   {command}")));
            lines.extend(launch.stop.iter().map(|command| format!("   to stop: {command}")));
        }
        vec![Block::Preformatted(lines)]
    }

    fn json(&self) -> String {
        super::json(self)
    }

    fn csv(&self) -> String {
        let row = |launch: &LaunchPreview| {
            json!([
                launch.configuration,
                launch.command,
                launch.stop,
                launch.points.join(" "),
                launch.longest_load_seconds
            ])
        };
        csv::table("configuration command stop points longest_load_seconds", self.launches.iter().map(row))
    }
}
