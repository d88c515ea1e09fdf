//! A whole run against the model, kept in memory.

use std::ffi::OsString;

use super::client::Client;
use super::lengths::Lengths;
use super::server::{RunningServer, Server};
use crate::analysis::next_point::{self, Next};
use crate::analysis::{self, ANALYSIS_VERSION, Analysis, PointSummary};
use crate::base::clock::seconds;
use crate::flags;
use crate::model::plan::{GoalKind, Load, Plan, Point, PointTemplate};
use crate::model::record::{Event, Record, RunInfo};
use crate::testing::InMemory;

/// Enough to know the capacity to about 1% under heavy-tailed lengths.
const SATURATED_ARRIVALS: u64 = 6000;

/// What a command line asks for. Parsing is slow, so the trials of a cell share one.
#[derive(Clone)]
pub(super) struct Planned {
    pub info: RunInfo,
    pub lengths: Lengths,
    point_template: PointTemplate,
}

impl Planned {
    pub fn new(goal: GoalKind, typed: &str, lengths: Lengths) -> Self {
        let arguments: Vec<OsString> =
            format!("--base-url h {typed}").split_whitespace().map(Into::into).collect();
        let spec = flags::resolve(flags::parse_as(goal, &arguments).unwrap()).unwrap();
        let mut plan = spec.plan;
        plan.request.exact_output = true;
        plan.request.fields.insert("ignore_eos".into(), true.into());
        let info = RunInfo { format_version: 1, plan, ..RunInfo::default() };
        Self { info, lengths, point_template: spec.point_template }
    }

    /// As with `--seed`: other lengths and another schedule.
    pub fn with_seed(&self, seed: u64) -> Self {
        let mut planned = self.clone();
        planned.info.plan.seed = seed;
        planned
    }

    /// The most arrivals a second that the server can serve of this workload, within any cap on the requests in flight.
    pub fn capacity(&self, server: &Server) -> f64 {
        let first = &self.info.plan.points[0];
        let workers = first.max_in_flight.unwrap_or(8 * server.slots as u32);
        let saturated =
            Point { load: Load::Closed(workers), num_prompts: Some(SATURATED_ARRIVALS), ..first.clone() };
        let plan = Plan { max_seconds: None, ..self.info.plan.clone() };
        let mut server = Server { start_noise: 0.0, ..server.clone() }.start(0);
        let measured = Client::new(&plan, &saturated, self.lengths, &mut server, 0).measure();
        SATURATED_ARRIVALS as f64 / seconds(measured.end_us)
    }

    /// Starts the server with that seed for its noise, and measures every point, or those that a search chooses.
    pub fn run(&self, server: &Server, server_seed: u64) -> ModelRun {
        let mut server = server.start(server_seed);
        let mut run =
            ModelRun { info: self.info.clone(), events: Vec::new(), records: Vec::new(), now_us: 0 };
        if self.info.plan.goal.chooses_points() {
            let mut measured = Vec::new();
            while let Some(point) = self.next_probe(&measured) {
                // As in the product, each probe is analysed by itself.
                let events = vec![Event::Probe { point: point.clone() }];
                let mut probe =
                    ModelRun { info: self.info.clone(), events, records: Vec::new(), now_us: run.now_us };
                probe.measure(&point, self.lengths, &mut server);
                measured.extend(probe.analyse().summary.points);
                run.events.extend(probe.events);
                run.records.extend(probe.records);
                run.now_us = probe.now_us;
            }
        } else {
            for point in &self.info.plan.points {
                run.measure(point, self.lengths, &mut server);
            }
        }
        run.events.push(Event::RunEnded { at_us: run.now_us, cut_short: None });
        run
    }

    fn next_probe(&self, measured: &[PointSummary]) -> Option<Point> {
        let plan = &self.info.plan;
        match next_point::next(plan, measured)? {
            Next::Planned(point) => Some(point.clone()),
            Next::Probe { load, repeat } => {
                Some(self.point_template.point(plan.points[0].workload, load, repeat, repeat > 1))
            }
        }
    }
}

/// What the run's archive would hold.
pub(super) struct ModelRun {
    pub info: RunInfo,
    pub events: Vec<Event>,
    pub records: Vec<Record>,
    now_us: u64,
}

impl ModelRun {
    fn measure(&mut self, point: &Point, lengths: Lengths, server: &mut RunningServer) {
        let measured = Client::new(&self.info.plan, point, lengths, server, self.now_us).measure();
        self.events.extend(measured.events);
        self.records.extend(measured.records);
        self.now_us = measured.end_us;
    }

    pub fn analyse(&self) -> Analysis {
        analysis::analyse(&self.info, &self.events, &InMemory(&self.records), ANALYSIS_VERSION).unwrap()
    }
}
